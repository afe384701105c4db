"""The first step: check the load, divide its rows, and clear what abandoned loads left."""

from __future__ import annotations

import logging
import time
from collections.abc import Callable, Mapping
from datetime import timedelta
from functools import partial
from uuid import uuid4

from airflow_ferry.core.interval import to_stored
from airflow_ferry.core.ranges.cuts import find_cuts, key_column
from airflow_ferry.core.ranges.staging import KeyRange, Manifest, StagedRanges
from airflow_ferry.core.ranges.step import divisible_source
from airflow_ferry.core.sql.divisible import DivisibleSource
from airflow_ferry.core.tables.load.columns import ColumnMatch
from airflow_ferry.core.tables.load.pipeline import Pipeline
from airflow_ferry.core.tables.load.table_load import TableLoad
from airflow_ferry.core.tables.names import TableName
from airflow_ferry.core.tables.options import as_list
from airflow_ferry.core.tables.window import Window, as_key
from airflow_ferry.core.values.types import digits, is_exact_number

log = logging.getLogger(__name__)


def plan_ranges(
    load: TableLoad,
    *,
    ranges: int,
    keep: timedelta,
    split_key: str | None = None,
    supersedes: str | None = None,
    owner: Mapping[str, str] | None = None,
    is_running: Callable[[dict[str, str]], bool] = lambda owner: False,
) -> list[KeyRange]:
    """Return the ranges. There are fewer than asked for if the keys are few.

    :param keep: how long the staging is kept after its last range, if it is never published.
    :param supersedes: the staging of an earlier plan for the same work, which is dropped.
    :param owner: says whose load this is, to the `is_running` of later plans.
    :param is_running: whether an owner may yet publish, however long it has been idle.
    """
    source, store, pipeline = divisible_source(load), load.store, load.pipeline
    key = key_column(source, split_key, as_list(load.options.primary_key))
    table = load.retrying(partial(_prepare, load))

    def is_abandoned(staged: StagedRanges, manifest: Manifest) -> bool:
        return time.time() > staged.kept_until(manifest) and not is_running(manifest.owner)

    if supersedes:
        StagedRanges(store, table, supersedes).drop()
    for other in load.retrying(partial(StagedRanges.all_beside, store, table)):
        other.drop(partial(is_abandoned, other))

    cuts, rows = find_cuts(source, key, _window(source, pipeline), ranges)
    watermark, staging_id = load.watermark, str(uuid4())
    manifest = Manifest(
        key=key.name,
        cuts=cuts,
        start=to_stored(pipeline.bounds.start) if watermark and pipeline.bounds else None,
        reached=watermark.reached.to_json() if watermark and watermark.reached else None,
        owner=dict(owner or {}),
        planned_at=time.time(),
        keep_seconds=keep.total_seconds(),
        digits={name: list(each) for name, each in pipeline.survey.known.items()},
        widen=sorted(load.widen),
    )
    load.retrying(partial(StagedRanges(store, table, staging_id).commit_manifest, manifest))
    count = len(manifest.indexes)
    log.info("Divided %s rows by %r into %d ranges.", f"{rows:,}", key.name, count)
    return [KeyRange(staging_id, index, rows // count) for index in manifest.indexes]


def _prepare(load: TableLoad) -> TableName:
    load.check()
    existing = load.describe()
    load.read_watermark(existing)
    load.widen |= _too_narrow(load.match(existing))
    load.change(load.match(existing), None)  # What publishing would refuse is refused now.
    load.prepare()
    load.store.prepare_state(load.table.name)
    return load.table.name


def _too_narrow(match: ColumnMatch) -> set[str]:
    """Choose the decimals for all ranges, where the source's type does not say which."""
    names = set()
    for given, column in zip(match.incoming.columns, match.columns, strict=True):
        if given.unbounded and given.measure and is_exact_number(column.type):
            needed, (whole, scale) = given.measure(), digits(column.type)
            if needed.whole > whole or needed.scale > scale:
                names.add(given.name)
    return names


def _window(source: DivisibleSource, pipeline: Pipeline) -> Window | None:
    """The load's window, where the source can apply it."""
    if not pipeline.bounds:
        return None
    window = pipeline.window(source)
    is_retyped = as_key(source.key_column(window.key.name)).type != window.key.type
    return None if is_retyped else window
