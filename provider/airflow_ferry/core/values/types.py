"""What Ferry needs to know about Arrow's types."""

from __future__ import annotations

import pyarrow as pa
from pyarrow import types as is_

from airflow_ferry.core.values.type_names import MAX_DECIMAL_DIGITS

TEXT = pa.string()
TIME = pa.time64("us")
TIMESTAMP = pa.timestamp("us")
TIMESTAMPTZ = pa.timestamp("us", "UTC")

_INTEGER_DIGITS = {8: 3, 16: 5, 32: 10, 64: 19}
_SIGNED = {16: pa.int16(), 32: pa.int32(), 64: pa.int64()}


def decimal(precision: int, scale: int) -> pa.DataType:
    return (pa.decimal128 if precision <= 38 else pa.decimal256)(precision, scale)


def roomy_decimal(whole_digits: int, scale: int) -> pa.DataType | None:
    """A decimal for values seen so far, with room for the larger ones of a later load."""
    for precision in (18, 38, MAX_DECIMAL_DIGITS):
        if whole_digits + scale <= precision:
            return decimal(precision, scale)
    return None


def is_exact_number(type_: pa.DataType) -> bool:
    return bool(is_.is_integer(type_) or is_.is_decimal(type_))


def is_number(type_: pa.DataType) -> bool:
    return bool(is_exact_number(type_) or is_.is_floating(type_))


def is_moment(type_: pa.DataType) -> bool:
    return bool(is_.is_timestamp(type_) or is_.is_date(type_))


def has_zone(type_: pa.DataType) -> bool:
    return bool(is_.is_timestamp(type_) and type_.tz)


def digits(type_: pa.DataType) -> tuple[int, int]:
    """How many digits an exact number has before its point, and after it."""
    if is_.is_decimal(type_):
        return type_.precision - type_.scale, type_.scale
    return (20 if type_ == pa.uint64() else _INTEGER_DIGITS[type_.bit_width]), 0


def plain_type(type_: pa.DataType) -> pa.DataType:
    """The one type that Ferry uses for each of Arrow's many layouts of the same values."""
    if is_.is_dictionary(type_):
        return plain_type(type_.value_type)
    if is_.is_large_string(type_) or is_.is_string_view(type_):
        return TEXT
    if is_.is_large_binary(type_) or is_.is_binary_view(type_) or is_.is_fixed_size_binary(type_):
        return pa.binary()
    if is_.is_timestamp(type_):
        return pa.timestamp("ns" if type_.unit == "ns" else "us", "UTC" if type_.tz else None)
    if is_.is_decimal(type_):
        whole, scale = digits(type_)
        return decimal(max(whole, 0) + max(scale, 0), max(scale, 0))
    if is_.is_time32(type_):
        return TIME
    return {pa.date64(): pa.date32(), pa.float16(): pa.float32()}.get(type_, type_)


def common_type(a: pa.DataType, b: pa.DataType) -> pa.DataType | None:
    """The type for a column that has values of both, or None if they are of different kinds."""
    if a == b or is_.is_null(b):
        return a
    if is_.is_null(a):
        return b
    if is_.is_integer(a) and is_.is_integer(b):
        if is_.is_signed_integer(a) == is_.is_signed_integer(b):
            return a if a.bit_width > b.bit_width else b
        bits = max(t.bit_width * (1 if is_.is_signed_integer(t) else 2) for t in (a, b))
        return _SIGNED.get(bits, decimal(20, 0))
    if is_exact_number(a) and is_exact_number(b):
        whole, scale = map(max, digits(a), digits(b))
        return decimal(whole + scale, scale) if whole + scale <= MAX_DECIMAL_DIGITS else None
    if is_number(a) and is_number(b):
        return pa.float64()
    if is_.is_timestamp(a) and is_.is_timestamp(b) and a.tz == b.tz:
        return a if a.unit == "ns" else b
    return None


def type_name(type_: pa.DataType) -> str:
    """A type as `column_types` and most databases spell it."""
    if is_.is_decimal(type_):
        return f"decimal({type_.precision},{type_.scale})"
    if is_.is_timestamp(type_):
        return "timestamptz" if type_.tz else "timestamp"
    return next((name for name, known in NAMED_TYPES.items() if known == type_), str(type_))


NAMED_TYPES = {
    "text": TEXT,
    "boolean": pa.bool_(),
    "smallint": pa.int16(),
    "integer": pa.int32(),
    "bigint": pa.int64(),
    "real": pa.float32(),
    "double": pa.float64(),
    "date": pa.date32(),
    "time": TIME,
    "timestamp": TIMESTAMP,
    "timestamptz": TIMESTAMPTZ,
    "binary": pa.binary(),
}
