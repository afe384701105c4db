"""The account's databases and tables. A database is a schema in one DuckDB."""

from __future__ import annotations

import re
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import duckdb

from airflow_ferry.core.treasure_data.sql import quote_name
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
    return quote_name("trino", *parts)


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
        _check_name(database)
        if database in self.databases():
            raise ApiError(409, f"Database '{database}' already exists")
        self._change(f"CREATE SCHEMA {quoted(database)}")

    def drop_database(self, database: str) -> None:
        self.require(database)
        self._change(f"DROP SCHEMA {quoted(database)} CASCADE")

    def create_table(self, database: str, table: str) -> None:
        _check_name(table)
        if table in self.tables(database):
            raise ApiError(409, f"Table '{database}.{table}' already exists")
        self._change(f'CREATE TABLE {quoted(database, table)} ("time" BIGINT)')
        self.created_at[database, table] = time.time()

    def drop_table(self, database: str, table: str) -> None:
        self.require(database, table)
        self._change(f"DROP TABLE {quoted(database, table)}")

    def rename_table(self, database: str, old: str, new: str, overwrite: bool) -> None:
        self.require(database, old)
        _check_name(new)
        if new in self.tables(database) and not overwrite:
            raise ApiError(409, f"Table '{database}.{new}' already exists")
        self._change(
            f"DROP TABLE IF EXISTS {quoted(database, new)};"
            f"ALTER TABLE {quoted(database, old)} RENAME TO {quoted(new)}"
        )

    def schema(self, database: str, table: str) -> list[list[str]]:
        """Return a table's columns as TD lists them, without `time`."""
        self.require(database, table)
        columns = self.cursor().execute(f"FROM {quoted(database, table)} LIMIT 0").description
        return [[name, schema_type(kind)] for name, kind, *_ in columns if name != "time"]

    def set_schema(self, database: str, table: str, schema: list[list[str]]) -> None:
        old = {entry[0]: entry[1] for entry in self.schema(database, table)}
        new = {name: kind for name, kind, *_ in schema}
        if reserved := new.keys() & {"v", "time"}:
            raise ApiError(422, f"Column name {reserved.pop()!r} is reserved")
        changes = [f"DROP {quoted(name)}" for name in old if name not in new]
        for name, kind in new.items():
            column, stored = quoted(name), duckdb_type(kind)
            if name not in old:
                changes.append(f"ADD {column} {stored}")
            elif old[name] != kind:
                changes.append(f"ALTER {column} TYPE {stored} USING TRY_CAST({column} AS {stored})")
        if changes:
            self._change(";".join(f"ALTER TABLE {quoted(database, table)} {c}" for c in changes))

    def count(self, database: str, table: str) -> int:
        counted = self.cursor().execute(f"SELECT count(*) FROM {quoted(database, table)}")
        return int(counted.fetchall()[0][0])

    def append(self, database: str, table: str, rows: pa.Table) -> None:
        with self.transaction() as cursor:
            cursor.register("incoming", rows)
            insert_by_name(cursor, quoted(database, table), "FROM incoming", int(time.time()))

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


def _check_name(name: str) -> None:
    if not re.fullmatch("[a-z0-9_]{3,128}", name):
        raise ApiError(422, f"Name {name!r} must be 3 to 128 characters of a-z, 0-9 and _")
