"""What PostgreSQL's catalogue says of tables and queries."""

from __future__ import annotations

from dataclasses import replace

from airflow_ferry.core.connectors.postgres.types import column_of
from airflow_ferry.core.tables.names import TableName
from airflow_ferry.core.tables.schema import Schema
from airflow_ferry.core.tables.sql.database import Database

_BASE_TYPE = """(
    WITH RECURSIVE chain(type, modifier, depth) AS (
        SELECT a.atttypid, a.atttypmod, 0
        UNION ALL
        SELECT t.typbasetype, t.typtypmod, depth + 1
        FROM chain JOIN pg_type t ON t.oid = chain.type AND t.typtype = 'd')
    SELECT format_type(type, modifier) FROM chain ORDER BY depth DESC LIMIT 1)"""


def oid_of(db: Database, table: TableName) -> str:
    """A subquery for a table's oid. `to_regclass` can miss one that was made while we waited."""
    schemas = (
        f"ARRAY[{db.literal(table.schema)}]::name[]" if table.schema else "current_schemas(true)"
    )
    return f"""(
        SELECT c.oid FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
        WHERE c.relname = {db.literal(table.name)}::text AND n.nspname = ANY({schemas})
            AND c.relkind IN ('r', 'p', 'v', 'm', 'f')
        ORDER BY array_position({schemas}, n.nspname) LIMIT 1)"""


def describe_table(db: Database, table: TableName) -> Schema | None:
    rows = db.execute(f"""
        SELECT a.attname, format_type(a.atttypid, a.atttypmod), {_BASE_TYPE},
            NOT a.attnotnull, a.attgenerated <> '', array_position(k.conkey, a.attnum)
        FROM pg_attribute a
        LEFT JOIN pg_constraint k ON k.conrelid = a.attrelid AND k.contype = 'p'
        WHERE a.attrelid = {oid_of(db, table)} AND a.attnum > 0 AND NOT a.attisdropped
        ORDER BY a.attnum""")
    if not rows:
        return None
    columns = tuple(
        replace(column_of(name, native, base), nullable=nullable, generated=generated)
        for name, native, base, nullable, generated, _ in rows
    )
    key = sorted((position, name) for name, *_, position in rows if position)
    return Schema(columns, tuple(name for _, name in key), db.system)


def describe_query(db: Database, relation: str) -> Schema:
    result = db.session.execute(f"SELECT * FROM {relation} LIMIT 0").pgresult
    columns = []
    for index in range(result.nfields):
        [(native,)] = db.execute(f"SELECT format_type({result.ftype(index)}, {result.fmod(index)})")
        columns.append(column_of(result.fname(index).decode(), native, native))
    return Schema(tuple(columns), system=db.system)


def has_portable_binary(db: Database, natives: set[str]) -> bool:
    """Whether these types' binary forms mean the same in another database.

    Those of users' types, and of names such as `regclass`, hold oids.
    """
    [(is_portable,)] = db.execute(f"""
        SELECT bool_and(coalesce(
            t.oid < 10000 AND t.typsend <> 0 AND t.typname !~ '^_?(reg|aclitem|xml|record)', false))
        FROM unnest(ARRAY[{", ".join(map(db.literal, natives))}]) name
        LEFT JOIN pg_type t ON t.oid = to_regtype(name)""")
    return bool(is_portable)
