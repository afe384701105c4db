"""A table in the destination that holds a load's rows until a strategy applies them."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any
from uuid import uuid4

from airflow_ferry.core.tables.names import TableName
from airflow_ferry.core.tables.schema import Column
from airflow_ferry.core.tables.sql.database import Database

PREFIX = "_ferry_stage_"


class Stage:
    """With one writer, a temporary table of the session, which even a kill does not leave behind.

    With more it is `shared`: a real table beside the target, which any connection opens by name.
    The session holds a lock on that name, and a later load drops the stages whose lock is free.
    """

    def __init__(
        self,
        db: Database,
        target: TableName,
        columns: Sequence[Column],
        writers: int = 1,
        load: str = "",
    ) -> None:
        self.db = db
        self.target = target
        self.columns = columns
        self.load = load
        """The same for every run of the same load."""
        self.shared = writers > 1 and db.shares_stages
        self.name = target.sibling(f"{PREFIX}{uuid4().hex}")
        self.sql = ""
        """The table's name as SQL, once it is created."""
        self._writers = writers if self.shared else 1

    @property
    def nullable_columns(self) -> list[Column]:
        return [replace(column, nullable=True) for column in self.columns]

    @property
    def writers(self) -> list[Callable[[Iterator[Any]], None]]:
        return [self.write] * self._writers

    def create(self) -> None:
        self.sql = self.db.create_stage(self)

    def write(self, batches: Iterator[Any]) -> None:
        if self.shared:
            with self.db.connection() as connection:
                self.db.write(connection, self.sql, self.columns, batches)
        else:
            self.db.write(self.db.session, self.sql, self.columns, batches)


def among(tables: Iterable[str]) -> list[str]:
    """The names that are those of stages."""
    return [name for name in tables if re.fullmatch(f"{PREFIX}[0-9a-f]{{32}}", name)]
