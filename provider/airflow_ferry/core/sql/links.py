"""How a system lets foreign keys be broken for the length of a transaction."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Generic, TypeVar

from airflow_ferry.core.errors import FerryError, Option
from airflow_ferry.core.sql.database import Database
from airflow_ferry.core.sql.foreign_key import ForeignKey
from airflow_ferry.core.tables.names import TableName

DatabaseT = TypeVar("DatabaseT", bound=Database)


class Links(Generic[DatabaseT]):
    """This one knows of no keys. The steps stand in their order, and act on `db.loosened`."""

    def __init__(self, db: DatabaseT) -> None:
        self.db = db

    def keys(self, tables: Collection[TableName]) -> list[ForeignKey]:
        """The keys from and to these tables."""
        return []

    def to_loosen(
        self, in_the_way: Sequence[ForeignKey], keys: Sequence[ForeignKey]
    ) -> Sequence[ForeignKey]:
        """The keys that go off if some must. By default there is one switch for all."""
        return keys if any(key.can_loosen for key in in_the_way) else ()

    def prepare(self) -> None:
        """Called before the transaction."""

    def loosen(self, in_the_way: Sequence[ForeignKey]) -> None:
        """Called before any table is changed."""

    def check(self, in_the_way: Sequence[ForeignKey]) -> None:
        """Called when all rows are applied."""

    def restore(self) -> None:
        """Called when the tables have their final keys."""


def orphaned(key: ForeignKey) -> FerryError:
    return FerryError(
        f"After this sync, a row of {key.child} would refer to one that {key.parent} lacks, which"
        " a foreign key forbids. Nothing was committed. Have both among the ",
        (Option("tables"), ", with a ", Option("strategy"), " that keeps them in step,"),
        " or mend that row.",
    )
