"""SQLite's connections and catalogue."""

from __future__ import annotations

import sqlite3
from collections.abc import Mapping
from dataclasses import replace
from typing import ClassVar

from airflow_ferry.core.connectors.embedded import EmbeddedDatabase, fold
from airflow_ferry.core.connectors.sqlite.dialect import SqliteDialect, add_functions
from airflow_ferry.core.connectors.sqlite.types import FAMILY, column_of
from airflow_ferry.core.errors import Message, Option
from airflow_ferry.core.tables.names import TableName
from airflow_ferry.core.tables.schema import Schema

_NO_ROOM = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_WRITE)


class SqliteDatabase(EmbeddedDatabase):
    dialect = SqliteDialect()
    errors = (sqlite3.Error,)
    remedies: ClassVar[Mapping[str, Message]] = {
        r" after \S+ s$": ("End what holds it, or raise ", Option("lock_timeout"), ".")
    }

    def connect(self) -> sqlite3.Connection:
        self.check_path()
        # Even a reader must be able to write, to roll back what a killed writer left.
        mode = "memory" if self.is_imagined else "rw" if self.settings.is_source else "rwc"
        connection = sqlite3.connect(
            f"{self.path.as_uri()}?mode={mode}",
            uri=True,
            timeout=self.settings.lock_timeout,
            isolation_level=None,
            check_same_thread=False,
        )
        add_functions(connection)
        connection.execute("PRAGMA foreign_keys = ON")
        return connection

    def cancel(self, connection: sqlite3.Connection) -> None:
        connection.interrupt()

    def explain(self, error: Exception) -> str:
        if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_BUSY:
            return f"{error} after {self.settings.lock_timeout:g} s"
        if getattr(error, "sqlite_errorcode", None) in _NO_ROOM:
            return (
                f"{error}. A load needs room beside the file, and in the temporary folder for its"
                " stage. Make room there, or set TMPDIR to a folder that has more."
            )
        return str(error)

    def describe(self, table: TableName) -> Schema | None:
        literal = self.dialect.literal(table.name)
        rows = self.execute(
            'SELECT name, type, "notnull", pk, hidden'
            f" FROM pragma_table_xinfo({literal}, 'main') WHERE hidden <> 1"
        )
        columns = tuple(
            replace(column_of(name, native), nullable=not is_required, generated=bool(hidden))
            for name, native, is_required, _, hidden in rows
        )
        key = sorted((position, name) for name, _, _, position, _ in rows if position)
        return Schema(columns, tuple(name for _, name in key), FAMILY) if rows else None

    def tables(self, schema: str | None) -> list[str]:
        rows = self.execute(
            "SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT GLOB 'sqlite_*'"
        )
        return sorted(name for (name,) in rows)

    def views(self, schema: str) -> list[str]:
        return [n for (n,) in self.execute("SELECT name FROM sqlite_master WHERE type = 'view'")]

    def resolve(self, table: TableName) -> TableName:
        self.dialect.qualified(table)
        known = {fold(name): name for name in self.tables(None)}
        return TableName(known.get(fold(table.name), table.name))

    def cascades(self, table: TableName) -> list[TableName]:
        rows = self.execute(f"""
            SELECT m.name FROM sqlite_master m, pragma_foreign_key_list(m.name) k
            WHERE k."table" = {self.dialect.literal(table.name)} COLLATE NOCASE
                AND k.on_delete NOT IN ('NO ACTION', 'RESTRICT')""")
        return [TableName(name) for (name,) in rows]
