"""Lets PyIceberg and Ferry reach a table's files through one filesystem."""

from __future__ import annotations

import io
from typing import Any
from urllib.parse import urlsplit

from fsspec import AbstractFileSystem
from fsspec.implementations.arrow import ArrowFSWrapper
from fsspec.implementations.local import LocalFileSystem
from pyiceberg.io import PY_IO_IMPL, FileIO, InputFile, OutputFile

from airflow_ferry.core.connectors.lake.storage import OWN, Storage
from airflow_ferry.core.errors import ConfigError

_FILESYSTEM = "ferry.filesystem"


class _File(InputFile, OutputFile):
    def __init__(self, storage: Storage, location: str) -> None:
        InputFile.__init__(self, location)
        self._storage = storage

    def __len__(self) -> int:
        return self._storage.size(self.location)

    def exists(self) -> bool:
        return bool(self._storage.filesystem.exists(self.location))

    def open(self, seekable: bool = True) -> Any:
        return io.BytesIO(self._storage.fetch(self.location))

    def create(self, overwrite: bool = False) -> Any:
        return self._storage.create(self.location)

    def to_input_file(self) -> InputFile:
        return self


class FerryFileIO(FileIO):
    """For a catalog whose files are on a filesystem that Ferry was given."""

    def new_input(self, location: str) -> _File:
        return _File(Storage(self.properties[_FILESYSTEM], ""), location)

    def new_output(self, location: str) -> _File:
        return self.new_input(location)

    def delete(self, location: str | InputFile | OutputFile) -> None:
        url = location if isinstance(location, str) else location.location
        folder, _, name = url.rpartition("/")
        Storage(self.properties[_FILESYSTEM], folder).remove([name])


def properties_for(filesystem: AbstractFileSystem) -> dict[str, Any]:
    """Those of a catalog that is to use this filesystem."""
    return {PY_IO_IMPL: f"{__name__}.{FerryFileIO.__name__}", _FILESYSTEM: filesystem}


def storage_of(file_io: Any, url: str) -> Storage:
    """With the credentials that the catalog has, or that it has given out for this table."""
    return Storage(_filesystem(file_io, url), url, own=f"data/{OWN}")


def _filesystem(file_io: Any, url: str) -> AbstractFileSystem:
    parts = urlsplit(url)
    if given := file_io.properties.get(_FILESYSTEM):
        return given
    if parts.scheme in ("", "file"):
        return LocalFileSystem()
    if hasattr(file_io, "fs_by_scheme"):
        return ArrowFSWrapper(file_io.fs_by_scheme(parts.scheme, parts.netloc))
    if hasattr(file_io, "get_fs"):
        return file_io.get_fs(parts.scheme, parts.hostname)
    raise ConfigError(f"Ferry cannot list files with {type(file_io).__name__}. Unset {PY_IO_IMPL}.")
