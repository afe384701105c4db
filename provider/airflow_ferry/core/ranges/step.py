"""What the three steps share."""

from __future__ import annotations

from airflow_ferry.core.errors import ConfigError
from airflow_ferry.core.interval import Interval, to_stored
from airflow_ferry.core.ranges.staging import StagedRanges
from airflow_ferry.core.sql.divisible import FINGERPRINT, DivisibleSource, with_fingerprint
from airflow_ferry.core.tables.load.columns import ColumnMatch
from airflow_ferry.core.tables.load.table_load import TableLoad
from airflow_ferry.core.tables.names import digest
from airflow_ferry.core.tables.strategies import Scd2
from airflow_ferry.core.values.digits import Digits


def divisible_source(load: TableLoad) -> DivisibleSource:
    """The load's source, once it is certain that both ends allow a copy in ranges."""
    if load.options.strategy == Scd2.name:
        raise ConfigError(
            "scd2 gives all versions of a run one time, which ranges that are copied apart cannot"
            " have. Use DataMoverOperator."
        )
    if load.store.shared_stages is None:
        raise ConfigError(
            "A copy in ranges needs a destination that several tasks can write to at once:"
            " PostgreSQL, MySQL, MariaDB or a lake. For this one, use DataMoverOperator."
        )
    if not isinstance(load.pipeline.source, DivisibleSource):
        raise ConfigError(
            "A copy in ranges reads PostgreSQL, MySQL or MariaDB."
            " For this source, use DataMoverOperator."
        )
    return load.pipeline.source


def follow_plan(load: TableLoad, staging_id: str, *, to_stage: bool) -> StagedRanges:
    """Set a new load up as the plan says, and return the plan's ranges.

    :param to_stage: the rows go to the stages, so they are the plan's and have fingerprints.
    """
    pipeline = load.pipeline
    if to_stage:
        divisible_source(load).add_fingerprint((selected := pipeline.selected).columns)
        pipeline.selected = with_fingerprint(selected)

    def read_plan() -> StagedRanges:
        load.check()
        staged = StagedRanges(load.store, load.table.name, staging_id)
        if manifest := staged.manifest():
            # Measured by itself, each range would give its decimals another scale.
            pipeline.survey.known = {name: Digits(*each) for name, each in manifest.digits.items()}
            load.widen |= set(manifest.widen)
            if to_stage:
                pipeline.bounds = load.options.interval or Interval.of(manifest.start, None)
        return staged

    return load.retrying(read_plan)


def match_for_stages(load: TableLoad) -> ColumnMatch:
    """Values are made to fit the target's columns when staged, so publishing converts nothing."""
    existing = load.describe()
    return load.match(existing and with_fingerprint(existing))


def shape(load: TableLoad, match: ColumnMatch) -> str:
    """Staged rows can be published only by a load of the same shape."""
    pipeline = load.pipeline
    steps = zip(pipeline.selected.columns, match.incoming.columns, match.columns, strict=False)
    own = [step for step in steps if step[0] != FINGERPRINT]
    columns = [(c.name, c.native, c.type, c.asked) for step in own for c in step]
    bounds = pipeline.bounds or Interval(None, None)
    window = load.options.incremental_key, to_stored(bounds.start), to_stored(bounds.end)
    return digest(pipeline.identity, window, columns)
