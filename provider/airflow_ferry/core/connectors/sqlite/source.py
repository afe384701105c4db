"""Reads SQLite."""

from __future__ import annotations

import re
import sqlite3
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any

import pyarrow as pa

from airflow_ferry.core.connectors.sqlite.types import FAMILY, STORAGE_TYPES, column_of
from airflow_ferry.core.mover import NativeBatch
from airflow_ferry.core.sql.source import SqlSource
from airflow_ferry.core.tables.fetching import fetched
from airflow_ferry.core.tables.names import TableName
from airflow_ferry.core.tables.schema import Column, Schema, batch_of
from airflow_ferry.core.tables.source import Part
from airflow_ferry.core.values.misfit import Misfit, type_option
from airflow_ferry.core.values.python import array_of, check_unique
from airflow_ferry.core.values.types import TEXT, TIMESTAMP, TIMESTAMPTZ


class SqliteSource(SqlSource):
    def describe_table(self, table: TableName) -> Schema | None:
        schema = self.db.describe(table)
        return schema and replace(schema, columns=tuple(map(self._settled, schema.columns)))

    def describe_query(self, query: str) -> Schema:
        # A view keeps the declared types of the columns that a query passes on.
        self.db.execute(f"CREATE TEMPORARY VIEW ferry_query AS {query}")
        declared = self.db.execute("SELECT name, type FROM pragma_table_info('ferry_query')")
        if any(":" in name for name, _ in declared):  # How a view renames a repeated name.
            with closing(self.db.session.execute(query)) as cursor:
                check_unique([name.lower() for name, *_ in cursor.description])
        columns = (column_of(name, "" if native == "BLOB" else native) for name, native in declared)
        return Schema(tuple(map(self._settled, columns)), system=FAMILY)

    def edition(self, table: TableName) -> object:
        name = self.db.dialect.literal(table.name)
        return self.db.execute(f"SELECT sql FROM sqlite_master WHERE name = {name} COLLATE NOCASE")

    def expression(self, column: Column, native: bool) -> str:
        name = self.db.dialect.quote(column.name)
        if column.asked and column.type == pa.binary():
            # Only in a column that has nothing else is text taken for bytes that are spelt in hex.
            is_other = rf"typeof({name}) NOT IN ('text', 'null') OR {name} NOT GLOB '\x*'"
            with self.reporting():
                if self.db.execute(f"SELECT 1 FROM {self.relation} WHERE {is_other} LIMIT 1"):
                    return f"CAST({name} AS BLOB)"
        return name

    def fetch(self, select: str, columns: Sequence[Column], native: bool) -> Part:
        def typed(column: Column, values: Sequence[Any]) -> pa.Array:
            is_mixed = not column.asked and column.type in (TEXT, pa.binary())
            if is_mixed and (bytes if column.type == TEXT else str) in set(map(type, values)):
                raise _as_bytes(column.name, "it mixes text and bytes")
            return array_of(values, column.type, asked=column.asked)[0]

        def to_batch(rows: list[tuple[Any, ...]]) -> pa.RecordBatch:
            return batch_of(columns, typed, zip(*rows, strict=True))

        def as_they_are(rows: list[tuple[Any, ...]]) -> NativeBatch:
            return NativeBatch("rows", rows, len(rows))

        try:
            with self.reading() as connection, closing(connection.execute(select)) as cursor:
                yield from fetched(cursor.fetchmany, as_they_are if native else to_batch)
        except sqlite3.OperationalError as error:
            if found := re.match("Could not decode to UTF-8 column '(.*?)' with", str(error)):
                raise _as_bytes(found[1], "a value is not valid UTF-8") from None
            raise

    def _settled(self, column: Column) -> Column:
        """Look at the values where the declaration leaves their type open."""
        name, column = self.db.dialect.quote(column.name), replace(column, loose=True)
        present = f"FROM {self.relation} WHERE {name} IS NOT NULL"
        if column.type == TIMESTAMP:
            # Python's and Go's drivers write the zone, when there is one, into any such column.
            zoned = f"SELECT {name} GLOB '*:??*[Z+-]*' {present} LIMIT 1"
            return replace(column, type=TIMESTAMPTZ) if self.db.execute(zoned) == [(1,)] else column
        if column.type != pa.null():
            return column
        found = {kind for (kind,) in self.db.execute(f"SELECT DISTINCT typeof({name}) {present}")}
        types = (type_ for kind, type_ in STORAGE_TYPES.items() if kind in found)
        is_decimal = bool(re.match("(?i)NUMERIC|DECIMAL", column.native or ""))
        is_unbounded = is_decimal and found <= {"integer", "real"}
        return replace(column, type=next(types, pa.null()), unbounded=is_unbounded)


def _as_bytes(name: str, reason: str) -> Misfit:
    remedy = (
        ("Pass ", type_option(name, "binary"), " to keep the bytes of every value."),
        " If they all spell text in UTF-8, select the column with CAST(... AS TEXT) instead.",
    )
    return Misfit(reason, column=name, remedy=remedy)
