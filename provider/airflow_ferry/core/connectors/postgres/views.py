"""The views that keep a column from changing, and the statements that make each again as it is."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass

from airflow_ferry.core.connectors.postgres.catalogue import oid_of
from airflow_ferry.core.sql.database import Database
from airflow_ferry.core.tables.names import TableName

_GRANTEE = "CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END"

# Each is a query for statements about the view `c`, whose `name` and `kind` are SQL.
_DEFINITION = (
    """SELECT format('CREATE %s %s%s%s AS %s%s', kind, name,
        ' WITH (' || array_to_string(reloptions, ', ') || ')',
        (SELECT format(' TABLESPACE %I', spcname) FROM pg_tablespace WHERE oid = reltablespace),
        rtrim(pg_get_viewdef(c.oid), ';'), CASE relkind WHEN 'm' THEN ' WITH NO DATA' END)""",
    "SELECT format('ALTER %s %s OWNER TO %s', kind, name, relowner::regrole)",
    # A new view gets the default privileges of the role that makes it, which this one may lack.
    f"""SELECT format('REVOKE ALL ON %s FROM %s', name, string_agg(DISTINCT {_GRANTEE}, ', '))
        FROM (SELECT (aclexplode(defaclacl)).grantee FROM pg_default_acl WHERE defaclobjtype = 'r'
            UNION SELECT relowner) roles""",
    # In the order in which they were granted, and by the same roles, so that REVOKE still works.
    f"""SELECT format(
            CASE grantor WHEN relowner THEN '%s' ELSE 'SET ROLE %2$s; %1$s; SET ROLE %3$I' END,
            format('GRANT %s%s ON %s TO %s%s', privilege_type, of_column, name, {_GRANTEE},
                CASE WHEN is_grantable THEN ' WITH GRANT OPTION' END),
            grantor::regrole, current_setting('role'))
        FROM (SELECT '' AS of_column, coalesce(relacl, acldefault('r', relowner)) AS acl
            UNION ALL SELECT format(' (%I)', attname), attacl FROM pg_attribute
            WHERE attrelid = c.oid) lists, aclexplode(acl) WITH ORDINALITY
        ORDER BY of_column, ordinality""",
    """SELECT format('COMMENT ON %s IS %L',
            coalesce('COLUMN ' || name || '.' || quote_ident(attname), kind || ' ' || name),
            description)
        FROM pg_description LEFT JOIN pg_attribute ON attrelid = objoid AND attnum = objsubid
        WHERE classoid = 'pg_class'::regclass AND objoid = c.oid""",
    """SELECT format('ALTER VIEW %s ALTER %I SET DEFAULT %s',
            name, attname, pg_get_expr(adbin, adrelid))
        FROM pg_attrdef JOIN pg_attribute ON attrelid = adrelid AND attnum = adnum
        WHERE adrelid = c.oid""",
    "SELECT pg_get_triggerdef(oid) FROM pg_trigger WHERE tgrelid = c.oid",
    "SELECT pg_get_ruledef(oid) FROM pg_rewrite WHERE ev_class = c.oid AND rulename <> '_RETURN'",
    "SELECT pg_get_indexdef(indexrelid) FROM pg_index WHERE indrelid = c.oid",
    # Not WITH DATA, which would run the query as this role and not as the view's owner.
    "SELECT 'REFRESH MATERIALIZED VIEW ' || name WHERE relkind = 'm' AND relispopulated",
)


@dataclass(frozen=True)
class Views:
    drops: list[str]
    creations: list[str]


def views_over(db: Database, table: TableName, columns: Collection[str], *, key: bool) -> Views:
    """Those that use these columns, and the views over those.

    :param key: also those that rely on the primary key, as a GROUP BY may.
    """
    if not (columns or key):
        return Views([], [])
    oid, names = oid_of(db, table), ", ".join(map(db.dialect.literal, columns))
    rows = db.execute(f"""
        WITH RECURSIVE family(oid) AS (
            SELECT {oid} UNION SELECT inhrelid FROM pg_inherits JOIN family ON inhparent = oid
        ), uses AS NOT MATERIALIZED (
            SELECT ev_class AS view, refclassid, refobjid, refobjsubid
            FROM pg_depend JOIN pg_rewrite r ON classid = r.tableoid AND objid = r.oid
            WHERE rulename = '_RETURN' AND refobjid <> ev_class
        ), found(view, depth) AS (
            SELECT view, 1 FROM uses WHERE (refclassid, refobjid, refobjsubid) IN (
                SELECT 'pg_class'::regclass, attrelid, attnum FROM pg_attribute
                WHERE attrelid IN (TABLE family) AND attname = ANY(ARRAY[{names}]::name[])
                UNION SELECT tableoid, oid, 0 FROM pg_constraint
                WHERE conrelid = {oid} AND contype = 'p' AND {key})
            UNION SELECT uses.view, depth + 1 FROM found JOIN uses ON refobjid = found.view
            WHERE refclassid = 'pg_class'::regclass AND depth < 1000)
        SELECT format('DROP %s %s', kind, name),
            {" || ".join(f"ARRAY({query})" for query in _DEFINITION)}
        FROM (SELECT view, max(depth) AS depth FROM found GROUP BY view) views
        JOIN pg_class c ON c.oid = view, LATERAL (
            SELECT format('%s.%I', relnamespace::regnamespace, relname) AS name,
                CASE relkind WHEN 'm' THEN 'MATERIALIZED VIEW' ELSE 'VIEW' END AS kind) spelt
        ORDER BY depth, view""")
    creations = [statement for _, statements in rows for statement in statements]
    return Views([drop for drop, _ in reversed(rows)], creations)
