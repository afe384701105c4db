"""What a URI's scheme stands for: a system that can be read, written or followed."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import closing
from typing import Any

from airflow_ferry.core.errors import ConfigError, Option
from airflow_ferry.core.mover import StopSignal
from airflow_ferry.core.tables.log import ChangeLog, LogOptions, no_change_log
from airflow_ferry.core.tables.patterns import Relation
from airflow_ferry.core.tables.snapshot import Snapshot
from airflow_ferry.core.tables.source import TableSource
from airflow_ferry.core.tables.store import TableStore


class Connector(ABC):
    """Opens one end of one load. Its class is called with the URI, and connects to nothing yet."""

    stop = StopSignal()
    """The load's own signal, set before `source` or `store` is called."""
    lock_timeout = 600.0
    """How many seconds to wait for a lock, set likewise."""
    visible_rows_only = False
    """Whether a source may be read although row-level security hides rows, set likewise."""
    exclude_children: Sequence[str] = ()
    """The tables whose rows to leave out of one that they inherit from, set likewise."""
    only_looks = False
    """Whether its store will change nothing, and so may not even create a file; set likewise."""
    conn_id: str | None = None
    """The Airflow connection that it was made from, for messages."""

    @abstractmethod
    def source(self, table: str | None, sql: str | None) -> TableSource:
        """Return the table or query to read, or raise `ConfigError` if it cannot be one."""

    def store(self, source: TableSource | None) -> TableStore[Any]:
        """Return the place whose tables a load of this source writes."""
        raise ConfigError("This destination's scheme can only be read.")

    def change_log(self, options: LogOptions) -> ChangeLog:
        """Return the log that a capture follows."""
        raise no_change_log(getattr(self, "name", "this source"))

    def snapshot(self) -> Snapshot:
        """Return what reads many tables at one moment."""
        raise ConfigError(
            "This source cannot show many tables at one moment, as PostgreSQL, MySQL, SQLite and"
            " DuckDB can. Take its tables one by one, as with copy_tables."
        )

    def relations(self) -> list[Relation]:
        """Return all tables and views, for patterns to choose from."""
        with closing(self.snapshot()) as snapshot:
            return snapshot.relations()

    def views(self, schema: str) -> list[str]:
        """Return the names of a schema's views, and of all else that is read like a table."""
        return []

    def tables(self, schema: str) -> list[str]:
        """Return the names of a schema's tables, each after those that it refers to."""
        raise ConfigError(
            "Only a database has a schema to list. Name the files in ",
            Option("tables"),
            " instead.",
        )
