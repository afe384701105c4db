"""Sensors for Treasure Data. They wait in the triggerer, or else in `reschedule` mode."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import TYPE_CHECKING, Any, NoReturn, Unpack

from airflow.sdk import BaseSensorOperator, PokeReturnValue
from airflow.sdk.exceptions import (
    AirflowRescheduleException,
    AirflowSensorTimeout,
    AirflowSkipException,
)

from airflow_ferry.core.errors import ConfigError, Option
from airflow_ferry.core.options import option
from airflow_ferry.core.treasure_data import catalog
from airflow_ferry.core.treasure_data.catalog import check_table
from airflow_ferry.core.treasure_data.errors import ResultGone
from airflow_ferry.core.treasure_data.jobs import check_job_id
from airflow_ferry.core.treasure_data.sql import Engine, quote_name
from airflow_ferry.core.treasure_data.times import Time
from airflow_ferry.core.treasure_data.waits import LONGEST_PAUSE, MustWait, Wait
from airflow_ferry.hooks.treasure_data_connection import DEFAULT_CONN_ID
from airflow_ferry.operators.base import Declared, arguments
from airflow_ferry.operators.task_arguments import SensorArguments
from airflow_ferry.operators.treasure_data.base import TreasureDataTask
from airflow_ferry.operators.treasure_data.job import JobOptions, TreasureDataJobTask
from airflow_ferry.operators.treasure_data.sql_task import (
    EngineOptions,
    SqlOptions,
    TreasureDataQueryTask,
    TreasureDataSqlTask,
)
from airflow_ferry.triggers.handover import handover_seconds

if TYPE_CHECKING:
    from airflow.sdk import Context

    from airflow_ferry.core.treasure_data.jobs import JobInfo
    from airflow_ferry.core.treasure_data.queries import Query
    from airflow_ferry.core.treasure_data.run import Run


class TreasureDataSensor(TreasureDataTask, BaseSensorOperator):
    """Adds Airflow's sensor options to the one way of waiting."""

    def __init__(self, *, deferrable: bool = True, mode: str | None = None, **kwargs: Any) -> None:
        mode = mode or ("poke" if deferrable else "reschedule")
        super().__init__(deferrable=deferrable, mode=mode, **kwargs)
        self._query_interval = self.poke_interval
        self.poke_interval = min(self.poke_interval, self.longest_pause)

    def execute(self, context: Context) -> Any:
        if self.options.deferrable:
            return super().execute(context)
        try:
            return BaseSensorOperator.execute(self, context)
        except AirflowRescheduleException as pause:
            earliest = datetime.now(UTC) + timedelta(seconds=handover_seconds())
            pause.reschedule_date = max(pause.reschedule_date, earliest)
            raise
        except (AirflowSensorTimeout, AirflowSkipException):
            self._abandon(context)
            raise

    def poke(self, context: Context) -> PokeReturnValue:
        with self._run(context, time.time() + self.timeout if self.timeout else None) as run:
            try:
                return PokeReturnValue(True, self._work_once(run, context))
            except MustWait as pause:
                self.stop_signal.check()
                self.log.info("Waiting for %s.", pause.wait)
                return PokeReturnValue(False)

    def _time_limit(self) -> float:
        return min(self.timeout, super()._time_limit() or self.timeout)

    def _time_out(self) -> NoReturn:
        if self._time_limit() < self.timeout:
            super()._time_out()
        raise AirflowSensorTimeout(f"The sensor's timeout of {self.timeout:g} seconds has passed.")

    def _repeat_until_true(self, run: Run, query: Query) -> None:
        from airflow_ferry.core.treasure_data.results import read_rows

        while True:
            job = run.complete(query.call())
            try:
                with closing(read_rows(run.client, job)) as rows:
                    answer = next(rows, [None])[0]
            except ResultGone:
                run.spend()  # So that the next try asks again.
                raise
            if isinstance(answer, str) and job.columns and job.columns[0][1].startswith("decimal"):
                answer = Decimal(answer)
            if answer is not None and answer != 0:  # False equals 0.
                return
            self.log.info("The query gave %r.", answer)
            run.spend(pause=max(1, self._query_interval))


class JobSensorOptions(JobOptions):
    job_id: str | int = option("The job to wait for.", templated=True, check=check_job_id)


class TreasureDataJobSensor(TreasureDataJobTask, TreasureDataSensor):
    """Waits for a job that was started elsewhere, and never kills it.

    A job that failed fails the task, also under `soft_fail`, which is for timeouts.
    """

    options = Declared(JobSensorOptions)

    def __init__(
        self,
        *,
        job_id: str | int,
        wait_for_completion: bool = True,
        callback: Callable[..., Any] | str | None = None,
        results: bool = False,
        return_rows: bool = False,
        max_rows: int = 1000,
        store_last_results: bool = False,
        preview: bool = False,
        td_conn_id: str = DEFAULT_CONN_ID,
        reschedule_time: float | timedelta = LONGEST_PAUSE,
        deferrable: bool = True,
        **kwargs: Unpack[SensorArguments],
    ) -> None:
        super().__init__(**arguments(locals()))

    def job(self, run: Run, context: Context) -> JobInfo:
        return run.watch(check_job_id(self.options.job_id))


class TreasureDataQuerySensor(TreasureDataSqlTask, TreasureDataSensor):
    """Runs a query every `poke_interval` until its first cell is there and not null, false or 0."""

    options = Declared(SqlOptions)

    def __init__(
        self,
        *,
        sql: str,
        parameters: Sequence[Any] | Mapping[str, Any] | str | None = None,
        engine: Engine | None = None,
        priority: int = 1,
        retry_limit: int | None = None,
        pool_name: str | None = None,
        engine_version: str | None = None,
        database: str | None = None,
        scheduled_time: Time | None = None,
        td_conn_id: str = DEFAULT_CONN_ID,
        reschedule_time: float | timedelta = LONGEST_PAUSE,
        deferrable: bool = True,
        **kwargs: Unpack[SensorArguments],
    ) -> None:
        super().__init__(**arguments(locals()))

    def work(self, run: Run, context: Context) -> None:
        self._repeat_until_true(run, self.query(self.bound_sql(), context))


def _check_rows(rows: object) -> None:
    if not str(rows).isdecimal():
        raise ConfigError(Option("rows"), f" is {rows!r}. Give a whole number, 0 or more.")


class TableSensorOptions(EngineOptions):
    table: str = option("`table` or `database.table`.", templated=True, check=check_table)
    rows: int = option(
        "Above 0, this costs a query every `poke_interval`: TD's own count lags behind.",
        default=0,
        templated=True,
        check=_check_rows,
    )


class TreasureDataTableSensor(TreasureDataQueryTask, TreasureDataSensor):
    """Waits for a table to exist, and then to hold at least `rows` rows."""

    options = Declared(TableSensorOptions)

    def __init__(
        self,
        *,
        table: str,
        rows: int | str = 0,
        engine: Engine | None = None,
        priority: int = 1,
        retry_limit: int | None = None,
        pool_name: str | None = None,
        engine_version: str | None = None,
        database: str | None = None,
        scheduled_time: Time | None = None,
        td_conn_id: str = DEFAULT_CONN_ID,
        reschedule_time: float | timedelta = LONGEST_PAUSE,
        deferrable: bool = True,
        **kwargs: Unpack[SensorArguments],
    ) -> None:
        super().__init__(**arguments(locals()))

    def work(self, run: Run, context: Context) -> None:
        table = self.parse_table(self.options.table)
        if not catalog.exists(run.client, table):
            raise MustWait(Wait("table", str(table)))
        if rows := self.options.rows:
            name = quote_name(self.query_engine, *table)
            sql = f"SELECT COUNT(*) >= {rows} FROM (SELECT 1 AS one FROM {name} LIMIT {rows}) t"
            self._repeat_until_true(run, self.query(sql, context, database=table.database))
