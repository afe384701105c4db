"""Reads PostgreSQL: as COPY's own bytes for another PostgreSQL, else as CSV parsed by Arrow."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise

import pyarrow as pa

from airflow_ferry.core.connectors.postgres import catalogue
from airflow_ferry.core.connectors.postgres.copy import copy_out
from airflow_ferry.core.mover import NativeBatch
from airflow_ferry.core.tables.schema import Column, Schema
from airflow_ferry.core.tables.source import Part
from airflow_ferry.core.tables.sql.source import SqlSource
from airflow_ferry.core.tables.window import Window
from airflow_ferry.core.values.misfit import in_column
from airflow_ferry.core.values.parse import parse
from airflow_ferry.core.values.types import TEXT, TIMESTAMP, has_zone

# More ranges than readers, so that gaps in the keys do not leave one reader with all the work.
_RANGES_FOR_EACH_READER = 4


class PostgresSource(SqlSource):
    snapshot: str | None = None
    """An exported snapshot that every reader imports."""
    _has_exported = False

    def close(self) -> None:
        super().close()
        if self._has_exported:  # A snapshot ends with the session that exported it.
            self.snapshot, self._has_exported = None, False

    def describe_query(self, query: str) -> Schema:
        return catalogue.describe_query(self.db, self.relation)

    def estimate(self) -> int | None:
        if self.table is None:
            return None
        with self.reporting():
            oid = catalogue.oid_of(self.db, self.table)
            rows = self.db.execute(f"SELECT reltuples FROM pg_class WHERE oid = {oid}")
        return next((int(count) for (count,) in rows if count > 0), None)

    def expression(self, column: Column, native: bool) -> str:
        # The session keeps its own time zone, since the user's query or view may depend on it.
        name = self.db.quote(column.name)
        return f"{name} AT TIME ZONE 'UTC'" if has_zone(column.type) and not native else name

    def ranges(self, readers: int, window: Window | None) -> list[str]:
        """By the first column of an integer key, or else by the table's pages."""
        db, schema = self.db, self.describe()
        if self.table is None:
            return []
        if self.snapshot is None:
            self._has_exported = True
            db.execute("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")
            [(self.snapshot,)] = db.execute("SELECT pg_export_snapshot()")
        if schema.primary_key and pa.types.is_integer(schema.column(schema.primary_key[0]).type):
            key, spelling = db.quote(schema.primary_key[0]), "{}"
            where = self.condition(window) or "true"
            [(low, high)] = db.execute(
                f"SELECT min({key}), max({key}) FROM {self.relation} WHERE {where}"
            )
        else:
            key, spelling = "ctid", "'({},0)'"
            [(low, high)] = db.execute(
                f"SELECT 0, pg_relation_size({catalogue.oid_of(db, self.table)})"
                " / current_setting('block_size')::int"
            )
        if low is None or low == high:
            return []
        count = readers * _RANGES_FOR_EACH_READER
        cuts = sorted({low + (high - low) * n // count for n in range(1, count)})
        edges = [spelling.format(cut) for cut in cuts]
        middle = [f"{key} >= {start} AND {key} < {end}" for start, end in pairwise(edges)]
        return [f"{key} < {edges[0]}", *middle, f"{key} >= {edges[-1]}"]

    def fetch(self, select: str, columns: Sequence[Column], native: bool) -> Part:
        db, form = self.db, "csv"
        if native:
            is_portable = catalogue.has_portable_binary(db, {str(c.native) for c in columns})
            form = "binary" if is_portable else "text"
        with db.connection() as connection:
            connection.execute("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")
            if self.snapshot:
                connection.execute(f"SET TRANSACTION SNAPSHOT {db.literal(self.snapshot)}")
            for data, rows in copy_out(connection, select, form):
                yield NativeBatch(form, data, rows) if native else _parse_csv(data, columns)


def _parse_csv(lines: bytearray, columns: Sequence[Column]) -> pa.RecordBatch:
    # A first line to skip, or Arrow would take a value's leading U+FEFF for a byte-order mark.
    data = b"-\n" + lines
    try:
        arrays = _read_csv(data, [_csv_type(column.type) for column in columns])
    except pa.ArrowInvalid:  # Read as text, the value at fault can be found and named.
        arrays = _read_csv(data, [TEXT] * len(columns))
    typed = {}
    for values, column in zip(arrays, columns, strict=True):
        with in_column(column.name):
            if values.type == TEXT != column.type:
                values = parse(values, column.type, asked=True)
            typed[column.name] = values.view(column.type)
    return pa.record_batch(typed)


def _csv_type(type_: pa.DataType) -> pa.DataType:
    if pa.types.is_binary(type_) or pa.types.is_decimal256(type_):
        return TEXT
    return TIMESTAMP if has_zone(type_) else type_


def _read_csv(data: bytes, types: Sequence[pa.DataType]) -> list[pa.Array]:
    from pyarrow import csv

    names = [str(number) for number in range(len(types))]
    table = csv.read_csv(
        pa.py_buffer(data),
        csv.ReadOptions(
            column_names=names, skip_rows=1, block_size=len(data) + 1, use_threads=False
        ),
        csv.ParseOptions(newlines_in_values=True, ignore_empty_lines=False),
        csv.ConvertOptions(
            column_types=dict(zip(names, types, strict=True)),
            null_values=[""],
            true_values=["t"],
            false_values=["f"],
            strings_can_be_null=True,
            quoted_strings_can_be_null=False,
        ),
    )
    return [column.combine_chunks() for column in table.columns]
