"""`DataMoverOperator`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import TYPE_CHECKING, Any

from airflow_ferry.core.errors import ConfigError
from airflow_ferry.core.mover import ErrorHandler, MoveStats
from airflow_ferry.core.tables.options import STRATEGY_LIST, check_strategy
from airflow_ferry.hooks.connections import refuse_password
from airflow_ferry.operators.source import SourceOperator, as_flag, require_one
from airflow_ferry.reporting.live import sparing_the_task
from airflow_ferry.reporting.report import Report, label
from airflow_ferry.task_state import begin_attempt, finish_attempt

if TYPE_CHECKING:
    from airflow.sdk import Context

    from airflow_ferry.core.tables.copy import DestinationEnd
    from airflow_ferry.core.tables.load.pipeline import Pipeline


class DataMoverOperator(SourceOperator):
    """Copies a table, a query, files or your own rows: exactly, all or nothing, and once.

    `SourceOperator` describes the source's arguments. The move's stats are returned to XCom.

    :param destination_conn_id: an Airflow connection. (templated)
    :param destination_uri: a URI without secrets. (templated)
    :param destination: a `Destination`, an `ObjectStoragePath`, or a function that takes the
        task's context and returns one of these.
    :param destination_hook_params: arguments for the hook of `destination_conn_id`.
    :param destination_table: the table to load; by default, the source's name. (templated)
    :param strategy: `append`, `replace`, `merge` or `delete+insert`. Required, unless the
        destination is your own `Destination`. (templated)
    :param primary_key: the columns that identify a row; by default, the table's own. (templated)
    :param lookback: how far behind the watermark an incremental load starts reading: a number, a
        `timedelta`, or text such as `"2h"`. The default is an hour for timestamps, a day for dates
        and 0 for numbers.
    :param full_refresh: ignore the watermark and replace the table's rows. (templated)
    :param immutable_key: a row's `incremental_key` never changes, so `delete+insert` without a
        primary key need not check that.
    :param excluded_values: `clear` or `keep` the values that earlier runs loaded into a column that
        is now left out.
    :param schema_contract: `evolve` adds and widens columns as needed; `freeze` fails instead.
    :param preoperator: SQL to run first in the destination, in the load's transaction. (templated)
    :param destination_parallelism: how many threads write.
    :param destination_error_handler: gets each batch's error; True skips it, False fails the task.
    :param lock_timeout: how many seconds to wait for a lock.
    """

    template_fields: Sequence[str] = (
        *SourceOperator.template_fields,
        "destination_conn_id",
        "destination_uri",
        "destination_table",
        "strategy",
        "primary_key",
        "full_refresh",
        "preoperator",
    )
    ui_color = "#cfe8f3"

    def __init__(
        self,
        *,
        destination_conn_id: str | None = None,
        destination_uri: str | None = None,
        destination: Any = None,
        destination_hook_params: Mapping[str, Any] | None = None,
        destination_table: str | None = None,
        strategy: str | None = None,
        primary_key: str | Sequence[str] | None = None,
        lookback: timedelta | float | str | None = None,
        full_refresh: bool | str = False,
        immutable_key: bool = False,
        excluded_values: str | None = None,
        schema_contract: str = "evolve",
        preoperator: str | Sequence[str] | None = None,
        destination_parallelism: int = 1,
        destination_error_handler: ErrorHandler | None = None,
        lock_timeout: float = 600,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        require_one(
            destination_conn_id=destination_conn_id,
            destination_uri=destination_uri,
            destination=destination,
        )
        refuse_password("destination_uri", destination_uri)
        if destination is None:
            _require_strategy(strategy)
        self.destination_conn_id = destination_conn_id
        self.destination_uri = destination_uri
        self.destination = destination
        self.destination_hook_params = destination_hook_params
        self.destination_table = destination_table
        self.strategy = strategy
        self.primary_key = primary_key
        self.lookback = lookback
        self.full_refresh = full_refresh
        self.immutable_key = immutable_key
        self.excluded_values = excluded_values
        self.schema_contract = schema_contract
        self.preoperator = preoperator
        self.destination_parallelism = destination_parallelism
        self.destination_error_handler = destination_error_handler
        self.lock_timeout = lock_timeout

    def execute(self, context: Context) -> dict[str, float]:
        with self.reporting(context):
            stats = self._load(context)
        self.announce(context, self.destination_conn_id)
        return stats.to_json()

    def describe(self, report: Report) -> None:
        super().describe(report)
        end = self.destination if self.destination_uri is None else self.destination_uri
        name = self.destination_table or (self.destination_conn_id and self.table)
        report.destination = label(self.destination_conn_id, end, name)
        report.strategy = self.strategy

    def on_loaded(self, pipeline: Pipeline, target: object) -> None:
        super().on_loaded(pipeline, target)
        with sparing_the_task("name the destination's asset"):
            from airflow_ferry.reporting.loads import outputs_of

            self.output_datasets = outputs_of(pipeline, target, self.destination_conn_id)

    def _load(self, context: Context) -> MoveStats:
        destination = self._open_destination(context)
        if not hasattr(destination, "persist"):
            _require_strategy(self.strategy)
        attempt = begin_attempt(context)
        stats = self.move(
            context,
            destination,
            destination_table=self.destination_table,
            strategy=self.strategy,
            primary_key=self.primary_key,
            lookback=self.lookback,
            full_refresh=as_flag("full_refresh", self.full_refresh),
            immutable_key=self.immutable_key,
            excluded_values=self.excluded_values,
            schema_contract=self.schema_contract,
            preoperator=self.preoperator,
            destination_parallelism=self.destination_parallelism,
            destination_error_handler=self.destination_error_handler,
            lock_timeout=self.lock_timeout,
            load_id=attempt.key("append"),
            load_started=attempt.started,
        )
        finish_attempt(context, attempt)
        return stats

    def _open_destination(self, context: Context) -> DestinationEnd:
        from airflow_ferry.hooks import connectors

        if self.destination is not None:
            return connectors.own_end(self.destination, context)  # type: ignore[no-any-return]
        return connectors.named_end(
            "destination",
            self.destination_conn_id,
            self.destination_uri,
            self.destination_hook_params,
        )


def _require_strategy(strategy: object) -> None:
    # Any default would double or destroy someone's rows.
    if strategy is None:
        raise ConfigError(f"Give a strategy: {STRATEGY_LIST}.")
    if isinstance(strategy, str) and "{" not in strategy:
        check_strategy(strategy)
