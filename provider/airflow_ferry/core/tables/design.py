"""What a table has beside its columns and its primary key, and how a copy gets that."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Literal, NamedTuple, TypeAlias

from airflow_ferry.core.tables.names import TableName, digest
from airflow_ferry.core.tables.schema import Column


class Kind(StrEnum):
    """In the order in which they are built. The values are stored."""

    COLLATION = "collation"
    REQUIRED = "NOT NULL"
    DEFAULT = "default"
    ON_UPDATE = "ON UPDATE"
    INDEX = "index"
    CONSTRAINT = "constraint"
    """A unique or an exclusion constraint."""
    IDENTITY = "identity"
    CHECK = "check"
    FOREIGN_KEY = "foreign key"

    @property
    def is_of_column(self) -> bool:
        return self not in (Kind.INDEX, Kind.CONSTRAINT, Kind.CHECK, Kind.FOREIGN_KEY)


class Key(NamedTuple):
    """Tells a part from its table's others."""

    kind: Kind
    name: str
    """Its own, or that of its column."""

    def __str__(self) -> str:
        return f"{self.kind}{' of the column' * self.kind.is_of_column} {self.name!r}"


class Name(NamedTuple):
    """A name in a piece of SQL, for which the copy may have another."""

    role: Literal["column", "parent", "parent's column", "type", "sequence"]
    text: str = ""


Sql: TypeAlias = tuple[str | Name, ...]


@dataclass(frozen=True, kw_only=True)
class Counter:
    """A sequence, or what else numbers a column."""

    spelt: str = ""
    """As its `Name` has it."""
    name: TableName | None = None
    """None if it is a part of its column."""
    owner: tuple[TableName, str] | None = None
    """The column that it is dropped with."""
    options: str = ""
    position: int | None = None
    """The last number that it gave, if that is known."""


@dataclass(frozen=True, kw_only=True)
class Part:
    key: Key
    sql: Sql = ()
    """What follows its name in a statement that adds it."""
    variant: str = ""
    """Such as the `UNIQUE` of an index, or the `ALWAYS` of an identity."""
    is_unique: bool = False
    is_primary: bool = False
    is_plain: bool = False
    """It only lists columns, and so holds for any values that are equal when theirs are."""
    parent: TableName | None = None
    counters: tuple[Counter, ...] = ()
    hindrance: str = ""
    """Why no copy can have it."""

    def names(self, role: str) -> list[str]:
        return [each.text for each in self.sql if isinstance(each, Name) and each.role == role]

    @property
    def columns(self) -> list[str]:
        return [self.key.name] * self.key.kind.is_of_column + self.names("column")


@dataclass(frozen=True, kw_only=True)
class Design:
    table: TableName
    """With its schema."""
    parts: Sequence[Part] = ()
    others: Sequence[str] = ()
    """What no part stands for, each as in `trigger 'audit'`."""
    around: Sequence[str] = ()
    """Likewise for what its schema has beside tables, if the source is one of many."""


@dataclass(frozen=True, kw_only=True)
class Furnishing:
    """The parts that a copy is to have, in its own names. Some may be there already."""

    table: TableName
    source: TableName
    is_new: bool
    is_foreign: bool
    """The source is of another family, so the parts are in standard SQL."""
    columns: Mapping[str, Column]
    parts: Sequence[Part]
    on_built: Callable[[Key], None]
    on_lacking: Callable[[str, str], None]
    """Gets what could not be built, and the reason."""


class Builder(ABC):
    """A store's means to give its tables parts. Its `publish` builds a change's `Furnishing`."""

    families: frozenset[str]
    """Those of the sources whose designs it takes."""

    @abstractmethod
    def found(self, table: TableName, keys: Collection[Key]) -> Mapping[Key, str]:
        """Those of the parts that the table has, each with its name there."""

    @abstractmethod
    def drop(self, table: TableName, keys: Collection[Key]) -> list[Key]:
        """Drop what can be dropped, and return that. It commits."""


def shortened(name: str, most_bytes: int) -> str:
    """A name within a system's limit, which still differs from any other."""
    if len(name.encode()) <= most_bytes:
        return name
    return f"{name.encode()[: most_bytes - 9].decode(errors='ignore')}_{digest(name, length=8)}"
