"""The last step: an ordinary load, whose rows are already in the destination."""

from __future__ import annotations

import logging
from contextlib import ExitStack, closing

from airflow_ferry.core.ranges.catching_up import CatchingUp
from airflow_ferry.core.ranges.staging import Manifest
from airflow_ferry.core.ranges.step import RangedLoad, Step
from airflow_ferry.core.sql.stage import Stage
from airflow_ferry.core.tables.copy import DestinationEnd
from airflow_ferry.core.tables.load.columns import Plan
from airflow_ferry.core.tables.load.pipeline import Pipeline
from airflow_ferry.core.tables.load.watermark import Mark
from airflow_ferry.core.tables.names import TableName
from airflow_ferry.core.tables.schema import Column
from airflow_ferry.core.tables.source import Part

log = logging.getLogger(__name__)

_VIEW = "pg_temp._ferry_ranges"


class PublishRanges(Step):
    """Brings the staged ranges up to date, applies them in one transaction, and drops them.

    If they are gone, or no longer fit the table, it reads the source itself, as any load does.
    """

    def __init__(self, destination: DestinationEnd, staging_id: str) -> None:
        super().__init__(destination)
        self.staging_id = staging_id

    def load(self, table: TableName, pipeline: Pipeline) -> None:
        publishing = _Publishing(self, table, pipeline)
        publishing.run()
        publishing.staging.drop()


class _Publishing(RangedLoad):
    def __init__(self, step: PublishRanges, table: TableName, pipeline: Pipeline) -> None:
        super().__init__(step.db, table, pipeline, step.staging_id)
        # With any strategy, a retry must know that its staging is gone because it was published.
        # An append is not repeated even for a new plan, until the caller gives a new id.
        load_id, is_append = self.options.load_id, self.options.strategy == "append"
        self.receipt = load_id if is_append else load_id and f"{load_id}/{step.staging_id}"
        self.widen |= {name for r in self.staging.receipts().values() for name in r.widen}
        self.ready: list[str] = []
        """The ranges' tables as SQL, if they hold the rows to publish."""
        own = Pipeline(self.source, self.options, pipeline.stop)  # It reads other columns and rows.
        self.catching_up = CatchingUp(step.db, table, own, step.staging_id)

    def _try(self, cleanup: ExitStack) -> None:
        if not (self.catching_up.receipts or self.catching_up.flaw):
            self.catching_up.run()
        super()._try(cleanup)

    def _lock(self) -> None:
        if not self.is_locked:
            self.db.begin([self.table, *self.staging.tables()])
            self.is_locked = True
            self._check_receipt()

    def _can_write_directly(self, plan: Plan) -> bool:
        return False

    def _refill(self, plan: Plan) -> None:
        if not self._take_ranges(plan):
            super()._refill(plan)
            return
        with self._changing(plan), closing(self._staged_batches(plan)) as batches:
            self.db.refill(self.table, plan.written, batches)

    def _stage_and_apply(self, plan: Plan, key: list[Column], cleanup: ExitStack) -> None:
        self._take_ranges(plan)
        super()._stage_and_apply(plan, key, cleanup)
        if self.db.system == "postgres":
            self.db.execute(f"DROP VIEW IF EXISTS {_VIEW}")

    def _fill(self, plan: Plan, stage: Stage) -> None:
        if not self.ready:
            super()._fill(plan, stage)
            return
        names, selects = self.db.dialect.name_list(plan.columns), self._selects(plan)
        if self.db.system == "postgres":
            self.db.execute(f"CREATE VIEW {_VIEW} AS {' UNION ALL '.join(selects)}")
            stage.sql = _VIEW
        else:  # MySQL's UNION changes types, and copies the rows for each statement that reads it.
            for select in selects:
                self.db.execute(f"INSERT INTO {stage.sql} ({names}) {select}")

    def _take_ranges(self, plan: Plan) -> bool:
        """Lock the ranges and check each against its receipt. Returns whether they can be used."""
        self._lock()
        self.ready = []
        manifest, receipts = self.staging.manifest(), self.staging.receipts()
        flaw = self.catching_up.flaw or self.flaw_in(receipts, plan)
        if not flaw and receipts != self.catching_up.receipts:
            flaw = "were copied again while this task checked them"
        if flaw or manifest is None:
            log.warning("The staged ranges %s. This task copies the whole table by itself.", flaw)
            return False

        self.ready = [self.db.dialect.qualified(table) for table in self.staging.tables()]
        stats = self.pipeline.stats
        stats.rows_read = stats.rows_written = sum(receipt.rows for receipt in receipts.values())
        if self.watermark:
            self.watermark.reached = _reached(manifest, self.watermark.reached)
        self.source.close()
        return True

    def _staged_batches(self, plan: Plan) -> Part:
        """COPY FREEZE takes its rows from the client, so they make a round trip."""
        union = " UNION ALL ".join(self._selects(plan))
        return self.db.source_class(self.db, str(self.table), None).fetch(union, plan.written, True)

    def _selects(self, plan: Plan) -> list[str]:
        return [
            f"SELECT {self.db.dialect.name_list(plan.columns)} FROM {table}" for table in self.ready
        ]


def _reached(manifest: Manifest, now: Mark | None) -> Mark | None:
    """The plan's watermark, because the source's highest key by now may be in no range."""
    planned = Mark.from_json(manifest.reached) if manifest.reached else None
    # If the source was reloaded with lower keys, the plan's would hide the rows still to come.
    return planned if planned and now and now.highest >= planned.highest else None  # type: ignore[operator]
