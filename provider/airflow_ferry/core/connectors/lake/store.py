"""A lake as the destination of a load."""

from __future__ import annotations

import logging
from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, nullcontext
from dataclasses import replace

from airflow_ferry.core.connectors.files.location import Location
from airflow_ferry.core.connectors.files.rejects_folder import RejectsFolder
from airflow_ferry.core.connectors.lake.change import LakeChange, Means
from airflow_ferry.core.connectors.lake.compaction import compact
from airflow_ferry.core.connectors.lake.formats import Lake, is_internal
from airflow_ferry.core.connectors.lake.journal import marks_in, sweep
from airflow_ferry.core.connectors.lake.scratch import Scratch
from airflow_ferry.core.connectors.lake.source import LakeSource
from airflow_ferry.core.connectors.lake.stages import LakeStages
from airflow_ferry.core.connectors.lake.table import LakeTable
from airflow_ferry.core.connectors.lake.temporary import temporary_folder
from airflow_ferry.core.connectors.lake.written import Written
from airflow_ferry.core.errors import ConfigError, FerryError, Option
from airflow_ferry.core.mover import StopSignal
from airflow_ferry.core.tables.batch_file import BatchFile
from airflow_ferry.core.tables.names import TableName
from airflow_ferry.core.tables.naming import about_table
from airflow_ferry.core.tables.options import LoadOptions, as_list
from airflow_ferry.core.tables.parked import ParkedRows
from airflow_ferry.core.tables.rows import Rows
from airflow_ferry.core.tables.source import TableSource
from airflow_ferry.core.tables.state import Entry, StateKey
from airflow_ferry.core.tables.store import Capabilities, Change, Conflict, StoredTable, TableStore

log = logging.getLogger(__name__)


class LakeStore(TableStore[Written | Rows]):
    """It has no locks. A commit follows just the version that it was checked against."""

    capabilities = Capabilities(partitions=True, commits_together=False)
    shared_stages: LakeStages

    def __init__(self, lake: Lake, lock_timeout: float, stop: StopSignal) -> None:
        self.name, self.location, self.types = lake.name, lake.location, lake.types
        self._lake, self._stop = lake, stop
        self._means = Means(lake, lock_timeout, self._park, self._scratch)
        self._tables: dict[TableName, LakeTable] = {}
        self._locked: set[TableName] = set()
        self._partitions: dict[TableName, list[str] | None] = {}
        """What each load that was checked asks for, the latest last."""
        self._parked: BatchFile | None = None
        self._db: Scratch | None = None
        self.shared_stages = LakeStages(lake, self._table, self._last_checked)
        self.rejects = RejectsFolder(self._folder, is_folder=True)

    def table(self, name: TableName) -> StoredTable:
        return self.shared_stages.table(name := self._lake.resolve(name)) or self._table(name)

    def states(self) -> Iterator[tuple[TableName, str, Entry]]:
        errors: tuple[type[Exception], ...] = (FerryError, *self._lake.errors)
        for name in self._lake.tables():
            try:
                entries = self._lake.open(name).state.entries
            except errors as error:
                log.warning("Passed over %s: %s.", name, self._lake.explain(error))
                continue
            for key, entry in entries.items():
                if isinstance(entry, dict):
                    yield name, key.kind, entry

    def check(self, table: TableName, options: LoadOptions, source: TableSource | None) -> None:
        other = Option("destination_table")
        if is_internal(table):
            raise ConfigError(
                "A name that starts with _ferry_ is Ferry's. Give another ", other, "."
            )
        if isinstance(source, LakeSource) and source.identity == f"{self.location} {table}":
            raise ConfigError(
                f"The source and the destination are both {table} in {self.name}. Give ", other, "."
            )
        asked = options.partition_by
        keys = None if asked is None else list(dict.fromkeys(map(options.renamed, as_list(asked))))
        self._partitions.pop(table, None)
        self._partitions[table] = keys
        if not (stored := self._table(table)).exists:
            return
        stored.version.check_writable(removes=options.effective_strategy.edits)
        has = stored.layout.partition_by
        if keys is not None and [*map(str.lower, keys)] == [*map(str.lower, has)]:
            self._partitions[table] = None
        elif keys is not None and not options.replaces:
            how = f"partitioned by {', '.join(has)}" if has else "not partitioned"
            raise ConfigError(
                (f"{table} is {how}. Leave out ", Option("partition_by"), ", or write all of it"),
                (" anew with ", Option("strategy", "replace"), "."),
            )

    @contextmanager
    def session(self, action: str) -> Iterator[None]:
        self._tables = {}
        try:
            with self._lake.reporting(action), closing(self._lake):
                yield
        finally:
            self.shared_stages.end(keeps_files=False)
            if self._parked:
                self._parked.close()
            self._tables, self._locked, self._parked = {}, set(), None

    def prepare(self, table: TableName) -> None:
        """Ends the clearing that a commit has called for, if its load was killed after it."""
        stored = self._table(table)
        if loads := stored.remembered.loads:
            version, marks = stored.version, marks_in(stored.version.storage)
            sweep(
                version.storage,
                {id_: loads[id_] for id_ in marks & loads.keys()},
                version.leftovers,
            )

    def lock(self, tables: Sequence[TableName]) -> None:
        """A commit is refused if another writer has changed one's rows since it was first seen."""
        self._locked.update(self._table(name).name for name in tables if not is_internal(name))

    def stage(self, table: TableName, rows: Rows) -> Rows:
        return self._park(rows)

    def publish(self, changes: Sequence[Change[Written | Rows]]) -> None:
        """Each table has a commit of its own, but none is made until all are ready."""
        with ExitStack() as stack:
            parts = list(map(self._part, changes))
            for part in parts:
                stack.callback(part.end)
            for step in (LakeChange.stage, LakeChange.prepare):
                for part in parts:
                    with about_table(part.change.table) if parts[1:] else nullcontext():
                        step(part)
            for guard in (guard for change in changes for guard in change.guards):
                guard()
            stack.callback(self.shared_stages.end, keeps_files=True)
            for part in parts:
                part.commit()
                self._tables.pop(part.change.table, None)
        self._locked = set()
        for part in parts:
            if part.draft.added:
                compact(self._lake, part.draft)

    def interrupt(self) -> None:
        if db := self._db:
            db.interrupt()

    def _part(self, change: Change[Written | Rows]) -> LakeChange:
        seen, stages = self._table(change.table), self.shared_stages

        def check(table: LakeTable) -> None:
            stages.check(table)
            if seen.name in self._locked and table.checksum() != seen.checksum():
                raise Conflict(f"Another run has changed {seen.name}.")

        def state(table: StoredTable) -> Mapping[StateKey, Entry]:
            return ChainMap(stages.entries(seen.name), change.state(table))  # type: ignore[arg-type]

        whole = replace(change, table=seen.name, state=state)
        return LakeChange(self._means, seen, whole, self._partitions.get(seen.name), check)

    def _table(self, name: TableName) -> LakeTable:
        if (name := self._lake.resolve(name)) not in self._tables:
            self._tables[name] = LakeTable(self._lake.open(name), self._stop)
        return self._tables[name]

    def _last_checked(self) -> tuple[LakeTable, Sequence[str] | None]:
        name, partition_by = [*self._partitions.items()][-1]
        return self._table(name), partition_by

    def _folder(self, name: TableName) -> Location:
        return self._table(name).version.storage.location

    def _park(self, rows: Rows) -> ParkedRows:
        if isinstance(rows, ParkedRows):
            return rows
        self._parked = self._parked or BatchFile()
        return ParkedRows(rows, self._parked, self._stop)

    @contextmanager
    def _scratch(self) -> Iterator[Scratch]:
        with temporary_folder() as folder:
            db = self._db = Scratch(folder, self._stop)
            with closing(db), db.reporting("match the rows"):
                yield db
