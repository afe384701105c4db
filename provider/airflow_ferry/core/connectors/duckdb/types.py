"""DuckDB's types, and the Arrow types that they travel in."""

from __future__ import annotations

from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types as is_

from airflow_ferry.core.connectors.embedded import fold
from airflow_ferry.core.sql.connections import Connections
from airflow_ferry.core.tables.names import quoted
from airflow_ferry.core.tables.schema import Column
from airflow_ferry.core.tables.types import TypeSystem
from airflow_ferry.core.values.misfit import NO_TEXT_REMEDY, Misfit, refuse
from airflow_ferry.core.values.times import leaves
from airflow_ferry.core.values.types import TEXT, TIME, TIMESTAMP, TIMESTAMPTZ, plain_type

FAMILY = "duckdb"

_TYPES = {
    "BOOLEAN": pa.bool_(),
    "TINYINT": pa.int8(),
    "SMALLINT": pa.int16(),
    "INTEGER": pa.int32(),
    "BIGINT": pa.int64(),
    "UTINYINT": pa.uint8(),
    "USMALLINT": pa.uint16(),
    "UINTEGER": pa.uint32(),
    "UBIGINT": pa.uint64(),
    "FLOAT": pa.float32(),
    "DOUBLE": pa.float64(),
    "DATE": pa.date32(),
    "TIME": TIME,
    "TIMESTAMP": TIMESTAMP,
    "TIMESTAMP_NS": pa.timestamp("ns"),
    "TIMESTAMP WITH TIME ZONE": TIMESTAMPTZ,
    "BLOB": pa.binary(),
    "VARCHAR": TEXT,
}
_NAMES = {type_: name for name, type_ in _TYPES.items()}
_FRACTIONS = {"TIMESTAMP_S": 0, "TIMESTAMP_MS": 3}
# What `sum` gives. Its last digit is beyond a decimal, so it travels as text and is checked.
HUGE = ("HUGEINT", "UHUGEINT")


def column_of(name: str, type_: Any) -> Column:
    """`type_` is DuckDB's own. What Arrow cannot hold exactly travels as text."""
    native = str(type_)
    if native in _FRACTIONS:
        return Column(name, TIMESTAMP, native=native, fraction=_FRACTIONS[native])
    if native in HUGE:
        return Column(name, pa.decimal128(38, 0), native=native)
    if native == '"NULL"':
        return Column(name, pa.null())
    meaning = native.lower() if native in ("JSON", "UUID") else ""
    return Column(name, _arrow_type(type_) or TEXT, native=native, meaning=meaning)


class DuckDbTypes(TypeSystem):
    family = FAMILY

    def __init__(self, db: Connections) -> None:
        self._db = db

    def column_for(self, column: Column, *, is_key: bool) -> Column:
        type_ = column.type
        if type_ == pa.timestamp("ns", "UTC"):
            type_ = TIMESTAMPTZ
        native = _name(type_)
        if native is None:
            type_, native = TEXT, "JSON" if is_.is_nested(type_) else "VARCHAR"
        elif column.meaning:
            native = "JSON" if column.is_json else "UUID"
        meaning = native.lower() if native in ("JSON", "UUID") else ""
        return Column(column.name, type_, column.nullable, native, meaning)

    def check(self, values: pa.Array, column: Column) -> None:
        check_finite(values, "a timestamp would become infinity in DuckDB")
        if values.type != TEXT or column.native == "VARCHAR" or column.meaning:
            return
        # DuckDB reads these itself, and some of its types round without a word.
        distinct = values.drop_null().unique()
        echo = f"lambda t: TRY_CAST(t AS {column.native})::VARCHAR"
        with self._db.connection() as connection:
            query = f"SELECT list_transform(?::VARCHAR[], {echo})"
            [(printed,)] = connection.execute(query, [distinct.to_pylist()]).fetchall()
        is_changed = pc.not_equal(distinct, pa.array(printed, TEXT)).fill_null(True)
        refuse(distinct, is_changed, f"would not stay as it is in a {column.native} column")

    def fold(self, name: str) -> str:
        return fold(name)


def check_finite(values: pa.Array, reason: str) -> None:
    """DuckDB's infinities are, to others, the first and last timestamps with nanoseconds."""
    for leaf in leaves(values):
        if is_.is_timestamp(leaf.type) and leaf.type.unit == "ns":
            farthest = pc.max(pc.abs(leaf.view(pa.int64()))).as_py()
            if farthest == 2**63 - 1:
                raise Misfit(reason, remedy=None if leaf is values else NO_TEXT_REMEDY)


def _arrow_type(type_: Any) -> pa.DataType | None:
    if type_.id == "decimal":
        return pa.decimal128(*(value for _, value in type_.children))
    if type_.id not in ("list", "array", "struct", "map"):
        return _TYPES.get(str(type_))
    children = type_.children[:1] if type_.id == "array" else type_.children
    members = {name: _arrow_type(child) for name, child in children}
    if None in members.values() or "" in members:
        return None
    if type_.id == "struct":
        return pa.struct(members)
    return (pa.map_ if type_.id == "map" else pa.list_)(*members.values())


def _name(type_: pa.DataType) -> str | None:
    type_ = plain_type(type_)
    if is_.is_decimal128(type_):
        return f"DECIMAL({type_.precision},{type_.scale})"
    if is_.is_map(type_):
        key, item = _name(type_.key_type), _name(type_.item_type)
        return key and item and f"MAP({key}, {item})"
    if is_.is_struct(type_):
        names = [_name(field.type) for field in type_]
        members = (f"{quoted(f.name)} {name}" for f, name in zip(type_, names, strict=True))
        return f"STRUCT({', '.join(members)})" if names and all(names) else None
    if is_.is_list(type_) or is_.is_large_list(type_) or is_.is_fixed_size_list(type_):
        item = _name(type_.value_type)
        return item and f"{item}[]"
    return _NAMES.get(type_)
