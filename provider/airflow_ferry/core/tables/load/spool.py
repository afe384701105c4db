"""Finds the columns of rows that come without a schema, by holding them on disk until the last."""

from __future__ import annotations

import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

import pyarrow as pa
from pyarrow import types as is_

from airflow_ferry.core.errors import ConfigError
from airflow_ferry.core.mover import Batch, Destination
from airflow_ferry.core.tables.batch_file import BatchFile
from airflow_ferry.core.tables.schema import Column, Schema, arrays_in, batch_of, plain_array
from airflow_ferry.core.tables.source import Part, TableSource
from airflow_ferry.core.values.convert import convert
from airflow_ferry.core.values.extensions import refuse_extension
from airflow_ferry.core.values.misfit import Misfit, in_column
from airflow_ferry.core.values.python import batch_from_rows, check_unique
from airflow_ferry.core.values.types import TEXT, common_type, is_number, type_name


class Spool(TableSource):
    """Written once through `collector`, then read as a source that knows its columns.

    :param expected: the columns before a transform. One that comes through keeps its type.
    :param asked: the types that the user named.
    """

    def __init__(self, name: str, expected: Schema, asked: Mapping[str, pa.DataType]) -> None:
        self.name = name
        self.expected = expected
        self.collector: Destination = _Collector(self)
        self._asked = asked
        self._file = BatchFile()
        self._seen: dict[str, Column] = {}
        self._filled: dict[str, int] = {}
        self._outgrown: set[str] = set()
        self._rows = 0
        self._lock = threading.Lock()

    def add(self, batch: Batch) -> None:
        arrow = batch_from_rows(batch, self._asked) if isinstance(batch, list | tuple) else batch
        assert isinstance(arrow, pa.RecordBatch | pa.Table)
        check_unique(arrow.schema.names)
        found = []
        for field, values in zip(arrow.schema, arrow.columns, strict=True):
            refuse_extension(field)
            with in_column(field.name):
                found.append(self._settle(Column.of_field(field), plain_array(values)))
        with self._lock:
            merged = [self._merge(column) for column, _ in found]
            self._file.add(pa.record_batch({column.name: values for column, values in found}))
            self._rows += len(arrow)
            for column, (_, values) in zip(merged, found, strict=True):
                self._seen[column.name] = column
                filled = len(values) - values.null_count
                self._filled[column.name] = self._filled.get(column.name, 0) + filled

    def describe(self) -> Schema:
        if not self._rows:
            return self.expected
        if not self._seen:
            raise ConfigError(f"The rows of {self.name} have no columns.")
        columns = [self._final(column) for column in self._seen.values()]
        has_key = set(self.expected.primary_key) <= set(self._seen)
        key = self.expected.primary_key if has_key else ()
        return Schema(tuple(columns), key, self.expected.system)

    def read(self, columns: Sequence[Column]) -> Part:
        def typed(column: Column, values: pa.Array) -> pa.Array:
            return convert(values, column.type, asked=True)

        for batch in self._file:
            yield batch_of(columns, typed, arrays_in(batch, columns))

    def estimate(self) -> int:
        return self._rows

    def discard(self) -> None:
        self._file.close()

    def _settle(self, column: Column, values: pa.Array) -> tuple[Column, pa.Array]:
        """Give a batch's column the type that was asked for, or else the one that it had."""
        with in_column(column.name):
            if column.name in self._asked:
                values = convert(values, self._asked[column.name], asked=True)
                column = replace(column, meaning="")
        before = next((c for c in self.expected.columns if c.name == column.name), None)
        if before and column.name not in self._asked and _same_kind(before.type, values.type):
            with suppress(Misfit):
                narrow = convert(values, before.type)
                # A later batch may widen the column again, which must give these same floats.
                if not is_.is_floating(narrow.type) or narrow.cast(values.type).equals(values):
                    values = narrow
        if before and before.type == values.type:
            try:
                before.fit(values, Column(column.name, values.type))
            except Misfit:
                self._outgrown.add(column.name)
        meaning = column.meaning if values.type == TEXT else ""
        return replace(column, type=values.type, meaning=meaning), values

    def _merge(self, column: Column) -> Column:
        seen = self._seen.get(column.name)
        if seen is None or is_.is_null(seen.type):
            return column
        if is_.is_null(column.type):
            return seen
        type_ = common_type(seen.type, column.type)
        if type_ is None or seen.meaning != column.meaning:
            kinds = (c.meaning or type_name(c.type) for c in (seen, column))
            raise Misfit(f"it mixes {' and '.join(kinds)}", column=column.name)
        return replace(seen, type=type_)

    def _final(self, seen: Column) -> Column:
        before = next((c for c in self.expected.columns if c.name == seen.name), None)
        is_same = before and seen.type in (before.type, pa.null())
        if before is None or not is_same or seen.name in self._outgrown:
            return replace(seen, nullable=True)
        has_nulls = self._filled[seen.name] < self._rows
        meaning = before.meaning or seen.meaning
        return replace(before, nullable=before.nullable or has_nulls, meaning=meaning)


class _Collector(Destination):
    batch_format = "any"

    def __init__(self, spool: Spool) -> None:
        self._spool = spool

    def persist(self, batch: Batch) -> None:
        self._spool.add(batch)


def _same_kind(a: pa.DataType, b: pa.DataType) -> bool:
    if is_number(a) and is_number(b):
        return bool(is_.is_floating(a) == is_.is_floating(b))
    if is_.is_nested(a):
        return bool(b == TEXT)
    return bool(is_.is_timestamp(a) and is_.is_timestamp(b) and a.tz == b.tz)
