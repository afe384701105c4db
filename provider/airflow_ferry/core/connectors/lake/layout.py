"""How one table's rows lie in its files."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
from pyarrow import types as is_

from airflow_ferry.core.connectors.lake.data_file import DataFile, Partition, Span
from airflow_ferry.core.connectors.lake.storage import Storage
from airflow_ferry.core.errors import ConfigError, Option, suggest
from airflow_ferry.core.tables.names import digest
from airflow_ferry.core.tables.schema import Column
from airflow_ferry.core.values.misfit import type_option

FILE_BYTES = 64 << 20
"""Unless the table says otherwise. A merge writes a whole file anew to change one of its rows."""
FIELD_ID = b"PARQUET:field_id"
STORED_NAMES = b"stored_names"
"""In a field's metadata: as JSON, the names that it has in files without ids, if not its own."""


@dataclass(frozen=True, kw_only=True)
class Layout(ABC):
    storage: Storage
    columns: tuple[Column, ...]
    fields: pa.Schema
    """One for each column, as the files hold it."""
    partition_by: tuple[str, ...]
    file_bytes: int
    compression: str = "snappy"
    data_folder: str = ""
    keeps_files: bool = True
    """If it is planned: the table's files can be read by it as they are."""

    @property
    def inner(self) -> Sequence[Column]:
        """The columns that are written into the files."""
        return self.columns

    @property
    def signature(self) -> str:
        """A file that was written for one layout suits any other with the same signature."""
        return digest(self.storage.url, self.fields.serialize().to_pybytes(), self.partition_by)

    @abstractmethod
    def keys_of(self, batch: pa.RecordBatch) -> list[pa.Array]:
        """What decides each row's partition."""

    @abstractmethod
    def partition_of(self, keys: Sequence[Any]) -> Partition: ...

    @abstractmethod
    def labels(self, partition: Partition) -> Mapping[str, str | None]:
        """A partition's names and values, for people to read."""

    @abstractmethod
    def constant(self, file: DataFile, column: Column) -> pa.Array | None:
        """The one value of a column that is not in the file, unless that is null."""

    def span(self, file: DataFile, column: Column) -> Span:
        return file.span(column)


def partition_column(columns: Sequence[Column], name: str) -> Column:
    column = next((each for each in columns if each.name.lower() == name.lower()), None)
    if column is None:
        hint = suggest(name, (each.name for each in columns))
        raise ConfigError(Option("partition_by"), f" names {name!r}, which is no column.{hint}")
    type_ = column.type
    if column.meaning or is_.is_floating(type_) or is_.is_binary(type_) or is_.is_nested(type_):
        raise ConfigError(
            f"Ferry cannot write partitions by {name!r}, which is {column.native}. Pass ",
            (type_option(name), ", or choose another column in ", Option("partition_by"), "."),
        )
    return column
