"""The operator that loads rows into Treasure Data."""

from __future__ import annotations

from collections.abc import Mapping
from datetime import timedelta
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, Unpack

from airflow_ferry.core.errors import ConfigError, Option
from airflow_ferry.core.interval import RawBound
from airflow_ferry.core.mover import ErrorHandler, Transform
from airflow_ferry.core.options import option, same_as
from airflow_ferry.core.tables.options import (
    ColumnNames,
    CopyOptions,
    LoadOptions,
    Names,
    SchemaContract,
    TransformFormat,
)
from airflow_ferry.core.treasure_data.catalog import check_table
from airflow_ferry.core.treasure_data.submissions import QueryOptions
from airflow_ferry.core.treasure_data.times import Time
from airflow_ferry.core.treasure_data.timing import Period, Timing
from airflow_ferry.core.treasure_data.waits import LONGEST_PAUSE
from airflow_ferry.hooks.treasure_data_connection import DEFAULT_CONN_ID
from airflow_ferry.operators.base import Declared, arguments
from airflow_ferry.operators.source import SourceOperator, SourceOptions
from airflow_ferry.operators.task_arguments import TaskArguments
from airflow_ferry.operators.treasure_data.base import (
    DatabaseOptions,
    ScheduleOptions,
    TreasureDataTask,
)
from airflow_ferry.operators.treasure_data.sql_task import EngineOptions
from airflow_ferry.reporting.report import Report, label

if TYPE_CHECKING:
    from airflow.sdk import Context

    from airflow_ferry.core.treasure_data.run import Run


def _check_strategy(strategy: object) -> None:
    if strategy not in ("append", "replace", "delete+insert"):
        raise ConfigError(
            Option("strategy"),
            f" is {strategy!r}. A load into Treasure Data takes 'append', 'replace' or"
            " 'delete+insert'.",
        )


def _check_excluded_values(choice: object) -> None:
    if choice != "keep":
        raise ConfigError(
            Option("excluded_values"),
            f" is {choice!r}, but a load of an interval into Treasure Data can only 'keep' them. A"
            " replace clears them.",
        )


class _TimeLoadOptions(LoadOptions):
    def check_strategy_suits_key(self) -> None:
        if self.strategy != "delete+insert":  # That goes by `time`, so it needs no key.
            super().check_strategy_suits_key()


class BulkImportOptions(SourceOptions, DatabaseOptions, ScheduleOptions):
    strategy: Literal["append", "replace", "delete+insert"] | None = option(
        "One is required. `delete+insert` replaces the rows whose `time` is in the interval.",
        default=None,
        templated=True,
        check=_check_strategy,
    )
    destination_table: str | None = option(
        "`table` or `database.table`. By default the source's `table`.",
        default=None,
        templated=True,
        check=check_table,
    )
    time_column: str | None = option(
        "The column that gives TD's `time`, if the source has none of that name.", default=None
    )
    scheduled_time: Time | None = same_as(
        ScheduleOptions,
        "scheduled_time",
        default=None,
        description="The `time` of all rows if no column gives it. By default the run's logical"
        " time.",
    )
    immutable_key: bool = option(
        "A row's `incremental_key` never changes, so an interval is loaded without comparing the"
        " table's keys with the source's.",
        default=False,
    )
    excluded_values: Literal["keep"] | None = option(
        "`keep` lets an interval leave out a column that the table has.",
        default=None,
        check=_check_excluded_values,
    )
    schema_contract: SchemaContract = same_as(
        CopyOptions,
        "schema_contract",
        default="evolve",
        description="`evolve` adds new columns to a table, and `freeze` fails instead.",
    )
    destination_parallelism: int = same_as(CopyOptions, "destination_parallelism", default=1)
    priority: int = same_as(EngineOptions, "priority", default=1)
    pool_name: str | None = same_as(
        EngineOptions,
        "pool_name",
        default=None,
        description="TD's resource pool for the job that checks and converts the rows.",
    )

    @property
    def period(self) -> Period | None:
        interval = self.interval if self.strategy == "delete+insert" else None
        return Period.of(interval) if interval else None

    def check_has_strategy(self) -> None:
        _check_strategy(self.strategy)

    def check_has_table(self) -> None:
        if not self.given("destination_table", "table"):
            raise ConfigError(
                "Give ", Option("destination_table"), ": this source has no table to name it after."
            )

    def check_strategy_suits_key(self) -> None:
        _TimeLoadOptions(strategy=self.strategy, incremental_key=self.incremental_key)

    def check_interval(self) -> None:
        if self.strategy != "delete+insert":
            super().check_interval()
        elif not self.period:
            raise ConfigError(
                ("delete+insert needs ", Option("interval_start"), " or ", Option("interval_end")),
                ": the interval of `time` that it replaces.",
            )

    def check_key_has_interval(self) -> None:
        if self.incremental_key and not self.interval:
            raise ConfigError(
                ("Treasure Data keeps no watermark, so ", Option("incremental_key"), " needs "),
                (Option("interval_start"), " or ", Option("interval_end"), "."),
            )


class TreasureDataLoadOperator(TreasureDataTask, SourceOperator):
    """Loads any source of the mover by bulk import, and never commits its rows twice.

    It uploads on the worker, and defers while TD works. The move's stats are returned to XCom.
    """

    options = Declared(BulkImportOptions)

    def __init__(
        self,
        *,
        strategy: Literal["append", "replace", "delete+insert"] | str | None = None,
        destination_table: str | None = None,
        time_column: str | None = None,
        scheduled_time: Time | None = None,
        immutable_key: bool = False,
        excluded_values: Literal["keep"] | None = None,
        schema_contract: SchemaContract = "evolve",
        destination_parallelism: int = 1,
        priority: int = 1,
        pool_name: str | None = None,
        source: Any = None,
        sql: str | None = None,
        job_id: str | int | None = None,
        table: str | None = None,
        incremental_key: str | None = None,
        interval_start: RawBound = None,
        interval_end: RawBound = None,
        visible_rows_only: bool = False,
        exclude_children: Names | None = None,
        include_columns: Names | None = None,
        exclude_columns: Names | None = None,
        rename_columns: Mapping[str, str] | None = None,
        column_types: Mapping[str, str] | None = None,
        column_names: ColumnNames | None = None,
        masks: Mapping[str, str] | None = None,
        mask_key_conn_id: str | None = None,
        flatten: bool = False,
        filename_column: str | None = None,
        transform: Transform | None = None,
        transform_format: TransformFormat = "dicts",
        source_parallelism: int = 1,
        source_error_handler: ErrorHandler | None = None,
        source_conn_id: str | None = None,
        source_uri: str | None = None,
        source_hook_params: Mapping[str, Any] | None = None,
        database: str | None = None,
        td_conn_id: str = DEFAULT_CONN_ID,
        reschedule_time: float | timedelta = LONGEST_PAUSE,
        deferrable: bool = True,
        **kwargs: Unpack[TaskArguments],
    ) -> None:
        super().__init__(**arguments(locals()))

    def describe(self, report: Report) -> None:
        SourceOperator.describe(self, report)
        options = self.options
        name = options.destination_table or options.table
        report.destination = label(options.td_conn_id, name=name)
        report.strategy = options.strategy

    def load_options(self, **options: Any) -> LoadOptions:
        if not self.options.incremental_key:  # Then the interval does not choose the source's rows.
            options |= {"interval_start": None, "interval_end": None}
        return self.options.to(_TimeLoadOptions, **options)

    def work(self, run: Run, context: Context) -> dict[str, Any]:
        from airflow_ferry.core.treasure_data.store import TreasureDataStore

        options = self.options
        table = self.parse_table(options.destination_table or str(options.table).rpartition(".")[2])
        key_gives_time = options.period and options.scheduled_time is None
        store = TreasureDataStore(
            run=run,
            timing=Timing(
                default=options.scheduled_epoch(context),
                column=options.time_column,
                spare_column=options.incremental_key if key_gives_time else None,
                period=options.period,
            ),
            query_options=QueryOptions(self.hook.engine, options.priority),
            perform_params={"priority": options.priority, "pool_name": options.pool_name},
        )
        stats = store.load_once(
            self.load_options(destination_table=str(table)),
            partial(self.move, context, store, destination_table=str(table)),
        )
        self.report.note_move(stats)
        self.wrote(run, table, stats["rows_written"])
        return stats
