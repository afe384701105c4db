"""Which values ingestr's types hold. It cuts, rounds or nulls the others, and reports success."""

from __future__ import annotations

import json
import re
import struct
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, time
from decimal import Decimal
from typing import Any

import pyarrow as pa
from pyarrow import types as is_

from airflow_ferry.core.errors import ConfigError, Option

_NAMES = {
    pa.bool_(): "boolean bool",
    pa.int8(): "tinyint int8",
    pa.int16(): "smallint int16",
    pa.int32(): "int32",
    pa.int64(): "bigint int integer int64 long",
    pa.float32(): "float real float32 float4",
    pa.float64(): "double float64 float8",
    pa.string(): "text string varchar",
    pa.date32(): "date",
    pa.time64("us"): "time",
    pa.timestamp("us"): "timestamp_ntz timestampntz",
    pa.timestamp("us", "UTC"): "timestamp timestamptz datetime",
}
_TYPES = {name: type_ for type_, names in _NAMES.items() for name in names.split()}
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d{1,4})?", re.ASCII)
_MOMENT = re.compile(
    r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d{1,6}0*)?)?( ?(Z|UTC|[+-]\d\d(:?\d\d)?))?)?", re.ASCII
)
_TRUTHS = ("true", "false", "t", "f", "yes", "no", "1", "0")
LARGEST_EXACT_DOUBLE = 2**53


@dataclass(frozen=True)
class Cast:
    spelling: str
    type: pa.DataType
    length: int | None = None

    @classmethod
    def of(cls, spelling: str | None) -> Cast | None:
        """None for a type that changes no value, or that ingestr refuses by itself."""
        name, *sizes = re.findall(r"\w+", spelling or "") or [""]
        numbers = [int(size) for size in sizes if size.isdigit()]
        if name in ("decimal", "numeric"):
            precision, scale = [*(numbers or [38]), 0][:2]
            is_valid = 0 < precision <= 76
            return cls(str(spelling), pa.decimal256(precision, scale)) if is_valid else None
        return cls(str(spelling), _TYPES[name], *numbers[:1]) if name in _TYPES else None

    def holds_all(self, given: pa.DataType) -> bool:
        """Whether there is no need to look at the values."""
        if is_.is_signed_integer(given) and is_.is_integer(self.type):
            return bool(given.bit_width <= self.type.bit_width)
        if is_.is_decimal(given) and is_.is_decimal(self.type):
            spare = self.type.precision - given.precision
            return bool(0 <= self.type.scale - given.scale <= spare)
        return self.length is None and self.type in (given, pa.string())

    def holds(self, text: str) -> bool:
        type_ = self.type
        if is_.is_string(type_):
            return self.length is None or len(text) <= self.length
        if is_.is_boolean(type_):
            return text.lower() in _TRUTHS
        if is_.is_time(type_):
            return bool(re.fullmatch(r"([01]\d|2[0-3]):[0-5]\d:[0-5]\d(\.0+)?", text))
        if is_.is_temporal(type_):
            return _holds_moment(type_, text)
        if not _NUMBER.fullmatch(text):
            return is_.is_floating(type_) and text.lstrip("-") in ("NaN", "Infinity")
        number = Decimal(text)
        if is_.is_floating(type_):
            return survives_as_float(number, "d" if type_ == pa.float64() else "f")
        numerator, denominator = number.as_integer_ratio()
        if is_.is_decimal(type_):
            units, rest = divmod(abs(numerator) * 10**type_.scale, denominator)
            return not rest and units < 10**type_.precision
        # Anything but plain digits goes by way of a double.
        is_exact = text.lstrip("+-").isdigit() or abs(numerator) <= LARGEST_EXACT_DOUBLE
        limit = 1 << (type_.bit_width - 1)
        return is_exact and denominator == 1 and -limit <= numerator < limit

    def check(self, name: str, texts: Iterable[str]) -> None:
        for text in texts:
            if not self.holds(text):
                raise ConfigError(
                    f"ingestr would change {text[:60]!r} in {name!r} to make it {self.spelling}, "
                    'and report success. Give the column a type that holds it, such as "text", ',
                    ("in ", Option("column_types"), "."),
                )


def survives_as_float(number: Decimal, width: str = "d") -> bool:
    """Whether the nearest float prints as this number again."""
    try:
        [nearest] = struct.unpack(width, struct.pack(width, float(number)))
    except OverflowError:
        return False
    digits = "".join(map(str, number.as_tuple().digits)).rstrip("0")
    return number in (Decimal(f"{nearest:.{len(digits)}g}"), Decimal(repr(nearest)))


def is_iso(text: str) -> bool:
    return bool(_MOMENT.fullmatch(text))


def is_written_as_jsonb(text: str) -> bool:
    """jsonb keeps one of each key, shortest first, and has its own spacing."""

    def ordered(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        return dict(sorted(pairs, key=lambda pair: (len(pair[0].encode()), pair[0])))

    try:
        return json.dumps(json.loads(text, object_pairs_hook=ordered), ensure_ascii=False) == text
    except ValueError:
        return False


def _holds_moment(type_: pa.DataType, text: str) -> bool:
    try:
        moment = datetime.fromisoformat(text[:11] + text[11:].replace(" ", "").replace("UTC", "Z"))
    except ValueError:
        return False
    if not is_iso(text) or (is_.is_date(type_) and moment.time() != time()):
        return False
    return not moment.utcoffset() or (is_.is_timestamp(type_) and bool(type_.tz))
