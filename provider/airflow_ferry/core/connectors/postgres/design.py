"""Reads a table's design from PostgreSQL's catalogue."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import Any

from airflow_ferry.core.connectors.postgres import catalogue
from airflow_ferry.core.connectors.postgres.expressions import (
    IDENTIFIER,
    QUALIFIED,
    pieces,
    unquoted,
)
from airflow_ferry.core.sql.database import Database
from airflow_ferry.core.tables.design import Counter, Design, Key, Kind, Name, Part, Sql
from airflow_ferry.core.tables.names import TableName


def _name_of(oid: str) -> str:
    return f"""(SELECT ARRAY[r.relname, rn.nspname] FROM pg_class r
        JOIN pg_namespace rn ON rn.oid = r.relnamespace WHERE r.oid = {oid})"""


def _rows(query: str) -> str:
    return f"(SELECT coalesce(json_agg(found), '[]') FROM ({query}) found)"


# The usual limit is left out, so that it follows the column's type.
_SEQUENCES = f"""
    SELECT quote_literal(seqrelid::regclass) AS spelt, {_name_of("seqrelid")} AS name,
        format_type(seqtypid, NULL) AS type,
        concat_ws(' ', 'INCREMENT', seqincrement, 'MINVALUE', seqmin,
            CASE WHEN seqmax NOT IN (32767, 2147483647, 9223372036854775807)
                THEN 'MAXVALUE ' || seqmax ELSE 'NO MAXVALUE' END,
            'START', seqstart, 'CACHE', seqcache, CASE WHEN seqcycle THEN 'CYCLE' END) AS options,
        has_sequence_privilege(seqrelid, 'SELECT, USAGE') AS is_readable,
        CASE WHEN has_sequence_privilege(seqrelid, 'SELECT, USAGE') AND (NOT pg_is_in_recovery()
                OR (SELECT relpersistence = 'p' FROM pg_class WHERE oid = seqrelid))
            THEN pg_sequence_last_value(seqrelid) END AS position,
        (SELECT {_name_of("refobjid")} || o.attname FROM pg_depend
            JOIN pg_attribute o ON o.attrelid = refobjid AND o.attnum = refobjsubid
            WHERE classid = c.tableoid AND objid = seqrelid AND deptype = 'a' LIMIT 1) AS owner
    FROM pg_sequence WHERE seqrelid = ANY(ARRAY(
        SELECT objid FROM pg_depend WHERE classid = c.tableoid AND refclassid = classid
            AND deptype = 'i' AND refobjid = c.oid AND refobjsubid = a.attnum
        UNION SELECT refobjid FROM pg_depend
        WHERE classid = d.tableoid AND objid = d.oid AND refclassid = c.tableoid))
    ORDER BY seqrelid"""
_COLUMNS = f"""
    SELECT attname AS name, attnotnull OR typnotnull AS is_required, attidentity AS identity,
        attgenerated <> '' AS is_generated, pg_get_expr(adbin, adrelid) AS expression,
        CASE WHEN attcollation <> typcollation THEN attcollation::regcollation END AS collation_,
        {_rows(_SEQUENCES)} AS sequences
    FROM pg_attribute a JOIN pg_type t ON t.oid = atttypid
    LEFT JOIN pg_attrdef d ON adrelid = attrelid AND adnum = attnum
    WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped ORDER BY attnum"""
_CONSTRAINTS = f"""
    SELECT conname AS name, contype AS type, pg_get_constraintdef(k.oid) AS sql,
        convalidated AS is_valid, condeferrable AS is_deferrable, {_name_of("confrelid")} AS parent
    FROM pg_constraint k WHERE conrelid = c.oid AND contype IN ('p', 'u', 'x', 'c', 'f')
        AND NOT EXISTS (SELECT FROM pg_constraint whole
            WHERE whole.oid = k.conparentid AND whole.conrelid = c.oid)
    ORDER BY conname"""
_INDEXES = f"""
    SELECT ({_name_of("indexrelid")})[1] AS name, pg_get_indexdef(indexrelid) AS sql,
        indisunique AS is_unique, indisvalid AS is_valid,
        indexprs IS NULL AND indpred IS NULL AS is_plain
    FROM pg_index WHERE indrelid = c.oid AND NOT EXISTS (SELECT FROM pg_constraint
        WHERE conrelid = c.oid AND conindid = indexrelid AND contype IN ('p', 'u', 'x'))
    ORDER BY 1"""
_OTHERS = """ARRAY(
    SELECT format('trigger %L', tgname) FROM pg_trigger WHERE tgrelid = c.oid AND NOT tgisinternal
    UNION ALL SELECT format('rule %L', rulename) FROM pg_rewrite
        WHERE ev_class = c.oid AND rulename <> '_RETURN'
    UNION ALL SELECT format('policy %L', polname) FROM pg_policy WHERE polrelid = c.oid
    UNION ALL SELECT format('statistics object %L', stxname) FROM pg_statistic_ext
        WHERE stxrelid = c.oid
    UNION ALL SELECT what FROM (VALUES
        ('row-level security', c.relrowsecurity),
        ('partitioning, and all that only partitions have,', c.relkind = 'p' OR c.relispartition),
        ('inheritance', c.relkind = 'r' AND NOT c.relispartition
            AND EXISTS (SELECT FROM pg_inherits WHERE c.oid IN (inhrelid, inhparent))),
        ('query', c.relkind IN ('v', 'm')),
        ('foreign server', c.relkind = 'f'),
        ('storage settings', c.reloptions IS NOT NULL OR c.reltablespace <> 0
            OR c.relpersistence = 'u'),
        ('replica identity', c.relkind = 'r' AND c.relreplident <> 'd'),
        ('comments', EXISTS (SELECT FROM pg_description
            WHERE classoid = c.tableoid AND objoid = c.oid AND description !~ '^Made by Ferry ')),
        ('grants', EXISTS (SELECT FROM aclexplode(c.relacl) WHERE grantee <> c.relowner)
            OR EXISTS (SELECT FROM pg_attribute WHERE attrelid = c.oid AND attacl IS NOT NULL))
    ) traits(what, is_so) WHERE is_so)"""
_DESIGN = f"""json_build_array(c.relname, n.nspname,
    {_rows(_COLUMNS)}, {_rows(_CONSTRAINTS)}, {_rows(_INDEXES)}, {_OTHERS})"""
_AROUND = """
    SELECT found.type || ' ' || identity FROM (
        SELECT tableoid, oid, pronamespace FROM pg_proc
        UNION ALL SELECT tableoid, oid, relnamespace FROM pg_class c
        WHERE relkind IN ('v', 'm') OR relkind = 'S' AND NOT EXISTS (
            SELECT FROM pg_depend WHERE classid = 'pg_attrdef'::regclass
                AND refclassid = c.tableoid AND refobjid = c.oid)
        UNION ALL SELECT tableoid, oid, extnamespace FROM pg_extension
        UNION ALL SELECT tableoid, oid, typnamespace FROM pg_type t
        WHERE typtype IN ('e', 'd', 'c') AND NOT EXISTS (
            SELECT FROM pg_depend WHERE refclassid = t.tableoid AND refobjid IN (t.oid, typarray)
                AND deptype = 'n' AND classid IN ('pg_class'::regclass, t.tableoid))
    ) objects(class, oid, home), pg_identify_object(class, oid, 0) found
    WHERE home = (SELECT oid FROM pg_namespace WHERE nspname = {}) AND NOT EXISTS (
        SELECT FROM pg_depend WHERE classid = class AND objid = objects.oid
            AND deptype IN ('e', 'i'))
    ORDER BY 1"""

_INDEX_HEAD = rf"CREATE (?:UNIQUE )?INDEX {IDENTIFIER} ON (?:ONLY )?{QUALIFIED} "
_LIST = rf"\((?:{IDENTIFIER}|[, ])+\)"
_REFERENCE = re.compile(rf"(FOREIGN KEY {_LIST} REFERENCES ){QUALIFIED}({_LIST})(.*)", re.S)


def read_design(db: Database, table: TableName, *, with_around: bool) -> Design | None:
    if (found := catalogue.about(db, table, _DESIGN)) is None:
        return None
    name, schema, columns, constraints, indexes, others = found
    names = {column["name"] for column in columns}
    parts = [part for column in columns for part in _of_column(column)]
    parts += [_constraint(each, names) for each in constraints]
    parts += [_index(each, names) for each in indexes]
    others = [
        *others,
        *(
            f"expression of the generated column {c['name']!r}"
            for c in columns
            if c["is_generated"]
        ),
        *("DEFERRABLE of the primary key" for c in constraints if _is_deferrable_key(c)),
    ]
    query = _AROUND.format(db.dialect.literal(schema))
    around = db.recall.once(query, lambda: db.execute(query)) if with_around else ()
    return Design(
        table=TableName(name, schema), parts=parts, others=others, around=[a for (a,) in around]
    )


def _is_deferrable_key(constraint: Any) -> bool:
    return bool(constraint["type"] == "p" and constraint["is_deferrable"])


def _of_column(column: Any) -> Iterator[Part]:
    name, sequences, expression = column["name"], column["sequences"], column["expression"]
    if column["collation_"]:
        yield Part(key=Key(Kind.COLLATION, name), sql=(column["collation_"],))
    if column["is_required"]:
        yield Part(key=Key(Kind.REQUIRED, name))
    if column["identity"]:
        counters = tuple(Counter(options=s["options"], position=s["position"]) for s in sequences)
        variant = "ALWAYS" if column["identity"] == "a" else "BY DEFAULT"
        yield Part(key=Key(Kind.IDENTITY, name), variant=variant, counters=counters)
    elif expression and not column["is_generated"]:
        yield Part(
            key=Key(Kind.DEFAULT, name),
            sql=pieces(expression),
            counters=tuple(map(_counter, sequences)),
            hindrance=_unknown_position(expression, sequences),
        )


def _counter(sequence: Any) -> Counter:
    owner = sequence["owner"]
    return Counter(
        spelt=sequence["spelt"],
        name=TableName(*sequence["name"]),
        owner=owner and (TableName(*owner[:2]), owner[2]),
        options=f"AS {sequence['type']} {sequence['options']}",
        position=sequence["position"],
    )


def _unknown_position(expression: str, sequences: Sequence[Any]) -> str:
    """Only a column that holds a sequence's own numbers shows how far that has come."""
    for sequence in sequences:
        if not sequence["is_readable"] and expression != f"nextval({sequence['spelt']}::regclass)":
            return f"this role may not read the sequence {TableName(*sequence['name'])}"
    return ""


def _constraint(constraint: Any, columns: set[str]) -> Part:
    name, type_, sql = constraint["name"], constraint["type"], constraint["sql"]
    if type_ == "f":
        key, parent = Key(Kind.FOREIGN_KEY, name), TableName(*constraint["parent"])
        return Part(key=key, sql=_reference(sql, columns), parent=parent, is_plain=True)
    if type_ == "c":
        hindrance = "" if constraint["is_valid"] else "the source's own rows may break it"
        return Part(key=Key(Kind.CHECK, name), sql=pieces(sql, columns), hindrance=hindrance)
    return Part(
        key=Key(Kind.CONSTRAINT, name),
        sql=pieces(re.sub("^PRIMARY KEY", "UNIQUE", sql), columns),
        is_unique=True,
        is_primary=type_ == "p",
        is_plain=type_ != "x",
    )


def _reference(sql: str, columns: set[str]) -> Sql:
    found = _REFERENCE.fullmatch(sql)
    assert found is not None
    head, referred, tail = found.groups()
    its = pieces(referred, set(map(unquoted, re.findall(IDENTIFIER, referred))))
    its = tuple(p if isinstance(p, str) else Name("parent's column", p.text) for p in its)
    return *pieces(head, columns), Name("parent"), *its, *pieces(tail, columns)


def _index(index: Any, columns: set[str]) -> Part:
    return Part(
        key=Key(Kind.INDEX, index["name"]),
        sql=pieces(re.sub(_INDEX_HEAD, "", index["sql"], count=1), columns),
        variant="UNIQUE" * index["is_unique"],
        is_unique=index["is_unique"],
        is_plain=index["is_plain"],
        hindrance="" if index["is_valid"] else "it is not valid at the source",
    )
