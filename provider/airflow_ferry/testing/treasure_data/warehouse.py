"""The account's databases and tables. A database is a schema in one DuckDB.

A column has its name in SQL. If records give it another, that one is the column's comment.
"""

from __future__ import annotations

import itertools
import threading
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import duckdb
from sqlglot import exp

from airflow_ferry.testing.treasure_data.names import SchemaEntry, check_name, with_aliases
from airflow_ferry.testing.treasure_data.protocol import ApiError
from airflow_ferry.testing.treasure_data.types import duckdb_type, schema_type

if TYPE_CHECKING:
    import pyarrow as pa

# Those that sqlglot leaves as they are. A query finds them in `main` from any database.
_TRINO_FUNCTIONS = """
    CREATE MACRO nan() AS 'NaN'::DOUBLE;
    CREATE MACRO infinity() AS 'Infinity'::DOUBLE;
"""


def quoted(*parts: str) -> str:
    return ".".join(exp.to_identifier(part, quoted=True).sql("duckdb") for part in parts)


class Warehouse:
    """Holds the tables. SQL that runs here can reach no file and no network."""

    def __init__(self, folder: Path) -> None:
        self._duckdb = duckdb.connect(
            config={"autoinstall_known_extensions": False, "temp_directory": str(folder / "spill")}
        )
        self._duckdb.execute("SET GLOBAL TimeZone = 'UTC'; SET enable_external_access = false")
        self._duckdb.execute(_TRINO_FUNCTIONS)
        self._writer = threading.RLock()
        self.created_at: dict[tuple[str, str], float] = defaultdict(time.time)
        self.ids: dict[tuple[str, str], int] = defaultdict(itertools.count(1).__next__)
        """An id stays with its table through a rename."""
        self.expire_days: dict[tuple[str, str], int | None] = {}

    def close(self) -> None:
        self._duckdb.close()

    def cursor(self) -> duckdb.DuckDBPyConnection:
        return self._duckdb.cursor()

    @contextmanager
    def transaction(self, cursor: duckdb.DuckDBPyConnection | None = None) -> Iterator[Any]:
        """Write alone, since DuckDB fails one of two changes that meet."""
        cursor = cursor or self.cursor()
        with self._writer:
            cursor.begin()
            try:
                yield cursor
            except BaseException:
                cursor.rollback()
                raise
            cursor.commit()

    def databases(self) -> list[str]:
        return self._names("SELECT schema_name FROM duckdb_schemas() WHERE NOT internal")

    def tables(self, database: str) -> list[str]:
        self.require(database)
        return self._names("SELECT table_name FROM duckdb_tables() WHERE schema_name = ?", database)

    def require(self, database: str, table: str | None = None) -> None:
        if table is None and database not in self.databases():
            raise ApiError(404, f"Database '{database}' does not exist")
        if table is not None and table not in self.tables(database):
            raise ApiError(404, f"Table '{database}.{table}' does not exist")

    def create_database(self, database: str) -> None:
        check_name(database)
        if database in self.databases():
            raise ApiError(409, f"Database '{database}' already exists")
        self._change(f"CREATE SCHEMA {quoted(database)}")

    def drop_database(self, database: str) -> None:
        self.require(database)
        self._change(f"DROP SCHEMA {quoted(database)} CASCADE")

    def create_table(self, database: str, table: str) -> None:
        check_name(table)
        if table in self.tables(database):
            raise ApiError(409, f"Table '{database}.{table}' already exists")
        self._change(f'CREATE TABLE {quoted(database, table)} ("time" BIGINT)')
        self.created_at[database, table] = time.time()
        self.ids.pop((database, table), None)
        self.expire_days[database, table] = None

    def drop_table(self, database: str, table: str) -> None:
        self.require(database, table)
        self._change(f"DROP TABLE {quoted(database, table)}")

    def rename_table(self, database: str, old: str, new: str, overwrite: bool) -> None:
        self.require(database, old)
        check_name(new)
        if new in self.tables(database) and not overwrite:
            raise ApiError(409, f"Table '{database}.{new}' already exists")
        self._change(
            f"DROP TABLE IF EXISTS {quoted(database, new)};"
            f"ALTER TABLE {quoted(database, old)} RENAME TO {quoted(new)}"
        )
        self.ids[database, new] = self.ids[database, old]
        del self.ids[database, old]
        self.expire_days[database, new] = self.expire_days.pop((database, old), None)

    def fields(self, database: str, table: str) -> list[SchemaEntry]:
        """Return a table's columns, without `time`."""
        self.require(database, table)
        cursor = self.cursor()
        comments = """SELECT column_name, comment FROM duckdb_columns()
            WHERE schema_name = ? AND table_name = ? AND comment IS NOT NULL"""
        names = dict(cursor.execute(comments, [database, table]).fetchall())
        columns = cursor.execute(f"FROM {quoted(database, table)} LIMIT 0").description
        return [
            SchemaEntry(
                names.get(alias, alias), schema_type(kind), alias if alias in names else None
            )
            for alias, kind, *_ in columns
            if alias != "time"
        ]

    def schema(self, database: str, table: str) -> list[list[str]]:
        """Return a table's columns as TD lists them."""
        return [field.to_json() for field in self.fields(database, table)]

    def set_schema(self, database: str, table: str, schema: Sequence[SchemaEntry]) -> None:
        old = {field.name: field for field in self.fields(database, table)}
        new = {field.name: field for field in with_aliases(schema)}
        target = quoted(database, table)
        dropped = [f"DROP {quoted(old[name].sql_name)}" for name in old if name not in new]
        # By way of a spare name, since two columns may trade their aliases.
        set_aside, changes = [], []
        for name, field in new.items():
            column, stored = quoted(field.sql_name), duckdb_type(field.type)
            if name not in old:
                changes.append(f"ADD {column} {stored}")
                continue
            if old[name].sql_name != field.sql_name:
                spare = quoted(f"to be {field.sql_name}")
                set_aside.append(f"RENAME {quoted(old[name].sql_name)} TO {spare}")
                changes.append(f"RENAME {spare} TO {column}")
            if old[name].type != field.type:
                changes.append(f"ALTER {column} TYPE {stored} USING TRY_CAST({column} AS {stored})")
        with self.transaction() as cursor:
            for change in (*dropped, *set_aside, *changes):
                cursor.execute(f"ALTER TABLE {target} {change}")
            _keep_names(cursor, target, [f for f in new.values() if f != old.get(f.name)])

    def count(self, database: str, table: str) -> int:
        counted = self.cursor().execute(f"SELECT count(*) FROM {quoted(database, table)}")
        return int(counted.fetchall()[0][0])

    def append(self, database: str, table: str, rows: pa.Table) -> None:
        """Add records, and a column for each name that is new."""
        with self.transaction() as cursor:
            old = self.fields(database, table)
            known = {"time", *(field.name for field in old)}
            new = [SchemaEntry(name, "") for name in rows.column_names if name not in known]
            fields = with_aliases([*old, *new])
            aliases = {field.name: field.sql_name for field in fields}
            renamed = rows.rename_columns([aliases.get(name, name) for name in rows.column_names])
            cursor.register("incoming", renamed)
            insert_by_name(cursor, quoted(database, table), "FROM incoming", int(time.time()))
            _keep_names(cursor, quoted(database, table), [f for f in fields[len(old) :] if f.alias])

    def _change(self, sql: str) -> None:
        with self.transaction() as cursor:
            cursor.execute(sql)

    def _names(self, sql: str, *values: str) -> list[str]:
        return sorted(name for (name,) in self.cursor().execute(sql, values).fetchall())


def insert_by_name(cursor: duckdb.DuckDBPyConnection, table: str, query: str, now: int) -> None:
    """Insert as TD does: columns match by name, new ones are added, and `time` is filled in."""
    known = {column[0].lower() for column in cursor.execute(f"FROM {table} LIMIT 0").description}
    incoming = {
        name.lower(): kind for name, kind, *_ in cursor.execute(f"DESCRIBE {query}").fetchall()
    }
    for name, kind in incoming.items():
        if name not in known:
            stored = {"INTEGER": "BIGINT", "HUGEINT": "BIGINT", '"NULL"': "VARCHAR"}.get(kind, kind)
            cursor.execute(f"ALTER TABLE {table} ADD {quoted(name)} {stored}")
    columns = "*" if "time" in incoming else f'*, {now} AS "time"'
    cursor.execute(f"INSERT INTO {table} BY NAME SELECT {columns} FROM ({query})")


def _keep_names(
    cursor: duckdb.DuckDBPyConnection, table: str, fields: Sequence[SchemaEntry]
) -> None:
    for field in fields:
        name = exp.convert(field.name if field.alias else None).sql("duckdb")
        cursor.execute(f"COMMENT ON COLUMN {table}.{quoted(field.sql_name)} IS {name}")
