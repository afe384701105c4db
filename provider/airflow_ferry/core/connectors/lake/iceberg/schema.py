"""Iceberg's schemas, in which a column is known by its id."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import count
from typing import Any

import pyarrow as pa
from pyarrow import types as is_
from pyiceberg import types as ice
from pyiceberg.schema import Schema
from pyiceberg.table.name_mapping import MappedField

from airflow_ferry.core.connectors.lake.layout import FIELD_ID, STORED_NAMES
from airflow_ferry.core.connectors.lake.types import LakeTypes, unknown_type
from airflow_ferry.core.tables.schema import Column
from airflow_ferry.core.values.types import TEXT, TIME, TIMESTAMP, TIMESTAMPTZ, decimal

_TYPES: dict[pa.DataType, ice.IcebergType] = {
    pa.bool_(): ice.BooleanType(),
    pa.int32(): ice.IntegerType(),
    pa.int64(): ice.LongType(),
    pa.float32(): ice.FloatType(),
    pa.float64(): ice.DoubleType(),
    pa.date32(): ice.DateType(),
    TIME: ice.TimeType(),
    TIMESTAMP: ice.TimestampType(),
    TIMESTAMPTZ: ice.TimestamptzType(),
    TEXT: ice.StringType(),
    pa.binary(): ice.BinaryType(),
}
TYPES = LakeTypes({type_: str(own) for type_, own in _TYPES.items()})
_ARROW = {str(own): type_ for type_, own in _TYPES.items()} | {"uuid": pa.uuid()}


def arrow_fields(schema: Schema, mapping: Iterable[MappedField] | None) -> pa.Schema:
    """:param mapping: the names of the columns in files that have no ids."""
    names = None if mapping is None else dict(_names(mapping))
    return pa.schema(_arrow_field(field, field.name, names) for field in schema.fields)


def evolved(old: Schema, last_id: int, was: Sequence[Column], columns: Sequence[Column]) -> Schema:
    """A column whose new type Iceberg cannot read the old files as gets a new id.

    :param was: the columns of `old`.
    """
    ids = count(last_id + 1)
    before = {column.name: (column, field) for column, field in zip(was, old.fields, strict=True)}
    fields = []
    for column in columns:
        there, field = before.get(column.name, (None, None))
        changes: dict[str, Any] = {"required": not column.nullable}
        if there is None or there.native != column.native:
            if not (there and _is_promotion(there.type, column.type)):
                changes |= {"field_id": next(ids), "initial_default": None, "write_default": None}
            changes["field_type"] = _own_type(column.type, ids)
        fields.append(
            field.model_copy(update=changes)
            if field
            else ice.NestedField(name=column.name, **changes)
        )
    required = {field.field_id for field in fields if field.required}
    key = old.identifier_field_ids if required.issuperset(old.identifier_field_ids) else []
    return Schema(*fields, identifier_field_ids=key)


def _is_promotion(old: pa.DataType, new: pa.DataType) -> bool:
    if is_.is_decimal(old) and is_.is_decimal(new):
        return bool(old.scale == new.scale and old.precision < new.precision)
    return (old, new) in ((pa.int32(), pa.int64()), (pa.float32(), pa.float64()))


def _own_type(type_: pa.DataType, ids: Iterator[int]) -> ice.IcebergType:
    if is_.is_struct(type_):
        members = (ice.NestedField(next(ids), f.name, _own_type(f.type, ids)) for f in type_)
        return ice.StructType(*members)
    if is_.is_map(type_):
        key_id, key = next(ids), _own_type(type_.key_type, ids)
        return ice.MapType(key_id, key, next(ids), _own_type(type_.item_type, ids), False)
    if is_.is_list(type_):
        return ice.ListType(next(ids), _own_type(type_.value_type, ids), False)
    return ice.DecimalType(type_.precision, type_.scale) if is_.is_decimal(type_) else _TYPES[type_]


def _names(mapping: Iterable[MappedField]) -> Iterator[tuple[int | None, list[str]]]:
    for field in mapping:
        yield field.field_id, list(field.names)
        yield from _names(field.fields)


def _arrow_field(
    field: ice.NestedField, column: str, names: Mapping[int | None, list[str]] | None
) -> pa.Field:
    own, about = field.field_type, {FIELD_ID: str(field.field_id)}
    if names is not None:
        about[STORED_NAMES] = json.dumps(names.get(field.field_id, []))
    if isinstance(own, ice.StructType):
        if any(member.initial_default is not None for member in own.fields):
            raise unknown_type(column, "of a struct with defaults")
        type_ = pa.struct([_arrow_field(member, column, names) for member in own.fields])
    elif isinstance(own, ice.ListType):
        type_ = pa.list_(_arrow_field(own.element_field, column, names))
    elif isinstance(own, ice.MapType):
        type_ = pa.map_(*(_arrow_field(f, column, names) for f in (own.key_field, own.value_field)))
    elif isinstance(own, ice.DecimalType):
        type_ = decimal(own.precision, own.scale)
    elif isinstance(own, ice.FixedType):
        type_ = pa.binary(len(own))
    elif (type_ := _ARROW.get(str(own))) is None:
        raise unknown_type(column, own)
    return pa.field(field.name, type_, field.optional, about)
