"""One large table, copied by many tasks: plan, a mapped task for the key ranges, publish."""

from __future__ import annotations

from datetime import timedelta
from functools import partial
from typing import TYPE_CHECKING, Any, Unpack, cast

from airflow.sdk import TaskGroup
from airflow.sdk.execution_time.context import NEVER_EXPIRE

from airflow_ferry.core.errors import ConfigError, Message, Option
from airflow_ferry.core.mover import MoveStats
from airflow_ferry.core.options import listed, option
from airflow_ferry.operators.base import Declared
from airflow_ferry.operators.groups import place_group
from airflow_ferry.operators.mover import DataMoverOperator, MoverArguments, MoverOptions

if TYPE_CHECKING:
    from airflow.sdk import Context

    from airflow_ferry.core.tables.copy import DestinationEnd
    from airflow_ferry.core.tables.load.table_load import TableLoad
    from airflow_ferry.reporting.report import Report

MAX_RANGES = 256
DEFAULT_RANGES = 8
DEFAULT_KEEP = timedelta(days=3)

_LAST_PLAN = "ferry_last_plan"
_RETRY = ("Give ", Option("retries"), ", and a range that fails is tried again")
_UNSUPPORTED: dict[str, Message] = {
    "source": ("Give ", Option("source_conn_id")),
    "destination": ("Give ", Option("destination_conn_id")),
    "job_id": "Use DataMoverOperator",
    "transform": ("Shape the rows with ", Option("sql")),
    "source_error_handler": _RETRY,
    "destination_error_handler": _RETRY,
}
_FOR_ONE_TASK = (
    *("masks", "dry_run", "new_files_only", "max_bad_rows"),
    *("flatten", "filename_column", "partition_by"),
)


def copy_in_ranges(
    group_id: str,
    *,
    ranges: int | str = DEFAULT_RANGES,
    split_key: str | None = None,
    keep_staging: timedelta = DEFAULT_KEEP,
    **arguments: Unpack[MoverArguments],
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
    shared: dict[str, Any] = dict(arguments)
    first = {name: shared.pop(name) for name in shared.keys() & {"trigger_rule"}}
    first |= {"ranges": ranges, "split_key": split_key, "keep_staging": keep_staging}
    last = {name: shared.pop(name) for name in shared.keys() & {"inlets", "outlets"}}
    with place_group(group_id, shared) as group:
        plan = PlanRangesOperator(task_id="plan", **first, **shared)
        last["plan"] = plan.output
        copy = CopyRangeOperator.partial(task_id="copy", **shared).expand(key_range=plan.output)
        copy >> PublishRangesOperator(task_id="publish", **last, **shared)
    return group


def _check_count(ranges: object) -> None:
    if not (str(ranges).isdecimal() and 1 <= int(str(ranges)) <= MAX_RANGES):
        raise ConfigError(
            Option("ranges"), f" is {ranges!r}. Give a whole number from 1 to {MAX_RANGES}."
        )


def _check_one_column(key: object) -> None:
    if isinstance(key, list | tuple):
        raise ConfigError(Option("split_key"), f" is {key!r}. Give the name of one column.")


def _check_keep(keep: object) -> None:
    if not isinstance(keep, timedelta) or keep < timedelta(0):
        raise ConfigError(Option("keep_staging"), f" is {keep!r}. Give a timedelta, 0 or more.")


class StepOptions(MoverOptions):
    def check_supported(self) -> None:
        for name in self.given(*_UNSUPPORTED):
            remedy = _UNSUPPORTED[name]
            raise ConfigError("A copy in ranges takes no ", Option(name), ". ", remedy, ".")

    def check_needs_no_single_task(self) -> None:
        for name in _FOR_ONE_TASK:
            if getattr(self, name) not in (None, 0, "0"):
                raise ConfigError(
                    "A copy in ranges takes no ", Option(name), ". Use DataMoverOperator."
                )

    def check_one_thread(self) -> None:
        if (self.source_parallelism, self.destination_parallelism) != (1, 1):
            raise ConfigError(
                "Each range has one reader and one writer. Leave ",
                listed(["source_parallelism", "destination_parallelism"], " and "),
                (" at 1, and raise ", Option("ranges"), "."),
            )


class PlanOptions(StepOptions):
    ranges: int = option(
        "How many tasks share the rows.", default=DEFAULT_RANGES, templated=True, check=_check_count
    )
    split_key: str | None = option(
        "The column to divide the rows by.", default=None, templated=True, check=_check_one_column
    )
    keep_staging: timedelta = option(
        "How long the ranges of a run that failed are kept.",
        default=DEFAULT_KEEP,
        check=_check_keep,
    )


class RangeOptions(StepOptions):
    key_range: Any = option("One of the ranges that `PlanRangesOperator` returned.")


class PublishOptions(StepOptions):
    plan: Any = option("What `PlanRangesOperator` returned.", templated=True)


class PlanRangesOperator(DataMoverOperator):
    """Checks the load and returns its ranges."""

    options = Declared(PlanOptions)
    report_kind = "plan"

    def execute(self, context: Context) -> list[dict[str, Any]]:  # type: ignore[override]
        super().execute(context)
        return [key_range.to_json() for key_range in self._key_ranges]

    def move(self, context: Context, destination: DestinationEnd, **options: Any) -> MoveStats:
        from airflow_ferry.core.ranges import plan_ranges
        from airflow_ferry.core.tables.copy import run_load

        ti, store, own = context["ti"], context["task_state_store"], self.options
        last = cast("dict[str, Any]", store.get(_LAST_PLAN) or {})

        def is_running(owner: dict[str, str]) -> bool:
            states = ["queued", "running"]
            return ti.get_dr_count(owner["dag_id"], run_ids=[owner["run_id"]], states=states) > 0

        def plan(load: TableLoad) -> None:
            self._key_ranges = plan_ranges(
                load,
                ranges=own.ranges,
                split_key=own.split_key,
                keep=own.keep_staging,
                supersedes=last.get("staging"),
                owner={"dag_id": ti.dag_id, "run_id": ti.run_id},
                is_running=is_running,
            )

        source, load_options = self.open_source(context), self.load_options(**_ageless(options))
        stop, watch = self.stop_signal, self.own_watch()
        stats = run_load(source, destination, load_options, plan, stop=stop, watched_by=watch)
        store.set(_LAST_PLAN, self._key_ranges[0].to_json(), retention=NEVER_EXPIRE)
        return stats


class CopyRangeOperator(DataMoverOperator):
    """Stages one of the ranges that `PlanRangesOperator` returned."""

    options = Declared(RangeOptions)
    report_kind = "range"

    def move(self, context: Context, destination: DestinationEnd, **options: Any) -> MoveStats:
        from airflow_ferry.core.ranges import KeyRange, copy_range

        work = partial(copy_range, key_range=KeyRange.from_json(self.options.key_range))
        return super().move(context, destination, work=work, **_ageless(options))

    def describe(self, report: Report) -> None:
        super().describe(report)
        report.rows_expected = self.options.key_range["rows"]


class PublishRangesOperator(DataMoverOperator):
    """Applies the staged ranges to the destination."""

    options = Declared(PublishOptions)
    report_kind = "publish"

    def move(self, context: Context, destination: DestinationEnd, **options: Any) -> MoveStats:
        from airflow_ferry.core.ranges import KeyRange, publish_ranges

        if not (plan := self.options.plan):
            raise ConfigError("The plan task gave no ranges. Clear it, with its downstream.")
        work = partial(publish_ranges, staging_id=KeyRange.from_json(plan[0]).staging)
        return super().move(context, destination, work=work, **options)


def _ageless(options: dict[str, Any]) -> dict[str, Any]:
    """Only publishing appends, so the other steps may be tried again however late."""
    return {**options, "load_started": None}
