"""Whether a migration may have changed a column's values without touching any row's stamp."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from airflow_ferry.core.connectors.postgres.catalogue import oid_of
from airflow_ferry.core.sql.database import Database
from airflow_ferry.core.tables.names import TableName, digest
from airflow_ferry.core.tables.schema import Column
from airflow_ferry.core.tables.state import Entry


class _Revision(NamedTuple):
    table: int | None
    number: int | None
    """A column that takes over the name has another."""
    files: str | None
    definition: str | None
    """The transaction that last altered the column."""
    fields: str | None
    """Those of the composite types within it."""
    labels: list[str]
    """Those of the enums within it, each with what it stands for."""

    def has_values_of(self, old: _Revision) -> bool:
        if self.table != old.table:
            return True  # Nothing can be told, and many tables are made anew each night.
        # Either alone is harmless: VACUUM FULL makes a new file, and SET DEFAULT a new definition.
        is_rewritten = self.files != old.files and self.definition != old.definition
        is_same = (self.number, self.fields) == (old.number, old.fields)
        return is_same and not is_rewritten and set(old.labels) <= set(self.labels)


def rewritten(
    db: Database, table: TableName | None, columns: Sequence[Column], memo: Entry
) -> tuple[list[str], Entry]:
    """Of a query's or a view's columns, only the types tell."""
    literal, oid = db.dialect.literal, oid_of(db, table) if table else "NULL::oid"
    given = ", ".join(f"({literal(c.name)}, {literal(c.native)})" for c in columns)
    # Users' types start at oid 16384. `to_regtype` would need a right to their schema.
    rows: list[Any] = db.execute(f"""
        WITH RECURSIVE given AS (
            SELECT name, attrelid AS owner, attnum AS number, a.xmin::text AS definition,
                coalesce(a.atttypid, (SELECT min(oid::bigint)::oid FROM pg_type
                    WHERE oid >= 16384 AND format_type(oid, NULL) = native)) AS type
            FROM (VALUES {given}) named(name, native)
            LEFT JOIN pg_attribute a ON attrelid = {oid} AND attname = name
        ), used(name, oid) AS (
            SELECT name, type FROM given WHERE type >= 16384
            UNION SELECT name, part FROM used JOIN pg_type USING (oid), unnest(
                ARRAY[typelem, typbasetype]
                || ARRAY(SELECT atttypid FROM pg_attribute WHERE attrelid = typrelid)) part)
        SELECT name, owner, number,
            (SELECT md5(string_agg(relfilenode::text, ' ' ORDER BY oid)) FROM pg_class
                WHERE oid = ANY({oid} || ARRAY(SELECT relid::oid FROM pg_partition_tree({oid})))),
            definition,
            (SELECT md5(string_agg(concat_ws(' ', attnum, atttypid), ' ' ORDER BY attrelid, attnum))
                FROM used JOIN pg_type USING (oid) JOIN pg_attribute ON attrelid = typrelid
                WHERE used.name = given.name),
            ARRAY(SELECT e.oid || ' ' || enumlabel FROM used JOIN pg_enum e ON enumtypid = used.oid
                WHERE used.name = given.name ORDER BY e.oid)
        FROM given""")
    now = {
        name: _Revision._make([*facts, [digest(label, length=8) for label in labels]])
        for name, *facts, labels in rows
    }
    names = [n for n in now if n in memo and not now[n].has_values_of(_Revision(*memo[n]))]
    return names, {name: list(revision) for name, revision in now.items()}
