"""Reads whatever a driver gives. Its rows are spooled, since DB-API does not tell their types."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from airflow_ferry.core.connectors.dbapi import old_psycopg
from airflow_ferry.core.connectors.postgres import sequences, writers
from airflow_ferry.core.errors import ConfigError
from airflow_ferry.core.interval import Bound
from airflow_ferry.core.mover import Batch
from airflow_ferry.core.sql.connections import Connections
from airflow_ferry.core.sql.source import SqlSource
from airflow_ferry.core.tables.fetching import fetched
from airflow_ferry.core.tables.names import TableName
from airflow_ferry.core.tables.schema import Column, Schema
from airflow_ferry.core.tables.settling import Memo, settled_after_an_hour
from airflow_ferry.core.tables.source import Part
from airflow_ferry.core.tables.window import Window
from airflow_ferry.core.values.misfit import in_column
from airflow_ferry.core.values.python import array_of, check_unique, field_of
from airflow_ferry.core.values.types import is_moment

if TYPE_CHECKING:
    from airflow_ferry.core.connectors.dbapi.database import DbApi


def columns_of(connection: Any, relation: str) -> Schema:
    with closing(connection.cursor()) as cursor:
        cursor.execute(f"SELECT * FROM {relation} WHERE 1 = 0")
        return Schema(tuple(Column(field[0], pa.null()) for field in cursor.description))


def answer(db: Connections, sql: str) -> list[tuple[Any, ...]] | None:
    """None if it fails. On a connection of its own, since an error spoils a transaction."""
    with db.connection() as connection:
        try:
            return db.execute(sql, connection)
        except db.errors:
            return None


def batches_of(
    connection: Any, select: str, to_batch: Callable[[list[Any]], Any]
) -> Generator[Any, None, None]:
    is_remote = old_psycopg.is_its(connection)  # Then each fetch is a round trip.
    cursor = old_psycopg.streaming_cursor(connection) if is_remote else connection.cursor()
    try:
        cursor.execute(select)
        yield from fetched(cursor.fetchmany, to_batch, 64 if is_remote else 16)
    finally:
        with suppress(Exception):  # After an error this may fail too, and would hide the cause.
            cursor.close()


def statement_rows(db: Connections, sql: str) -> Iterator[Batch]:
    """The rows of a statement that cannot be a subquery, such as a procedure's."""
    with db.reporting("run the query"), db.connection() as connection:
        cursor = connection.cursor()
        cursor.execute(sql)
        names = [field[0] for field in cursor.description or ()]
        check_unique(names)
        yield from fetched(
            cursor.fetchmany, lambda rows: [dict(zip(names, row, strict=True)) for row in rows]
        )


class DbApiSource(SqlSource):
    db: DbApi
    knows_types = False
    _key: Column | None = None

    def describe_table(self, table: TableName) -> Schema:
        return self._columns()

    def describe_query(self, query: str) -> Schema:
        return self._columns()

    def settled(self, window: Window, highest: Bound, memo: Memo) -> tuple[Bound | None, Memo]:
        with self.reporting(), closing(self.db):
            if self.db.is_postgres:
                counters = sequences.counters_of(self.db, self.table) if self.table else []
                is_cached = any(c.column == window.key.name and c.cache > 1 for c in counters)
                return writers.settled(self.db, highest, memo, by_session=is_cached)
        # SQLite has one writer at a time, and a time already has an hour of lookback.
        if self.db.system == "sqlite" or is_moment(window.key.type):
            return highest, None
        return settled_after_an_hour(highest, memo)

    def key_column(self, name: str) -> Column:
        if self._key is None:
            column = super().key_column(name)
            with self.reporting():
                [(highest,)] = self.db.execute(
                    f"SELECT MAX({self.db.dialect.quote(name)}) FROM {self.relation}"
                )
                self.db.close()
            self._key = replace(column, type=array_of([highest])[0].type)
        return self._key

    def fetch(self, select: str, columns: Sequence[Column], native: bool) -> Part:
        def to_batch(rows: Sequence[Sequence[Any]]) -> pa.RecordBatch:
            fields, arrays = [], []
            for column, values in zip(columns, zip(*rows, strict=True), strict=True):
                with in_column(column.name):
                    array, meaning = array_of(
                        values, column.type if column.asked else None, asked=True
                    )
                fields.append(field_of(column.name, array, meaning))
                arrays.append(array)
            return pa.record_batch(arrays, schema=pa.schema(fields))

        with self.db.connection() as connection:
            yield from batches_of(connection, select, to_batch)

    def _columns(self) -> Schema:
        db = self.db
        with db.connection() as connection:
            schema = columns_of(connection, self.relation)
        # SQLite takes for a string only the name that no column has.
        missing = (
            f"SELECT {db.dialect.quote('ferry_no_such_column')} FROM {self.relation} WHERE 1 = 0"
        )
        if db.system != "sqlite" and answer(db, missing) is not None:
            raise ConfigError(
                f"{db.name} takes {db.dialect.quote('name')} for a string, so every value would be its"
                " column's name. Give the connection the extra dialect, as sqlglot names it, such"
                ' as {"dialect": "mysql"}.'
            )
        return schema
