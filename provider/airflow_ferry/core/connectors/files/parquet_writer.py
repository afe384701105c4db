"""Writes Parquet. An append writes the old rows anew, since a file ends with its index."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from itertools import chain
from typing import IO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from airflow_ferry.core.connectors.files.destination import Writer
from airflow_ferry.core.connectors.files.parquet_source import ParquetFile, lossless_type
from airflow_ferry.core.tables.schema import Column, plain_array
from airflow_ferry.core.tables.source import gathered
from airflow_ferry.core.values.convert import convert
from airflow_ferry.core.values.misfit import Misfit, attempt, in_column
from airflow_ferry.core.values.text import each
from airflow_ferry.core.values.types import TEXT, type_name

ROW_GROUP_BYTES = 16 << 20


class ParquetWriter(Writer):
    def prepare(self) -> None:
        keeps_columns = self.is_appending or (self.exists and not self.columns)
        self._old = ParquetFile(self.location) if keeps_columns else None
        if self._old is None:
            self._schema = pa.schema(map(_field, self.columns))
            return
        old, added = self._old, self.added_to(self._old.columns)
        self.columns = [
            replace(c, nullable=True) if c.name in added else self._met(old.columns[c.name], c)
            for c in self.columns
        ]
        fields = {field.name: field for field in old.schema}
        for column in self.columns:
            if column != old.columns.get(column.name):
                fields[column.name] = _field(column)
        # What other programs note there, such as an index's length, tells of the old rows.
        self._schema = pa.schema(fields.values())

    def encode(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        found, arrays = dict(zip(batch.schema.names, batch.columns, strict=True)), []
        for field in self._schema:
            with in_column(field.name):
                values = found.get(field.name, pa.nulls(len(batch)))
                if values.null_count and not field.nullable:
                    raise Misfit(
                        f"a row has no value, which {self.location} requires",
                        remedy="Give every row a value, or replace the file.",
                    )
                arrays.append(_stored(values, field.type))
        return pa.record_batch(arrays, schema=self._schema)

    def write(self, file: IO[bytes], encoded: Iterable[pa.RecordBatch]) -> None:
        old = self._old.batches(self._old.schema.names) if self._old and self.is_appending else ()
        compression = self.options.compression
        # A short dictionary gives up early on a column whose values seldom repeat.
        with pq.ParquetWriter(
            file, self._schema, compression=compression, dictionary_pagesize_limit=1 << 16
        ) as writer:
            for group in gathered(chain(map(self.encode, old), encoded), ROW_GROUP_BYTES):
                writer.write_table(pa.Table.from_batches(group), sum(map(len, group)))
                group.clear()  # Or it would be held while the next one fills.

    def remedy(self, name: str) -> str | None:
        if not self._old or name not in self._old.columns:
            return None
        return (
            f"{self.location} holds the column as {self._old.schema.field(name).type}. Convert the"
            " value with column_types or a transform, or write to another file."
        )

    def _met(self, old: Column, new: Column) -> Column:
        """The file's column, widened if it may be and if that loses nothing."""
        type_ = lossless_type(old.type, new.type)
        if old.type == pa.null():
            return replace(new, nullable=True)
        if type_ is None or self.is_frozen:
            return old
        return replace(old, type=type_)


def _field(column: Column) -> pa.Field:
    field = column.field
    if column.type == TEXT and column.meaning:
        return field.with_type(pa.json_() if column.is_json else pa.uuid())
    try:
        pq.ParquetWriter(pa.BufferOutputStream(), pa.schema([field])).close()
    except (pa.ArrowException, OSError):
        reason = f"Parquet has no type for {type_name(column.type)}"
        raise Misfit(reason, column=column.name) from None
    return field


def _stored(values: pa.Array, type_: pa.DataType) -> pa.Array:
    if values.type == type_:
        return values
    if values.null_count == len(values):
        return pa.nulls(len(values), type_)
    if type_ == pa.uuid():
        digits = pc.replace_substring(values, "-", "")
        return pa.ExtensionArray.from_storage(type_, each(digits, bytes.fromhex, pa.binary(16)))
    plain = convert(plain_array(values), Column.of_field(pa.field("", type_)).type)

    def cast(part: pa.Array) -> pa.Array:
        """To the layout that another program chose, such as a timestamp in milliseconds."""
        stored = part.cast(type_)
        if pa.types.is_float16(type_) and pc.not_equal(stored.cast(part.type), part).true_count:
            raise ValueError("rounded")
        return stored

    return attempt(cast, plain, f"does not fit the file's type {type_}")
