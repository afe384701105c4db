"""`DataMoverOperator`."""

from __future__ import annotations

from collections.abc import Mapping
from datetime import timedelta
from typing import TYPE_CHECKING, Any, Unpack

from airflow_ferry.core.errors import ConfigError, Option
from airflow_ferry.core.interval import RawBound
from airflow_ferry.core.mover import ErrorHandler, MoveStats, Transform
from airflow_ferry.core.options import Options, option
from airflow_ferry.core.tables.options import (
    STRATEGY_LIST,
    ColumnNames,
    CopyOptions,
    ExcludedValues,
    Names,
    SchemaContract,
    StrategyName,
    TransformFormat,
)
from airflow_ferry.operators.base import Declared, arguments
from airflow_ferry.operators.source import SourceOperator, SourceOptions
from airflow_ferry.operators.task_arguments import TaskArguments
from airflow_ferry.reporting.report import Report, label
from airflow_ferry.task_state import begin_attempt, finish_attempt

if TYPE_CHECKING:
    from airflow.sdk import Context

    from airflow_ferry.core.tables.copy import DestinationEnd


class DestinationConnection(Options):
    """A destination that is named by a connection or a URI."""

    destination_conn_id: str | None = option("An Airflow connection.", default=None, templated=True)
    destination_uri: str | None = option("A URI without secrets.", default=None, templated=True)
    destination_hook_params: Mapping[str, Any] | None = option(
        "Arguments for the hook of `destination_conn_id`.", default=None
    )

    def check_one_destination(self) -> None:
        self.require_one("destination_conn_id", "destination_uri")


class MoverOptions(SourceOptions, CopyOptions, DestinationConnection):
    destination: Any = option(
        "A `Destination`, an `ObjectStoragePath`, or a function that takes the task's context and"
        " returns one of these.",
        default=None,
    )

    def check_one_destination(self) -> None:
        self.require_one("destination_conn_id", "destination_uri", "destination")

    def check_has_strategy(self) -> None:
        if self.destination is None:
            _require_strategy(self.strategy)


class MoverArguments(TaskArguments, total=False):
    """The arguments of `DataMoverOperator`, for the functions that pass them on."""

    source_conn_id: str | None
    source_uri: str | None
    source: Any
    source_hook_params: Mapping[str, Any] | None
    table: str | None
    sql: str | None
    job_id: str | int | None
    destination_conn_id: str | None
    destination_uri: str | None
    destination: Any
    destination_hook_params: Mapping[str, Any] | None
    destination_table: str | None
    strategy: StrategyName | str | None
    primary_key: Names | None
    incremental_key: str | None
    lookback: timedelta | float | str | None
    interval_start: RawBound
    interval_end: RawBound
    full_refresh: bool | str
    immutable_key: bool
    visible_rows_only: bool
    exclude_children: Names | None
    include_columns: Names | None
    exclude_columns: Names | None
    excluded_values: ExcludedValues | None
    rename_columns: Mapping[str, str] | None
    column_types: Mapping[str, str] | None
    column_names: ColumnNames | None
    masks: Mapping[str, str] | None
    mask_key_conn_id: str | None
    flatten: bool
    filename_column: str | None
    schema_contract: SchemaContract
    full_schema: bool
    soft_delete: bool
    loaded_at_column: str | None
    new_files_only: bool
    partition_by: Names | None
    min_rows: int | str
    max_deleted: int | str | None
    max_bad_rows: int | str
    dry_run: bool | str
    transform: Transform | None
    transform_format: TransformFormat
    preoperator: Names | None
    source_parallelism: int
    destination_parallelism: int
    source_error_handler: ErrorHandler | None
    destination_error_handler: ErrorHandler | None
    lock_timeout: float


class DataMoverOperator(SourceOperator):
    """Copies a table, a query, files or your own rows: exactly, all or nothing, and once.

    Give one of `source_conn_id`, `source_uri` and `source`, and the same for the destination.
    `strategy` is required, unless the destination is your own `Destination`. The move's stats are
    returned to XCom.
    """

    options = Declared(MoverOptions)
    ui_color = "#cfe8f3"

    def __init__(
        self,
        *,
        source_conn_id: str | None = None,
        source_uri: str | None = None,
        source: Any = None,
        source_hook_params: Mapping[str, Any] | None = None,
        table: str | None = None,
        sql: str | None = None,
        job_id: str | int | None = None,
        destination_conn_id: str | None = None,
        destination_uri: str | None = None,
        destination: Any = None,
        destination_hook_params: Mapping[str, Any] | None = None,
        destination_table: str | None = None,
        strategy: StrategyName | str | None = None,
        primary_key: Names | None = None,
        incremental_key: str | None = None,
        lookback: timedelta | float | str | None = None,
        interval_start: RawBound = None,
        interval_end: RawBound = None,
        full_refresh: bool | str = False,
        immutable_key: bool = False,
        visible_rows_only: bool = False,
        exclude_children: Names | None = None,
        include_columns: Names | None = None,
        exclude_columns: Names | None = None,
        excluded_values: ExcludedValues | None = None,
        rename_columns: Mapping[str, str] | None = None,
        column_types: Mapping[str, str] | None = None,
        column_names: ColumnNames | None = None,
        masks: Mapping[str, str] | None = None,
        mask_key_conn_id: str | None = None,
        flatten: bool = False,
        filename_column: str | None = None,
        schema_contract: SchemaContract = "evolve",
        full_schema: bool = False,
        soft_delete: bool = False,
        loaded_at_column: str | None = None,
        new_files_only: bool = False,
        partition_by: Names | None = None,
        min_rows: int | str = 0,
        max_deleted: int | str | None = None,
        max_bad_rows: int | str = 0,
        dry_run: bool | str = False,
        transform: Transform | None = None,
        transform_format: TransformFormat = "dicts",
        preoperator: Names | None = None,
        source_parallelism: int = 1,
        destination_parallelism: int = 1,
        source_error_handler: ErrorHandler | None = None,
        destination_error_handler: ErrorHandler | None = None,
        lock_timeout: float = 600,
        **kwargs: Unpack[TaskArguments],
    ) -> None:
        super().__init__(**arguments(locals()))

    def execute(self, context: Context) -> dict[str, Any]:
        with self.reporting(context):
            return self._load(context).to_json()

    def describe(self, report: Report) -> None:
        super().describe(report)
        options = self.options
        end = options.destination if options.destination_uri is None else options.destination_uri
        name = options.destination_table or (options.destination_conn_id and options.table)
        report.destination = label(options.destination_conn_id, end, name)
        report.strategy, report.dry_run = options.strategy, options.dry_run

    def _load(self, context: Context) -> MoveStats:
        destination = self._open_destination(context)
        if not hasattr(destination, "persist"):
            _require_strategy(self.options.strategy)
        if self.options.dry_run:
            return self.move(context, destination)
        attempt = begin_attempt(context)
        stats = self.move(
            context, destination, load_id=attempt.key("append"), load_started=attempt.started
        )
        finish_attempt(context, attempt)
        return stats

    def _open_destination(self, context: Context) -> DestinationEnd:
        from airflow_ferry.hooks import connectors

        options = self.options
        if options.destination is not None:
            return connectors.own_end(options.destination, context)  # type: ignore[no-any-return]
        return connectors.named_end(
            "destination",
            options.destination_conn_id,
            options.destination_uri,
            options.destination_hook_params,
        )


def _require_strategy(strategy: object) -> None:
    # Any default would double or destroy someone's rows.
    if strategy is None:
        raise ConfigError("Give a ", Option("strategy"), f": {STRATEGY_LIST}.")
