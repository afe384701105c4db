"""Between Python's values and Arrow's, without the guesses that `pyarrow.array` makes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from functools import cache
from itertools import chain
from numbers import Integral
from typing import Any
from uuid import UUID

import pyarrow as pa
import pyarrow.compute as pc

from airflow_ferry.core.errors import ConfigError
from airflow_ferry.core.values.convert import convert
from airflow_ferry.core.values.extensions import refuse_extension
from airflow_ferry.core.values.misfit import Misfit, attempt, in_column
from airflow_ferry.core.values.text import JsonText, to_json
from airflow_ferry.core.values.times import to_python
from airflow_ferry.core.values.types import TEXT, TIME, common_type, roomy_decimal

MEANING = b"ferry.meaning"
"""The key in an Arrow field's metadata that marks its text as `json` or `uuid`."""

# In order: a bool is also an int, and a datetime is also a date.
_KINDS: dict[str, Any] = {
    "boolean": bool,
    "integer": Integral,
    "float": float,
    "text": str,
    "bytes": bytes | bytearray | memoryview,
    "decimal": Decimal,
    "timestamp": datetime,
    "date": date,
    "time": time,
    "duration": timedelta,
    "uuid": UUID,
    "json": Mapping | list | tuple | JsonText,
}
_DIRECT = {
    "boolean": pa.bool_(),
    "float": pa.float64(),
    "text": TEXT,
    "date": pa.date32(),
    "time": TIME,
    "duration": pa.duration("us"),
}


def batch_from_rows(
    rows: Sequence[Mapping[str, Any]], types: Mapping[str, pa.DataType] | None = None
) -> pa.RecordBatch:
    """Make an Arrow batch with a column for every key of any row, of the `types` asked for."""
    fields, arrays = [], []
    for name in dict.fromkeys(key for row in rows for key in row):
        if not isinstance(name, str):
            raise ConfigError(f"A row has the key {name!r}. Column names must be text.")
        wanted = (types or {}).get(name)
        with in_column(name):
            array, meaning = array_of([row.get(name) for row in rows], wanted, asked=True)
        fields.append(field_of(name, array, meaning))
        arrays.append(array)
    if rows and not arrays:
        return pa.record_batch({"": pa.nulls(len(rows))}).select([])
    return pa.record_batch(arrays, schema=pa.schema(fields))


def field_of(name: str, array: pa.Array, meaning: str) -> pa.Field:
    return pa.field(name, array.type, metadata={MEANING: meaning} if meaning else None)


def rows_from_batch(batch: pa.RecordBatch) -> list[dict[str, Any]]:
    check_unique(batch.schema.names)
    columns = []
    for field, array in zip(batch.schema, batch.columns, strict=True):
        refuse_extension(field)
        with in_column(field.name):
            chunks = getattr(array, "chunks", [array])  # A table may stand for a batch.
            lists = [attempt(to_python, chunk, "has no Python form") for chunk in chunks]
            columns.append(chain.from_iterable(lists))
    return [dict(zip(batch.schema.names, row, strict=True)) for row in zip(*columns, strict=True)]


def check_unique(names: Sequence[str]) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise ConfigError(f"{count} columns are named {name!r}. Give each a name of its own.")


def array_of(
    values: Sequence[Any], wanted: pa.DataType | None = None, *, asked: bool = False
) -> tuple[pa.Array, str]:
    """Return the values in Arrow, and what their text means: `json`, `uuid` or nothing."""
    classes: set[type] = set(map(type, values)) - {type(None)}
    kinds = sorted({_kind(class_) for class_ in classes})
    if len(kinds) == 1:
        parts = _arrays(kinds[0], values, wanted)
    else:
        parts = []
        for kind in kinds:
            of_kind = [None if v is None or _kind(v.__class__) != kind else v for v in values]
            parts += _arrays(kind, of_kind, wanted)

    meaning = kinds[0] if kinds in (["json"], ["uuid"]) else ""
    if wanted is None:
        wanted = pa.null()
        for part in parts:
            wanted = common_type(wanted, part.type)
            if wanted is None or (wanted == TEXT and len(kinds) > 1):
                mixed = kinds if len(kinds) > 1 else ["times with a zone", "times without"]
                raise Misfit(f"it mixes {' and '.join(mixed)}")
    parts = [convert(part, wanted, asked=asked) for part in parts]
    if not parts:
        return pa.nulls(len(values), wanted), ""
    return (parts[0] if len(parts) == 1 else pc.coalesce(*parts)), meaning


@cache
def _kind(class_: type) -> str:
    kind = next((kind for kind, base in _KINDS.items() if issubclass(class_, base)), None)
    return kind or class_.__name__


def _arrays(kind: str, values: Sequence[Any], wanted: pa.DataType | None) -> list[pa.Array]:
    """One array for values of one kind, or two if some times have a zone and some have none."""

    def through(function: Any, type_: pa.DataType = TEXT) -> pa.Array:
        return pa.array([None if v is None else function(v) for v in values], type_)

    if kind == "integer":
        try:
            return [pa.array(values, pa.int64())]
        except (OverflowError, pa.ArrowInvalid):
            return _arrays(
                "decimal", [None if v is None else Decimal(int(v)) for v in values], wanted
            )
    if kind == "decimal":
        text = through(lambda number: format(number, "f"))
        return [text if wanted is not None else convert(text, _decimal_for(text))]
    if kind == "timestamp":
        return _timestamps(values)
    if kind == "time" and any(v is not None and v.tzinfo for v in values):
        return [through(time.isoformat)]
    if kind == "duration" and any(getattr(v, "nanoseconds", 0) for v in values):  # From pandas.
        return [pa.array(values, pa.duration("ns"))]
    if kind == "bytes":
        return [through(bytes, pa.binary())]
    if kind == "json":
        return [through(_json)]
    if kind in _DIRECT:
        try:
            return [pa.array(values, _DIRECT[kind])]
        except (ValueError, OverflowError) as error:
            raise Misfit(f"a value cannot be stored ({type(error).__name__})") from None
    if kind == "uuid" or wanted == TEXT:
        return [through(str)]
    raise Misfit(f"its values are of the Python type {kind}, which has no column type")


def _decimal_for(text: pa.Array) -> pa.DataType:
    parts = pc.extract_regex(text, r"^-?(?P<whole>\d*)\.?(?P<scale>\d*)").flatten()
    whole, scale = (pc.max(pc.binary_length(part)).as_py() for part in parts)
    type_ = roomy_decimal(whole, scale)
    if type_ is None:
        raise Misfit(f"its numbers need {whole + scale} digits, more than a decimal holds")
    return type_


def _timestamps(values: Sequence[Any]) -> list[pa.Array]:
    # pandas marks a missing time with NaT, which is a datetime that differs from itself.
    values = [v if v == v else None for v in values]
    unit = "ns" if any(getattr(v, "nanosecond", 0) for v in values) else "us"
    local = [v if v is not None and v.utcoffset() is None else None for v in values]
    zoned = [None if v is None or v.utcoffset() is None else v.astimezone(UTC) for v in values]
    arrays = [pa.array(local, pa.timestamp(unit)), pa.array(zoned, pa.timestamp(unit, "UTC"))]
    return [array for array in arrays if array.null_count < len(array)]


def _json(value: Any) -> str:
    try:
        return to_json(value)
    except (TypeError, ValueError) as error:
        raise Misfit(
            f"has no JSON form ({error})",
            value,
            remedy="Give it one in the source or in a transform.",
        ) from None
