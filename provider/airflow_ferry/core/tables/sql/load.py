"""One load into an SQL table: read the state, stage, then lock, apply and save the state."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from typing import Any

from airflow_ferry.core.errors import ConfigError
from airflow_ferry.core.tables.batch_file import BatchFile
from airflow_ferry.core.tables.destination import Sink, TableDestination
from airflow_ferry.core.tables.intake import Intake
from airflow_ferry.core.tables.names import TableName
from airflow_ferry.core.tables.options import STRATEGY_LIST, as_list
from airflow_ferry.core.tables.schema import Column, Schema
from airflow_ferry.core.tables.sql import strategies
from airflow_ferry.core.tables.sql.database import Database
from airflow_ferry.core.tables.sql.filled import FilledColumns
from airflow_ferry.core.tables.sql.keys import incremental_key, matching_key
from airflow_ferry.core.tables.sql.moved import MovedRows
from airflow_ferry.core.tables.sql.plan import Plan
from airflow_ferry.core.tables.sql.source import SqlSource
from airflow_ferry.core.tables.sql.stage import Stage
from airflow_ferry.core.tables.sql.staged import StagedRows
from airflow_ferry.core.tables.sql.state import RECEIPT, State
from airflow_ferry.core.tables.sql.watermark import Watermark
from airflow_ferry.core.values.misfit import Misfit

log = logging.getLogger(__name__)


class SqlDestination(TableDestination):
    def __init__(self, db: Database, table: TableName) -> None:
        self.db = db
        self.table = table
        self.name = str(table)

    def load(self, intake: Intake) -> None:
        with self.db.reporting(f"load {self.name!r}"):
            Load(self.db, self.table, intake).run()

    def interrupt(self) -> None:
        self.db.interrupt()

    def close(self) -> None:
        self.db.close()


class _StartOver(Exception):
    """The plan no longer holds: a column must be widened, or another load changed the table."""


class _AlreadyDone(Exception):
    """An earlier try committed this append."""


class Load:
    """The steps of one load. A copy in ranges overrides those that bring the rows."""

    def __init__(self, db: Database, table: TableName, intake: Intake) -> None:
        self.db, self.intake, self.options = db, intake, intake.options
        intake.check_names()  # Before the destination is opened, which may create its file.
        self.table = db.resolve(table)
        self.target = strategies.Target(db, self.table, self.options.interval)
        self.state = State(db, self.table)
        self.watermark: Watermark | None = None
        self.filled: FilledColumns | None = None
        self.tracks_columns = FilledColumns.applies(intake)
        self.receipt = self.options.load_id if self.options.strategy == "append" else None
        self.widen: set[str] = set()
        self.is_locked = self.has_altered = False

    def run(self) -> None:
        self._refuse_self_copy()
        try:
            self._check_receipt()
            while True:
                with suppress(_StartOver), ExitStack() as cleanup:
                    try:
                        return self._try(cleanup)
                    finally:
                        self.is_locked = False
                        self.db.close()
        except _AlreadyDone as done:
            self.db.prepare_schema(self.table)  # It may have died before it dropped its stage.
            log.info("An earlier try has already appended these rows to %s.", self.table)
            self.intake.stats.rows_read = self.intake.stats.rows_written = done.args[0]

    def _try(self, cleanup: ExitStack) -> None:
        db, options = self.db, self.options
        if options.preoperator:
            self._prepare()
            self._lock()
            for script in as_list(options.preoperator):
                db.run_script(script)
        existing = self._describe()
        if self.watermark is None and Watermark.applies(self.intake):
            self.watermark = Watermark(db, self.table, existing, self.intake)
            self.target = replace(self.target, unsettled=self.watermark.unsettled)
        if not self.intake.schema.columns and existing is None:
            log.info("The source had no rows and no columns, so %s was not created.", self.table)
            return
        plan = self._plan(existing)
        key = matching_key(plan, self.intake)
        if not options.preoperator:
            self._prepare()
        elif db.ddl_commits and (plan.added or plan.widened) and not self.has_altered:
            # ALTER would commit what the preoperator did, so that is undone and done again after.
            db.execute("ROLLBACK")
            plan.alter()
            self.has_altered = True
            raise _StartOver

        if self.tracks_columns:
            self.filled = FilledColumns(self.state, plan, self.intake)
        is_plain = not key and not options.incremental_key
        if is_plain and existing and options.replaces and db.can_refill(self.table):
            self._refill(plan)
        elif is_plain and self._can_write_directly(plan):
            self._write_directly(plan)
        else:
            self._stage_and_apply(plan, key, cleanup)
        if self.filled:
            self.filled.save()
        if self.receipt:
            self.state.put_dated(RECEIPT, self.receipt, {"rows": self.intake.stats.rows_written})
        db.advance_sequences(self.table, plan.columns)
        db.commit()

    def _refill(self, plan: Plan) -> None:
        # The rows wait on disk, because readers are locked out while they are written.
        with closing(BatchFile()) as batches:
            self._move(plan, [batches.add_all])
            with self._changing(plan):
                self.db.refill(self.table, plan.written, iter(batches))

    def _write_directly(self, plan: Plan) -> None:
        def write(batches: Iterator[Any]) -> None:
            self.db.write(self.db.session, self.target.sql, plan.written, batches)

        with self._changing(plan):
            self._move(plan, [write])

    def _stage_and_apply(self, plan: Plan, key: list[Column], cleanup: ExitStack) -> None:
        db, options = self.db, self.options
        # Other connections could not see what a preoperator has made.
        writers = 1 if options.preoperator else options.destination_parallelism
        load = f"{getattr(self.intake.source, 'identity', '')} {options.interval}"
        stage = Stage(db, self.table, plan.written, writers, load)
        cleanup.callback(self._drop, stage)
        stage.create()
        self._fill(plan, stage)

        newness = incremental_key(plan, self.intake)
        db.finish_stage(stage)
        rows = StagedRows(db, stage.sql, plan.columns, key, newness)
        if plan.existing and not key:
            # SQLite and MySQL would number such a row instead.
            rows.refuse_nulls([c for c in plan.columns if c.name in plan.existing.primary_key])
        moved = None
        if self.filled and newness and not key:
            moved = self._check_moves(plan, rows, newness, cleanup)
        with self._changing(plan) as is_new:
            if is_new:
                db.insert(self.table, plan.columns, rows.select)
            elif options.replaces:
                strategies.replace(rows, self.target)
            else:
                rows.refuse_lookalikes(self.table)
                if self.filled and self.filled.gone:
                    rows.add_nulls(self.table, self.filled.gone)
                strategies.STRATEGIES[str(options.strategy)](rows, self.target)
        if moved:
            moved.save()
        if self.watermark and newness:
            self.watermark.advance(stage.sql, newness, plan.columns)

    def _check_moves(
        self, plan: Plan, rows: StagedRows, newness: Column, cleanup: ExitStack
    ) -> MovedRows:
        assert self.filled
        self._lock()  # First, or another load could add rows that are newer than these keys.
        has_run = self.filled.has_run_before and newness not in plan.added
        moved = MovedRows(rows, self.target, self.intake, has_run)
        if not self.options.immutable_key:
            written = plan.written[plan.columns.index(newness)]
            keys = Stage(self.db, self.table, [written], load=f"keys {rows.stage}")
            cleanup.callback(self._drop, keys)
            moved.refuse(keys)
        return moved

    def _fill(self, plan: Plan, stage: Stage) -> None:
        self._move(plan, stage.writers)

    @contextmanager
    def _changing(self, plan: Plan) -> Iterator[bool]:
        """Lock the table and give it the planned columns. Yields whether it is new."""
        self._lock()
        current = self._plan(self._describe())
        if list(map(_storage, current.columns)) != list(map(_storage, plan.columns)):
            raise _StartOver
        if current.existing is None:
            with self.db.creating(self.table, current.schema):
                self.state.start_over()
                yield True
        else:
            current.alter()
            if self.options.replaces:
                self.state.start_over()
            yield False

    def _move(self, plan: Plan, writers: Sequence[Callable[[Iterator[Any]], None]]) -> None:
        db, intake, columns = self.db, self.intake, plan.written

        def is_widenable(error: Exception) -> bool:
            if not isinstance(error, Misfit) or error.remedy:
                return False
            return intake.renamed(error.column or "") in plan.widenable

        sink = Sink(
            columns=columns,
            writers=writers,
            encode=lambda batch: db.encode(batch, columns),
            check=plan.check,
            native=plan.is_verbatim,
            interrupt=db.interrupt,
        )
        try:
            intake.write(sink, fatal=is_widenable)
        except Misfit as misfit:
            name = intake.renamed(misfit.column or "")
            if is_widenable(misfit):
                log.info("The column %r is too narrow; starting over to widen it.", name)
                self.widen.add(name)
                self.has_altered = False
                raise _StartOver from None
            misfit.remedy = misfit.remedy or plan.remedy(name, misfit.column or "")
            raise
        finally:
            # Its snapshot may hold a lock that the load needs, and a failed move cuts its session.
            if isinstance(intake.source, SqlSource):
                intake.source.close()

    def _describe(self) -> Schema | None:
        db, options = self.db, self.options
        existing = db.describe(self.table)
        if existing is None:
            return None
        if options.strategy is None:
            raise ConfigError(
                f"The table {str(self.table)!r} already exists in {db.name}."
                f" Choose a strategy: {STRATEGY_LIST}."
            )
        db.check_target(self.table)
        if options.strategy != "append" or options.incremental_key or options.replaces:
            db.check_editable(self.table)
        if options.replaces or options.strategy == "delete+insert":
            strategies.refuse_cascade(self.target, deletes_all=options.replaces)
        return existing

    def _plan(self, existing: Schema | None) -> Plan:
        incoming = self.intake.schema
        if not incoming.columns and existing:
            # No rows came. The strategy still runs, since it may have rows to delete.
            columns = tuple(column for column in existing.columns if not column.generated)
            key = tuple(map(self.intake.renamed, as_list(self.options.primary_key)))
            incoming = Schema(columns, key, existing.system)
        return Plan(
            self.db,
            self.table,
            incoming,
            existing,
            evolve=self.options.schema_contract == "evolve",
            trusted=self.intake.is_untouched,
            widen=self.widen,
        )

    def _can_write_directly(self, plan: Plan) -> bool:
        db = self.db
        if not db.writes_directly or (
            self.options.destination_parallelism > 1 and db.shares_stages
        ):
            return False
        if plan.existing is None:
            return not db.ddl_commits
        # ALTER TABLE would keep readers out for as long as the source takes.
        return not (self.options.replaces or plan.added or plan.widened)

    def _prepare(self) -> None:
        """Do what commits by itself, before the load's transaction starts."""
        self.db.prepare_schema(self.table)
        if self.receipt or Watermark.applies(self.intake):
            self.state.prepare()
        elif self.tracks_columns and not self.state.is_writable():
            log.warning(
                "This role may not use _ferry_state, so a column that %s stops getting from its"
                " source keeps its old values. See Rights, under Guarantees and limits.",
                self.table,
            )
            self.tracks_columns = False

    def _lock(self) -> None:
        if not self.is_locked:
            self.db.begin([self.table])
            self.is_locked = True
            self._check_receipt()

    def _check_receipt(self) -> None:
        entry = self.receipt and self.state.get(RECEIPT, self.receipt)
        if entry and self.db.describe(self.table):
            raise _AlreadyDone(entry["rows"])

    def _drop(self, stage: Stage) -> None:
        try:
            self.db.drop_stage(stage)
        except Exception:  # The load's own outcome matters more.
            log.warning("Could not drop %s. A later load will.", stage.name)

    def _refuse_self_copy(self) -> None:
        source = self.intake.source
        if not isinstance(source, SqlSource) or source.db.location != self.db.location:
            return
        if source.table and source.db.resolve(source.table) == self.table:
            raise ConfigError(
                f"The source and the destination are both {self.table} in {self.db.name}."
                " Give destination_table."
            )


def _storage(column: Column) -> tuple[str, str | None]:
    return column.name, column.native
