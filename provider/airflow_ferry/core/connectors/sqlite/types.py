"""SQLite's declared types. They are hints, so every value that is read is checked against them."""

from __future__ import annotations

import re
from dataclasses import replace

import pyarrow as pa
from pyarrow import types as is_

from airflow_ferry.core.tables.schema import Column
from airflow_ferry.core.values.types import (
    MAX_DECIMAL_DIGITS,
    TEXT,
    TIME,
    TIMESTAMP,
    TIMESTAMPTZ,
    decimal,
)

_TYPES = {
    "BOOLEAN": pa.bool_(),
    "BOOL": pa.bool_(),
    "DATE": pa.date32(),
    "TIME": TIME,
    "TIMESTAMP": TIMESTAMP,
    "DATETIME": TIMESTAMP,
    "TIMESTAMPTZ": TIMESTAMPTZ,
    "TIMESTAMP WITH TIME ZONE": TIMESTAMPTZ,
}
_NAMES = {type_: name for name, type_ in reversed(_TYPES.items())}
# The rules by which SQLite itself converts what is stored in a column, in its order.
_AFFINITIES = {
    "INT": "integer",
    "CHAR|CLOB|TEXT": "text",
    "BLOB|^$|^ANY$": "blob",
    "REAL|FLOA|DOUB": "real",
}
STORAGE_TYPES = {"blob": pa.binary(), "text": TEXT, "real": pa.float64(), "integer": pa.int64()}


def affinity(native: str | None) -> str:
    found = (name for rule, name in _AFFINITIES.items() if re.search(rule, (native or "").upper()))
    return next(found, "numeric")


def column_of(name: str, native: str) -> Column:
    """A column whose declaration says nothing of its values has the null type."""
    declared = native.upper()
    column = Column(name, pa.null(), native=native)
    if match := re.fullmatch(r"(?:DECIMAL|NUMERIC)(?:_TEXT)? ?\( ?(\d+) ?, ?(\d+) ?\)", declared):
        precision, scale = map(int, match.groups())
        if max(scale, 1) <= precision <= MAX_DECIMAL_DIGITS:
            return replace(column, type=decimal(precision, scale))
    if declared in ("JSON_TEXT", "UUID_TEXT"):
        return replace(column, type=TEXT, meaning=declared[:4].lower())
    if declared in _TYPES:
        return replace(column, type=_TYPES[declared])
    if declared in ("", "ANY") or affinity(native) == "numeric":
        return column
    return replace(column, type=STORAGE_TYPES[affinity(native)])


def column_for(column: Column) -> Column:
    """`TEXT` in a type's name keeps SQLite from turning decimals and JSON into floats."""
    type_ = column.type
    if is_.is_timestamp(type_):
        native = "TIMESTAMPTZ" if type_.tz else "TIMESTAMP"
    elif is_.is_integer(type_):
        native = "INTEGER"
    elif is_.is_floating(type_):
        native = "REAL"
    elif is_.is_decimal(type_):
        native = f"DECIMAL_TEXT({type_.precision},{type_.scale})"
    elif is_.is_binary(type_):
        native = "BLOB"
    elif column.is_json or is_.is_nested(type_):
        native = "JSON_TEXT"
    else:
        native = _NAMES.get(type_, "UUID_TEXT" if column.meaning else "TEXT")
    return replace(column_of(column.name, native), nullable=column.nullable)
