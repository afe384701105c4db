"""DuckDB as a `Database`."""

from __future__ import annotations

import threading
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa
import pyarrow.compute as pc

from airflow_ferry.core.connectors.duckdb import sequences, types
from airflow_ferry.core.connectors.duckdb.memory import MemoryLimit
from airflow_ferry.core.connectors.duckdb.source import DuckDbSource
from airflow_ferry.core.connectors.embedded import EmbeddedDatabase
from airflow_ferry.core.errors import ConfigError
from airflow_ferry.core.tables.names import TableName
from airflow_ferry.core.tables.schema import Column, Schema
from airflow_ferry.core.tables.source import TableSource
from airflow_ferry.core.tables.store import TableDestination
from airflow_ferry.core.values.misfit import refuse
from airflow_ferry.core.values.types import TEXT

_SETTINGS = """
    SET autoinstall_known_extensions = false; SET TimeZone = 'UTC';
    SET enable_progress_bar = false; SET python_enable_replacements = false"""
# DuckDB's file lock keeps other processes out, but not this one's other threads.
_WRITING: dict[Path, threading.Lock] = defaultdict(threading.Lock)


class DuckDb(EmbeddedDatabase):
    system = "duckdb"
    errors = (duckdb.Error, OSError)  # Arrow reports an error in a result's stream as an OSError.
    source_class = DuckDbSource
    _is_writing = False
    _is_shared = False
    """The file is both ends of the load."""

    def __init__(self, uri: str) -> None:
        super().__init__(uri)
        self._memory = MemoryLimit()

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
        return list((connection or self.session).execute(sql).fetchall())

    def explain(self, error: Exception) -> str:
        return str(error).partition("\n\n")[0]

    def close(self) -> None:
        super().close()
        if self._is_writing:
            self._is_writing = False
            _WRITING[self.path].release()

    def destination(self, table: str | None, source: TableSource | None) -> TableDestination:
        other = getattr(source, "db", None)
        if isinstance(other, DuckDb) and other.path == self.path:
            # One process can have a file open in one mode only.
            other._is_shared = self._is_shared = True
        return super().destination(table, source)

    # Catalogue

    def default_schema(self) -> str:
        return "main"

    def describe(self, table: TableName) -> Schema | None:
        rows = self.execute(
            f"SELECT is_nullable FROM duckdb_columns() WHERE {self._is(table)}"
            " ORDER BY column_index"
        )
        if not rows:
            return None
        relation = self.session.sql(f"SELECT * FROM {self.qualified(table)}")
        columns = tuple(
            replace(types.column_of(name, type_), nullable=nullable)
            for name, type_, (nullable,) in zip(relation.columns, relation.types, rows, strict=True)
        )
        constraints = self._about(
            table, "constraint_type, constraint_column_names", "duckdb_constraints()"
        )
        return Schema(columns, tuple(dict(constraints).get("PRIMARY KEY", ())), self.system)

    def resolve(self, table: TableName) -> TableName:
        known = self._about(table, "table_name, schema_name", "duckdb_tables()")
        return TableName(*known[0]) if known else super().resolve(table)

    # Types and SQL text

    def column_for(self, column: Column, *, is_key: bool) -> Column:
        return types.column_for(column)

    def wider(self, column: Column, there: Column, *, is_key: bool) -> Column | None:
        return None if is_key else types.column_for(column)  # An indexed column cannot be altered.

    def check(self, values: pa.Array, column: Column) -> None:
        types.check_finite(values, "a timestamp would become infinity in DuckDB")
        if values.type != TEXT or column.native == "VARCHAR" or column.meaning:
            return
        # DuckDB reads these itself, and some of its types round without a word.
        distinct = values.drop_null().unique()
        echo = f"lambda t: TRY_CAST(t AS {column.native})::VARCHAR"
        with self.connection() as connection:
            query = f"SELECT list_transform(?::VARCHAR[], {echo})"
            [(printed,)] = connection.execute(query, [distinct.to_pylist()]).fetchall()
        is_changed = pc.not_equal(distinct, pa.array(printed, TEXT)).fill_null(True)
        refuse(distinct, is_changed, f"would not stay as it is in a {column.native} column")

    def qualified(self, table: TableName) -> str:
        # A schema that has the file's name could also mean the file.
        catalogue = self.path.name.partition(".")[0]
        is_ambiguous = self.fold(table.schema or "") == self.fold(catalogue) != "main"
        return (f"{self.quote(catalogue)}." if is_ambiguous else "") + super().qualified(table)

    def exact(self, sql: str, column: Column) -> str:
        return f"encode({sql})" if column.native == "VARCHAR" else sql

    def spelt(self, sql: str, column: Column) -> str:
        return f"CAST({sql} AS VARCHAR)"

    # Changes

    def begin(self, tables: Sequence[TableName]) -> None:
        self._is_writing = self.wait_for("another load", lambda: _WRITING[self.path].acquire(False))
        self.execute("BEGIN")
        for table in tables if self._can_spill(self.session) else ():
            if self._about(table, "1", "duckdb_tables()"):
                self._memory.note_table(self.session, self.qualified(table))

    def prepare_schema(self, table: TableName) -> None:
        schema = self.qualified(table.sibling("-")).removesuffix('."-"')
        self.execute(f"CREATE SCHEMA IF NOT EXISTS {schema}")

    def creating(self, table: TableName, schema: Schema) -> AbstractContextManager[None]:  # type: ignore[override]
        if schema.primary_key:
            self._memory.lift(self.session)  # Writing the stage may have set one.
        return super().creating(table, schema)

    def write(
        self, connection: Any, table: str, columns: Sequence[Column], batches: Iterator[Any]
    ) -> None:
        if self._can_spill(connection):
            self._memory.impose(connection, len(columns))
        else:
            self._memory.lift(connection)
        # By position: DuckDB renames Arrow columns whose names it finds awkward.
        schema = pa.schema((f"c{number}", column.type) for number, column in enumerate(columns))

        def rows(beside: Any) -> Iterator[pa.RecordBatch]:
            for batch in batches:
                self._memory.note_batch(beside, batch)
                yield pa.record_batch(batch.columns, schema=schema)

        with connection.cursor() as beside:
            reader = pa.RecordBatchReader.from_batches(schema, rows(beside))
            connection.register("ferry_rows", reader)
            connection.execute(f"INSERT INTO {table} ({self.name_list(columns)}) FROM ferry_rows")
        connection.unregister("ferry_rows")

    def advance_sequences(self, table: TableName, columns: Sequence[Column]) -> None:
        for name, default in self._about(table, "column_name, column_default", "duckdb_columns()"):
            if default and any(column.name == name for column in columns):
                sequences.advance(self, table, name, default)

    def _can_spill(self, connection: Any) -> bool:
        """An index cannot spill to disk, nor can every query of the user's on this same file."""
        [(indexes,)] = self.execute("SELECT sum(index_count) FROM duckdb_tables()", connection)
        return not (indexes or self._is_shared)

    def _open_file(self) -> duckdb.DuckDBPyConnection | None:
        try:
            return duckdb.connect(self.path, read_only=self.is_source and not self._is_shared)
        except duckdb.IOException as error:
            if "lock" not in str(error):
                raise
            return None
        except duckdb.ConnectionException:
            raise ConfigError(
                f"This process already has {self.name} open in another mode. Close that connection."
            ) from None

    def _is(self, table: TableName) -> str:
        schema, name = self.literal(table.schema or "main"), self.literal(table.name)
        return (
            f"database_name = current_database() AND schema_name = {schema} COLLATE NOCASE"
            f" AND table_name = {name} COLLATE NOCASE"
        )

    def _about(self, table: TableName, columns: str, function: str) -> list[tuple[Any, ...]]:
        return self.execute(f"SELECT {columns} FROM {function} WHERE {self._is(table)}")
