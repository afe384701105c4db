"""The last step: an ordinary load, whose rows are already in the destination."""

from __future__ import annotations

import logging
from contextlib import ExitStack, closing

from airflow_ferry.core.errors import FerryError
from airflow_ferry.core.tables.copy import DestinationEnd
from airflow_ferry.core.tables.intake import Intake
from airflow_ferry.core.tables.names import TableName
from airflow_ferry.core.tables.ranges.staging import Receipt
from airflow_ferry.core.tables.ranges.step import RangedLoad, Step, from_stored
from airflow_ferry.core.tables.schema import Column
from airflow_ferry.core.tables.source import Part
from airflow_ferry.core.tables.sql.plan import Plan
from airflow_ferry.core.tables.sql.stage import Stage

log = logging.getLogger(__name__)

_VIEW = "pg_temp._ferry_ranges"


class PublishRanges(Step):
    """Applies the staged ranges in one transaction, and then drops them.

    If they are gone, or no longer fit the table, it reads the source itself, as any load does.
    """

    def __init__(self, destination: DestinationEnd, staging_id: str) -> None:
        super().__init__(destination)
        self.staging_id = staging_id

    def load(self, table: TableName, intake: Intake) -> None:
        publishing = _Publishing(self, table, intake)
        publishing.run()
        publishing.staging.drop()


class _Publishing(RangedLoad):
    def __init__(self, step: PublishRanges, table: TableName, intake: Intake) -> None:
        super().__init__(step.db, table, intake, step.staging_id)
        # With any strategy, a retry must know that its staging is gone because it was published.
        # An append is not repeated even for a new plan, until the caller gives a new id.
        load_id, is_append = self.options.load_id, self.options.strategy == "append"
        self.receipt = load_id if is_append else load_id and f"{load_id}/{step.staging_id}"
        self.widen = {name for r in self.staging.receipts().values() for name in r.widen}
        self.ready: list[str] = []
        """The ranges' tables as SQL, if they hold the rows to publish."""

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
        names, selects = self.db.name_list(plan.columns), self._selects(plan)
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
        if manifest is None:
            return _do_without("were published before, or dropped as abandoned")
        if missing := [str(index) for index in manifest.indexes if index not in receipts]:
            raise FerryError(
                f"{self.table} is unchanged, because these ranges have not been copied:"
                f" {', '.join(missing)}. Clear their tasks, and then this one."
            )
        if {receipt.shape for receipt in receipts.values()} != {self.shape(plan)}:
            return _do_without("do not all have the present arguments and column types")
        if not all(self._is_whole(index, receipt) for index, receipt in receipts.items()):
            return _do_without("have lost rows, as they do when PostgreSQL crashes")

        self.ready = [self.db.qualified(table) for table in self.staging.tables()]
        stats = self.intake.stats
        stats.rows_read = stats.rows_written = sum(receipt.rows for receipt in receipts.values())
        if self.watermark:  # The source's highest key by now may be in no range.
            self.watermark.highest = from_stored(manifest.highest)
        self.source.close()
        return True

    def _is_whole(self, index: int, receipt: Receipt) -> bool:
        db, table = self.db, self.staging.table(index)
        count = f"SELECT COUNT(*) FROM {db.qualified(table)}"
        return db.describe(table) is not None and db.execute(count) == [(receipt.rows,)]

    def _staged_batches(self, plan: Plan) -> Part:
        """COPY FREEZE takes its rows from the client, so they make a round trip."""
        union = " UNION ALL ".join(self._selects(plan))
        return self.db.source_class(self.db, str(self.table), None).fetch(union, plan.written, True)

    def _selects(self, plan: Plan) -> list[str]:
        return [f"SELECT {self.db.name_list(plan.columns)} FROM {table}" for table in self.ready]


def _do_without(reason: str) -> bool:
    log.warning("The staged ranges %s. This task copies the whole table by itself.", reason)
    return False
