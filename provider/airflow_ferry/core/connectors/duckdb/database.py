"""DuckDB's connections and catalogue."""

from __future__ import annotations

import threading
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Any

import duckdb

from airflow_ferry.core.connectors.duckdb.dialect import DuckDbDialect
from airflow_ferry.core.connectors.duckdb.types import FAMILY, column_of
from airflow_ferry.core.connectors.embedded import EmbeddedDatabase
from airflow_ferry.core.errors import ConfigError
from airflow_ferry.core.sql.connections import Settings
from airflow_ferry.core.sql.script import changes_rows
from airflow_ferry.core.tables.names import TableName
from airflow_ferry.core.tables.schema import Schema
from airflow_ferry.core.uri import local_path

_SETTINGS = """
    SET autoinstall_known_extensions = false; SET TimeZone = 'UTC';
    SET enable_progress_bar = false; SET python_enable_replacements = false"""
# DuckDB's file lock keeps other processes out, but not this one's other threads.
_WRITING: dict[Path, threading.Lock] = defaultdict(threading.Lock)


def major_version() -> int:
    return int(duckdb.__version__.partition(".")[0])


class DuckDbDatabase(EmbeddedDatabase):
    errors = (duckdb.Error, OSError)  # Arrow reports an error in a result's stream as an OSError.

    def __init__(self, uri: str, settings: Settings) -> None:
        self.dialect = DuckDbDialect(local_path(uri).resolve().name)
        super().__init__(uri, settings)
        self.is_both_ends = False
        """Then the reader opens the file for writing too: a process has it in one mode only."""
        self._is_writing = False

    def connect(self) -> duckdb.DuckDBPyConnection:
        self.check_path()
        connection = self.wait_for("the lock on the file", self._open_file)
        connection.execute(_SETTINGS)
        return connection

    def cancel(self, connection: duckdb.DuckDBPyConnection) -> None:
        connection.interrupt()

    def execute(self, sql: str, connection: Any = None) -> list[tuple[Any, ...]]:
        # A cursor would be another connection, outside the transaction.
        if connection is None:
            self.stop.check()
        rows = list((connection or self.session).execute(sql).fetchall())
        if connection is None and changes_rows(sql):
            self.rows_changed = rows[0][0] if rows and rows[0] else -1
        return rows

    def explain(self, error: Exception) -> str:
        return str(error).partition("\n\n")[0]

    def lock_file(self) -> None:
        """Keep this process's other loads out until `close`."""
        if not self._is_writing:
            lock = _WRITING[self.path]
            self._is_writing = self.wait_for("another load", lambda: lock.acquire(blocking=False))

    def close(self) -> None:
        super().close()
        if self._is_writing:
            self._is_writing = False
            _WRITING[self.path].release()

    def describe(self, table: TableName) -> Schema | None:
        rows = sorted(self.about(table, "column_index, is_nullable", "duckdb_columns()"))
        if not rows:
            return None
        relation = self.session.sql(f"SELECT * FROM {self.dialect.qualified(table)}")
        columns = tuple(
            replace(column_of(name, type_), nullable=nullable)
            for name, type_, (_, nullable) in zip(
                relation.columns, relation.types, rows, strict=True
            )
        )
        constraints = self.about(
            table, "constraint_type, constraint_column_names", "duckdb_constraints()"
        )
        return Schema(columns, tuple(dict(constraints).get("PRIMARY KEY", ())), FAMILY)

    def resolve(self, table: TableName) -> TableName:
        known = self.about(table, "table_name, schema_name", "duckdb_tables()")
        return TableName(*known[0]) if known else super().resolve(table)

    def about(self, table: TableName, columns: str, function: str) -> list[tuple[Any, ...]]:
        """The rows that one of the catalogue's functions has for a table."""
        schema, name = map(self.dialect.literal, (table.schema or "main", table.name))
        return self.execute(
            f"SELECT {columns} FROM {function} WHERE database_name = current_database()"
            f" AND schema_name = {schema} COLLATE NOCASE AND table_name = {name} COLLATE NOCASE"
        )

    def _open_file(self) -> duckdb.DuckDBPyConnection | None:
        if self.is_imagined:
            return duckdb.connect()
        only_reads = self.settings.only_looks or (self.settings.is_source and not self.is_both_ends)
        try:
            return duckdb.connect(self.path, read_only=only_reads)
        except duckdb.IOException as error:
            if "lock" not in str(error):
                raise
            return None
        except duckdb.ConnectionException:
            raise ConfigError(
                f"This process already has {self.name} open in another mode. Close that connection."
            ) from None
