"""Every value has one text form, which holds all of it."""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import date, time, timedelta
from decimal import Decimal
from typing import Any
from uuid import UUID

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types as is_

from airflow_ferry.core.values.misfit import NO_TEXT_REMEDY, Misfit, attempt, refuse
from airflow_ferry.core.values.times import (
    as_duration,
    check_times,
    has_nanoseconds,
    leaves,
    outside_the_day,
    to_python,
)
from airflow_ferry.core.values.types import TEXT, has_zone
from airflow_ferry.core.values.years import has_far_years, iso_text, with_far_years_as_text

_FLOAT_WORDS = {"nan": "NaN", "inf": "Infinity"}


@dataclass(frozen=True, slots=True)
class JsonText:
    """A document as its source spelt it."""

    text: str


def to_text(values: pa.Array) -> pa.Array:
    """ISO 8601 times (in UTC if zoned), plain digits, `\\x` and hex for bytes, JSON if nested."""
    type_ = values.type
    if is_.is_nested(type_):
        try:
            return attempt(_documents, values, "has no JSON form")
        except Misfit as misfit:
            misfit.remedy = NO_TEXT_REMEDY
            raise
    if is_.is_binary(type_):
        return each(values, _hex)
    if is_.is_duration(type_):
        if type_.unit == "ns" and not has_nanoseconds(values):  # Only pandas has those, slowly.
            values = values.cast(pa.duration("us"))
        return attempt(lambda part: each(part, _clock), values, "has no text form")
    if has_far_years(values):
        return pa.array([iso_text(value) for value in values], TEXT)
    if is_.is_timestamp(type_) or is_.is_time(type_):
        local = values.view(pa.timestamp(type_.unit)) if has_zone(type_) else values
        zeros = "." + "0" * {"s": 1, "ms": 3, "us": 6, "ns": 9}[type_.unit]
        text = pc.replace_substring(local.cast(TEXT), zeros, "")
        if is_.is_time(type_) and (is_outside := outside_the_day(values)).true_count:
            # Arrow would print an error message in their place.
            spans = pc.if_else(is_outside, as_duration(values), None)
            return pc.coalesce(to_text(spans), text)
        return pc.binary_join_element_wise(text, "+00:00", "") if has_zone(type_) else text

    text = attempt(lambda part: part.cast(TEXT), values, f"of type {type_} has no text form")
    if is_.is_floating(type_) and pc.is_finite(values).false_count:
        for short, word in _FLOAT_WORDS.items():
            text = pc.replace_substring(text, short, word)
    if is_.is_decimal(type_) and pc.match_substring(text, "E").true_count:
        return each(values, lambda number: format(number, "f"))
    return text


def check_years(moments: pa.Array) -> None:
    """Infinity reaches Arrow as such a year."""
    if has_far_years(moments):
        raise Misfit("a value is infinite, or outside the years 1 to 9999")


def each(values: pa.Array, function: Callable[[Any], Any], type_: pa.DataType = TEXT) -> pa.Array:
    """Apply a Python function to every value that is not null."""
    return pa.array([None if v is None else function(v) for v in to_python(values)], type_)


def refuse_each(values: pa.Array, is_bad: Callable[[Any], bool], reason: str) -> None:
    refuse(values, each(values, is_bad, pa.bool_()), reason)


def to_json(value: Any) -> str:
    """JSON that keeps every digit. Raises `ValueError` for what JSON cannot tell apart or hold."""
    if isinstance(value, JsonText):
        return value.text
    if isinstance(value, Mapping):
        if not all(isinstance(key, str) for key in value):
            raise ValueError("JSON keys are text")
        return "{" + ",".join(f"{to_json(k)}:{to_json(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ",".join(map(to_json, value)) + "]"
    if isinstance(value, Decimal | float) and not math.isfinite(value):
        raise ValueError("JSON has no NaN or infinity")
    if isinstance(value, Decimal):
        return format(value, "f")
    if isinstance(value, date | time):
        value = value.isoformat()
    elif isinstance(value, timedelta):
        value = _clock(value)
    elif isinstance(value, bytes):
        value = _hex(value)
    elif isinstance(value, UUID):
        value = str(value)
    return json.dumps(value, ensure_ascii=False)


def repeats_a_key(document: str) -> bool:
    """Whether JSON text has an object with one key twice, of which most systems keep the last."""
    repeats = False

    def note(pairs: list[tuple[str, Any]]) -> None:
        nonlocal repeats
        repeats = repeats or len(dict(pairs)) < len(pairs)

    json.loads(document, object_pairs_hook=note, parse_int=str)
    return repeats


def _documents(values: pa.Array) -> pa.Array:
    if not any(map(has_far_years, leaves(values))):
        return each(values, to_json)
    check_times(values)
    plain = map(with_far_years_as_text, values)
    return pa.array([None if value is None else to_json(value) for value in plain], TEXT)


def _hex(value: bytes) -> str:
    return "\\x" + value.hex()


def _clock(duration: timedelta) -> str:
    minutes, rest = divmod(abs(duration), timedelta(minutes=1))
    nanoseconds = rest.microseconds * 1000 + getattr(rest, "nanoseconds", 0)  # pandas has those.
    fraction = f".{nanoseconds:09}".rstrip("0").rstrip(".")
    sign = "-" if duration < timedelta(0) else ""
    return f"{sign}{minutes // 60:02}:{minutes % 60:02}:{rest.seconds:02}{fraction}"
