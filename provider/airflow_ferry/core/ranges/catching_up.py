"""Before they are published, the staged rows are made those that the source has at one moment.

Each range was read at a moment of its own, so a row whose split key changed may be in two ranges or
in none. Nothing but its values tells such a row, since its primary key may be what changed.
"""

from __future__ import annotations

import logging
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial

from airflow_ferry.core.ranges.dialects import DIALECTS
from airflow_ferry.core.ranges.fingerprints import FINGERPRINT, SOURCE, Comparison
from airflow_ferry.core.ranges.staging import Receipt
from airflow_ferry.core.ranges.step import StagingLoad
from airflow_ferry.core.sql.database import Database
from airflow_ferry.core.tables.load.columns import Plan
from airflow_ferry.core.tables.load.pipeline import Pipeline
from airflow_ferry.core.tables.load.reading import as_read, read
from airflow_ferry.core.tables.names import TableName

log = logging.getLogger(__name__)

MOST_CHANGES = 500_000
"""Their fingerprints go in one statement, which MariaDB limits to 16 MB by default."""


class CatchingUp(StagingLoad):
    def __init__(self, db: Database, table: TableName, pipeline: Pipeline, staging_id: str) -> None:
        super().__init__(db, table, pipeline, staging_id)
        self.receipts: dict[int, Receipt] = {}
        """Those of the ranges, once they have caught up."""
        self.flaw: str | None = None
        """Or else, why they cannot."""

    def _try(self, cleanup: ExitStack) -> None:
        cleanup.callback(self.source.close)
        self.db.begin(self.staging.tables())
        receipts = self.staging.receipts()
        self.widen |= {name for receipt in receipts.values() for name in receipt.widen}
        self.source.where = ""
        plan = self._plan(self._describe())
        self.flaw = self.flaw_in(receipts, plan) or self._catch_up(receipts, plan)
        if not self.flaw:
            self.db.commit()
            self.receipts = receipts

    def _catch_up(self, receipts: dict[int, Receipt], plan: Plan) -> str | None:
        db, source = self.db, self.source
        source.hold_snapshot()
        stale = self._compare(receipts)
        if stale is None:
            return f"differ from the source in over {MOST_CHANGES:,} rows"
        new = stale.pop(SOURCE, [])

        for index, numbers in stale.items():
            is_stale = DIALECTS[db.system].is_among(db.dialect.quote(FINGERPRINT.name), numbers)
            db.execute(
                f"DELETE FROM {db.dialect.qualified(self.staging.table(index))} WHERE {is_stale}"
            )
            receipts[index] = replace(receipts[index], rows=receipts[index].rows - len(numbers))
        if new:
            source.where = DIALECTS[source.db.system].is_among(source.fingerprint, new)
            first = db.dialect.qualified(self.staging.table(0))
            self._move(plan, [partial(db.write, db.session, first, plan.written)])
            if self.pipeline.stats.rows_written != len(new):
                return "cannot be matched with a source that gives other rows each time"
            receipts[0] = replace(receipts[0], rows=receipts[0].rows + len(new))
        for index, receipt in receipts.items():
            self.staging.put_receipt(index, receipt)
        log.info(
            "%s staged rows were out of date, and %s rows were read again.",
            f"{sum(map(len, stale.values())):,}",
            f"{len(new):,}",
        )
        return None

    def _compare(self, receipts: dict[int, Receipt]) -> dict[int, list[int]] | None:
        db, pipeline, source = self.db, self.pipeline, self.source
        window = pipeline.window(source) if pipeline.bounds else None
        columns = [FINGERPRINT]
        if window:  # A key that was given another type is filtered here, not in the source.
            columns.append(as_read(source.key_column(window.key.name), window.key))
        staged = sum(receipt.rows for receipt in receipts.values())
        with closing(Comparison(staged, pipeline.stop)) as comparison:
            with closing(read(source, columns, window, readers=1)) as rows:
                comparison.add(SOURCE, rows)
            for index in receipts:
                table = db.source_class(db, str(self.staging.table(index)), None)
                with closing(read(table, [FINGERPRINT], None, readers=1)) as rows:
                    comparison.add(index, rows)
            return comparison.differences(MOST_CHANGES)
