"""One table of a sync: an ordinary load, whose steps the sync takes in turn with the others'."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any

from airflow_ferry.core.mover import MoveStats, StopSignal
from airflow_ferry.core.tables.batch_file import BatchFile
from airflow_ferry.core.tables.copy import naming_the_table
from airflow_ferry.core.tables.load.pipeline import Pipeline
from airflow_ferry.core.tables.load.rows import TooNarrow
from airflow_ferry.core.tables.load.table_load import TableLoad
from airflow_ferry.core.tables.naming import about_table
from airflow_ferry.core.tables.options import LoadOptions
from airflow_ferry.core.tables.parked import ParkedRows
from airflow_ferry.core.tables.patterns import Relation
from airflow_ferry.core.tables.rows import Rows
from airflow_ferry.core.tables.schema import Schema
from airflow_ferry.core.tables.source import BATCH_ROWS, TableSource
from airflow_ferry.core.tables.store import Change, Step, TableStore
from airflow_ferry.core.tables.watch import Watch


class Member:
    """It lasts while the sync starts over, so that its load remembers why that was."""

    def __init__(
        self,
        relation: Relation,
        source: TableSource,
        store: TableStore[Any],
        options: LoadOptions,
        seen: Watch,
        on_progress: Callable[[], None],
    ) -> None:
        self.relation, self.options, self.seen = relation, options, seen
        self._source, self._store, self._on_progress = source, store, on_progress
        self.load = self._new_load()
        self.change: Change[Any] | None = None
        self._existing: Schema | None = None

    @property
    def stats(self) -> MoveStats:
        return self.load.pipeline.stats

    @property
    def needs_source(self) -> bool:
        """Whether its change may read the source once more while it is published."""
        return bool(self.change and any(step.strategy.move_check for step in self.change.steps))

    def start(self, stop: StopSignal) -> None:
        """Get ready for a new session of the store, and a new snapshot."""
        if self.options.transform:  # It has spooled the rows of the last one.
            widen = self.load.widen
            self.close()
            self.load = self._new_load()
            self.load.widen = widen
        with suppress(AttributeError):
            del self.load.table
        self.load.pipeline.stop, self.change = stop, None

    def check(self) -> None:
        self.load.pipeline.check_names()
        self.load.check()

    def begin(self) -> None:
        self._existing = self.load.begin()

    def spool(self) -> None:
        """Rows whose columns only a transform can tell are read before they are planned for."""
        _ = self.load.pipeline.schema

    def plan(self) -> None:
        if change := self.load.plan(self._existing):
            self.change = replace(change, guards=[partial(self._guard, g) for g in change.guards])

    def read(self, file: BatchFile) -> None:
        is_brief = (self.relation.rows or 0) <= BATCH_ROWS and self.options.source_parallelism == 1

        def parked(step: Step[Any]) -> Step[Any]:
            if not isinstance(step.rows, Rows):
                return step
            stop = self.load.pipeline.stop
            return replace(step, rows=ParkedRows(step.rows, file, stop, is_brief=is_brief))

        try:
            if self.change:
                self.change = replace(self.change, steps=list(map(parked, self.change.steps)))
        except TooNarrow as narrow:
            self.load.widen.add(narrow.column)
            raise

    def finish(self) -> None:
        """After its commit, or its dry run."""
        pipeline = self.load.pipeline
        pipeline.stats.duration = pipeline.elapsed()
        self.seen.loaded(pipeline, self.load.table)

    def close(self) -> None:
        self.load.pipeline.close()

    @contextmanager
    def named(self) -> Iterator[None]:
        """Makes an error say which table it is about."""
        with about_table(self.relation.name), naming_the_table(self.load.pipeline, self._store):
            yield

    def _guard(self, guard: Callable[[], None]) -> None:
        with self.named():
            guard()

    def _new_load(self) -> TableLoad:
        def progress(stats: MoveStats, expected: int | None) -> None:
            self.seen.progress(stats, expected)
            self._on_progress()

        pipeline = Pipeline(self._source, self.options, on_progress=progress)
        return TableLoad(self._store, pipeline, self.seen.committing)
