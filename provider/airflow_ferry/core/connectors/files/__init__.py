"""CSV, JSON Lines and Parquet files, on the local disk or on any fsspec filesystem."""

from __future__ import annotations

from collections.abc import Mapping
from posixpath import basename
from typing import Self

from fsspec import AbstractFileSystem
from fsspec.implementations.local import LocalFileSystem

from airflow_ferry.core.connectors.files.csv_source import CsvSource
from airflow_ferry.core.connectors.files.csv_writer import CsvWriter
from airflow_ferry.core.connectors.files.destination import FileDestination, Writer
from airflow_ferry.core.connectors.files.jsonl_source import JsonlSource
from airflow_ferry.core.connectors.files.jsonl_writer import JsonlWriter
from airflow_ferry.core.connectors.files.location import Location
from airflow_ferry.core.connectors.files.options import FileOptions
from airflow_ferry.core.connectors.files.parquet_source import ParquetSource
from airflow_ferry.core.connectors.files.parquet_writer import ParquetWriter
from airflow_ferry.core.connectors.files.source import FileSource
from airflow_ferry.core.errors import ConfigError
from airflow_ferry.core.tables.connector import Connector
from airflow_ferry.core.tables.source import TableSource
from airflow_ferry.core.tables.store import TableDestination
from airflow_ferry.core.uri import local_path, parse

_FORMATS: dict[str, tuple[type[FileSource], type[Writer]]] = {
    "csv": (CsvSource, CsvWriter),
    "jsonl": (JsonlSource, JsonlWriter),
    "parquet": (ParquetSource, ParquetWriter),
}


class Files(Connector):
    """A file or a folder, or as a source the files that a glob matches."""

    def __init__(self, uri: str) -> None:
        parts = parse(uri)
        slash = "/" if parts.path.endswith("/") else ""
        self._location = Location.of(LocalFileSystem(), f"{local_path(uri)}{slash}")
        self._options = FileOptions.of({"format": parts.scheme, **parts.params}, self._location)

    @classmethod
    def on(
        cls, filesystem: AbstractFileSystem, path: str, options: Mapping[str, str] | None = None
    ) -> Self:
        """The files at `path`. Without the option `format`, their suffix says what they are."""
        files = cls.__new__(cls)
        files._location = Location.of(filesystem, path)
        files._options = FileOptions.of(options or {}, files._location)
        return files

    def source(self, table: str | None, sql: str | None) -> TableSource:
        if sql:
            raise ConfigError(f"{self._location} is a file, which cannot run sql. Leave sql out.")
        self._check_table("table", table, " Did you mean destination_table?")
        return _FORMATS[self._options.format][0](self._location, self._options)

    def destination(self, table: str | None, source: TableSource | None) -> TableDestination:
        self._check_table("destination_table", table, " Put the name in the path.")
        target = FileDestination(self._location, self._options, *_FORMATS[self._options.format])
        if isinstance(source, FileSource) and source.covers(target.file):
            raise ConfigError(
                f"The destination {self._location} is also the source, or one of its files."
                " Write to another path."
            )
        return target

    def _check_table(self, option: str, table: str | None, hint: str) -> None:
        if table and table not in (self._location.stem, basename(self._location.path)):
            raise ConfigError(
                f"{option} is {table!r}, but {self._location} is a file and has no tables.{hint}"
            )
