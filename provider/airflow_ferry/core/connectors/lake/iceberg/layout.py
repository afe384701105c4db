"""How an Iceberg table's files hold its rows, and how they are divided into partitions."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any
from uuid import UUID

import pyarrow as pa
from pyarrow import types as is_
from pyiceberg.partitioning import PartitionField, PartitionSpec
from pyiceberg.schema import Schema
from pyiceberg.table.metadata import TableMetadata
from pyiceberg.transforms import IdentityTransform, VoidTransform, parse_transform
from pyiceberg.typedef import Record
from pyiceberg.types import DecimalType

from airflow_ferry.core.connectors.lake.data_file import DataFile, Partition
from airflow_ferry.core.connectors.lake.iceberg.manifests import IcebergFile
from airflow_ferry.core.connectors.lake.iceberg.schema import TYPES, arrow_fields
from airflow_ferry.core.connectors.lake.layout import FILE_BYTES, Layout, partition_column
from airflow_ferry.core.connectors.lake.storage import Storage
from airflow_ferry.core.errors import ConfigError, Option
from airflow_ferry.core.tables.names import digest
from airflow_ferry.core.tables.schema import Column

_TRANSFORM = re.compile(r"(?i)(year|month|day|hour)\((.+)\)|(bucket|truncate)\(([1-9]\d*), ?(.+)\)")


@dataclass(frozen=True, kw_only=True)
class IcebergLayout(Layout):
    schema: Schema
    spec: PartitionSpec
    specs: dict[int, PartitionSpec]
    """Those of the files that are there."""

    @classmethod
    def of(
        cls, storage: Storage, metadata: TableMetadata, schema: Schema, spec: PartitionSpec
    ) -> IcebergLayout:
        fields, properties = arrow_fields(schema, metadata.name_mapping()), metadata.properties
        codec = properties.get("write.parquet.compression-codec", "snappy").lower()
        return cls(
            storage=storage,
            fields=fields,
            columns=tuple(map(TYPES.of_field, fields)),
            partition_by=tuple(_spelt(field, schema) for field in spec.fields if _divides(field)),
            file_bytes=int(properties.get("write.target-file-size-bytes", FILE_BYTES)),
            compression="none" if codec == "uncompressed" else codec,
            data_folder="data/",
            schema=schema,
            spec=spec,
            specs=metadata.specs(),
        )

    @property
    def signature(self) -> str:
        return digest(super().signature, self.spec.fields)

    def keys_of(self, batch: pa.RecordBatch) -> list[pa.Array]:
        keys = []
        for field in self.spec.fields:
            if not _divides(field):
                keys.append(pa.nulls(len(batch), pa.int32()))
                continue
            source = self.schema.find_field(field.source_id)
            # The library panics at a decimal that is not aligned, and a copy is.
            values = pa.concat_arrays([batch[source.name]])
            values = field.transform.pyarrow_transform(source.field_type)(values)
            if is_.is_temporal(values.type):
                values = values.view(pa.int32() if is_.is_date(values.type) else pa.int64())
            keys.append(values)
        return keys

    def partition_of(self, keys: Sequence[Any]) -> Partition:
        return tuple(str(key) if isinstance(key, Decimal) else key for key in keys)

    def record_of(self, partition: Partition) -> Record:
        """As a manifest has it."""
        types = (field.field_type for field in self.spec.partition_type(self.schema).fields)
        return Record(
            *(
                Decimal(key) if key is not None and isinstance(type_, DecimalType) else key
                for key, type_ in zip(partition, types, strict=True)
            )
        )

    def labels(self, partition: Partition) -> dict[str, str | None]:
        record = self.record_of(partition)
        return {
            field.name: field.transform.to_human_string(self.schema.find_type(field.source_id), key)
            for field, key in zip(
                self.spec.fields, map(record.__getitem__, range(len(record))), strict=True
            )
            if _divides(field)
        }

    def constant(self, file: DataFile, column: Column) -> pa.Array | None:
        field = next(each for each in self.schema.fields if each.name == column.name)
        value = field.initial_default
        if isinstance(file, IcebergFile):
            stored = file.entry.data_file
            for place, key in enumerate(self.specs[stored.spec_id].fields):
                if key.source_id == field.field_id and isinstance(key.transform, IdentityTransform):
                    value = stored.partition[place]
        value = str(value) if isinstance(value, UUID) else value
        return None if value is None else pa.array([value], column.type)


def spec_for(
    partition_by: Sequence[str],
    schema: Schema,
    columns: Sequence[Column],
    metadata: TableMetadata | None,
) -> PartitionSpec:
    """A partition field keeps the id that it has ever had, and a spec that was there comes back."""
    specs = metadata.partition_specs if metadata else []
    known = {(f.source_id, str(f.transform)): f for spec in specs for f in spec.fields}
    last_id = (metadata and metadata.last_partition_id) or 999
    fields: list[PartitionField] = []
    for column, transform, name in _parsed(partition_by, columns):
        source = next(field for field in schema.fields if field.name == column.name)
        if not transform.can_transform(source.field_type):
            raise ConfigError(
                (Option("partition_by"), f" takes the {transform} of {column.name!r}, which is"),
                f" {column.native} and has none.",
            )
        if (field := known.get((source.field_id, str(transform)))) is None:
            field = PartitionField(source.field_id, last_id := last_id + 1, transform, name)
        fields.append(field)
    new = PartitionSpec(*fields, spec_id=max((spec.spec_id for spec in specs), default=-1) + 1)
    return next((spec for spec in specs if spec.fields == new.fields), new)


def _parsed(
    partition_by: Sequence[str], columns: Sequence[Column]
) -> Iterator[tuple[Column, Any, str]]:
    for text in partition_by:
        is_column = any(column.name.lower() == text.lower() for column in columns)
        if is_column or not (found := _TRANSFORM.fullmatch(text)):
            column = partition_column(columns, text)
            yield column, IdentityTransform(), column.name
        else:
            column, kind = partition_column(columns, found[2] or found[5]), found[1] or found[3]
            transform = parse_transform(kind.lower() + (f"[{found[4]}]" if found[4] else ""))
            yield column, transform, f"{column.name}_{kind.lower()}{found[4] or ''}"


def _divides(field: PartitionField) -> bool:
    return not isinstance(field.transform, VoidTransform)


def _spelt(field: PartitionField, schema: Schema) -> str:
    """As `partition_by` has it."""
    name = str(schema.find_column_name(field.source_id))
    kind, _, size = str(field.transform).rstrip("]").partition("[")
    return name if kind == "identity" else f"{kind}({size and f'{size}, '}{name})"
