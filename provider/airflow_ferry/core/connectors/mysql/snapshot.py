"""Many tables at one moment of MySQL or MariaDB.

A snapshot cannot be handed from one connection to another. But two that are taken while nothing
can write to a table agree on that table. So each of the largest gets a reader of its own, and one
more reads all the rest.
"""

from __future__ import annotations

import logging
import threading
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, suppress
from typing import Any

import MySQLdb
from MySQLdb.constants import ER

from airflow_ferry.core.connectors.mysql.source import MySqlSource
from airflow_ferry.core.errors import SourceChanged
from airflow_ferry.core.sql.snapshot import Pool, SqlSnapshot
from airflow_ferry.core.sql.source import SqlSource
from airflow_ferry.core.tables.names import TableName
from airflow_ferry.core.tables.patterns import Kind, Relation

log = logging.getLogger(__name__)

# A smaller table is read too soon to be worth a pause of its writers.
_LARGE_ROWS = 10_000
_BRIEFLY = "SET lock_wait_timeout = 1, innodb_lock_wait_timeout = 1"
_BUSY = (ER.LOCK_WAIT_TIMEOUT, ER.LOCK_DEADLOCK, ER.QUERY_INTERRUPTED)
_PAUSE_SECONDS = 0.1
_MOST_PAUSES = 12


class MySqlSnapshot(SqlSnapshot):
    _own: dict[TableName | None, Pool]

    def list_relations(self) -> Iterator[Relation]:
        """Only those of the connection's own database."""
        schema = self.db.default_schema()
        rows = self.db.execute(f"""
            SELECT table_name, table_type, table_rows, transactions
            FROM information_schema.tables LEFT JOIN information_schema.engines USING (engine)
            WHERE table_schema = {self.db.dialect.literal(schema)}
                AND table_type IN ('BASE TABLE', 'SYSTEM VERSIONED', 'VIEW')""")
        for name, type_, count, transactions in rows:
            is_view = type_ == "VIEW"
            yield Relation(
                TableName(name, schema),
                Kind.VIEW if is_view else Kind.TABLE,
                rows=count or None,
                has_snapshots=is_view or transactions == "YES",
            )

    def begin(self, tables: Sequence[TableName], readers: int) -> None:
        sizes = {t: self.listed[t].rows or 0 for t in tables if t in self.listed}
        ranked = sorted(sizes, key=sizes.__getitem__, reverse=True)
        large = [table for table in ranked if sizes[table] >= _LARGE_ROWS]
        apart = large[: min(readers, len(tables)) - 1]
        self.db.wait_for("a lock on the source's tables", lambda: self._attempt(tables, apart))

    def lend(self, source: SqlSource) -> AbstractContextManager[Any]:
        if self.is_taken and source.table in self._own:
            return self._own[source.table].lend(source)
        return super().lend(source)

    def _attempt(self, tables: Sequence[TableName], apart: Sequence[TableName]) -> bool:
        db = self.db
        try:
            with ExitStack() as opened, db.connection() as holder:
                # It keeps DDL out from before the snapshot until the readers do so themselves.
                db.execute(_BRIEFLY, holder)
                db.execute("START TRANSACTION READ ONLY", holder)
                for table in tables:
                    db.execute(f"SELECT 1 FROM {db.dialect.qualified(table)} LIMIT 0", holder)
                rest, own = self._start(opened, apart, holder)
                for table in tables:
                    source = self.sources[table]
                    assert isinstance(source, MySqlSource)
                    source.check_shape(own.get(table, rest))
                self.keep(opened)
        except MySQLdb.Error as error:
            if error.args[0] == ER.NO_SUCH_TABLE:
                raise SourceChanged("A table was dropped just before it was read.") from None
            if error.args[0] not in _BUSY:
                raise
            return False
        self.pool([rest])
        self._own = {table: self.pool([reader]) for table, reader in own.items()}
        return True

    def _start(
        self, opened: ExitStack, apart: Sequence[TableName], idle: Any
    ) -> tuple[Any, dict[TableName, Any]]:
        """Return the reader of most tables, and those that have one of their own."""
        db = self.db
        readers = [opened.enter_context(db.connection()) for _ in range(1 + len(apart))]
        with ExitStack() as pausing:
            # One that held a table and waited for another could make a writer fail in a deadlock.
            lockers = {table: pausing.enter_context(db.connection()) for table in apart}
            paused = self._pause_writers(lockers, idle)
            for reader in readers[: 1 + len(paused)]:
                db.execute(_BRIEFLY, reader)
                db.execute("START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY", reader)
            for locker in lockers.values():  # This fails if a lock was lost with its connection.
                db.execute("UNLOCK TABLES", locker)
        return readers[0], dict(zip(paused, readers[1:], strict=False))

    def _pause_writers(self, lockers: dict[TableName, Any], idle: Any) -> list[TableName]:
        """Return the tables that are locked: all, unless that fails again and again."""
        db = self.db
        for locker in lockers.values():
            # Only without autocommit does InnoDB's own lock wait for a writer's commit.
            db.execute(f"{_BRIEFLY}, autocommit = 0, innodb_table_locks = 1", locker)
        for tries_left in reversed(range(_MOST_PAUSES)):
            locked: list[TableName] = []
            try:
                for table, locker in lockers.items():
                    self._lock(table, locker, idle)
                    locked.append(table)
            except MySQLdb.Error as error:
                if tries_left and error.args[0] in _BUSY:
                    for table in locked:  # The writer in the way may be waiting for one of these.
                        db.execute("UNLOCK TABLES", lockers[table])
                    db.stop.sleep(_PAUSE_SECONDS)
                    continue
                log.info("Fewer tables are read at once, for want of a lock: %s", db.say(error))
            break
        return locked

    def _lock(self, table: TableName, locker: Any, idle: Any) -> None:
        """The server's shortest timeout is a second, which is long for a writer to wait."""
        db = self.db
        [(session,)] = db.execute("SELECT CONNECTION_ID()", locker)

        def give_up() -> None:
            with suppress(MySQLdb.Error):
                db.execute(f"KILL QUERY {session}", idle)

        timer = threading.Timer(_PAUSE_SECONDS, give_up)
        timer.start()
        try:
            db.execute(f"LOCK TABLES {db.dialect.qualified(table)} READ", locker)
        finally:
            timer.cancel()
            timer.join()
