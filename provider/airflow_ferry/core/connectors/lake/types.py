"""The column types of a lake."""

from __future__ import annotations

from collections.abc import Mapping

import pyarrow as pa
from pyarrow import types as is_

from airflow_ferry.core.errors import ConfigError
from airflow_ferry.core.tables.schema import Column
from airflow_ferry.core.tables.types import TypeSystem
from airflow_ferry.core.values.types import TEXT, decimal, plain_type

_ROOMIER = {
    pa.int8(): pa.int16(),
    pa.int16(): pa.int32(),
    pa.uint8(): pa.int16(),
    pa.uint16(): pa.int32(),
    pa.uint32(): pa.int64(),
    pa.uint64(): decimal(20, 0),
    # A value that has nanoseconds is then refused, and not cut.
    pa.timestamp("ns"): pa.timestamp("us"),
    pa.timestamp("ns", "UTC"): pa.timestamp("us", "UTC"),
    pa.null(): TEXT,
}


class LakeTypes(TypeSystem):
    """What the format has no type for becomes text.

    :param names: the format's name for each of its types that has no parameters.
    """

    def __init__(self, names: Mapping[pa.DataType, str]) -> None:
        self.names = names

    def column_for(self, column: Column, *, is_key: bool) -> Column:
        return self.column(column.name, self._holding(column.type) or TEXT, column.nullable)

    def column(self, name: str, type_: pa.DataType, nullable: bool) -> Column:
        """For a type that the format has."""
        return Column(name, type_, nullable, self._spelt(type_))

    def of_field(self, field: pa.Field) -> Column:
        """The column whose values the files hold like this."""
        if field.type == pa.uuid():
            return Column(field.name, TEXT, field.nullable, "uuid", meaning="uuid")
        if (type_ := self._holding(field.type)) is None:
            raise unknown_type(field.name, field.type)
        return self.column(field.name, type_, field.nullable)

    def fold(self, name: str) -> str:
        """Spark, Trino and most other readers ignore case."""
        return name.lower()

    def _holding(self, type_: pa.DataType) -> pa.DataType | None:
        type_ = plain_type(type_)
        if is_.is_map(type_):
            key, item = self._holding(type_.key_type), self._holding(type_.item_type)
            return None if key is None or item is None else pa.map_(key, item)
        if is_.is_struct(type_):
            members = {field.name: self._holding(field.type) for field in type_}
            are_distinct = len({*map(self.fold, members)} - {""}) == type_.num_fields > 0
            return pa.struct(members) if are_distinct and None not in members.values() else None
        if is_.is_list(type_) or is_.is_large_list(type_) or is_.is_fixed_size_list(type_):
            item = self._holding(type_.value_type)
            return None if item is None else pa.list_(item)
        if is_.is_decimal128(type_) or type_ in self.names:
            return type_
        return self._holding(_ROOMIER[type_]) if type_ in _ROOMIER else None

    def _spelt(self, type_: pa.DataType) -> str:
        if is_.is_map(type_):
            return f"map<{self._spelt(type_.key_type)}, {self._spelt(type_.item_type)}>"
        if is_.is_struct(type_):
            return f"struct<{', '.join(f'{f.name}: {self._spelt(f.type)}' for f in type_)}>"
        if is_.is_list(type_):
            return f"array<{self._spelt(type_.value_type)}>"
        if is_.is_decimal(type_):
            return f"decimal({type_.precision},{type_.scale})"
        return self.names[type_]


def unknown_type(column: str, type_: object) -> ConfigError:
    return ConfigError(
        f"The table's column {column!r} has the type {type_}, which Ferry can neither read nor"
        " write. Use a table without it."
    )
