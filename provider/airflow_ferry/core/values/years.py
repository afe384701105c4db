"""Dates outside the years 1 to 9999, which Python and most systems cannot hold."""

from __future__ import annotations

from datetime import datetime, timedelta
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types as is_

from airflow_ferry.core.values.types import has_zone, is_moment

_FIRST_DAY, _LAST_DAY = -719_162, 2_932_896
_EPOCH = datetime(1970, 1, 1)
_DAYS_IN_400_YEARS = 146_097
_TICKS_A_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}


def has_far_years(values: pa.Array) -> bool:
    if not is_moment(values.type):
        return False
    ticks = values.view(pa.int32() if is_.is_date32(values.type) else pa.int64())
    ends = pc.min_max(ticks).as_py().values()
    return any(_is_far(end, values.type) for end in ends if end is not None)


def with_far_years_as_text(value: pa.Scalar) -> Any:
    """`as_py`, with ISO 8601 text for each such date inside the value."""
    type_ = value.type
    if not value.is_valid:
        return None
    if is_moment(type_) and _is_far(value.value, type_):
        return iso_text(value, "T")
    if is_.is_struct(type_):
        return {name: with_far_years_as_text(member) for name, member in value.items()}
    if is_.is_map(type_):
        return [list(with_far_years_as_text(pair).values()) for pair in value.values]
    if is_.is_nested(type_) and not is_.is_union(type_):
        return list(map(with_far_years_as_text, value.values))
    return value.as_py()


def _ticks_a_day(type_: pa.DataType) -> int:
    return 1 if is_.is_date32(type_) else 86_400 * _TICKS_A_SECOND[getattr(type_, "unit", "ms")]


def _is_far(ticks: int, type_: pa.DataType) -> bool:
    return not _FIRST_DAY <= ticks // _ticks_a_day(type_) <= _LAST_DAY


def iso_text(moment: pa.Scalar, separator: str = " ") -> str | None:
    """ISO 8601, in which the year before 1 is 0."""
    ticks, type_ = moment.value, moment.type
    if ticks is None:
        return None
    if abs(ticks) >= 2 ** (type_.bit_width - 1) - 1:
        return "infinity" if ticks > 0 else "-infinity"
    # The calendar repeats itself, so a nearer year has the same day.
    cycles, rest = divmod(ticks, _DAYS_IN_400_YEARS * _ticks_a_day(type_))
    near = _EPOCH + timedelta(microseconds=rest * 86_400_000_000 // _ticks_a_day(type_))
    year = near.year + 400 * cycles
    text = near.isoformat(separator) if is_.is_timestamp(type_) else near.date().isoformat()
    return f"{'-' * (year < 0)}{abs(year):04}{text[4:]}{'+00:00' * has_zone(type_)}"
