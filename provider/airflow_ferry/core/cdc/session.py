"""A capture's log and store, and its copies with their bookmarks while one run holds it."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from airflow_ferry.core.cdc.bookmark import Bookmark
from airflow_ferry.core.cdc.options import CdcOptions
from airflow_ferry.core.errors import ConfigError, Option
from airflow_ferry.core.mover import StopSignal
from airflow_ferry.core.tables.log import ChangeLog, Checkpoint
from airflow_ferry.core.tables.names import TableName
from airflow_ferry.core.tables.options import LoadOptions, as_list
from airflow_ferry.core.tables.store import TableStore

_NAME = Option("destination_table")


@dataclass(frozen=True)
class Capture:
    log: ChangeLog
    store: TableStore[Any]
    options: CdcOptions
    stop: StopSignal
    mask_key: str | None = field(default=None, repr=False)

    @contextmanager
    def session(self) -> Iterator[CaptureSession]:
        with self.log.session():
            yield CaptureSession(self)

    def interrupt(self) -> None:
        self.store.interrupt()
        self.log.interrupt()


class CaptureSession:
    """Making one waits for other runs, and reads the bookmarks as the last one left them."""

    def __init__(self, capture: Capture) -> None:
        log, store = capture.log, capture.store
        assert store.types is not None
        self.log, self.store, self.types = log, store, store.types
        self.options, self.stop, self._mask_key = capture.options, capture.stop, capture.mask_key
        with self.in_store():
            self.loads = self._loads()
            """The options of each copy."""
        self.bookmarks: dict[TableName, Bookmark | None] = {}
        self.subscription = log.subscribe(store, self._read_checkpoints)
        self.own = self._owned(self.bookmarks)
        """The bookmarks that were made with this subscription."""

    def in_store(self) -> AbstractContextManager[object]:
        return self.store.session("apply changes")

    @cached_property
    def former_members(self) -> dict[TableName, Bookmark]:
        """The copies that shared the subscription in the last run, and are no longer asked for."""
        members = {TableName.parse(name) for mark in self.own.values() for name in mark.members}
        former = sorted(members - self.loads.keys(), key=str)
        return self._owned({table: Bookmark.read(self.store.table(table)) for table in former})

    def refuse_forgotten(self) -> None:
        """A copy that stopped following its source unasked would go stale unnoticed."""
        released = as_list(self.options.release_tables)
        forgotten = [
            str(table)
            for table in self.former_members
            if not (str(table) in released or table.name in released)
        ]
        if forgotten:
            raise ConfigError(
                f"This capture also keeps {', '.join(forgotten)} current in {self.store.name}. Give"
                " all of its tables, or pass ",
                Option("release_tables", forgotten[:1]),
                " and so on, for each copy that is no longer to be updated.",
            )

    def _loads(self) -> dict[TableName, LoadOptions]:
        log, store, fold = self.log, self.store, self.types.fold
        loads: dict[TableName, LoadOptions] = {}
        is_same_database = log.is_in(store)
        for load in self.options.loads(log.resolve):
            name = TableName.parse(str(load.table))
            given = load.destination_table
            if self.options.destination_schema:
                table = TableName.parse(given) if given else TableName(name.name)
                given = str(TableName(table.name, table.schema or self.options.destination_schema))
            table = store.table(store.name_for(given, log.source(str(load.table)))).name
            if is_same_database and table == log.resolve(name):
                raise ConfigError(
                    f"The source and the destination are both {table} in {store.name}. Give ",
                    (Option("destination_schema"), " or ", _NAME, "."),
                )
            for other, its in loads.items():
                if fold(str(other)) == fold(str(table)):
                    raise ConfigError(
                        f"{its.table} and {load.table} would both be copied to {table}."
                        " Give one another name with ",
                        (_NAME, "."),
                    )
            loads[table] = replace(load, mask_key=self._mask_key)
        return loads

    def _read_checkpoints(self) -> dict[TableName, Checkpoint | None]:
        with self.in_store():
            self.store.lock(list(self.loads))  # Waits out a killed run's commit in flight.
            self.bookmarks = {table: Bookmark.read(self.store.table(table)) for table in self.loads}
        return {table: mark.checkpoint if mark else None for table, mark in self.bookmarks.items()}

    def _owned(self, bookmarks: dict[TableName, Bookmark | None]) -> dict[TableName, Bookmark]:
        owns = self.subscription.owns
        return {table: mark for table, mark in bookmarks.items() if mark and owns(mark.checkpoint)}
