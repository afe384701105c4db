"""Reads Parquet files, a part of a row group at a time."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from airflow_ferry.core.connectors.files.flat_names import FlatNames
from airflow_ferry.core.connectors.files.location import Location, cause
from airflow_ferry.core.connectors.files.parquet_types import coded_columns
from airflow_ferry.core.connectors.files.source import FileSource, united
from airflow_ferry.core.errors import FerryError
from airflow_ferry.core.tables.schema import Column, plain_array
from airflow_ferry.core.tables.source import BATCH_BYTES, BATCH_ROWS
from airflow_ferry.core.values.convert import convert
from airflow_ferry.core.values.misfit import Misfit, exclude_option
from airflow_ferry.core.values.python import MEANING, check_unique
from airflow_ferry.core.values.times import leaves as leaves_of
from airflow_ferry.core.values.types import TEXT, common_type, is_exact_number, type_name

_PROBE_ROWS = 64


class ParquetSource(FileSource):
    can_flatten = True

    def estimate(self) -> int | None:
        return sum(file.rows for file in self._files.values())

    @cached_property
    def _files(self) -> dict[str, ParquetFile]:
        names = FlatNames() if self._load.flatten else None
        return {str(file): ParquetFile(file, names) for file in self.files}

    def _batches(self, columns: Sequence[Column]) -> Iterator[tuple[str, pa.RecordBatch]]:
        for name, file in self._files.items():
            names = [column.name for column in columns if column.name in file.columns]
            for column in filter(file.coded.get, names):
                raise Misfit(
                    f"{name} has the type {file.coded[column]} there, whose stored values stand for"
                    " others",
                    column=column,
                    remedy=(
                        "Write the file with that column as text or a plain type, as by"
                        " astype(str) in pandas, or pass ",
                        (exclude_option(column), "."),
                    ),
                )
            for batch in file.batches(names):
                yield name, batch

    def _typed(self, values: pa.Array, column: Column, file: str) -> pa.Array:
        values = plain_array(values)
        _check_utf8(values, column.name, file)
        if values.type == column.type:
            return values
        return convert(values, column.type, asked=column.asked)

    def _columns(self) -> list[Column]:
        names = united({name: list(file.columns) for name, file in self._files.items()})
        return list(map(self._column, names))

    def _column(self, name: str) -> Column:
        having = [file for file in self._files.values() if name in file.columns]
        column = having[0].columns[name]
        for file in having[1:]:
            other = file.columns[name]
            type_ = lossless_type(column.type, other.type)
            if type_ is None:
                raise FerryError(
                    f"The column {name!r} is {type_name(other.type)} in {file.location}, but"
                    f" {type_name(column.type)} in the files before it. Load them one at a time."
                )
            meanings = {c.meaning for c in (column, other) if c.type != pa.null()}
            meaning = meanings.pop() if len(meanings) == 1 else ""
            column = Column(name, type_, column.nullable or other.nullable, meaning=meaning)
        return replace(column, nullable=column.nullable or len(having) < len(self._files))


class ParquetFile:
    """:param flat: names the fields of its structs, which are then columns."""

    def __init__(self, location: Location, flat: FlatNames | None = None) -> None:
        self.location = location
        with self._open("us") as file:
            check_unique(file.schema_arrow.names)
            self.coded = coded_columns(file)
            self._unit = self._int96_unit(file)
            self.schema, self.rows = file.schema_arrow, file.metadata.num_rows
        if self._unit != "us":
            with self._open(self._unit) as file:
                self.schema = file.schema_arrow
        self.columns: dict[str, Column] = {}
        self._paths: dict[str, tuple[str, ...]] = {}
        for path, field in _fields(self.schema, (), flattens=flat is not None):
            name = flat.of(path, location) if flat else field.name
            self.columns[name], self._paths[name] = _column_of(field.with_name(name)), path
        self.coded = {n: self.coded[p[0]] for n, p in self._paths.items() if p[0] in self.coded}

    def batches(self, names: Sequence[str]) -> Iterator[pa.RecordBatch]:
        with self._open(self._unit) as file:
            if not file.schema_arrow.equals(self.schema):
                raise FerryError(f"{self.location} changed while it was read. Run the load again.")
            # By position, since Arrow takes a dot in a name for a step into a nested column.
            paths = {name: self._paths[name] for name in names}
            wanted = {path[0] for path in paths.values()}
            leaves = [i for i, path in enumerate(file.reader.column_paths) if path[0] in wanted]
            for group in range(file.num_row_groups):
                rows = _batch_rows(file, group, leaves)
                for batch in file.reader.iter_batches(rows, [group], leaves, use_threads=False):
                    is_flat = all(len(path) == 1 for path in paths.values())
                    yield batch if is_flat else _flattened(batch, paths)

    @contextmanager
    def _open(self, int96_unit: str) -> Iterator[pq.ParquetFile]:
        with self.location.open() as file:
            try:
                yield pq.ParquetFile(
                    file,
                    buffer_size=1 << 18,
                    pre_buffer=False,
                    arrow_extensions_enabled=True,
                    page_checksum_verification=True,
                    coerce_int96_timestamp_unit=int96_unit,
                )
            except pa.ArrowInvalid as error:
                raise FerryError(
                    f"Cannot read {self.location} as Parquet: {cause(error)}."
                ) from None

    def _int96_unit(self, micro: pq.ParquetFile) -> str:
        """Spark's and Hive's timestamps may wrap as nanoseconds, or be cut as microseconds."""
        leaves = [i for i in range(len(micro.schema)) if micro.schema[i].physical_type == "INT96"]
        if not leaves:
            return "us"
        has_nanos = has_far_years = False
        with self._open("ns") as nano:
            groups = range(micro.num_row_groups)
            readers = [f.reader.iter_batches(BATCH_ROWS, groups, leaves) for f in (micro, nano)]
            for coarse, fine in zip(*readers, strict=True):
                for micros, nanos in zip(_ticks(coarse.columns), _ticks(fine.columns), strict=True):
                    # Both sides wrap alike.
                    has_nanos |= bool(pc.not_equal(pc.multiply(micros, 1000), nanos).true_count)
                    has_far_years |= bool(pc.greater(pc.abs(micros), 2**63 // 1000).true_count)
        if has_nanos and has_far_years:
            raise FerryError(
                f"The INT96 timestamps of {self.location} have both nanoseconds and years outside"
                " 1678 to 2261, which no one type holds. Write the file with microseconds."
            )
        return "ns" if has_nanos else "us"


def lossless_type(a: pa.DataType, b: pa.DataType) -> pa.DataType | None:
    """The type that holds the values of both, if there is one."""
    mixes_floats = is_exact_number(a) != is_exact_number(b) and pa.null() not in (a, b)
    return None if mixes_floats else common_type(a, b)


def _fields(
    fields: Iterable[pa.Field], above: tuple[str, ...], *, flattens: bool
) -> Iterator[tuple[tuple[str, ...], pa.Field]]:
    for field in fields:
        if flattens and pa.types.is_struct(field.type):
            check_unique(field.type.names)
            yield from _fields(field.type, (*above, field.name), flattens=True)
        else:
            yield (*above, field.name), field.with_nullable(field.nullable or bool(above))


def _flattened(batch: pa.RecordBatch, paths: Mapping[str, tuple[str, ...]]) -> pa.RecordBatch:
    arrays = {}
    for name, (top, *steps) in paths.items():
        arrays[name] = pc.struct_field(batch[top], steps) if steps else batch[top]
    return pa.record_batch(arrays)


def _check_utf8(values: pa.Array, name: str, file: str) -> None:
    """Arrow's reader takes any bytes for text."""
    try:
        for leaf in leaves_of(values):
            leaf.validate(full=leaf.type in (TEXT, pa.large_string()))
    except pa.ArrowInvalid:
        raise Misfit(
            f"{file} has text with invalid bytes there, which are not UTF-8",
            remedy=(
                "Write the file with that column in UTF-8 or as binary, or pass ",
                (exclude_option(name), "."),
            ),
        ) from None


def _column_of(field: pa.Field) -> Column:
    column = Column.of_field(field)
    is_jsonb = column.is_json and (field.metadata or {}).get(MEANING) == b"jsonb"
    return replace(column, meaning="jsonb") if is_jsonb else column


def _batch_rows(file: pq.ParquetFile, group: int, leaves: list[int]) -> int:
    """A dictionary hides how long its values are, so the first rows are measured too."""
    stored = file.metadata.row_group(group)
    probe = next(file.reader.iter_batches(_PROBE_ROWS, [group], leaves, use_threads=False), None)
    row_bytes = max(
        stored.total_byte_size // max(stored.num_rows, 1),
        probe.nbytes // len(probe) if probe else 0,
    )
    return int(min(BATCH_ROWS, BATCH_BYTES // (row_bytes + 1) + 1))


def _ticks(arrays: Sequence[pa.Array]) -> Iterator[pa.Array]:
    """The timestamps in these arrays, however deeply nested, as integers."""
    for array in arrays:
        if pa.types.is_timestamp(array.type):
            yield array.view(pa.int64())
        elif pa.types.is_struct(array.type):
            yield from _ticks(array.flatten())
        elif hasattr(array, "values"):
            yield from _ticks([array.values])
