"""What a store offers so that several workers can stage the rows of one change."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from typing import Generic, TypeVar

from airflow_ferry.core.tables.names import TableName
from airflow_ferry.core.tables.rows import Rows
from airflow_ferry.core.tables.schema import Column
from airflow_ferry.core.tables.source import Part

StageT = TypeVar("StageT")


class SharedStages(ABC, Generic[StageT]):
    """Stages that outlive their session, and that any worker opens by name.

    One changes only under the store's `lock` on its name, and the next `publish` commits that.
    The store's `table` describes it. Its name is that of the table whose entries tell of it, with
    `_` and a number, and its rows are for the table that the store last had to `check`.
    """

    @abstractmethod
    def create(self, name: TableName, rows: Rows) -> None:
        """Stage the rows, in place of any stage of this name."""

    @abstractmethod
    def add(self, name: TableName, rows: Rows) -> None: ...

    @abstractmethod
    def delete(self, name: TableName, column: Column, numbers: Iterable[int]) -> None:
        """Delete the rows that have one of these numbers in the column."""

    @abstractmethod
    def count(self, name: TableName) -> int: ...

    @abstractmethod
    def read(self, name: TableName, columns: Sequence[Column]) -> Part: ...

    @abstractmethod
    def combine(self, table: TableName, names: Sequence[TableName], rows: Rows) -> StageT:
        """One stage to publish in place of the rows, which these stages hold between them."""

    @abstractmethod
    def drop(self, names: Sequence[TableName]) -> None: ...

    @abstractmethod
    def names_with_state(self, beside: TableName, kind: str) -> list[TableName]:
        """The names in a table's schema that have an entry of this kind."""

    @abstractmethod
    def waiting_at_most(self, seconds: float) -> AbstractContextManager[None]:
        """A block, round a session, in which the store gives up on a lock sooner."""
