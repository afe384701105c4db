"""SQLite as a `Database`."""

from __future__ import annotations

import re
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types as is_

from airflow_ferry.core.connectors.embedded import EmbeddedDatabase
from airflow_ferry.core.connectors.sqlite import types
from airflow_ferry.core.connectors.sqlite.source import SqliteSource
from airflow_ferry.core.errors import ConfigError
from airflow_ferry.core.mover import NativeBatch
from airflow_ferry.core.sql.database import ROW
from airflow_ferry.core.sql.script import transaction_control
from airflow_ferry.core.tables.names import TableName
from airflow_ferry.core.tables.schema import Column, Schema
from airflow_ferry.core.values.convert import convert
from airflow_ferry.core.values.misfit import exclude_option, refuse
from airflow_ferry.core.values.text import refuse_each, to_text
from airflow_ferry.core.values.types import TEXT, TIME, is_moment

_NO_ROOM = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_WRITE)


class Sqlite(EmbeddedDatabase):
    system = "sqlite"
    errors = (sqlite3.Error,)
    source_class = SqliteSource
    has_schemas = False
    writes_directly = False

    def connect(self) -> sqlite3.Connection:
        self.check_path()
        connection = sqlite3.connect(
            # Even a reader must be able to write, to roll back what a killed writer left.
            f"{self.path.as_uri()}?mode={'rw' if self.is_source else 'rwc'}",
            uri=True,
            timeout=self.lock_timeout,
            isolation_level=None,
            check_same_thread=False,
        )
        connection.create_function("ferry_time", 1, _sortable_time, deterministic=True)
        connection.create_collation("ferry_number", _compare_numbers)
        connection.execute("PRAGMA foreign_keys = ON")
        return connection

    def cancel(self, connection: sqlite3.Connection) -> None:
        connection.interrupt()

    def explain(self, error: Exception) -> str:
        if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_BUSY:
            return (
                f"{error} after {self.lock_timeout:g} s. End what holds it, or raise lock_timeout."
            )
        if getattr(error, "sqlite_errorcode", None) in _NO_ROOM:
            return (
                f"{error}. A load needs room beside the file, and in the temporary folder for its"
                " stage. Make room there, or set TMPDIR to a folder that has more."
            )
        return str(error)

    # Catalogue

    def default_schema(self) -> str:
        return "main"

    def describe(self, table: TableName) -> Schema | None:
        rows = self.execute(
            'SELECT name, type, "notnull", pk, hidden'
            f" FROM pragma_table_xinfo({self.literal(table.name)}, 'main') WHERE hidden <> 1"
        )
        columns = tuple(
            replace(types.column_of(name, native), nullable=not is_required, generated=bool(hidden))
            for name, native, is_required, _, hidden in rows
        )
        key = sorted((position, name) for name, _, _, position, _ in rows if position)
        return Schema(columns, tuple(name for _, name in key), self.system) if rows else None

    def tables(self, schema: str | None) -> list[str]:
        rows = self.execute(
            "SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT GLOB 'sqlite_*'"
        )
        return sorted(name for (name,) in rows)

    def resolve(self, table: TableName) -> TableName:
        self.qualified(table)
        known = {self.fold(name): name for name in self.tables(None)}
        return TableName(known.get(self.fold(table.name), table.name))

    def cascades(self, table: TableName) -> list[TableName]:
        rows = self.execute(f"""
            SELECT m.name FROM sqlite_master m, pragma_foreign_key_list(m.name) k
            WHERE k."table" = {self.literal(table.name)} COLLATE NOCASE
                AND k.on_delete NOT IN ('NO ACTION', 'RESTRICT')""")
        return [TableName(name) for (name,) in rows]

    # Types and SQL text

    def column_for(self, column: Column, *, is_key: bool) -> Column:
        return types.column_for(column)

    def check(self, values: pa.Array, column: Column) -> None:
        affinity = types.affinity(column.native)
        if is_.is_floating(values.type):
            refuse(values, pc.is_nan(values), "would become NULL in SQLite")
        elif values.type == pa.uint64():
            convert(values, pa.int64())
        elif affinity == "numeric" and (is_.is_decimal(values.type) or values.type == TEXT):
            reason = f"would be stored as another number in a {column.native} column"
            is_number = is_.is_decimal(values.type) or column.unbounded
            refuse_each(values, _is_rounded if is_number else _is_respelt, reason)

    def qualified(self, table: TableName) -> str:
        if table.schema not in (None, "main"):
            raise ConfigError(
                f"SQLite has no schemas, so {str(table)!r} is no table in it. Name the table alone."
            )
        return self.quote(table.name)

    def ordered(self, sql: str, column: Column) -> str:
        if is_.is_decimal(column.type) or (column.unbounded and column.type == TEXT):
            return f"CAST({sql} AS TEXT) COLLATE ferry_number"
        return f"ferry_time({sql})" if is_moment(column.type) else sql

    def literal(self, value: object) -> str:
        # Unquoted, SQLite would read a long decimal as a float.
        return super().literal(format(value, "f") if isinstance(value, Decimal) else value)

    def exact(self, sql: str, column: Column) -> str:
        return f"{sql} COLLATE BINARY"

    # Changes

    def begin(self, tables: Sequence[TableName]) -> None:
        self.execute("BEGIN IMMEDIATE")
        self.execute("PRAGMA defer_foreign_keys = ON")

    def run_script(self, sql: str) -> None:
        refused = []

        def authorize(action: int, what: str | None, value: str | None, *_: object) -> int:
            # Without its journal, SQLite cannot roll back.
            sets_journal = action == sqlite3.SQLITE_PRAGMA and str(what).lower() == "journal_mode"
            if action == sqlite3.SQLITE_TRANSACTION or (sets_journal and value):
                refused.append(str(what))
                return sqlite3.SQLITE_DENY
            return sqlite3.SQLITE_OK

        self.session.set_authorizer(authorize)
        try:
            for statement in _statements(sql):  # `executescript` would commit first.
                self.execute(statement)
        except sqlite3.DatabaseError:
            if refused:
                raise transaction_control(refused[0]) from None
            raise
        finally:
            self.session.set_authorizer(None)

    def widen(self, table: TableName, column: Column) -> None:
        """SQLite has no ALTER TYPE. Its manual's way is to edit the stored CREATE TABLE."""
        name, is_table = self.quote(column.name), f"name = {self.literal(table.name)}"
        old = self.describe(table).column(column.name)  # type: ignore[union-attr]
        [(create,)] = self.execute(f"SELECT sql FROM sqlite_master WHERE {is_table}")
        was = f"{name} {old.native}"
        is_same_storage = types.affinity(old.native) == "text" or is_moment(old.type)
        if create.count(was) != 1 or not (is_same_storage or old.type == TIME):
            raise ConfigError(
                f"The column {column.name!r} of {table} must become {column.native} to hold the new"
                " values, and SQLite cannot change a column's type. Make the table again with that"
                " type, or drop it and load it anew."
            )
        [(version,)] = self.execute("PRAGMA schema_version")
        self.execute("PRAGMA writable_schema = ON")
        create = self.literal(create.replace(was, f"{name} {column.native}"))
        self.execute(f"UPDATE sqlite_master SET sql = {create} WHERE {is_table}")
        self.execute(f"PRAGMA schema_version = {version + 1}")
        self.execute("PRAGMA writable_schema = RESET")
        is_finer = is_.is_decimal(old.type) and column.type != TEXT
        if is_finer and (places := column.type.scale - old.type.scale):
            # SQLite compares these as text, so the old rows must be spelt as new ones will be.
            zeros = self.literal("." * (not old.type.scale) + "0" * places)
            self.execute(
                f"UPDATE OR ABORT {self.qualified(table)} SET {name} = {name} || {zeros}"
                f" WHERE length({name}) - coalesce(nullif(instr({name}, '.'), 0), length({name}))"
                f" = {old.type.scale}"
            )

    def encode(self, batch: pa.RecordBatch, columns: Sequence[Column]) -> NativeBatch:
        lists = [
            (values if _is_storable(values.type) else to_text(values)).to_pylist()
            for values in batch.columns
        ]
        return NativeBatch("rows", zip(*lists, strict=True), len(batch))

    def write(
        self, connection: Any, table: str, columns: Sequence[Column], batches: Iterator[NativeBatch]
    ) -> None:
        marks = ", ".join("?" * len(columns))
        insert = f"INSERT INTO {table} ({self.name_list(columns)}) VALUES ({marks})"
        connection.execute("SAVEPOINT writing")
        for batch in batches:
            connection.executemany(insert, batch.payload)
        connection.execute("RELEASE writing")

    def insert(self, table: TableName, columns: Sequence[Column], select: str) -> None:
        # OR ABORT, since a table's own ON CONFLICT IGNORE or REPLACE would drop rows silently.
        names = self.name_list(columns)
        with self._reaching_all(table, "insert", f"({select})"):
            self.execute(f"INSERT OR ABORT INTO {self.qualified(table)} ({names}) {select}")

    def delete(self, table: TableName, where: str = "") -> None:
        with self._reaching_all(table, "delete", f"{self.qualified(table)} WHERE {where or 1}"):
            super().delete(table, where)

    def update(self, table: TableName, columns: Sequence[Column], rows: str, on: str) -> None:
        self._refuse_orphans(table, columns, rows, on)
        sets = ", ".join(f"{self.quote(c.name)} = {ROW}.{self.quote(c.name)}" for c in columns)
        target = self.qualified(table)
        with self._reaching_all(table, "update", f"{target}, {rows} WHERE {on}"):
            self.execute(f"UPDATE OR ABORT {target} SET {sets} FROM {rows} WHERE {on}")

    @contextmanager
    def _reaching_all(self, table: TableName, verb: str, rows: str) -> Iterator[None]:
        """Refuse the block's statement if a trigger kept it from some of these rows."""
        triggers = self.execute(f"""
            SELECT g.name, g.sql FROM sqlite_master g JOIN sqlite_master t
                ON t.name = g.tbl_name COLLATE NOCASE AND t.type = 'table'
            WHERE g.type = 'trigger' AND t.name = {self.literal(table.name)} COLLATE NOCASE""")
        names = [name for name, sql in triggers if re.search(r"(?i)RAISE\W*IGNORE", sql)]
        meant = self.execute(f"SELECT count(*) FROM {rows}")[0][0] if names else 0
        yield
        if meant and (missed := meant - self.execute("SELECT changes()")[0][0]) > 0:
            raise ConfigError(
                f"A trigger of {table} would not let this load {verb} {missed} of its rows. Take"
                f" RAISE(IGNORE) out of {' or '.join(names)}, or load another table."
            )

    def _refuse_orphans(
        self, table: TableName, columns: Sequence[Column], rows: str, on: str
    ) -> None:
        """ON UPDATE CASCADE keeps a child with its parent, but SET takes it away."""
        target, written = self.qualified(table), {self.fold(column.name) for column in columns}
        links = self.execute(f"""
            SELECT m.name, k."from", coalesce(k."to", p.name), k.on_update
            FROM sqlite_master m, pragma_foreign_key_list(m.name) k
            LEFT JOIN pragma_table_info(k."table") p ON p.pk = k.seq + 1
            WHERE k."table" = {self.literal(table.name)} COLLATE NOCASE AND k.on_update LIKE 'SET%'
        """)
        for child, its_column, column, rule in links:
            name = self.quote(column)
            if self.fold(column) in written and self.execute(
                f"SELECT 1 FROM {target}, {rows} WHERE {on} AND {target}.{name} IS NOT {ROW}.{name}"
                f" AND {target}.{name} IN"
                f" (SELECT {self.quote(its_column)} FROM {self.quote(child)}) LIMIT 1"
            ):
                raise ConfigError(
                    f"A new value in the column {column!r} of {table} would also change {child},"
                    f" whose foreign key has ON UPDATE {rule}. Make that rule CASCADE, or pass"
                    f" {exclude_option(column)}."
                )


def _statements(sql: str) -> Iterator[str]:
    statement = ""
    for piece in sql.split(";"):
        statement += f"{piece};"
        if sqlite3.complete_statement(statement):
            yield statement
            statement = ""
    yield statement


def _is_storable(type_: pa.DataType) -> bool:
    kinds = is_.is_integer, is_.is_floating, is_.is_boolean, is_.is_binary, is_.is_null
    return any(is_kind(type_) for is_kind in kinds)


def _is_rounded(value: Decimal | str) -> bool:
    number = Decimal(value)
    if not number.is_finite() or (abs(number) < 1 << 63 and str(value).lstrip("-").isdigit()):
        return False
    return Decimal(f"{float(number):.15g}") != number


def _is_respelt(text: str) -> bool:
    try:
        return str(int(text)) != text or abs(int(text)) >= 1 << 63
    except ValueError:
        try:
            return text.strip().lstrip("+-")[:1] in "0123456789." and repr(float(text)) != text
        except ValueError:
            return False


def _sortable_time(text: Any) -> Any:
    """Times are text in SQLite, and programs spell them in ways that do not sort together."""
    if not isinstance(text, str):
        return text
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        return text
    moment = moment.astimezone(UTC) if moment.tzinfo else moment
    return moment.replace(tzinfo=None).isoformat(" ", "microseconds")


def _compare_numbers(a: str, b: str) -> int:
    return int(Decimal(a).compare(Decimal(b)))
