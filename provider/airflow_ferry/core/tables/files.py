"""What a load can ask of a source whose rows come from files."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from airflow_ferry.core.errors import ConfigError, Option
from airflow_ferry.core.mover import StopSignal
from airflow_ferry.core.tables.bad_rows import BadRows
from airflow_ferry.core.tables.options import LoadOptions
from airflow_ferry.core.tables.source import TableSource

_OPTIONS = ("new_files_only", "filename_column", "flatten", "max_bad_rows")


class Arrival(NamedTuple):
    """A file, as a listing shows it."""

    name: str
    """The same however the file is reached."""
    stamp: str
    """Changes whenever its content may have."""
    modified: float | None
    """Seconds since 1970. A rename on a disk keeps this."""


class DropFolder(ABC):
    """The files that a source could read, in a place where they come and go."""

    duplicates: str | None
    """`load` or `skip`, if the user has said what to do with old content under a new name."""
    existing_files: str | None
    """Likewise for the files that are there when a table has rows, but no record of files."""

    @abstractmethod
    def listing(self) -> list[Arrival]:
        """In order of name. There may be none."""

    @abstractmethod
    def finished(self, files: Sequence[Arrival], stop: StopSignal) -> list[Arrival]:
        """Those of the last listing's files that no one seems to be writing. This may wait."""

    @abstractmethod
    def digest(self, file: Arrival) -> str:
        """Equal for two files only if they give the same rows. It reads the file."""

    @abstractmethod
    def has_rows(self, file: Arrival) -> bool: ...

    @abstractmethod
    def exists(self, name: str) -> bool:
        """Whether a file is still there, even if the listing does not reach it."""

    @abstractmethod
    def replacement(self, files: Sequence[Arrival], gone: Iterable[str]) -> str | None:
        """One of these new files that its writer says may hold the rows of one that is gone."""

    @abstractmethod
    def verify(self, files: Sequence[Arrival]) -> None:
        """Raise `SourceChanged` unless the files are still as they were listed."""


class FileRows(TableSource):
    bad_rows: BadRows

    @abstractmethod
    def set_up(self, options: LoadOptions) -> None:
        """Take the options that are about files, before anything is read.

        With `new_files_only` the source has no files, and so no columns, until `take` is called.
        """

    @property
    @abstractmethod
    def drop_folder(self) -> DropFolder: ...

    @abstractmethod
    def take(self, files: Sequence[Arrival], columns: Sequence[str]) -> None:
        """Read just these files of the drop folder.

        :param columns: those to have even if none of the files does.
        """


def set_up(source: object, options: LoadOptions) -> None:
    """Hand a source the options that are about files, or refuse them."""
    if isinstance(source, FileRows):
        source.set_up(options)
    elif name := next((name for name in _OPTIONS if getattr(options, name)), None):
        raise ConfigError(Option(name), " is for files, which this source is not. Leave it out.")
