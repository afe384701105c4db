"""One table's copy in one run: planned, then staged, then changed inside the run's transaction."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import replace
from datetime import datetime
from typing import Any

import pyarrow as pa

from airflow_ferry.core.cdc import raw_text, retyping
from airflow_ferry.core.cdc.apply import Applier, StagedChanges
from airflow_ferry.core.cdc.bookmark import Bookmark, Shape
from airflow_ferry.core.cdc.catalogue import SourceTable, inspect
from airflow_ferry.core.cdc.changes import Changes
from airflow_ferry.core.cdc.ends import Ends
from airflow_ferry.core.cdc.errors import Outgrown, UnreadableLog
from airflow_ferry.core.cdc.leftovers import Leftovers
from airflow_ferry.core.cdc.remedies import naming
from airflow_ferry.core.cdc.slot import Snapshot
from airflow_ferry.core.cdc.sources import (
    FATE,
    UNCHANGED_PLACES,
    ChangeSource,
    SnapshotSource,
    origin_of,
)
from airflow_ferry.core.errors import ConfigError
from airflow_ferry.core.sql import strategies
from airflow_ferry.core.sql.database import digest
from airflow_ferry.core.sql.stage import Stage
from airflow_ferry.core.sql.staged import StagedRows
from airflow_ferry.core.sql.state import State
from airflow_ferry.core.tables.load.columns import Plan
from airflow_ferry.core.tables.load.pipeline import Pipeline
from airflow_ferry.core.tables.names import TableName
from airflow_ferry.core.tables.options import LoadOptions
from airflow_ferry.core.tables.schema import Column, Schema
from airflow_ferry.core.tables.store import Sink
from airflow_ferry.core.values.digits import Digits
from airflow_ferry.core.values.misfit import Misfit
from airflow_ferry.core.values.types import is_exact_number

log = logging.getLogger(__name__)


class Replica:
    """:param synced_at: the run's time if deletes are soft, or else None."""

    def __init__(
        self,
        ends: Ends,
        table: TableName,
        synced_at: datetime | None,
        on_rows: Callable[[], None],
    ) -> None:
        self.server, self.db, self.table = ends.server, ends.db, table
        self.target, self.synced_at = strategies.Target(ends.db, table), synced_at
        self.options = options = ends.loads[table]
        self.bookmark = ends.bookmarks[table]
        self.soft_delete = synced_at is not None
        self.snapshot: Snapshot | None = None
        self.rows_changed = 0
        self._name = str(options.table)
        self._stages: list[Stage] = []
        self._steps: list[StagedChanges | int] = []
        """What to apply, in order. A number is the position of a TRUNCATE."""
        self._retyped: list[Column] = []
        self._widened_for: dict[str, Digits] = {}
        self._shaping = LoadOptions(
            column_types=options.column_types, rename_columns=options.rename_columns
        )
        self.source = self.inspect()
        with naming(self._name):
            self._rows = SnapshotSource(ends.copier, self.source, synced_at)
            self.pipeline = Pipeline(self._rows, self._shaping, self.db.stop, lambda *_: on_rows())
            self.existing = self._describe()
            # Numbers are measured later, and only if there is a snapshot.
            incoming = self.pipeline.schema
            unmeasured = tuple(replace(column, measure=None) for column in incoming.columns)
            self.plan = Plan(self.db, table, replace(incoming, columns=unmeasured), self.existing)
        left_out = set(self.source.whole.names) - set(self.source.schema.names)
        self.leftovers = Leftovers.of(self.plan, self.bookmark, left_out, ends.options)

    # Planning

    def inspect(self) -> SourceTable:
        with naming(self._name):
            return inspect(self.server, self.options)

    def has_rows(self) -> bool:
        return bool(self.db.execute(self.db.dialect.first_row(f"SELECT 1 FROM {self.target.sql}")))

    def shape(self, membership: str) -> Shape:
        source = self.source
        layout = [(name, c.number, c.type_oid, c.modifier) for name, c in source.stored.items()]
        key = source.schema.primary_key, source.primary_key_oid
        return Shape(
            table=source.oid,
            columns=self._types(),
            layout=digest(layout, key, self.pipeline.schema.names, length=16),
            partitions=source.partitions,
            membership=membership,
            file=source.file,
            definitions=digest(*(c.altered_by for c in source.stored.values()), length=16),
            types=source.types,
        )

    @property
    def origins(self) -> dict[str, str | None]:
        gone = dict.fromkeys(column.name for column in self.leftovers.gone)
        return gone | {self.pipeline.renamed(name): name for name in self._rows.describe().names}

    def damage(self, bookmark: Bookmark) -> str | None:
        """What was done to the copy since the last run, as far as that shows."""
        if self.existing is None or self.db.generation(self.table) != bookmark.generation:
            return "its copy was dropped"
        if bookmark.has_rows and not self.has_rows():
            return "its copy was emptied"
        return "its copy lacks a column" if self.plan.added else None

    def plan_snapshot(self, snapshot: Snapshot) -> None:
        """Columns are widened now, since the log may bring any value of the source's types."""
        self.snapshot = snapshot
        self._rows.read_at(snapshot)
        incoming = self.pipeline.schema
        with naming(self._name):
            if self.existing:
                self._retyped = self._find_retyped(self.existing)
                if retyping.needs_new_table(self.db, self.existing, self._retyped):
                    self.existing, self.leftovers = None, Leftovers()
            if self.existing is None:
                self.plan = Plan(self.db, self.table, incoming, None)
                return
            retyped = {column.name: column for column in self._retyped}
            columns = tuple(retyped.get(column.name, column) for column in self.existing.columns)
            existing = replace(self.existing, columns=columns)
            # A driver that does not name a column's type cannot show that it is too narrow.
            widen = incoming.names if all(column.native for column in columns) else ()
            self.plan = Plan(self.db, self.table, incoming, existing, widen=widen)

    def plan_changes(self, needed: dict[str, Digits]) -> None:
        """:param needed: the digits of logged numbers, for the source's columns to widen."""
        self._widened_for = self.pipeline.survey.known = needed
        widen = [self.pipeline.renamed(name) for name in needed]
        with naming(self._name):
            self.plan = Plan(self.db, self.table, self.pipeline.schema, self.existing, widen=widen)

    # Staging

    def stage_snapshot(self) -> None:
        if not self._writes_directly:
            self._copy_snapshot(self._new_stage(self.plan.written).write)
            self.db.finish_stage(self._stages[0])

    @property
    def has_changed(self) -> bool:
        return bool(self.snapshot or self._steps)

    def new_changes(self) -> Changes:
        schema = self.source.schema
        return Changes([schema.names.index(name) for name in schema.primary_key], self.soft_delete)

    def stage_changes(self, changes: Changes) -> None:
        if changes.truncated_at:
            self._steps.append(changes.truncated_at)
        self.rows_changed += len(changes.outcomes)
        if not changes.outcomes:
            return
        if self.server.has_raw_text and not raw_text.recode(self.server, changes):
            raise UnreadableLog(self.table)  # A snapshot names the column, or finds it mended.
        db, written = self.db, self.plan.written
        rows = ChangeSource(self._rows.describe(), changes, self.synced_at)
        columns = [*(replace(c, nullable=True) for c in written), db.column_for(FATE, is_key=False)]
        types = dict(self.options.column_types or {})
        if rows.unchanged:
            columns.append(db.column_for(UNCHANGED_PLACES, is_key=False))
            for number, name in enumerate(self.source.schema.primary_key):
                key = written[self.source.schema.names.index(name)]
                key = key if key.native else db.column_for(key, is_key=True)
                columns.append(origin_of(key, number))
                if name in types:
                    types[columns[-1].name] = types[name]
        stage = self._new_stage(columns)
        pipeline = Pipeline(rows, replace(self._shaping, column_types=types), db.stop)
        try:
            self._write(pipeline, columns, stage.write)
        except Misfit:
            if (needed := self._digits_with(pipeline)) != self._widened_for:
                raise Outgrown(self.table, needed) from None
            raise
        db.finish_stage(stage)
        self._steps.append(StagedChanges(stage, rows.fates, rows.unchanged))

    # Inside the transaction

    def altering(self) -> AbstractContextManager[None]:
        """Give the table its planned columns. `apply` runs inside this."""
        if self.existing is None:
            if self._retyped:
                self.db.execute(f"DROP TABLE {self.target.sql}")
            return self.db.creating(self.table, self.plan.schema)
        for column in self._retyped:
            retyping.retype(self.db, self.table, column, keeps_rows=self._keeps_rows)
        self.plan.alter()
        return nullcontext()

    def apply(self) -> None:
        db, plan = self.db, self.plan
        key = [plan.column(name) for name in plan.incoming.primary_key]
        source_key = map(plan.incoming.column, plan.incoming.primary_key)
        has_source_key = db.system == "postgres" and all(
            theirs.native == ours.native for theirs, ours in zip(source_key, key, strict=True)
        )
        applier = Applier(
            self.target, plan.columns, key, self.synced_at, has_source_key, self.leftovers
        )
        for step in self._steps:
            if isinstance(step, int):
                applier.truncate(step)
            else:
                applier.changes(step)
        if self.snapshot:
            self._apply_snapshot(applier, self.snapshot)
        if self.has_changed:
            db.advance_sequences(self.table, plan.columns)

    def _apply_snapshot(self, applier: Applier, snapshot: Snapshot) -> None:
        db, plan = self.db, self.plan
        State(db, self.table).start_over()
        if self._writes_directly:
            self._copy_snapshot(
                lambda rows: db.write(db.session, self.target.sql, plan.written, rows)
            )
        elif self.existing is None:
            strategies.append(StagedRows(db, self._stages[0].sql, plan.columns), self.target)
        else:
            applier.snapshot(self._stages[0], snapshot.position, by_key=self._keeps_rows)

    def was_altered(self) -> bool:
        """Whether the source's columns are no longer those that were planned with."""
        now = self.inspect()
        return (now.oid, now.stored) != (self.source.oid, self.source.stored)

    def drop_stages(self) -> None:
        for stage in self._stages:
            try:
                self.db.drop_stage(stage)
            except Exception:  # The run's own outcome matters more.
                log.warning("Could not drop %s. A later run will.", stage.name)

    @property
    def _writes_directly(self) -> bool:
        return self.existing is None and self.db.writes_directly and not self.db.ddl_commits

    @property
    def _keeps_rows(self) -> bool:
        """Whether the capture's rows have values that a snapshot cannot give again."""
        return bool(self.bookmark and self.leftovers.kept)

    def _digits_with(self, changes: Pipeline) -> dict[str, Digits]:
        """What the columns for numbers must hold, now that these changes are known too."""
        needed = dict(self._widened_for)
        columns = self.source.schema.names, self.plan.incoming.columns, self.plan.columns
        for name, given, stored in zip(*columns, strict=False):
            is_narrower = pa.types.is_decimal(given.type) and given.type != stored.type
            if (given.unbounded or is_narrower) and is_exact_number(stored.type):
                with suppress(Misfit):  # Such as NaN, for which no decimal is wide enough.
                    needed[name] = needed.get(name, Digits()).including(changes.survey.digits(name))
        return needed

    def _describe(self) -> Schema | None:
        db = self.db
        if (existing := db.describe(self.table)) is None:
            return None
        db.check_target(self.table)
        db.check_editable(self.table)
        if not self.soft_delete and (children := db.cascades(self.table)):
            raise ConfigError(
                f"Deleting from {self.table} would also change {children[0]}, which inherits from"
                " it or has ON DELETE CASCADE or SET. Undo that, or pass soft_delete=True."
            )
        key = self.pipeline.schema.primary_key
        its_key = set(map(db.fold, existing.primary_key))
        if its_key and its_key != set(map(db.fold, key)):
            raise ConfigError(
                f"{self.table} has the key ({', '.join(existing.primary_key)}), but changes come by"
                f" ({', '.join(key)}). Give it that key, or drop it so that it is made again."
            )
        return existing

    def _types(self) -> dict[str, str]:
        asked = self.options.column_types or {}
        return {
            self.pipeline.renamed(column.name): asked.get(column.name, str(column.native))
            for column in self._rows.describe().columns
        }

    def _find_retyped(self, existing: Schema) -> list[Column]:
        if self.bookmark is None or self.soft_delete:  # Deleted rows must keep their values.
            return []
        old, new = self.bookmark.shape.columns, self._types()
        natives = {column.name: column.native for column in existing.columns if column.native}
        return [
            column
            for column in Plan(self.db, self.table, self.pipeline.schema, None).columns
            if old.get(column.name) not in (None, new[column.name])
            and natives.get(column.name) not in (None, column.native)
            and retyping.can_retype(self.db, column)
            and not (self._keeps_rows and column.name in self.pipeline.schema.primary_key)
        ]

    def _new_stage(self, columns: Sequence[Column]) -> Stage:
        stage = Stage(self.db, self.table, columns, load=f"cdc {len(self._stages)}")
        self._stages.append(stage)
        stage.create()
        return stage

    def _copy_snapshot(self, writer: Callable[[Iterator[Any]], None]) -> None:
        self._write(self.pipeline, self.plan.written, writer)

    def _write(
        self, pipeline: Pipeline, columns: Sequence[Column], writer: Callable[[Iterator[Any]], None]
    ) -> None:
        db, plan = self.db, self.plan

        def check(values: pa.Array, column: Column) -> None:
            if column.name in plan.schema.names:
                plan.check(values, column)

        sink = Sink(
            columns=columns,
            writers=[writer],
            encode=lambda batch: db.encode(batch, columns),
            check=check,
            native=plan.is_verbatim,
            interrupt=db.interrupt,
        )
        with naming(self._name):
            try:
                pipeline.write(sink)
            except Misfit as misfit:
                name = misfit.column or ""
                misfit.remedy = misfit.remedy or plan.remedy(pipeline.renamed(name), name)
                raise
