"""Finds the times that Arrow can carry, but would print or hand to Python as others."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import timedelta
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types as is_

from airflow_ferry.core.values.misfit import NO_TEXT_REMEDY, Misfit


def outside_the_day(times: pa.Array) -> pa.Array:
    """Marks such times as 24:00:00, which PostgreSQL and DuckDB have, and Arrow does not expect."""
    spans = as_duration(times)
    start, end = (pa.scalar(timedelta(days), spans.type) for days in (0, 1))
    return pc.or_(pc.less(spans, start), pc.greater_equal(spans, end))


def leaves(values: pa.Array) -> Iterator[pa.Array]:
    """The plain arrays inside one, however deeply nested, or else itself."""
    type_ = values.type
    if is_.is_map(type_):
        values = values.cast(pa.list_(pa.struct([type_.key_field, type_.item_field])))
    if not hasattr(values, "flatten"):
        yield values
        return
    for inner in values.flatten() if is_.is_struct(type_) else [values.flatten()]:
        yield from leaves(inner)


def to_python(values: pa.Array) -> list[Any]:
    check_times(values)
    return values.to_pylist()  # type: ignore[no-any-return]


def check_times(values: pa.Array) -> None:
    """Refuse the times that `to_pylist` would wrap round midnight or cut short."""
    for leaf in leaves(values):
        if is_.is_time(leaf.type) and (outside_the_day(leaf).true_count or has_nanoseconds(leaf)):
            raise Misfit(
                "a time is 24:00:00 or has nanoseconds",
                remedy=None if leaf is values else NO_TEXT_REMEDY,
            )


def as_duration(times: pa.Array) -> pa.Array:
    ticks = times.view(pa.int32() if is_.is_time32(times.type) else pa.int64())
    return ticks.cast(pa.int64()).view(pa.duration(times.type.unit))


def has_nanoseconds(values: pa.Array) -> bool:
    if values.type.unit != "ns":
        return False
    ticks = values.view(pa.int64())
    return bool(pc.not_equal(pc.multiply(pc.divide(ticks, 1000), 1000), ticks).true_count)
