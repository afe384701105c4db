"""Arrow batches as the rows of a binary COPY, built column by column.

ADBC can do this too, but only on a connection of its own, outside the load's transaction.
"""

from __future__ import annotations

import struct
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types as is_

from airflow_ferry.core.tables.schema import Column
from airflow_ferry.core.values.lines import joined
from airflow_ferry.core.values.types import TEXT, decimal

_DAYS_TO_2000 = 10_957
_NOTHING = b""
_TEXT_TYPES = ("text", "character varying", "json", "jsonb")


def can_encode(column: Column) -> bool:
    if column.type == TEXT:
        return str(column.native).partition("(")[0] in _TEXT_TYPES
    return True


def encode(batch: pa.RecordBatch, columns: Sequence[Column]) -> pa.Buffer:
    pieces = [pa.scalar(struct.pack("!h", len(columns)))]
    for values, column in zip(batch.columns, columns, strict=True):
        data = _data(values, column)
        pieces += [_length(data), data]
    rows = pc.binary_join_element_wise(*pieces, _NOTHING, null_handling="replace")
    return joined(rows)


def _length(data: pa.Array) -> pa.Array:
    lengths = pc.binary_length(data).fill_null(-1)
    shortest, longest = pc.min_max(lengths).as_py().values()
    return pa.scalar(struct.pack("!i", longest)) if shortest == longest else _big_endian(lengths)


def _data(values: pa.Array, column: Column) -> pa.Array:
    type_ = values.type
    if column.meaning == "jsonb":
        return pc.binary_join_element_wise(b"\1", values.view(pa.binary()), _NOTHING)
    if type_ in (TEXT, pa.binary()):
        return values.view(pa.binary())
    if is_.is_decimal(type_):
        return _numeric(values)
    if is_.is_boolean(type_):
        values = values.cast(pa.int8())
    elif is_.is_date(type_):
        values = pc.subtract(values.view(pa.int32()), pa.scalar(_DAYS_TO_2000, pa.int32()))
    elif is_.is_timestamp(type_):
        values = pc.subtract(values.view(pa.int64()), _DAYS_TO_2000 * 86_400_000_000)
    return _big_endian(values)


def _big_endian(values: pa.Array) -> pa.Array:
    return pc.binary_reverse(values.view(pa.binary(values.type.byte_width)).cast(pa.binary()))


def _numeric(values: pa.Array) -> pa.Array:
    """Groups of four digits, counted from the point. The server strips the zeros at the ends."""
    scale = values.type.scale
    unscaled = values.view(decimal(values.type.precision, 0)).cast(TEXT)
    digits = pc.binary_join_element_wise(pc.ascii_ltrim(unscaled, "-"), "0" * (-scale % 4), "")
    groups = -(-(pc.max(pc.binary_length(digits)).as_py() or 0) // 4)
    digits = pc.ascii_lpad(digits, groups * 4, "0").view(pa.binary())
    weight = groups - 1 - -(-scale // 4)
    positive, negative = (struct.pack("!hhHh", groups, weight, s, scale) for s in (0, 0x4000))
    header = pc.if_else(pc.starts_with(unscaled, "-"), negative, positive)
    body = [
        _big_endian(pc.binary_slice(digits, start, start + 4).view(TEXT).cast(pa.int16()))
        for start in range(0, groups * 4, 4)
    ]
    return pc.binary_join_element_wise(header, *body, _NOTHING)
