"""One large table, copied by many tasks: plan, a mapped task for the key ranges, publish."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import timedelta
from typing import TYPE_CHECKING, Any, cast
from uuid import uuid4

from airflow.sdk import TaskGroup
from airflow.sdk.execution_time.context import NEVER_EXPIRE

from airflow_ferry.core.errors import ConfigError
from airflow_ferry.core.mover import MoveStats
from airflow_ferry.operators.groups import place_group
from airflow_ferry.operators.mover import DataMoverOperator

if TYPE_CHECKING:
    from airflow.sdk import Context

    from airflow_ferry.core.tables.copy import DestinationEnd
    from airflow_ferry.core.tables.load.pipeline import Pipeline

MAX_RANGES = 256
DEFAULT_RANGES = 8
DEFAULT_KEEP = timedelta(days=3)

_LAST_PLAN = "ferry_last_plan"
_UNSUPPORTED = {
    "source": "Give source_conn_id",
    "destination": "Give destination_conn_id",
    "job_id": "Use DataMoverOperator",
    "transform": "Shape the rows with sql",
    "source_error_handler": "Give retries, and a range that fails is tried again",
    "destination_error_handler": "Give retries, and a range that fails is tried again",
}


def copy_in_ranges(
    group_id: str,
    *,
    ranges: int | str = DEFAULT_RANGES,
    split_key: str | None = None,
    keep_staging: timedelta = DEFAULT_KEEP,
    **arguments: Any,
) -> TaskGroup:
    """Make a task group that copies one table on many workers. It opens no database.

    The destination changes only in its last task, `publish`, which returns the load's stats.

    :param ranges: how many tasks share the rows. (templated)
    :param split_key: the column to divide the rows by; by default, the first of the primary key.
        (templated)
    :param keep_staging: how long the ranges of a run that failed are kept for it to be cleared.
    :param arguments: those of `DataMoverOperator`. `trigger_rule` goes to the first task, `inlets`
        and `outlets` to the last, and the rest to all.
    """
    first = {name: arguments.pop(name) for name in arguments.keys() & {"trigger_rule"}}
    last = {name: arguments.pop(name) for name in arguments.keys() & {"inlets", "outlets"}}
    with place_group(group_id, arguments) as group:
        plan = PlanRangesOperator(
            task_id="plan",
            ranges=ranges,
            split_key=split_key,
            keep_staging=keep_staging,
            **first,
            **arguments,
        )
        copy = CopyRangeOperator.partial(task_id="copy", **arguments).expand(key_range=plan.output)
        copy >> PublishRangesOperator(task_id="publish", plan=plan.output, **last, **arguments)
    return group


class _StepOperator(DataMoverOperator):
    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        for name, remedy in _UNSUPPORTED.items():
            if getattr(self, name) is not None:
                raise ConfigError(f"A copy in ranges takes no {name}. {remedy}.")
        if (self.source_parallelism, self.destination_parallelism) != (1, 1):
            raise ConfigError(
                "Each range has one reader and one writer. Leave source_parallelism and"
                " destination_parallelism at 1, and raise ranges."
            )


class PlanRangesOperator(_StepOperator):
    """Checks the load and returns its ranges. `copy_in_ranges` describes the arguments."""

    template_fields: Sequence[str] = (*DataMoverOperator.template_fields, "ranges", "split_key")
    report_kind = "plan"

    def __init__(
        self,
        *,
        ranges: int | str = DEFAULT_RANGES,
        split_key: str | None = None,
        keep_staging: timedelta = DEFAULT_KEEP,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if isinstance(ranges, int | float):
            _as_count(ranges)
        if not isinstance(keep_staging, timedelta) or keep_staging < timedelta(0):
            raise ConfigError(f"keep_staging is {keep_staging!r}. Give a timedelta, 0 or more.")
        if isinstance(split_key, list | tuple):
            raise ConfigError(f"split_key is {split_key!r}. Give the name of one column.")
        self.ranges = ranges
        self.split_key = split_key
        self.keep_staging = keep_staging

    def execute(self, context: Context) -> list[dict[str, Any]]:  # type: ignore[override]
        super().execute(context)
        return [key_range.to_json() for key_range in self._key_ranges]

    def move(self, context: Context, destination: DestinationEnd, **options: Any) -> MoveStats:
        from airflow_ferry.core.ranges import PlanRanges
        from airflow_ferry.core.tables.copy import copy_table

        ti, store = context["ti"], context["task_state_store"]
        last = cast("dict[str, Any]", store.get(_LAST_PLAN) or {})

        def is_running(owner: dict[str, str]) -> bool:
            states = ["queued", "running"]
            return ti.get_dr_count(owner["dag_id"], run_ids=[owner["run_id"]], states=states) > 0

        step = PlanRanges(
            destination,
            str(uuid4()),
            ranges=_as_count(self.ranges),
            split_key=self.split_key,
            keep=self.keep_staging,
            supersedes=last.get("staging"),
            owner={"dag_id": ti.dag_id, "run_id": ti.run_id},
            is_running=is_running,
        )
        source, load_options = self.open_source(context), self.load_options(**_ageless(options))
        stats = copy_table(source, step, load_options, stop=self.stop_signal)
        self._key_ranges = step.key_ranges
        store.set(_LAST_PLAN, step.key_ranges[0].to_json(), retention=NEVER_EXPIRE)
        return stats


class CopyRangeOperator(_StepOperator):
    """Stages one of the ranges that `PlanRangesOperator` returned."""

    report_kind = "range"

    def __init__(self, *, key_range: dict[str, Any], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.key_range = key_range

    def move(self, context: Context, destination: DestinationEnd, **options: Any) -> MoveStats:
        from airflow_ferry.core.ranges import CopyRange, KeyRange

        step = CopyRange(destination, KeyRange.from_json(self.key_range))
        return super().move(context, step, **_ageless(options))

    def on_progress(self, stats: MoveStats, expected: int | None) -> None:
        super().on_progress(stats, self.key_range["rows"])

    def on_loaded(self, pipeline: Pipeline, target: object) -> None:
        """The rows are only staged, so there is no asset event and no lineage."""


class PublishRangesOperator(_StepOperator):
    """Applies the staged ranges to the destination.

    :param plan: what `PlanRangesOperator` returned. (templated)
    """

    template_fields: Sequence[str] = (*DataMoverOperator.template_fields, "plan")
    report_kind = "publish"

    def __init__(self, *, plan: Any, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.plan = plan

    def move(self, context: Context, destination: DestinationEnd, **options: Any) -> MoveStats:
        from airflow_ferry.core.ranges import KeyRange, PublishRanges

        if not self.plan:
            raise ConfigError("The plan task gave no ranges. Clear it, with its downstream.")
        step = PublishRanges(destination, KeyRange.from_json(self.plan[0]).staging)
        stats = super().move(context, step, **options)
        self.on_progress(stats, stats.rows_read)  # Staged rows do not pass through the mover.
        return stats


def _ageless(options: dict[str, Any]) -> dict[str, Any]:
    """Only publishing appends, so the other steps may be tried again however late."""
    return {**options, "load_started": None}


def _as_count(ranges: object) -> int:
    text = str(ranges).strip()
    if not (text.isdecimal() and 1 <= int(text) <= MAX_RANGES):
        raise ConfigError(f"ranges is {ranges!r}. Give a whole number from 1 to {MAX_RANGES}.")
    return int(text)
