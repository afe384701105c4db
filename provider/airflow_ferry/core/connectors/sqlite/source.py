"""Reads SQLite."""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any

import pyarrow as pa

from airflow_ferry.core.connectors.sqlite.types import STORAGE_TYPES, column_of
from airflow_ferry.core.mover import NativeBatch
from airflow_ferry.core.tables.fetching import fetched
from airflow_ferry.core.tables.names import TableName
from airflow_ferry.core.tables.schema import Column, Schema, batch_of
from airflow_ferry.core.tables.source import Part
from airflow_ferry.core.tables.sql.source import SqlSource
from airflow_ferry.core.values.python import array_of, check_unique
from airflow_ferry.core.values.types import TIMESTAMP, TIMESTAMPTZ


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
        return Schema(tuple(map(self._settled, columns)), system=self.db.system)

    def fetch(self, select: str, columns: Sequence[Column], native: bool) -> Part:
        def typed(column: Column, values: Sequence[Any]) -> pa.Array:
            return array_of(values, column.type, asked=column.asked)[0]

        def to_batch(rows: list[tuple[Any, ...]]) -> pa.RecordBatch:
            return batch_of(columns, typed, zip(*rows, strict=True))

        def as_they_are(rows: list[tuple[Any, ...]]) -> NativeBatch:
            return NativeBatch("rows", rows, len(rows))

        with self.db.connection() as connection, closing(connection.execute(select)) as cursor:
            yield from fetched(cursor.fetchmany, as_they_are if native else to_batch)

    def _settled(self, column: Column) -> Column:
        """Look at the values where the declaration leaves their type open."""
        name = self.db.quote(column.name)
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
