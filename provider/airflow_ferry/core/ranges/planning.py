"""The first step: check the load, divide its rows, and clear what abandoned loads left."""

from __future__ import annotations

import logging
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from datetime import timedelta
from functools import partial

from airflow_ferry.core.interval import to_stored
from airflow_ferry.core.ranges.cuts import find_cuts, key_column
from airflow_ferry.core.ranges.staging import KeyRange, Manifest, Staging
from airflow_ferry.core.ranges.step import RangedLoad, Step
from airflow_ferry.core.tables.copy import DestinationEnd
from airflow_ferry.core.tables.load.columns import Plan
from airflow_ferry.core.tables.load.filled import FilledColumns
from airflow_ferry.core.tables.load.keys import matching_key
from airflow_ferry.core.tables.load.pipeline import Pipeline
from airflow_ferry.core.tables.load.watermark import Watermark
from airflow_ferry.core.tables.names import TableName
from airflow_ferry.core.tables.options import as_list
from airflow_ferry.core.tables.window import as_key
from airflow_ferry.core.values.types import digits, is_exact_number

log = logging.getLogger(__name__)


class PlanRanges(Step):
    """Leaves the ranges in `key_ranges`. There are fewer than asked for if the keys are few.

    :param staging_id: a new UUID.
    :param supersedes: the staging of an earlier plan for the same work, which is dropped.
    :param keep: how long the staging is kept after its last range, if it is never published.
    :param owner: says whose load this is, to the `is_running` of later plans.
    :param is_running: whether an owner may yet publish, however long it has been idle.
    """

    def __init__(
        self,
        destination: DestinationEnd,
        staging_id: str,
        *,
        ranges: int,
        keep: timedelta,
        split_key: str | None = None,
        supersedes: str | None = None,
        owner: Mapping[str, str] | None = None,
        is_running: Callable[[dict[str, str]], bool] = lambda owner: False,
    ) -> None:
        super().__init__(destination)
        self.staging_id, self.supersedes = staging_id, supersedes
        self.ranges, self.split_key = ranges, split_key
        self.keep, self.owner, self.is_running = keep, dict(owner or {}), is_running
        self.key_ranges: list[KeyRange] = []

    def load(self, table: TableName, pipeline: Pipeline) -> None:
        _Planning(self, table, pipeline).run()


class _Planning(RangedLoad):
    def __init__(self, step: PlanRanges, table: TableName, pipeline: Pipeline) -> None:
        super().__init__(step.db, table, pipeline, step.staging_id)
        self.step = step

    def _try(self, cleanup: ExitStack) -> None:
        db, step, pipeline = self.db, self.step, self.pipeline
        key = key_column(self.source, step.split_key, as_list(self.options.primary_key))
        existing = self._describe()
        watermark = Watermark.applies(pipeline) and Watermark(db, self.table, existing, pipeline)
        self._measure(self._plan(existing))
        # What publishing would refuse is refused before the work.
        plan = self._plan(existing)
        matching_key(plan, pipeline)
        self._prepare()
        self.state.prepare()
        if self.tracks_columns:
            FilledColumns(self.state, plan, pipeline)
        self._clean_up()

        cuts, rows = find_cuts(self.source, key, self._wanted_rows(), step.ranges)
        manifest = Manifest(
            key=key.name,
            cuts=cuts,
            start=to_stored(pipeline.bounds.start) if watermark and pipeline.bounds else None,
            reached=watermark.reached.to_json() if watermark and watermark.reached else None,
            owner=step.owner,
            planned_at=time.time(),
            keep_seconds=step.keep.total_seconds(),
            digits={name: list(each) for name, each in pipeline.survey.known.items()},
            widen=sorted(self.widen),
        )
        with db.transaction(self.staging.name):
            self.staging.put_manifest(manifest)
        count = len(manifest.indexes)
        step.key_ranges = [KeyRange(step.staging_id, n, rows // count) for n in manifest.indexes]
        log.info("Divided %s rows by %r into %d ranges.", f"{rows:,}", key.name, count)

    def _measure(self, plan: Plan) -> None:
        """Choose the decimals for all ranges, where the source's type does not say which."""
        for given, column in zip(plan.incoming.columns, plan.columns, strict=True):
            if given.unbounded and given.measure and is_exact_number(column.type):
                needed, (whole, scale) = given.measure(), digits(column.type)
                if needed.whole > whole or needed.scale > scale:
                    self.widen.add(given.name)

    def _wanted_rows(self) -> str:
        """The condition for the load's window, where the source can apply it."""
        if not self.pipeline.bounds:
            return ""
        window = self.pipeline.window(self.source)
        is_retyped = as_key(self.source.key_column(window.key.name)).type != window.key.type
        return "" if is_retyped else self.source.condition(window)

    def _clean_up(self) -> None:
        if self.step.supersedes:
            Staging(self.db, self.table, self.step.supersedes).drop()
        for staging in Staging.all_beside(self.db, self.table):
            staging.drop(partial(self._is_abandoned, staging))

    def _is_abandoned(self, staging: Staging, manifest: Manifest) -> bool:
        is_old = time.time() > staging.kept_until(manifest)
        return is_old and not self.step.is_running(manifest.owner)
