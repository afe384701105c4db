"""Many tables at one moment of PostgreSQL.

The tables are locked before the snapshot is taken, for the reason that `snapshots` gives. One
connection, the anchor, keeps all those locks. A reader has only the lock of the table that it is
reading, since the server has room for few.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import psycopg

from airflow_ferry.core.connectors.postgres import catalogue, snapshots
from airflow_ferry.core.errors import ConfigError, Option, SourceChanged
from airflow_ferry.core.sql.snapshot import SqlSnapshot
from airflow_ferry.core.sql.source import SqlSource
from airflow_ferry.core.tables.names import TableName
from airflow_ferry.core.tables.patterns import Kind, Relation

_RELATIONS = """SET LOCAL jit = off;
    SELECT relname, nspname, relkind, relispartition,
        c.oid IN (SELECT objid FROM pg_depend
            WHERE classid = 'pg_class'::regclass AND deptype = 'e'),
        pg_table_is_visible(c.oid), reltuples, ARRAY(
            WITH RECURSIVE family(oid) AS (
                SELECT inhparent FROM pg_inherits WHERE inhrelid = c.oid
                UNION SELECT inhparent FROM pg_inherits JOIN family ON inhrelid = family.oid)
            SELECT ARRAY[p.relname, pn.nspname]::text[] FROM family JOIN pg_class p USING (oid)
            JOIN pg_namespace pn ON pn.oid = p.relnamespace ORDER BY p.oid)
    FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
    WHERE relkind IN ('r', 'p', 'v', 'm', 'f') AND relnatts > 0
        AND nspname !~ '^pg_' AND nspname <> 'information_schema'"""
_KINDS = {"v": Kind.VIEW, "m": Kind.MATERIALIZED_VIEW, "f": Kind.FOREIGN_TABLE}
_MAY_READ = "has_schema_privilege(n.oid, 'USAGE') AND has_any_column_privilege(c.oid, 'SELECT')"
_MAY_LOCK = "relkind IN ('r', 'p') AND has_table_privilege(c.oid, 'SELECT')"
# Less than the default deadlock_timeout, so that a migration is never the one to give way.
_BRIEFLY = "SET LOCAL lock_timeout = '500ms'"


class PostgresSnapshot(SqlSnapshot):
    _partitioned: Sequence[int] = ()

    def list_relations(self) -> Iterator[Relation]:
        found = self.db.execute(_RELATIONS)
        for name, schema, code, is_part, is_internal, is_visible, rows, ancestors in found:
            kind = Kind.PARTITION if is_part else _KINDS.get(code, Kind.TABLE)
            yield Relation(
                TableName(name, schema),
                Kind.INTERNAL if is_internal else kind,
                is_visible=is_visible,
                is_at_home=schema == "public",
                rows=int(rows) if rows > 0 else None,
                has_snapshots=code != "f",
                ancestors=tuple(TableName(*each) for each in ancestors),
            )

    def begin(self, tables: Sequence[TableName], readers: int) -> None:
        db, locks = self.db, self._locks(tables)
        try:
            db.wait_for("a lock on the source's tables", lambda: self._attempt(locks, readers))
        except psycopg.errors.UndefinedTable:
            raise SourceChanged("A table was dropped just before it was read.") from None
        self.check_sources(tables)
        parents = (table for table in tables if catalogue.is_partitioned(db, table))
        self._partitioned = [catalogue.about(db, table, "c.oid") for table in parents]

    def verify(self) -> None:
        """A query reads the partitions that a table has now, whatever its snapshot."""
        if not self._partitioned:
            return
        partitions = f"""
            WITH RECURSIVE family(oid) AS (
                SELECT unnest(ARRAY{list(self._partitioned)}::oid[])
                UNION SELECT inhrelid FROM pg_inherits JOIN family ON inhparent = oid)
            SELECT oid FROM family ORDER BY 1"""
        db, anyone = self.db, next(iter(self.sources.values()))
        with db.reporting("list the partitions"), self._anchor.lend(anyone) as anchor:
            if db.execute(partitions, anchor) != db.execute(partitions):
                raise SourceChanged("A partition was attached or detached after the snapshot.")

    @contextmanager
    def lend(self, source: SqlSource) -> Iterator[Any]:
        db = self.db
        if not self.is_taken:
            snapshots.begin(db, db.session, None)
            yield db.session
            db.session.rollback()
            return
        with super().lend(source) as reader:
            if self._can_lock(reader, source):
                yield reader
                return
        with self._anchor.lend(source) as anchor:
            yield anchor

    @property
    def _patiently(self) -> str:
        return f"SET LOCAL lock_timeout = {max(1, round(self.db.settings.lock_timeout * 1000))}"

    def _can_lock(self, reader: Any, source: SqlSource) -> bool:
        """A reader would queue for ever behind a writer that waits for the anchor."""
        assert source.table is not None
        again = f"ROLLBACK TO reading; {_BRIEFLY}"
        try:
            self.db.execute(f"{again}; {self._locks([source.table])}; {self._patiently}", reader)
        except psycopg.errors.LockNotAvailable:
            return False
        return True

    def _locks(self, tables: Sequence[TableName]) -> str:
        """LOCK spares the indexes, but takes a right that the reader of some columns lacks."""
        db, plain, planned = self.db, [], []
        for table in tables:
            name = "ONLY " * (not catalogue.is_partitioned(db, table)) + db.dialect.qualified(table)
            if catalogue.about(db, table, _MAY_READ) is False:
                raise ConfigError(
                    f"This role may not read {table} in {db.name}. Grant it SELECT on that, and"
                    " USAGE on its schema, or pass ",
                    (Option("exclude_tables", [str(table)]), "."),
                )
            if catalogue.about(db, table, _MAY_LOCK):
                plain.append(name)
            else:
                planned.append(f"EXPLAIN SELECT FROM {name}")
        return "; ".join([f"LOCK {', '.join(plain)} IN ACCESS SHARE MODE"] * bool(plain) + planned)

    def _attempt(self, locks: str, readers: int) -> bool:
        db = self.db
        with ExitStack() as opened, db.connection() as leader:
            anchor, *others = (opened.enter_context(db.connection()) for _ in range(1 + readers))
            try:
                snapshots.begin(db, leader, None)
                db.execute(f"{_BRIEFLY}; {locks}", leader)
                [(snapshot,)] = db.execute("SELECT pg_export_snapshot()", leader)
                snapshots.begin(db, anchor, snapshot)
                db.execute(f"{_BRIEFLY}; {locks}; {self._patiently}", anchor)
            except (psycopg.errors.LockNotAvailable, psycopg.errors.DeadlockDetected):
                return False
            for reader in others:
                snapshots.begin(db, reader, snapshot)
                db.execute("SAVEPOINT reading", reader)
            self.keep(opened)
        self.pool(others)
        self._anchor = self.pool([anchor])
        return True
