"""The second step, once for each range: stage its rows, and commit them with a receipt."""

from __future__ import annotations

import logging
import time
from contextlib import ExitStack
from functools import partial

from airflow_ferry.core.ranges.cuts import in_range
from airflow_ferry.core.ranges.staging import KeyRange, Receipt
from airflow_ferry.core.ranges.step import StagingLoad, Step
from airflow_ferry.core.sql.stage import Stage
from airflow_ferry.core.tables.copy import DestinationEnd
from airflow_ferry.core.tables.load.pipeline import Pipeline
from airflow_ferry.core.tables.names import TableName

log = logging.getLogger(__name__)


class CopyRange(Step):
    """With the `load_id` of its receipt it does nothing. With another, it reads the range anew."""

    def __init__(self, destination: DestinationEnd, key_range: KeyRange) -> None:
        super().__init__(destination)
        self.key_range = key_range

    def load(self, table: TableName, pipeline: Pipeline) -> None:
        _Copying(self, table, pipeline).run()


class _Copying(StagingLoad):
    def __init__(self, step: CopyRange, table: TableName, pipeline: Pipeline) -> None:
        super().__init__(step.db, table, pipeline, step.key_range.staging)
        self.index = step.key_range.index

    def _try(self, cleanup: ExitStack) -> None:
        db, pipeline, load_id = self.db, self.pipeline, self.options.load_id
        plan = self._plan(self._describe())
        stage = Stage(db, self.table, plan.written)
        stage.name, stage.shared = self.staging.table(self.index), True

        db.begin([stage.name])
        manifest, receipt = self.staging.manifest(), self.staging.receipt(self.index)
        if manifest is None:
            log.warning("This plan was published or dropped. Clear the plan task for a new one.")
            return
        if receipt and load_id and receipt.load_id == load_id:
            log.info("An earlier try has already staged this range.")
            pipeline.stats.rows_read = pipeline.stats.rows_written = receipt.rows
            return

        key = self.source.describe().column(manifest.key, "split_key")
        self.source.where = in_range(self.source, key, manifest.cuts, self.index)

        db.execute(f"DROP TABLE IF EXISTS {db.dialect.qualified(stage.name)}")
        stage.create()
        self._move(plan, [partial(db.write, db.session, stage.sql, plan.written)])
        db.finish_stage(stage)
        rows, widen = pipeline.stats.rows_written, sorted(self.widen)
        receipt = Receipt(load_id, rows, self.shape(plan), widen, time.time())
        self.staging.put_receipt(self.index, receipt)
        db.commit()
