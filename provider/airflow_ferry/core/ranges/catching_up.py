"""Before they are published, the staged rows are made those that the source has at one moment.

Each range was read at a moment of its own, so a row whose split key changed may be in two ranges or
in none. Nothing but its values tells such a row, since its primary key may be what changed.
"""

from __future__ import annotations

import logging
from contextlib import closing
from dataclasses import dataclass, replace

from airflow_ferry.core.ranges.staging import Receipt, StagedRanges
from airflow_ferry.core.ranges.step import divisible_source, follow_plan, match_for_stages, shape
from airflow_ferry.core.sql.divisible import FINGERPRINT
from airflow_ferry.core.tables.fingerprints import MOST_CHANGES, SOURCE, Comparison
from airflow_ferry.core.tables.load.columns import ColumnMatch
from airflow_ferry.core.tables.load.parts import PartsSource
from airflow_ferry.core.tables.load.pipeline import Pipeline
from airflow_ferry.core.tables.load.reading import as_read, read
from airflow_ferry.core.tables.load.rows import PipelineRows
from airflow_ferry.core.tables.load.table_load import TableLoad

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class CaughtUp:
    receipts: dict[int, Receipt]
    flaw: str | None
    """Why the ranges could not catch up, if so."""


def catch_up(publishing: TableLoad, staging_id: str) -> CaughtUp:
    """It reads other columns and rows than the load that publishes, so it has one of its own."""
    source = divisible_source(publishing).reopened()
    pipeline = Pipeline(source, publishing.options, publishing.pipeline.stop)
    load = TableLoad(publishing.store, pipeline)
    staged = follow_plan(load, staging_id, to_stage=True)

    def attempt() -> CaughtUp:
        with closing(source):
            load.store.lock(staged.stage_names())
            receipts = staged.receipts()
            load.widen |= widened(receipts)
            source.keep_all()
            match = match_for_stages(load)
            flaw = staged.flaw(receipts, shape(load, match))
            return CaughtUp(receipts, flaw or _update(load, match, staged, receipts))

    return load.retrying(attempt)


def widened(receipts: dict[int, Receipt]) -> set[str]:
    return {name for receipt in receipts.values() for name in receipt.widen}


def _update(
    load: TableLoad, match: ColumnMatch, staged: StagedRanges, receipts: dict[int, Receipt]
) -> str | None:
    """Bring the stages and their receipts up to date, or return why that cannot be done."""
    source = divisible_source(load)
    source.hold_snapshot()
    stale = _compare(load, staged, receipts)
    if stale is None:
        return f"differ from the source in over {MOST_CHANGES:,} rows"
    new = stale.pop(SOURCE, [])

    for index, numbers in stale.items():
        staged.stages.delete(staged.stage_name(index), FINGERPRINT, numbers)
        receipts[index] = replace(receipts[index], rows=receipts[index].rows - len(numbers))
    if new:
        source.keep_fingerprints(new)
        staged.stages.add(staged.stage_name(0), PipelineRows(load.pipeline, match))
        if load.pipeline.stats.rows_written != len(new):
            return "cannot be matched with a source that gives other rows each time"
        receipts[0] = replace(receipts[0], rows=receipts[0].rows + len(new))
    staged.commit_receipts(receipts)
    log.info(
        "%s staged rows were out of date, and %s rows were read again.",
        f"{sum(map(len, stale.values())):,}",
        f"{len(new):,}",
    )
    return None


def _compare(
    load: TableLoad, staged: StagedRanges, receipts: dict[int, Receipt]
) -> dict[int, list[int]] | None:
    source, pipeline = divisible_source(load), load.pipeline
    window = pipeline.window(source) if pipeline.bounds else None
    columns = [FINGERPRINT]
    if window:  # A key that was given another type is filtered here, not in the source.
        columns.append(as_read(source.key_column(window.key.name), window.key))
    count = sum(receipt.rows for receipt in receipts.values())
    with closing(Comparison(count, pipeline.stop)) as comparison:
        with closing(read(source, columns, window, readers=1)) as rows:
            comparison.add(SOURCE, rows)
        for index in receipts:
            part = staged.stages.read(staged.stage_name(index), [FINGERPRINT])
            with closing(PartsSource([part], load.store.interrupt)) as rows:
                comparison.add(index, rows)
        return comparison.differences(MOST_CHANGES)
