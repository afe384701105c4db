"""Chooses a decimal column by the values, for numbers whose type gives the destination none."""

from __future__ import annotations

from dataclasses import replace

import pyarrow as pa
from pyarrow import types as is_

from airflow_ferry.core.tables.names import TableName
from airflow_ferry.core.tables.schema import Column
from airflow_ferry.core.tables.sql.database import Database
from airflow_ferry.core.values.digits import Digits
from airflow_ferry.core.values.python import array_of
from airflow_ferry.core.values.types import TEXT, digits

_PRECISIONS = (76, 65, 38, 15)
"""The greatest of each system: Arrow's, MySQL's, that of most others, and what a double keeps."""


def new_column(db: Database, column: Column, needed: Digits, *, is_key: bool) -> Column:
    """The system's greatest decimal that holds such numbers, or else text."""
    found = _holding(db, column, needed, is_key)
    if found is None:
        return db.column_for(replace(column.as_text(), unbounded=False), is_key=is_key)
    if is_key or db.wider(found, found, is_key=False):
        return found
    return _holding(db, column, needed.with_room(), is_key) or found


def wider_column(
    db: Database, table: TableName, there: Column, needed: Digits, *, is_key: bool
) -> Column | None:
    """What an integer or decimal column must become to hold such numbers too, if it can."""
    whole, scale = digits(there.type)
    if needed.whole < whole + is_.is_decimal(there.type) and needed.scale <= scale:
        return None  # An integer's first digit cannot be just any.
    # Digits after the point are taken from those before it, which the old rows may be using.
    value = db.ordered(db.quote(there.name), there)
    ends = ", ".join(db.spelt(f"{end}({value})", there) for end in ("MIN", "MAX"))
    [extremes] = db.execute(f"SELECT {ends} FROM {db.qualified(table)}")
    stored = Digits(Digits.of(array_of(extremes, TEXT)[0]).whole, scale, scale)
    found = _holding(db, there, needed.including(stored), is_key)
    return found and db.wider(found, there, is_key=is_key)


def _holding(db: Database, column: Column, needed: Digits, is_key: bool) -> Column | None:
    types: list[pa.DataType] = [t for t in map(needed.as_decimal, _PRECISIONS) if t is not None]
    own = (db.column_for(Column(column.name, t, column.nullable), is_key=is_key) for t in types)
    return next((found for found in own if is_.is_decimal(found.type)), None)
