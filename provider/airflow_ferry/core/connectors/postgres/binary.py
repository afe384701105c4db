"""Arrow batches as the rows of a binary COPY, built column by column.

ADBC can do this too, but only on a connection of its own, outside the load's transaction.
"""

from __future__ import annotations

import struct
from collections.abc import Sequence
from itertools import groupby
from typing import TypeAlias

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types as is_

from airflow_ferry.core.tables.schema import Column
from airflow_ferry.core.values.lines import joined
from airflow_ferry.core.values.types import TEXT, decimal

_DAYS_TO_2000 = 10_957
_NEGATIVE, _POSITIVE = 0x4000, 0
_TEXT_TYPES = ("text", "character varying", "json", "jsonb")

Piece: TypeAlias = "bytes | pa.Array"
"""Some bytes of every row: the same for all, or each row's number, or each row's own bytes."""


def can_encode(column: Column) -> bool:
    if column.type == TEXT:
        return str(column.native).partition("(")[0] in _TEXT_TYPES
    return True


def encode(batch: pa.RecordBatch, columns: Sequence[Column]) -> pa.Buffer:
    pieces: list[Piece] = [struct.pack("!h", len(columns))]
    for values, column in zip(batch.columns, columns, strict=True):
        pieces += _field(values, column)
    # Joining takes time for each piece of each row, so those of fixed width are packed first.
    parts = []
    for is_fixed, group in groupby(pieces, _is_fixed):
        run = list(group)
        parts += [_packed(run, len(batch))] if is_fixed else run
    return joined(pc.binary_join_element_wise(*parts, b"", null_handling="replace"))


def _field(values: pa.Array, column: Column) -> list[Piece]:
    """Each value's length, which is -1 for a null, and then its bytes."""
    if values.type in (TEXT, pa.binary()):
        data = values.view(pa.binary())
        if column.meaning == "jsonb":
            data = pc.binary_join_element_wise(b"\1", data, b"")
    else:
        pieces = _numeric(values) if is_.is_decimal(values.type) else [_number(values)]
        if not values.null_count:
            return [struct.pack("!i", sum(map(_width, pieces))), *pieces]
        data = pc.if_else(values.is_valid(), _packed(pieces, len(values)), None)
    return [pc.binary_length(data).fill_null(-1), data]


def _number(values: pa.Array) -> pa.Array:
    if is_.is_boolean(values.type):
        return values.cast(pa.int8())
    if is_.is_date(values.type):
        return pc.subtract(values.view(pa.int32()), pa.scalar(_DAYS_TO_2000, pa.int32()))
    if is_.is_timestamp(values.type):
        return pc.subtract(values.view(pa.int64()), _DAYS_TO_2000 * 86_400_000_000)
    return values


def _numeric(values: pa.Array) -> list[Piece]:
    """Groups of four digits, counted from the point. The server strips the zeros at the ends."""
    scale = values.type.scale
    unscaled = values.view(decimal(values.type.precision, 0)).cast(TEXT)
    digits = pc.binary_join_element_wise(pc.ascii_ltrim(unscaled, "-"), "0" * (-scale % 4), "")
    groups = -(-(pc.max(pc.binary_length(digits)).as_py() or 0) // 4)
    digits = pc.ascii_lpad(digits, groups * 4, "0").view(pa.binary())
    weight = groups - 1 - -(-scale // 4)
    return [
        struct.pack("!hh", groups, weight),
        pc.if_else(pc.starts_with(unscaled, "-"), _NEGATIVE, _POSITIVE).cast(pa.int16()),
        struct.pack("!h", scale),
        *(
            pc.binary_slice(digits, start, start + 4).view(TEXT).cast(pa.int16())
            for start in range(0, groups * 4, 4)
        ),
    ]


def _packed(pieces: Sequence[Piece], rows: int) -> pa.Array:
    """Pieces of fixed width, side by side and with numbers big-endian, as one value a row."""
    row = b"".join(piece if isinstance(piece, bytes) else bytes(_width(piece)) for piece in pieces)
    packed, end = bytearray(row) * rows, 0
    for piece in pieces:
        end += (width := _width(piece))
        if not isinstance(piece, bytes):
            numbers = piece.buffers()[1].slice(piece.offset * width, rows * width).to_pybytes()
            for byte in range(width):
                packed[end - 1 - byte :: len(row)] = numbers[byte::width]
    buffers = [None, pa.py_buffer(packed)]
    return pa.Array.from_buffers(pa.binary(len(row)), rows, buffers).cast(pa.binary())


def _is_fixed(piece: Piece) -> bool:
    return isinstance(piece, bytes) or piece.type != pa.binary()


def _width(piece: Piece) -> int:
    return len(piece) if isinstance(piece, bytes) else int(piece.type.byte_width)
