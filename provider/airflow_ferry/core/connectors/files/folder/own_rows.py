"""A folder's rows in the types that they were written from, which its files may not show."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

import pyarrow as pa

from airflow_ferry.core.connectors.files.folder.manifest import DataFile
from airflow_ferry.core.tables.schema import Column, Schema
from airflow_ferry.core.tables.source import Part, TableSource


class OwnRows(TableSource):
    def __init__(
        self,
        name: str,
        schema: Schema,
        files: Sequence[DataFile],
        read: Callable[[DataFile, Sequence[Column]], Iterable[pa.RecordBatch]],
    ) -> None:
        self.name, self._schema, self._files, self._read = name, schema, files, read

    def describe(self) -> Schema:
        return self._schema

    def read(self, columns: Sequence[Column]) -> Part:
        for file in self._files:
            yield from self._read(file, columns)
