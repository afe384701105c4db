"""Delta's schemas, and how its files hold a table's rows."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any, TypeAlias

import pyarrow as pa
from pyarrow import types as is_

from airflow_ferry.core.connectors.lake.data_file import DataFile, Partition, Span, has_spans
from airflow_ferry.core.connectors.lake.layout import FILE_BYTES, STORED_NAMES, Layout
from airflow_ferry.core.connectors.lake.storage import Storage
from airflow_ferry.core.connectors.lake.types import LakeTypes, unknown_type
from airflow_ferry.core.errors import Option
from airflow_ferry.core.tables.schema import Column
from airflow_ferry.core.values.convert import convert
from airflow_ferry.core.values.misfit import Misfit
from airflow_ferry.core.values.types import TEXT, TIMESTAMP, TIMESTAMPTZ, decimal

Field: TypeAlias = dict[str, Any]
"""As the log has it."""

PHYSICAL_NAME = "delta.columnMapping.physicalName"

_TYPES = {
    "boolean": pa.bool_(),
    "byte": pa.int8(),
    "short": pa.int16(),
    "integer": pa.int32(),
    "long": pa.int64(),
    "float": pa.float32(),
    "double": pa.float64(),
    "date": pa.date32(),
    "timestamp": TIMESTAMPTZ,
    "timestamp_ntz": TIMESTAMP,
    "string": TEXT,
    "binary": pa.binary(),
}
TYPES = LakeTypes({type_: name for name, type_ in _TYPES.items()})
_DECLARED = "__CHAR_VARCHAR_TYPE_STRING"


@dataclass(frozen=True, kw_only=True)
class DeltaLayout(Layout):
    """The values of a partition are text in the log, and are not in its files."""

    schema: Sequence[Field]

    @classmethod
    def of(
        cls,
        storage: Storage,
        schema: Sequence[Field],
        partition_by: Sequence[str],
        properties: Mapping[str, str],
    ) -> DeltaLayout:
        fields = pa.schema(_arrow_field(field, field["name"]) for field in schema)
        return cls(
            storage=storage,
            schema=schema,
            fields=fields,
            columns=tuple(map(_column, fields, schema)),
            partition_by=tuple(partition_by),
            file_bytes=_size(properties.get("delta.targetFileSize", "")),
        )

    @property
    def inner(self) -> list[Column]:
        return [column for column in self.columns if column.name not in self.partition_by]

    def keys_of(self, batch: pa.RecordBatch) -> list[pa.Array]:
        return [batch[name] for name in self.partition_by]

    def partition_of(self, keys: Sequence[Any]) -> Partition:
        for name, value in zip(self.partition_by, keys, strict=True):
            if value == "":
                raise Misfit(
                    "an empty text would be read as null in a Delta table's partition",
                    column=name,
                    remedy=("Choose another column in ", Option("partition_by"), "."),
                )
        return tuple(map(partition_text, keys))

    def labels(self, partition: Partition) -> dict[str, str | None]:
        texts = (None if text is None else str(text) for text in partition)
        return dict(zip(self.partition_by, texts, strict=True))

    def constant(self, file: DataFile, column: Column) -> pa.Array | None:
        text = self.labels(file.partition).get(column.name)
        return convert(pa.array([text], TEXT), column.type, asked=True) if text else None

    def span(self, file: DataFile, column: Column) -> Span:
        if column.name not in self.partition_by or not has_spans(column):
            return file.span(column)
        value = self.constant(file, column)
        return Span() if value is None else Span(value[0].as_py(), value[0].as_py(), 0)


def partition_text(value: object) -> str | None:
    if isinstance(value, datetime) and value.tzinfo:
        return f"{value.astimezone(UTC).replace(tzinfo=None).isoformat('T', 'microseconds')}Z"
    if isinstance(value, datetime):
        return value.isoformat(" ", "microseconds")
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, bytes):
        return rf"\x{value.hex()}"
    if isinstance(value, Decimal):
        return format(value, "f")
    return None if value is None else str(value)


def field_for(column: Column, old: DeltaLayout | None) -> Field:
    """A column that is there keeps its comment, and all of its type if that stays."""
    new = {"name": column.name, "type": _spelt(column.type), "metadata": {}}
    for was, field in zip(old.columns, old.schema, strict=True) if old else ():
        if was.name == column.name and (was.native, was.length) == (column.native, column.length):
            new = field
        elif was.name == column.name:
            new["metadata"] = {k: v for k, v in field["metadata"].items() if k != _DECLARED}
    return {**new, "nullable": column.nullable}


def _column(field: pa.Field, stored: Field) -> Column:
    length = re.fullmatch(r"(?:var)?char\((\d+)\)", stored["metadata"].get(_DECLARED, ""))
    column = TYPES.of_field(field)
    return replace(column, length=int(length[1]), native=length[0]) if length else column


def _arrow_field(field: Field, column: str) -> pa.Field:
    name = field["metadata"].get(PHYSICAL_NAME)
    about = {STORED_NAMES: json.dumps([name])} if name else None
    return pa.field(field["name"], _arrow_type(field["type"], column), field["nullable"], about)


def _arrow_type(type_: Any, column: str) -> pa.DataType:
    match type_:
        case {"type": "struct", "fields": fields}:
            return pa.struct([_arrow_field(field, column) for field in fields])
        case {"type": "array", "elementType": item, "containsNull": nullable}:
            return pa.list_(pa.field("element", _arrow_type(item, column), nullable))
        case {"type": "map", "keyType": key, "valueType": item, "valueContainsNull": nullable}:
            value = pa.field("value", _arrow_type(item, column), nullable)
            return pa.map_(_arrow_type(key, column), value)
        case str() if sizes := re.fullmatch(r"decimal\((\d+), ?(\d+)\)", type_):
            return decimal(int(sizes[1]), int(sizes[2]))
        case str() if type_ in _TYPES:
            return _TYPES[type_]
    raise unknown_type(column, type_)


def _spelt(type_: pa.DataType) -> Any:
    if is_.is_struct(type_):
        members = (Column(field.name, field.type) for field in type_)
        return {"type": "struct", "fields": [field_for(member, None) for member in members]}
    if is_.is_map(type_):
        key, item = _spelt(type_.key_type), _spelt(type_.item_type)
        return {"type": "map", "keyType": key, "valueType": item, "valueContainsNull": True}
    if is_.is_list(type_):
        return {"type": "array", "elementType": _spelt(type_.value_type), "containsNull": True}
    return TYPES.column("", type_, nullable=True).native


def _size(text: str) -> int:
    found = re.fullmatch(r"(\d+) ?([kmg]?)b?", text.lower())
    return int(found[1]) << 10 * " kmg".index(found[2] or " ") if found else FILE_BYTES
