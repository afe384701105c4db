"""A snapshot as a few connections that see one moment, and that its sources borrow."""

from __future__ import annotations

import threading
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import Any

from airflow_ferry.core.mover.stop import POLL_SECONDS
from airflow_ferry.core.sql.database import Database
from airflow_ferry.core.sql.source import SqlSource
from airflow_ferry.core.tables.names import TableName
from airflow_ferry.core.tables.patterns import Relation
from airflow_ferry.core.tables.snapshot import Snapshot, SnapshotLost


class Pool:
    """Connections for one reader at a time. One whose read did not end is not used again."""

    def __init__(self, db: Database, connections: Iterable[Any]) -> None:
        self._db, self._idle = db, list(connections)
        self._lent: dict[int, tuple[SqlSource, Any]] = {}
        self._changed = threading.Condition()

    @contextmanager
    def lend(self, source: SqlSource) -> Iterator[Any]:
        with self._changed:
            while not self._idle:
                self._db.stop.check()
                if not self._lent:
                    raise SnapshotLost(f"A failed read has ended the snapshot of {self._db.name}.")
                self._changed.wait(POLL_SECONDS)
            connection = self._idle.pop()
            self._lent[id(connection)] = source, connection
        is_sound = False
        try:
            yield connection
            is_sound = True
        finally:
            with self._changed:
                if self._lent.pop(id(connection), None) and is_sound:
                    self._idle.append(connection)
                self._changed.notify()

    def cut(self, source: SqlSource) -> None:
        with self._changed:
            for key, (borrower, connection) in list(self._lent.items()):
                if borrower is source:
                    del self._lent[key]
                    self._db.cut(connection)


class SqlSnapshot(Snapshot):
    def __init__(self, db: Database, source_class: type[SqlSource]) -> None:
        self.db, self.name, self.location = db, db.name, db.location
        self.is_taken = False
        self.sources: dict[TableName, SqlSource] = {}
        self.listed: dict[TableName, Relation] = {}
        self._source_class = source_class
        self._pools: list[Pool] = []
        self._open = ExitStack()

    @abstractmethod
    def list_relations(self) -> Iterable[Relation]: ...

    @abstractmethod
    def begin(self, tables: Sequence[TableName], readers: int) -> None:
        """Open the connections with `keep`, make their pools with `pool`, and check the sources."""

    def relations(self) -> list[Relation]:
        with self.db.reporting("list the tables"):
            found = [r for r in self.list_relations() if not r.name.name.startswith("_ferry_")]
        self.listed = {relation.name: relation for relation in found}
        return sorted(found, key=lambda relation: str(relation.name))

    def source(self, table: TableName) -> SqlSource:
        if table not in self.sources:
            self.sources[table] = self._source_class(self.db, str(table), None)
            self.sources[table].lender = self
            self.db.recall.include([table])
        return self.sources[table]

    def take(self, tables: Sequence[TableName], readers: int) -> None:
        for table in tables:
            self.source(table).describe()
        with self.db.reporting("take a snapshot"):
            self.begin(tables, readers)
        self.is_taken = True

    def lend(self, source: SqlSource) -> AbstractContextManager[Any]:
        """A connection that sees the moment, or until it is fixed, the present."""
        return self._pools[0].lend(source) if self.is_taken else nullcontext(self.db.session)

    def cut(self, source: SqlSource) -> None:
        for pool in self._pools:
            pool.cut(source)

    def interrupt(self) -> None:
        self.db.interrupt()

    def close(self) -> None:
        self.is_taken, self._pools = False, []
        self._open.close()
        self.db.close()

    def keep(self, connections: ExitStack) -> None:
        """Keep these open until `close`."""
        self._open.enter_context(connections.pop_all())

    def pool(self, connections: Iterable[Any]) -> Pool:
        """The first pool serves every source, unless `lend` says otherwise."""
        self._pools.append(Pool(self.db, connections))
        return self._pools[-1]

    def check_sources(self, tables: Sequence[TableName]) -> None:
        self.db.recall.forget()
        for table in tables:
            self.sources[table].check_unaltered()
