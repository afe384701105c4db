"""Reads a data file as the table's columns are now, whatever they were when it was written."""

from __future__ import annotations

import json
from collections.abc import Generator, Iterable, Iterator, Sequence

import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import types as is_

from airflow_ferry.core.connectors.files.location import cause
from airflow_ferry.core.connectors.lake.data_file import DataFile
from airflow_ferry.core.connectors.lake.layout import FIELD_ID, STORED_NAMES, Layout
from airflow_ferry.core.errors import FerryError
from airflow_ferry.core.tables.schema import Column, plain_array
from airflow_ferry.core.tables.source import BATCH_BYTES, BATCH_ROWS

_BUFFER_BYTES = 1 << 20
_FIRST_ROWS = 256


def read(
    layout: Layout, file: DataFile, columns: Sequence[Column]
) -> Generator[pa.RecordBatch, None, None]:
    """The rows that are in the table, always in the same order.

    :param columns: at least one of the layout's.
    """
    try:
        live, start = file.live_rows() if file.deletes else None, 0
        for batch in _batches(layout, file, columns):
            yield batch if live is None else batch.filter(live[start : start + len(batch)])
            start += len(batch)
    except (OSError, pa.ArrowException) as error:
        reason = "it is gone" if isinstance(error, FileNotFoundError) else cause(error)
        raise FerryError(f"Cannot read the table's file {file.url}: {reason}.") from error


def _batches(layout: Layout, file: DataFile, columns: Sequence[Column]) -> Iterator[pa.RecordBatch]:
    with layout.storage.open(file.url) as stream:
        parquet = pq.ParquetFile(
            stream, pre_buffer=False, buffer_size=_BUFFER_BYTES, coerce_int96_timestamp_unit="us"
        )
        wanted = [layout.fields.field(column.name) for column in columns]
        schema = parquet.schema_arrow
        inner = {column.name for column in layout.inner}
        found = [_find(schema, field) if field.name in inner else None for field in wanted]
        constants = [
            None if name else layout.constant(file, column)
            for name, column in zip(found, columns, strict=True)
        ]
        for batch in _sized(parquet, list(filter(None, found)) or schema.names[:1]):
            arrays = {}
            for column, field, name, constant in zip(
                columns, wanted, found, constants, strict=True
            ):
                if name:
                    arrays[column.name] = _values(batch[name], field, column)
                elif constant is None:
                    arrays[column.name] = pa.nulls(len(batch), column.type)
                else:
                    arrays[column.name] = pa.repeat(constant[0], len(batch))
            yield pa.record_batch(arrays)


def _sized(parquet: pq.ParquetFile, names: list[str]) -> Iterator[pa.RecordBatch]:
    """The footer's sizes are those of encoded values, so each batch sets the size of the next."""
    for batch in parquet.iter_batches(_FIRST_ROWS, columns=names, use_threads=False):
        fitting = BATCH_BYTES * len(batch) // max(batch.nbytes, 1)
        parquet.reader.set_batch_size(max(1, min(fitting, BATCH_ROWS)))
        yield batch


def _find(stored: Iterable[pa.Field], wanted: pa.Field) -> str | None:
    """The name that a field has in a file."""
    about = wanted.metadata or {}
    ids = {field.name: (field.metadata or {}).get(FIELD_ID) for field in stored}
    if FIELD_ID in about and any(ids.values()):
        return next((name for name, id_ in ids.items() if id_ == about[FIELD_ID]), None)
    names = json.loads(about[STORED_NAMES]) if STORED_NAMES in about else [wanted.name]
    folded = {name.lower(): name for name in ids}
    return next(filter(None, (n if n in ids else folded.get(n.lower()) for n in names)), None)


def _values(values: pa.Array, field: pa.Field, column: Column) -> pa.Array:
    if isinstance(values.type, pa.BaseExtensionType):
        values = values.storage
    if field.type == pa.uuid():
        return plain_array(pa.ExtensionArray.from_storage(field.type, values.cast(pa.binary(16))))
    values = _arranged(values, field.type)
    return values if values.type == column.type else values.cast(column.type)


def _arranged(values: pa.Array, type_: pa.DataType) -> pa.Array:
    """With the members that each struct has now, in their order and under their names."""
    if not is_.is_nested(type_) or is_.is_null(values.type):
        return values
    mask = values.is_null()
    if is_.is_struct(type_):
        members = [
            pa.nulls(len(values)) if name is None else _arranged(values.field(name), field.type)
            for field, name in ((field, _find(values.type, field)) for field in type_)
        ]
        return pa.StructArray.from_arrays(members, [field.name for field in type_], mask=mask)
    if is_.is_map(type_):
        keys = _arranged(values.keys, type_.key_type)
        items = _arranged(values.items, type_.item_type)
        return pa.MapArray.from_arrays(values.offsets, keys, items, mask=mask)
    if is_.is_fixed_size_list(values.type):
        values = values.cast(pa.list_(values.type.value_field))
    items = _arranged(values.values, type_.value_type)
    return type(values).from_arrays(values.offsets, items, mask=mask)
