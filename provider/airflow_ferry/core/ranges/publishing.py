"""The last step: an ordinary load, whose rows are already in the destination."""

from __future__ import annotations

import logging
from functools import partial

from airflow_ferry.core.ranges.catching_up import CaughtUp, catch_up, widened
from airflow_ferry.core.ranges.staging import Manifest, StagedRanges
from airflow_ferry.core.ranges.step import divisible_source, follow_plan, shape
from airflow_ferry.core.tables.load.columns import ColumnMatch
from airflow_ferry.core.tables.load.full_schema import finish_building
from airflow_ferry.core.tables.load.rows import PipelineRows
from airflow_ferry.core.tables.load.table_load import TableLoad
from airflow_ferry.core.tables.load.watermark import Mark
from airflow_ferry.core.tables.options import as_list
from airflow_ferry.core.tables.state import RECEIPT, StateKey
from airflow_ferry.core.tables.store import commit

log = logging.getLogger(__name__)


def publish_ranges(load: TableLoad, staging_id: str) -> None:
    """Bring the staged ranges up to date, apply them in one commit, and drop them.

    If they are gone, or no longer fit the table, it reads the source itself, as any load does.
    """
    divisible_source(load)
    # With any strategy, a retry must know that its staging is gone because it was published.
    # An append is not repeated even for a new plan, until the caller gives a new id.
    if load.options.load_id and not load.options.is_append:
        load.receipt = StateKey(RECEIPT, f"{load.options.load_id}/{staging_id}")
    staged = follow_plan(load, staging_id, to_stage=False)
    if not load.retrying(load.is_done):
        caught_up = catch_up(load, staging_id)
        load.widen |= widened(caught_up.receipts)
        load.retrying(partial(_publish, load, staged, caught_up))
    elif load.options.full_schema:
        load.retrying(partial(finish_building, load.store, [load.full_schema]))
    staged.drop()


def _publish(load: TableLoad, staged: StagedRanges, caught_up: CaughtUp) -> None:
    store = load.store
    load.prepare()
    store.lock([staged.target, *staged.stage_names()])
    if load.is_done():
        return
    for script in as_list(load.options.preoperator):
        store.run_sql(script)
    existing = load.describe()
    load.read_watermark(existing)
    match = load.match(existing)
    commit(store, [load.change(match, _stage_or_rows(load, match, staged, caught_up))])


def _stage_or_rows(
    load: TableLoad, match: ColumnMatch, staged: StagedRanges, caught_up: CaughtUp
) -> object:
    """One stage for all the ranges, if each is as its receipt says. Or else the source's rows."""
    rows, stats = PipelineRows(load.pipeline, match), load.pipeline.stats
    manifest, receipts = staged.manifest(), staged.receipts()
    flaw = caught_up.flaw or staged.flaw(receipts, shape(load, match))
    if not flaw and receipts != caught_up.receipts:
        flaw = "were copied again while this task checked them"
    if flaw or manifest is None:
        log.warning("The staged ranges %s. This task copies the whole table by itself.", flaw)
        return rows

    stats.rows_read = stats.rows_written = sum(receipt.rows for receipt in receipts.values())
    if load.watermark:
        load.watermark.reached = _reached(manifest, load.watermark.reached)
    divisible_source(load).release()
    return staged.stages.combine(staged.target, staged.stage_names(), rows)


def _reached(manifest: Manifest, now: Mark | None) -> Mark | None:
    """The plan's watermark, because the source's highest key by now may be in no range."""
    planned = Mark.from_json(manifest.reached) if manifest.reached else None
    # If the source was reloaded with lower keys, the plan's would hide the rows still to come.
    return planned if planned and now and now.highest >= planned.highest else None  # type: ignore[operator]
