"""The second step, once for each range: stage its rows, and commit them with a receipt."""

from __future__ import annotations

import logging
import time

from airflow_ferry.core.ranges.staging import KeyRange, Receipt
from airflow_ferry.core.ranges.step import divisible_source, follow_plan, match_for_stages, shape
from airflow_ferry.core.tables.load.rows import PipelineRows
from airflow_ferry.core.tables.load.table_load import TableLoad

log = logging.getLogger(__name__)


def copy_range(load: TableLoad, key_range: KeyRange) -> None:
    """With the `load_id` of its receipt it does nothing. With another, it reads the range anew."""
    source, pipeline, load_id = divisible_source(load), load.pipeline, load.options.load_id
    staged, index = follow_plan(load, key_range.staging, to_stage=True), key_range.index

    def stage() -> None:
        match = match_for_stages(load)
        load.store.lock([name := staged.stage_name(index)])
        manifest, receipt = staged.manifest(), staged.receipt(index)
        if manifest is None:
            log.warning("This plan was published or dropped. Clear the plan task for a new one.")
            return
        if receipt and load_id and receipt.load_id == load_id:
            log.info("An earlier try has already staged this range.")
            pipeline.stats.rows_read = pipeline.stats.rows_written = receipt.rows
            return
        source.keep_range(source.describe().column(manifest.key, "split_key"), manifest.cuts, index)
        staged.stages.create(name, PipelineRows(pipeline, match))
        rows, widen = pipeline.stats.rows_written, sorted(load.widen)
        receipt = Receipt(load_id, rows, shape(load, match), widen, time.time())
        staged.commit_receipts({index: receipt})

    load.retrying(stage)
