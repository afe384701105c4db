"""`sync_database`: many tables of one database, read at one moment and published together."""

from __future__ import annotations

import logging
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from typing import Any, TypeAlias
from uuid import uuid4

from airflow_ferry.core.errors import ConfigError, FerryError, Option, SourceChanged, parts_of
from airflow_ferry.core.mover import StopSignal
from airflow_ferry.core.mover.stop import run_stoppably
from airflow_ferry.core.options import declarations
from airflow_ferry.core.sync.choosing import choose
from airflow_ferry.core.sync.member import Member
from airflow_ferry.core.sync.options import PER_TABLE, SyncOptions
from airflow_ferry.core.sync.roll import Roll
from airflow_ferry.core.sync.round import Round, is_atomic
from airflow_ferry.core.sync.stats import SyncStats
from airflow_ferry.core.tables.connector import Connector
from airflow_ferry.core.tables.copy import check_age, set_up_connector
from airflow_ferry.core.tables.load.rows import TooNarrow
from airflow_ferry.core.tables.load.stored_masks import NotYetMasked
from airflow_ferry.core.tables.names import TableName
from airflow_ferry.core.tables.options import LoadOptions
from airflow_ferry.core.tables.patterns import Relation
from airflow_ferry.core.tables.remask import mask_stored_rows
from airflow_ferry.core.tables.snapshot import Snapshot
from airflow_ferry.core.tables.store import Conflict, TableStore
from airflow_ferry.core.tables.watch import Watch, Work, watch
from airflow_ferry.core.values.misfit import Misfit

log = logging.getLogger(__name__)

SyncProgress: TypeAlias = Callable[[SyncStats], None]

_MOST_SOURCE_CHANGES = 3
_MOST_CONFLICTS = 20
_PROGRESS_SECONDS = 0.2


def sync_database(
    source: str | Connector,
    destination: str | Connector,
    options: SyncOptions | None = None,
    *,
    stop: StopSignal | None = None,
    on_progress: SyncProgress | None = None,
) -> SyncStats:
    """Copy a database's tables as they were at one moment. Each end is a URI."""
    sync = _Sync(source, destination, options or SyncOptions(), stop or StopSignal(), on_progress)
    with sync.watching, _pointing_to_overrides():
        return run_stoppably(sync.run, sync.stop, sync.interrupt)


class _Sync:
    def __init__(
        self,
        source: str | Connector,
        destination: str | Connector,
        options: SyncOptions,
        stop: StopSignal,
        on_progress: SyncProgress | None,
    ) -> None:
        self.options, self.stop, self.watching = options, stop, ExitStack()
        self._ends, self._on_progress = (source, destination), on_progress
        shared = LoadOptions(
            lock_timeout=options.lock_timeout,
            visible_rows_only=options.visible_rows_only,
            dry_run=options.dry_run,
        )
        self._source = set_up_connector(source, shared, stop)
        self._destination = set_up_connector(destination, shared, stop)
        self._open: Sequence[Snapshot | TableStore[Any]] = ()
        self._halted = StopSignal()
        self._watches: dict[TableName, Watch] = {}
        self._members: list[Member] = []
        self._stats = SyncStats()
        self._started = self._reported = time.monotonic()

    def run(self) -> SyncStats:
        for _ in range(_MOST_SOURCE_CHANGES - 1):
            try:
                return self._run()
            except SourceChanged as change:
                log.info("%s Starting over.", change)
        return self._run()

    def interrupt(self) -> None:
        self._halted.set()
        for end in self._open:
            end.interrupt()

    def _run(self) -> SyncStats:
        with closing(self._source.snapshot()) as snapshot, ExitStack() as cleanup:
            # A store may have to know its source before that is opened.
            store = self._destination.store(snapshot.source(TableName("_ferry_any")))
            self._open = snapshot, store
            self._check_store(store)
            chosen = choose(snapshot, store, self.options)
            self._stats = replace(chosen.stats, is_atomic=is_atomic(store))
            self._members = [
                cleanup.enter_context(closing(self._member(relation, options, snapshot, store)))
                for relation, options in chosen.loads.items()
            ]
            self._until_published(snapshot, store, chosen.roll)
        return self._current_stats()

    def _check_store(self, store: TableStore[Any]) -> None:
        if store.types is None:
            raise ConfigError(
                f"{store.name} holds one table. Sync to a database, or to a folder, whose path ends"
                " with a slash."
            )
        if not is_atomic(store):
            log.info("%s commits one table at a time, once all are read.", store.name)
            # Starting over must not repeat the appends that are committed by then.
            self.options = replace(self.options, load_id=self.options.load_id or uuid4().hex)

    def _member(
        self, relation: Relation, options: LoadOptions, snapshot: Snapshot, store: TableStore[Any]
    ) -> Member:
        check_age(options)
        if relation.name not in self._watches:
            seen = watch(Work.of_load(*self._ends, options))
            self._watches[relation.name] = self.watching.enter_context(seen)
        source, seen = snapshot.source(relation.name), self._watches[relation.name]
        return Member(relation, source, store, options, seen, self._report)

    def _until_published(self, snapshot: Snapshot, store: TableStore[Any], roll: Roll) -> None:
        members, conflicts = self._members, 0
        copies = [store.name_for(member.options.destination_table, None) for member in members]
        while members:
            self._halted = StopSignal()
            self.stop.check()
            try:
                with closing(snapshot), store.session("sync the tables"), store.together(copies):
                    Round(snapshot, store, members, roll, self.options, self._halted).run()
                return
            except TooNarrow as narrow:
                log.info("The column %r is too narrow; starting over to widen it.", narrow.column)
            except NotYetMasked as found:
                mask_stored_rows(self._destination, found)
            except Conflict as conflict:
                if (conflicts := conflicts + 1) == _MOST_CONFLICTS + len(members):
                    raise
                log.info("%s Starting over.", conflict)

    def _current_stats(self) -> SyncStats:
        tables = {str(member.relation.name): member.stats for member in self._members}
        return replace(self._stats, tables=tables, duration=time.monotonic() - self._started)

    def _report(self) -> None:
        if self._on_progress and time.monotonic() - self._reported >= _PROGRESS_SECONDS:
            self._reported = time.monotonic()
            self._on_progress(self._current_stats())


@contextmanager
def _pointing_to_overrides() -> Iterator[None]:
    """A load's errors name options that a sync takes only for a table."""
    try:
        yield
    except FerryError as error:
        named = {option.name for option in error.remedies}
        if named & (PER_TABLE - declarations(SyncOptions).keys()) and "overrides" not in named:
            hint = " A sync takes a table's own options in ", Option("overrides"), "."
            if isinstance(error, Misfit):
                _place, *remedy = parts_of(error.message)
                error.remedy = *remedy, hint
            else:
                error.args = *error.args, hint
        raise
