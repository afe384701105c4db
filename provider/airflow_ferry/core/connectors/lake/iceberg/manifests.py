"""A snapshot's data files as its manifests have them, and the manifests of the next one."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyarrow import types as is_
from pyiceberg import manifest as ice
from pyiceberg.conversions import to_bytes
from pyiceberg.schema import Schema
from pyiceberg.typedef import Record
from pyiceberg.types import PrimitiveType

from airflow_ferry.core.connectors.lake.data_file import (
    DataFile,
    NewFile,
    Span,
    from_number,
    has_spans,
)
from airflow_ferry.core.connectors.lake.storage import Storage
from airflow_ferry.core.tables.schema import Column
from airflow_ferry.core.values.types import TEXT

_MOST_SMALL_MANIFESTS = 16
_SMALL_MANIFEST_BYTES = 1 << 20


@dataclass(eq=False, kw_only=True)
class IcebergFile(DataFile):
    entry: ice.ManifestEntry
    ids: Mapping[str, int]
    """Those of the table's columns."""
    storage: Storage
    delete_files: Sequence[str] = ()

    @classmethod
    def of(
        cls,
        entry: ice.ManifestEntry,
        ids: Mapping[str, int],
        storage: Storage,
        delete_files: Sequence[str],
    ) -> IcebergFile:
        file = entry.data_file
        keys = map(file.partition.__getitem__, range(len(file.partition)))
        return cls(
            url=file.file_path,
            size=file.file_size_in_bytes,
            rows=file.record_count,
            partition=tuple(str(key) if isinstance(key, Decimal) else key for key in keys),
            deletes=" ".join(sorted(delete_files)),
            entry=entry,
            ids=ids,
            storage=storage,
            delete_files=delete_files,
        )

    def span(self, column: Column) -> Span:
        file, id_ = self.entry.data_file, self.ids.get(column.name, -1)
        nulls = (file.null_value_counts or {}).get(id_)
        if not has_spans(column):
            return Span(nulls=nulls)
        ends = ((bounds or {}).get(id_) for bounds in (file.lower_bounds, file.upper_bounds))
        low, high = (None if end is None else _value(end, column.type) for end in ends)
        return Span(low, high, nulls)

    def live_rows(self) -> pa.Array:
        assert self.rows is not None
        live = pa.repeat(True, self.rows)
        for url in self.delete_files:
            with self.storage.open(url) as stream:
                deletes = pq.ParquetFile(stream, pre_buffer=False)
                for batch in deletes.iter_batches(columns=["file_path", "pos"], use_threads=False):
                    gone = batch["pos"].filter(pc.equal(batch["file_path"], self.url))
                    marks = pc.scatter(pa.repeat(True, len(gone)), gone, max_index=self.rows - 1)
                    live = pc.and_(live, marks.is_null())
        return live


def _value(stored: bytes, type_: pa.DataType) -> object:
    try:
        if type_ == TEXT:
            return stored.decode()
        if is_.is_timestamp(type_) and len(stored) == 4:  # The column was a date then.
            return None
        order = "big" if is_.is_decimal(type_) else "little"
        return from_number(int.from_bytes(stored, order, signed=True), type_)  # type: ignore[arg-type]
    except (ValueError, OverflowError):  # Python has no such year.
        return None


def entry_for(
    file: NewFile, partition: Record, schema: Schema, properties: Mapping[str, str]
) -> ice.ManifestEntry:
    nulls, lows, highs = {}, {}, {}
    usual = properties.get("write.metadata.metrics.default")
    for field in schema.fields:
        low, high, count = file.spans.get(field.name, Span())
        mode = properties.get(f"write.metadata.metrics.column.{field.name}", usual)
        if count is not None and mode != "none":
            nulls[field.field_id] = count
        if low is not None and mode not in ("none", "counts"):
            assert isinstance(field.field_type, PrimitiveType)
            lows[field.field_id] = to_bytes(field.field_type, low)
            highs[field.field_id] = to_bytes(field.field_type, high)
    stored = ice.DataFile.from_args(
        content=ice.DataFileContent.DATA,
        file_path=file.url,
        file_format=ice.FileFormat.PARQUET,
        partition=partition,
        record_count=file.rows,
        file_size_in_bytes=file.size,
        value_counts=dict.fromkeys(nulls, file.rows),
        null_value_counts=nulls,
        lower_bounds=lows,
        upper_bounds=highs,
    )
    return ice.ManifestEntry.from_args(data_file=stored)


def next_manifests(
    old: Sequence[tuple[ice.ManifestFile, Sequence[ice.ManifestEntry]]],
    added: Sequence[ice.ManifestEntry],
    removed: Collection[str],
    spec_id: int,
    new_writer: Callable[[int], ice.ManifestWriter],
) -> Iterator[ice.ManifestFile]:
    """Those that list a removed file are written anew, and so are the small ones if they are many.

    :param new_writer: gets the id of a partition spec.
    """

    def is_small(manifest: ice.ManifestFile) -> bool:
        is_data = manifest.content == ice.ManifestContent.DATA
        return is_data and manifest.manifest_length < _SMALL_MANIFEST_BYTES

    joins = sum(is_small(manifest) for manifest, _ in old) > _MOST_SMALL_MANIFESTS
    again: dict[int, list[ice.ManifestEntry]] = defaultdict(list)
    for manifest, entries in old:
        if (joins and is_small(manifest)) or any(e.data_file.file_path in removed for e in entries):
            again[manifest.partition_spec_id] += entries
        elif entries:
            yield manifest
    for id_ in sorted({*again, spec_id}):
        new = added if id_ == spec_id else ()
        if not (new or again[id_]):
            continue
        with new_writer(id_) as writer:
            for entry in again[id_]:
                (writer.delete if entry.data_file.file_path in removed else writer.existing)(entry)
            for entry in new:
                writer.add(entry)
        yield writer.to_manifest_file()
