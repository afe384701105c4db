"""SQLite's declared types. They are hints, so every value that is read is checked against them."""

from __future__ import annotations

import re
from dataclasses import replace
from decimal import Decimal

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types as is_

from airflow_ferry.core.connectors.embedded import fold
from airflow_ferry.core.tables.schema import Column
from airflow_ferry.core.tables.types import TypeSystem
from airflow_ferry.core.values.convert import convert
from airflow_ferry.core.values.misfit import refuse
from airflow_ferry.core.values.text import refuse_each
from airflow_ferry.core.values.type_names import MAX_DECIMAL_DIGITS
from airflow_ferry.core.values.types import (
    TEXT,
    TIME,
    TIMESTAMP,
    TIMESTAMPTZ,
    decimal,
)

FAMILY = "sqlite"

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


class SqliteTypes(TypeSystem):
    family = FAMILY

    def column_for(self, column: Column, *, is_key: bool) -> Column:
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

    def check(self, values: pa.Array, column: Column) -> None:
        is_numeric = affinity(column.native) == "numeric"
        if is_.is_floating(values.type):
            refuse(values, pc.is_nan(values), "would become NULL in SQLite")
        elif values.type == pa.uint64():
            convert(values, pa.int64())
        elif is_numeric and (is_.is_decimal(values.type) or values.type == TEXT):
            reason = f"would be stored as another number in a {column.native} column"
            is_number = is_.is_decimal(values.type) or column.unbounded
            refuse_each(values, _is_rounded if is_number else _is_rewritten, reason)

    def fold(self, name: str) -> str:
        return fold(name)


def _is_rounded(value: Decimal | str) -> bool:
    number = Decimal(value)
    if not number.is_finite() or (abs(number) < 1 << 63 and str(value).lstrip("-").isdigit()):
        return False
    return Decimal(f"{float(number):.15g}") != number


def _is_rewritten(text: str) -> bool:
    try:
        return str(int(text)) != text or abs(int(text)) >= 1 << 63
    except ValueError:
        try:
            return text.strip().lstrip("+-")[:1] in "0123456789." and repr(float(text)) != text
        except ValueError:
            return False
