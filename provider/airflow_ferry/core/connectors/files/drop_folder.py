"""Tells which files a glob has now, and which of them are whole."""

from __future__ import annotations

import hashlib
import logging
import os
import re
import stat
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from datetime import datetime
from functools import cache
from pathlib import Path
from posixpath import basename, dirname
from typing import Any, Protocol

from airflow_ferry.core.connectors.files.folder.manifest import PART
from airflow_ferry.core.connectors.files.folder.reading import committed, replacements
from airflow_ferry.core.connectors.files.location import Location
from airflow_ferry.core.connectors.files.options import FileOptions
from airflow_ferry.core.errors import FerryError, SourceChanged
from airflow_ferry.core.mover import StopSignal
from airflow_ferry.core.tables.files import Arrival, DropFolder
from airflow_ferry.core.tables.names import digest

log = logging.getLogger(__name__)

# Each filesystem has its own names for these.
_TIMES = ("mtime", "LastModified", "last_modified", "updated", "created")
_TAGS = ("ETag", "etag")

_LINE_ENDS = (b"\n", b"\r")
_WHOLE_ENDS = {
    "csv": _LINE_ENDS,
    "jsonl": (*_LINE_ENDS, b"}"),
    "json": (*_LINE_ENDS, b"}", b"]"),
    "parquet": (b"PAR1",),
}
# A file that ends otherwise must stay as it is for this many times `settle`.
_CUT_PATIENCE = 6
# Uploads come in whole blocks, so one that also ends with a block has almost surely stalled.
_STALLED_PATIENCE, _BLOCK_BYTES = 720, 1024


class Reader(Protocol):
    def estimate(self) -> int | None: ...

    def part_of(self, file: Location) -> str: ...

    def close(self) -> None: ...


class Listed(DropFolder):
    """:param reader: makes a source of one file."""

    def __init__(
        self, location: Location, options: FileOptions, reader: Callable[[Location], Reader]
    ) -> None:
        self._location, self._options, self._reader = location, options, reader
        self.duplicates, self.existing_files = options.duplicates, options.existing_files
        self._part = f"?sheet={options.sheet}" if options.sheet else ""
        self._files: dict[str, tuple[Location, Mapping[str, Any]]] = {}

    def location_of(self, file: Arrival) -> Location:
        return self._files[file.name][0]

    def listing(self) -> list[Arrival]:
        self._files = self._list()
        if not self._files:
            self._check_is_there()
        return [_arrival(name, info) for name, (_, info) in self._files.items()]

    def finished(self, files: Sequence[Arrival], stop: StopSignal) -> list[Arrival]:
        # An object appears only when it is whole, but a file grows under its name.
        growing = [f for f in files if not any(map(self._files[f.name][1].get, _TAGS))]
        unfinished = {f.name for f in files if self._files[f.name][1].get("size") == 0}
        if growing and self._location.is_local:
            unfinished |= {path + self._part for path in _open_for_writing()}
        waits = {f.name: self._wait_for(f) for f in growing if f.name not in unfinished}
        unfinished |= {name for name, wait in waits.items() if wait is None}
        if (rest := max(filter(None, waits.values()), default=0)) > 0:
            log.info("Waiting %.1f seconds, to see that the newest files stay as they are.", rest)
            stop.sleep(rest)
            unfinished |= {file.name for file in self._changed(growing)}
        for file in (file for file in files if file.name in unfinished):
            log.info("%s is empty or still being written, so it is left for later.", file.name)
        return [file for file in files if file.name not in unfinished]

    def digest(self, file: Arrival) -> str:
        location = self.location_of(file)
        with location.open() as stream:
            content = hashlib.file_digest(stream, "sha256").hexdigest()  # type: ignore[call-overload]
        folders = dirname(location.path).split("/") if self._options.partitions else []
        with closing(self._reader(location)) as source:
            return digest(content, source.part_of(location), *(f for f in folders if "=" in f))

    def has_rows(self, file: Arrival) -> bool:
        with closing(self._reader(self.location_of(file))) as source:
            return bool(source.estimate())

    def exists(self, name: str) -> bool:
        filesystem = self._location.filesystem
        file = Location.of(filesystem, name.removesuffix(self._part))
        with file.reading():
            return str(file) + self._part == name and bool(filesystem.exists(file.path))

    def replacement(self, files: Sequence[Arrival], gone: Iterable[str]) -> str | None:
        found = replacements(map(self.location_of, files))
        has_lost = found and any(PART.fullmatch(basename(n)) and not self.exists(n) for n in gone)
        return str(found[0]) if has_lost else None

    def verify(self, files: Sequence[Arrival]) -> None:
        for file in self._changed(files) if files else ():
            raise SourceChanged(f"{file.name} changed while it was read.")

    def _wait_for(self, file: Arrival) -> float | None:
        """For how many more seconds it must stay as it is. None if that is too long to wait."""
        quiet = self._options.settle
        age = time.time() - file.modified if file.modified else 0
        size = self._files[file.name][1].get("size")
        is_at_block = size and size % _BLOCK_BYTES == 0
        patience = _STALLED_PATIENCE if is_at_block else _CUT_PATIENCE
        if abs(age) < quiet * patience and self._looks_cut(self.location_of(file)):
            if is_at_block:
                return None
            quiet *= patience
        return quiet - max(age, 0)

    def _looks_cut(self, file: Location) -> bool:
        """A packed file or a workbook that is cut short fails the load by itself."""
        if file.packing or not (ends := _WHOLE_ENDS.get(self._options.format)):
            return False
        with file.reading(), suppress(FileNotFoundError):  # It has just been moved away.
            tail = file.filesystem.cat_file(file.path, start=-4)
            return not tail.rstrip(b"\0").endswith(ends)  # UTF-16 has a zero after each.
        return False

    def _changed(self, files: Sequence[Arrival]) -> list[Arrival]:
        now: dict[str, Mapping[str, Any]]
        if self._location.is_local:
            now = {f.name: info for f in files if (info := _stat(self.location_of(f).path))}
        else:  # One listing costs less than a request for each file.
            now = {name: info for name, (_, info) in self._list().items()}
        return [f for f in files if f.name not in now or _arrival(f.name, now[f.name]) != f]

    def _list(self) -> dict[str, tuple[Location, Mapping[str, Any]]]:
        location, real = self._location, cache(os.path.realpath)
        found: dict[str, tuple[Location, Mapping[str, Any]]] = {}
        for file in committed(location, lambda: location.present(self._options.format)):
            with file.reading():
                if not file.is_local:
                    name, info = str(file), file.listed or file.filesystem.info(file.path)
                elif info := _stat(file.path):
                    folder, _, own = file.path.rpartition("/")
                    name = real(file.path) if info["islink"] else f"{real(folder or '/')}/{own}"
                else:
                    continue  # It has just been moved away.
            found.setdefault(name + self._part, (file, info))
        return found

    def _check_is_there(self) -> None:
        """A mistyped path, or a disk that is not mounted, must not pass for an empty folder."""
        location = self._location
        path = f"{location.path}/" if location.has_slash else location.path
        folder = re.sub(r"/[^/]*([*?\[].*)?$", "", path, count=1)
        if not location.is_local:  # An object store has no empty folders.
            folder = re.sub(r"(?<=[^/])/.*", "", folder)
        place = replace(location, path=folder)
        with place.reading():
            if folder and not location.filesystem.exists(folder):
                raise FerryError(f"There is no folder {place} for the files of {location}.")


def _stat(path: str) -> dict[str, Any]:
    """Empty if there is no such file. A program can set the time of a change, but not `ctime`."""
    file = Path(path)
    try:
        found = file.lstat()
        if is_link := stat.S_ISLNK(found.st_mode):
            found = file.stat()
    except FileNotFoundError:
        return {}
    times = {"mtime": found.st_mtime, "ctime": found.st_ctime_ns}
    return {"size": found.st_size, "islink": is_link, **times}


def _arrival(name: str, info: Mapping[str, Any]) -> Arrival:
    modified = next(filter(None, map(info.get, _TIMES)), None)
    if isinstance(modified, str):
        with suppress(ValueError):
            modified = datetime.fromisoformat(modified)
    seconds = modified.timestamp() if isinstance(modified, datetime) else modified
    tag = next(filter(None, map(info.get, _TAGS)), None)
    stamp = digest(info.get("size"), tag or seconds, info.get("ctime"), length=16)
    return Arrival(name, stamp, seconds if isinstance(seconds, int | float) else None)


def _open_for_writing() -> set[str]:
    """The files that Linux shows this user to be open for writing. Elsewhere there are none."""
    paths = set()
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            for descriptor in (process / "fd").iterdir():
                with suppress(OSError):
                    if descriptor.lstat().st_mode & stat.S_IWUSR:
                        paths.add(str(descriptor.readlink()))
    return paths
