"""Many tables of one database, read as they were at one moment."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence

from airflow_ferry.core.errors import FerryError
from airflow_ferry.core.tables.names import TableName
from airflow_ferry.core.tables.patterns import Relation
from airflow_ferry.core.tables.source import TableSource


class SnapshotLost(FerryError):
    """Another read has failed, and no connection that sees the moment is left."""


class Snapshot(ABC):
    """Its methods are called in the order in which they stand here. It connects when first used.

    Until it is taken, its sources are described and asked for their highest keys, by one thread. So
    a watermark is never ahead of the rows. From then on they are read, by any number of threads.
    """

    name: str
    """What messages call the database. Never holds a secret."""
    location: str
    """Equal for two databases only if they are the same one. Holds no credentials."""

    @abstractmethod
    def relations(self) -> list[Relation]:
        """All that the database has, but for its catalogue and Ferry's own tables."""

    @abstractmethod
    def source(self, table: TableName) -> TableSource:
        """A table's own rows, without those of the tables that inherit from it."""

    @abstractmethod
    def take(self, tables: Sequence[TableName], readers: int) -> None:
        """Fix the moment, and keep the tables from being emptied or altered until `close`.

        Raises `SourceChanged` if one is no longer as it was described.

        :param readers: how many reads may go on at once. Any further one waits its turn.
        """

    def verify(self) -> None:  # noqa: B027
        """Raise `SourceChanged` if what was read may not be of that moment after all."""

    def interrupt(self) -> None:  # noqa: B027
        """Wake any call that is blocked. Called from another thread."""

    @abstractmethod
    def close(self) -> None:
        """Let go of connections and locks. It may then be taken again, at a later moment."""
