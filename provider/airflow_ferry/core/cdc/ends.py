"""The two ends of a capture, the tables between them, and the slot that those belong to."""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import closing, contextmanager

from airflow_ferry.core.cdc.bookmark import Bookmark
from airflow_ferry.core.cdc.options import CdcOptions
from airflow_ferry.core.cdc.postgres_copy import is_the_source
from airflow_ferry.core.cdc.publication import Publication
from airflow_ferry.core.cdc.server import Reader, Replication, Server
from airflow_ferry.core.cdc.slot import Slot
from airflow_ferry.core.connectors.postgres import Postgres
from airflow_ferry.core.errors import ConfigError
from airflow_ferry.core.sql.database import Database, digest
from airflow_ferry.core.tables.names import TableName
from airflow_ferry.core.tables.options import LoadOptions, as_list


class Ends:
    identity: str
    """The source database's."""
    loads: dict[TableName, LoadOptions]
    """By the destination's table."""
    bookmarks: dict[TableName, Bookmark | None]
    slot: Slot
    publication: Publication

    def __init__(self, source: Postgres, db: Database, options: CdcOptions) -> None:
        self.db, self.options = db, options
        self.server, self.copier = Server(source), Reader(source)
        self.exporter, self.reader = Replication(source), Replication(source)

    @contextmanager
    def opened(self) -> Iterator[None]:
        """Hold the capture's lock, with the bookmarks as the last run left them."""
        db = self.db
        with closing(self.server), closing(self.copier), closing(db), db.reporting("apply changes"):
            self.server.check_settings()
            self.identity = self.server.identify(self.reader)
            self.loads = self._loads()
            # The bookmarks name the slot, and the run that held its lock may have changed them.
            locked = None
            while (name := self._read_bookmarks()) != locked:
                if locked:
                    self.server.close()  # Gives up that lock.
                self.slot, locked = Slot(self.server, name), name
                self.slot.lock()
            names = (bookmark.publication for bookmark in self.own.values())
            publication = self.options.publication or next(names, name)
            self.publication = Publication(self.server, publication, name)
            yield

    @property
    def own(self) -> dict[TableName, Bookmark]:
        """The bookmarks that were made with this slot."""
        return {
            table: bookmark
            for table, bookmark in self.bookmarks.items()
            if bookmark and (bookmark.source, bookmark.slot) == (self.identity, self.slot.name)
        }

    def former_members(self) -> dict[TableName, Bookmark]:
        """The tables that shared the slot in the last run, and that are no longer asked for."""
        members = {TableName.parse(name) for mark in self.own.values() for name in mark.members}
        found = {table: Bookmark.read(self.db, table) for table in members - self.loads.keys()}
        return {
            table: mark for table, mark in found.items() if mark and mark.slot == self.slot.name
        }

    def refuse_forgotten(self) -> None:
        """A copy that stopped following its source unasked would go stale unnoticed."""
        released = as_list(self.options.release_tables)
        forgotten = sorted(
            str(table)
            for table in self.former_members()
            if not (str(table) in released or table.name in released)
        )
        if forgotten:
            first = json.dumps(forgotten[:1], ensure_ascii=False)
            raise ConfigError(
                f"This capture also keeps {', '.join(forgotten)} current in {self.db.name}. Give"
                f" all of its tables, or pass release_tables={first} and so on, for each copy that"
                " is no longer to be updated."
            )

    def interrupt(self) -> None:
        for end in (self.db, self.server, self.copier, self.exporter, self.reader):
            end.interrupt()

    def _loads(self) -> dict[TableName, LoadOptions]:
        server, db = self.server, self.db
        loads: dict[TableName, LoadOptions] = {}
        is_same_database = db.location == server.location or is_the_source(db, server)
        for load in self.options.loads(server.resolve):
            name = TableName.parse(str(load.table))
            given = load.destination_table
            if self.options.destination_schema:
                table = TableName.parse(given) if given else TableName(name.name)
                given = str(TableName(table.name, table.schema or self.options.destination_schema))
            target = db.destination(given, server.source(load.table, None))
            table = db.resolve(TableName.parse(target.name))
            if table == server.resolve(name) and is_same_database:
                raise ConfigError(
                    f"The source and the destination are both {table} in {db.name}."
                    " Give destination_schema or destination_table."
                )
            for other, its in loads.items():
                if db.fold(str(other)) == db.fold(str(table)):
                    raise ConfigError(
                        f"{its.table} and {load.table} would both be copied to {table}."
                        " Give one another name with destination_table."
                    )
            loads[table] = load
        return loads

    def _read_bookmarks(self) -> str:
        """Return the name of the slot. The lock waits out a killed run's commit in flight."""
        self.db.close()
        with closing(self.db):
            self.db.begin(list(self.loads))
            self.bookmarks = {table: Bookmark.read(self.db, table) for table in self.loads}
        marks = [mark for mark in self.bookmarks.values() if mark and mark.source == self.identity]
        # A new name follows from the request, so a run finds the slot that a killed one left.
        # Positions are in it because a table that left a capture must not take over its slot.
        facts = sorted([*map(str, self.loads), *(mark.position for mark in marks)])
        new = f"ferry_{digest(self.identity, self.db.location, *facts, length=16)}"
        return self.options.slot or min((mark.slot for mark in marks if mark.slot), default=new)
