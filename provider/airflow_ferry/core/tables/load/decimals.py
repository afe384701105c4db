"""Chooses a decimal column by the values, for numbers whose type gives the destination none."""

from __future__ import annotations

from dataclasses import replace

import pyarrow as pa
from pyarrow import types as is_

from airflow_ferry.core.tables.schema import Column
from airflow_ferry.core.tables.store import StoredTable
from airflow_ferry.core.tables.types import TypeSystem
from airflow_ferry.core.values.digits import Digits
from airflow_ferry.core.values.python import array_of
from airflow_ferry.core.values.types import TEXT, digits

_PRECISIONS = (76, 65, 38, 15)
"""The greatest of each system: Arrow's, MySQL's, that of most others, and what a double keeps."""


def new_column(types: TypeSystem, column: Column, needed: Digits, *, is_key: bool) -> Column:
    """The system's greatest decimal that holds such numbers, or else text."""
    found = _holding(types, column, needed, is_key)
    if found is None:
        return types.column_for(replace(column.as_text(), unbounded=False), is_key=is_key)
    if is_key or types.wider(found, found, is_key=False):
        return found
    return _holding(types, column, needed.with_room(), is_key) or found


def wider_column(
    types: TypeSystem, table: StoredTable, there: Column, needed: Digits, *, is_key: bool
) -> Column | None:
    """What an integer or decimal column must become to hold such numbers too, if it can."""
    whole, scale = digits(there.type)
    if needed.whole < whole + is_.is_decimal(there.type) and needed.scale <= scale:
        return None  # An integer's first digit cannot be just any.
    # Digits after the point are taken from those before it, which the old rows may be using.
    extremes = table.extremes(there)
    stored = Digits(Digits.of(array_of(extremes, TEXT)[0]).whole, scale, scale)
    found = _holding(types, there, needed.including(stored), is_key)
    return found and types.wider(found, there, is_key=is_key)


def _holding(types: TypeSystem, column: Column, needed: Digits, is_key: bool) -> Column | None:
    decimals: list[pa.DataType] = [t for t in map(needed.as_decimal, _PRECISIONS) if t is not None]
    own = (
        types.column_for(Column(column.name, t, column.nullable), is_key=is_key) for t in decimals
    )
    return next((found for found in own if is_.is_decimal(found.type)), None)
