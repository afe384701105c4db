"""Where a file is, and how its bytes are packed."""

from __future__ import annotations

import codecs
import gzip
import logging
import os
import re
import zipfile
import zlib
from collections.abc import Generator, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from glob import escape, has_magic
from pathlib import Path, PurePosixPath
from posixpath import basename
from typing import IO, Any, cast

from fsspec import AbstractFileSystem
from fsspec.implementations.local import LocalFileSystem
from fsspec.utils import glob_translate

from airflow_ferry.core.connectors.files.listing import matching
from airflow_ferry.core.errors import ConfigError, FerryError, Message, Option
from airflow_ferry.core.tables.bad_rows import BadLine
from airflow_ferry.core.tables.source import BATCH_BYTES

log = logging.getLogger(__name__)

FORMATS = {
    "csv": "csv",
    "tsv": "csv",
    "json": "json",
    "jsonl": "jsonl",
    "ndjson": "jsonl",
    "parquet": "parquet",
    "pq": "parquet",
    **dict.fromkeys(("xlsx", "xlsm", "xls", "ods"), "xlsx"),
}
"""The format that each suffix stands for."""
REJECTS = "_rejects"
# Hidden names, what Spark and Hadoop have not committed, Excel's locks, and a load's bad rows.
_PASSED_OVER = ("/.", "/_temporary/", "/~$", f"/{REJECTS}/")


@dataclass(frozen=True)
class Location:
    """A file, a folder or a glob on a filesystem."""

    filesystem: AbstractFileSystem
    path: str
    has_slash: bool = field(default=False, compare=False)
    """It was written with a slash at its end, and so names a folder even if none is there."""
    listed: Mapping[str, Any] | None = field(default=None, compare=False, repr=False)
    """What the listing that found it said of it."""

    @classmethod
    def of(cls, filesystem: AbstractFileSystem, path: str) -> Location:
        return cls(
            filesystem, filesystem._strip_protocol(path).rstrip("/") or "/", path.endswith("/")
        )

    def __str__(self) -> str:
        return self.path if self.is_local else str(self.filesystem.unstrip_protocol(self.path))

    @property
    def is_local(self) -> bool:
        return isinstance(self.filesystem, LocalFileSystem)

    @property
    def resolved(self) -> Location:
        return replace(self, path=os.path.realpath(self.path)) if self.is_local else self

    @property
    def packing(self) -> str:
        """`gz`, `zip` or nothing."""
        suffix = PurePosixPath(self.path).suffix[1:].lower()
        return suffix if suffix in ("gz", "zip") else ""

    @property
    def suffix(self) -> str:
        return self._unpacked.suffix[1:].lower()

    @property
    def stem(self) -> str:
        return self._unpacked.stem

    @property
    def _unpacked(self) -> PurePosixPath:
        path = PurePosixPath(self.path)
        return path.with_suffix("") if self.packing else path

    def hidden(self, role: str) -> Location:
        """A file of Ferry's own beside this one, which globs pass over."""
        path = PurePosixPath(self.path)
        name = os.fsencode(path.name)
        short = path.name if len(name) < 200 else f"{path.name[:40]}{zlib.crc32(name):x}"
        return replace(self, path=str(path.with_name(f".{short}.ferry-{role}")))

    def check_table(self, option: str, table: str | None, *hint: Message) -> None:
        """Refuse an option that names any table but this file."""
        if table and table not in (self.stem, basename(self.path)):
            raise ConfigError(
                Option(option), f" is {table!r}, but {self} is a file and has no tables.", hint
            )

    def is_file(self) -> bool:
        self.filesystem.invalidate_cache()
        try:
            return bool(self.filesystem.info(self.resolved.path)["type"] != "directory")
        except FileNotFoundError:
            return False

    def is_folder(self) -> bool:
        return not self.is_file() and (self.has_slash or self.filesystem.isdir(self.path))

    def inside(self, name: str) -> Location:
        return Location(self.filesystem, f"{self.path.rstrip('/')}/{name}")

    def contents(self, format_: str) -> list[Location]:
        """The files at any depth of this folder that may hold rows, in order of name."""
        paths = matching(self.filesystem, f"{escape(self.path)}/**/*")
        # Readers of such folders pass over hidden names, and markers such as `_SUCCESS`.
        shown = [
            p for p in paths if not re.search(r"/\.|/~\$|/_[^/=]*(/|$)|/$", p[len(self.path) :])
        ]
        found = []
        for file in (Location(self.filesystem, path, listed=paths[path]) for path in shown):
            if not file.suffix or FORMATS.get(file.suffix) == format_:
                found.append(file)
            else:
                log.info("Passed over %s, which is not named as a %s file.", file, format_)
        return found

    def present(self, format_: str) -> list[Location]:
        """This file, those in this folder, or those that it matches as a glob, in order of name."""
        with self.reading():
            if self.is_file():
                return [self]
            if self.filesystem.isdir(self.path):
                self._check_no_log(self.path)
                return self.contents(format_)
            if not has_magic(self.path):
                return []
            self._check_no_log(re.sub(r"/[^/]*[*?\[].*", "", self.path))
            paths = matching(self.filesystem, self.path)
        return [Location(self.filesystem, p, listed=paths[p]) for p in paths if self._matches(p)]

    def files(self, format_: str) -> list[Location]:
        """Likewise, but there must be one."""
        if found := self.present(format_):
            return found
        if self.filesystem.isdir(self.path):
            raise FerryError(
                f"The folder {self} has no {format_} file. If its files have another suffix, name"
                f" them, as in {self}/*.txt."
            )
        if has_magic(self.path):
            raise FerryError(f"No file matches {self}.")
        raise FerryError(f"There is no {'folder' if self.has_slash else 'file'} {self}.")

    def covers(self, other: Location, format_: str) -> bool:
        """Whether reading this path or glob would read `other`, now or once that is written."""
        if self.filesystem != other.filesystem and not (self.is_local and other.is_local):
            return False
        mine, theirs = self.resolved, other.resolved
        if mine.path == theirs.path or (not self.is_file() and mine._matches(theirs.path)):
            return True
        if theirs.path.startswith(f"{mine.path}/"):
            return True
        if not (self.is_local and Path(other.path).exists()):
            return False
        return any(Path(file.path).samefile(other.path) for file in self.present(format_))

    def _check_no_log(self, folder: str) -> None:
        exists, iceberg = self.filesystem.exists, f"{folder.removesuffix('/data')}/metadata"
        has_log = {
            "Delta": exists(f"{folder}/_delta_log"),
            "Hudi": exists(f"{folder}/.hoodie"),
            "Iceberg": exists(iceberg) and self.filesystem.glob(f"{iceberg}/*.metadata.json"),
        }
        for kind in filter(has_log.get, has_log):
            raise ConfigError(
                f"{self} is in a table of {kind}, whose files also hold rows that were changed or"
                " deleted. Read Delta with delta:// and Iceberg with iceberg://, and export any"
                " other with a program that reads its log."
            )

    def _matches(self, path: str) -> bool:
        # As in a shell, only a pattern that spells out the dot matches a hidden name.
        is_hidden = any(path.count(sign) > self.path.count(sign) for sign in _PASSED_OVER)
        return not is_hidden and bool(self._pattern.match(path))

    @cached_property
    def _pattern(self) -> re.Pattern[str]:
        return re.compile(glob_translate(self.path))

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Name this file in the errors of a filesystem or of unpacking."""
        try:
            yield
        except (OSError, EOFError, zlib.error, zipfile.BadZipFile, NotImplementedError) as error:
            raise FerryError(f"Cannot read {self}: {cause(error)}.") from error

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Name this file in the errors of a filesystem. Keep a source's own errors outside."""
        try:
            yield
        except OSError as error:
            raise FerryError(f"Cannot write {self}: {cause(error)}.") from error

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        """Open the file for reading, unpacked."""
        with self.reading(), ExitStack() as stack:
            file = stack.enter_context(self.filesystem.open(self.path, "rb"))
            if self.packing == "gz":
                file = stack.enter_context(gzip.GzipFile(fileobj=file, mode="rb"))
            elif self.packing == "zip":
                archive = stack.enter_context(zipfile.ZipFile(file))
                file = stack.enter_context(archive.open(self._only_member(archive)))
            yield cast("IO[bytes]", file)

    def blocks(self, encoding: str, size: int = BATCH_BYTES) -> Generator[bytes, None, None]:
        """The file's text in UTF-8, without a byte-order mark. What claims to be is not checked."""
        with self.open() as file:
            blocks: Iterator[bytes] = iter(partial(file.read, size), b"")
            if not codecs.lookup(encoding).name.startswith("utf-8"):
                blocks = map(str.encode, codecs.iterdecode(blocks, encoding))
            try:
                yield next(blocks, b"").removeprefix(codecs.BOM_UTF8)
                yield from blocks
            except UnicodeError:
                raise FerryError(
                    f"{self} is not {encoding} text. Set the option encoding to what it is."
                ) from None

    def not_utf8(self, line: int | str, column: str | None = None) -> BadLine:
        """:param line: its number, or other words for the place."""
        start = f"Line {line}" if isinstance(line, int) else line
        place = f", in the column {column!r}" if column else ""
        return BadLine(
            f"{start} of {self} is not UTF-8 text{place}. Save the file as UTF-8, or set the"
            " option encoding, as in ?encoding=cp1252 or ?encoding=utf-16.",
            "it is not UTF-8 text",
            column,
        )

    def _only_member(self, archive: zipfile.ZipFile) -> zipfile.ZipInfo:
        # macOS adds a hidden twin of each file.
        members = [m for m in archive.infolist() if not (m.is_dir() or "/." in f"/{m.filename}")]
        if len(members) != 1:
            raise FerryError(
                f"{self} holds {len(members)} files, and Ferry reads a zip of one. Unpack it first."
            )
        if members[0].flag_bits & 1:
            raise FerryError(f"{self} is encrypted. Unpack it first.")
        return members[0]


def is_utf8(text: bytes) -> bool:
    return text.decode(errors="ignore").encode() == text


def cause(error: Exception) -> str:
    text = getattr(error, "strerror", None) or str(error) or type(error).__name__
    return text.splitlines()[0].rstrip(". ")
