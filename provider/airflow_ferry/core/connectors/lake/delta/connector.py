"""The connector for `delta:` URIs."""

from __future__ import annotations

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Self

from deltalake.exceptions import DeltaError
from fsspec import AbstractFileSystem
from fsspec.implementations.local import LocalFileSystem

from airflow_ferry.core.connectors.files.location import Location
from airflow_ferry.core.connectors.lake.connector import LakeConnector
from airflow_ferry.core.connectors.lake.delta.log import LOG
from airflow_ferry.core.connectors.lake.delta.schema import TYPES
from airflow_ferry.core.connectors.lake.delta.version import DeltaVersion, StateIsGone
from airflow_ferry.core.connectors.lake.formats import Lake, is_internal
from airflow_ferry.core.connectors.lake.storage import (
    REQUESTS,
    Storage,
    folder_name,
    name_of_folder,
)
from airflow_ferry.core.errors import ConfigError
from airflow_ferry.core.tables.names import TableName
from airflow_ferry.core.uri import local_path, parse


class DeltaLake(Lake):
    """Each table is a folder under the root: `orders`, or `sales.orders` if it has a schema."""

    types, errors = TYPES, (DeltaError,)

    def __init__(self, root: Location) -> None:
        self.name, self.location = str(root), f"delta:{root.resolved}"
        self._root = Storage(root.filesystem, str(root.resolved))

    def open(self, name: TableName) -> DeltaVersion:
        parts = filter(None, (name.schema, name.name))
        storage, failed_at = self._root.inside(".".join(map(folder_name, parts))), None
        while True:
            try:
                version = DeltaVersion(name, storage)
                break
            except StateIsGone as gone:
                if gone.number == failed_at and is_internal(name):  # A kill cut its drop short.
                    return DeltaVersion(name, storage, has_state=False)
                if gone.number == failed_at:
                    raise
                failed_at = gone.number
        if not version.exists and self._root.names(LOG):
            raise ConfigError(
                f"{self.name} is itself a Delta table. Give the folder above it in the URI, and"
                " this one's name as the table."
            )
        return version

    def tables(self) -> list[TableName]:
        folders = self._root.names()
        with ThreadPoolExecutor(REQUESTS, "ferry_files") as pool:
            contents = list(pool.map(self._root.names, folders))
        found = (name for name, inside in zip(folders, contents, strict=True) if LOG in inside)
        return [TableName(*map(name_of_folder, reversed(name.split(".", 1)))) for name in found]


class Delta(LakeConnector):
    """Delta tables under one folder."""

    def __init__(self, uri: str) -> None:
        self._set_up(LocalFileSystem(), str(local_path(uri)), parse(uri).params)

    @classmethod
    def on(
        cls, filesystem: AbstractFileSystem, path: str, options: Mapping[str, str] | None = None
    ) -> Self:
        """The tables under `path`, on any filesystem that can create a file only if it is new."""
        delta = cls.__new__(cls)
        delta._set_up(filesystem, path, options or {})
        return delta

    def lake(self) -> DeltaLake:
        return DeltaLake(self._root)

    def _set_up(
        self, filesystem: AbstractFileSystem, path: str, options: Mapping[str, str]
    ) -> None:
        self._root = Location.of(filesystem, path)
        if options:
            raise ConfigError(
                f"The URI of {self._root} takes no options, but has {min(options)!r}."
            )
