"""What Ferry asks of a table format."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property

from airflow_ferry.core.connectors.lake.data_file import DataFile, NewFile
from airflow_ferry.core.connectors.lake.journal import Journal
from airflow_ferry.core.connectors.lake.layout import Layout
from airflow_ferry.core.connectors.lake.state import State
from airflow_ferry.core.connectors.lake.storage import Storage
from airflow_ferry.core.connectors.lake.types import LakeTypes
from airflow_ferry.core.errors import FerryError
from airflow_ferry.core.secrets import scrub
from airflow_ferry.core.tables.names import TableName
from airflow_ferry.core.tables.schema import Column

DEFAULT_SCHEMA = "default"


@dataclass(frozen=True, kw_only=True)
class Commit:
    layout: Layout
    added: Sequence[NewFile]
    removed: Sequence[DataFile]
    state: State
    journal: Journal
    changes_rows: bool = True
    """If not, the added files have just the rows of the removed ones."""


class Version(ABC):
    """A table as one commit left it. The table may not be there."""

    name: TableName
    exists: bool
    state: State

    @cached_property
    @abstractmethod
    def storage(self) -> Storage:
        """Its folder, or the one that it would get."""

    @cached_property
    @abstractmethod
    def layout(self) -> Layout:
        """Of a table that is there."""

    @cached_property
    @abstractmethod
    def files(self) -> Sequence[DataFile]: ...

    @abstractmethod
    def planned(self, columns: Sequence[Column], partition_by: Sequence[str] | None) -> Layout:
        """The layout that a commit can give it. Without `partition_by`, its partitions stay."""

    @abstractmethod
    def check_writable(self, *, removes: bool) -> None:
        """Refuse a table that has a feature which Ferry's commits would break."""

    @abstractmethod
    def was_rewound(self) -> bool:
        """Whether it has been taken back to other rows since the commit of its state."""

    @abstractmethod
    def commit(self, commit: Commit) -> bool:
        """Make the very next version. False if another writer seems to have come first."""

    @abstractmethod
    def has_commit(self, load: str, after: Version) -> bool:
        """Whether its history shows that a load has made the commit which follows `after`."""

    @abstractmethod
    def drop(self) -> None:
        """With all its files."""

    def tidy(self) -> None:  # noqa: B027
        """Called after `commit` has succeeded."""

    def leftovers(self, paths: list[str], load: str) -> list[str]:
        """The files of a dead load. If the table uses one, its state has been tampered with."""
        is_used = any(load in file.url for file in self.files)
        return [] if is_used else [path for path in paths if load in path]


class Lake(ABC):
    """Many tables of one format. A name in the default schema has no schema."""

    name: str
    """What messages call it. Never holds a secret."""
    location: str
    types: LakeTypes
    errors: tuple[type[Exception], ...] = ()
    """The library's own."""
    secrets: frozenset[str] = frozenset()

    @abstractmethod
    def open(self, name: TableName) -> Version:
        """The latest version. This changes nothing."""

    @abstractmethod
    def tables(self) -> list[TableName]: ...

    def close(self) -> None:  # noqa: B027
        """It may be used again."""

    def resolve(self, name: TableName) -> TableName:
        return TableName(name.name) if name.schema == DEFAULT_SCHEMA else name

    def explain(self, error: Exception) -> str:
        text = str(error).strip().partition("\n")[0] or type(error).__name__
        return scrub(text, self.secrets).rstrip(".")

    @contextmanager
    def reporting(self, action: str) -> Iterator[None]:
        """Turn the library's errors into one line that says what was being done."""
        errors: tuple[type[Exception], ...] = (OSError, *self.errors)
        try:
            yield
        except FerryError:
            raise
        except errors as error:
            raise FerryError(f"Could not {action} in {self.name}: {self.explain(error)}.") from None


def is_internal(name: TableName) -> bool:
    """Such a table has no rows. It holds the state of a sync, or of a copy in ranges."""
    return name.name.startswith("_ferry_")
