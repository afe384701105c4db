"""Sensors for Treasure Data. They wait in the triggerer, or else in `reschedule` mode."""

from __future__ import annotations

import time
from collections.abc import Sequence
from contextlib import closing
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import TYPE_CHECKING, Any, NoReturn

from airflow.sdk import BaseSensorOperator, PokeReturnValue
from airflow.sdk.exceptions import (
    AirflowRescheduleException,
    AirflowSensorTimeout,
    AirflowSkipException,
)

from airflow_ferry.core.errors import ConfigError
from airflow_ferry.core.treasure_data import catalog
from airflow_ferry.core.treasure_data.errors import ResultGone
from airflow_ferry.core.treasure_data.jobs import check_job_id
from airflow_ferry.core.treasure_data.sql import quote_name
from airflow_ferry.core.treasure_data.waits import Pending, Wait
from airflow_ferry.operators.treasure_data.base import TreasureDataTask
from airflow_ferry.operators.treasure_data.job import TreasureDataJobTask
from airflow_ferry.operators.treasure_data.sql_task import (
    TreasureDataQueryTask,
    TreasureDataSqlTask,
)
from airflow_ferry.triggers.handover import handover_seconds

if TYPE_CHECKING:
    from airflow.sdk import Context

    from airflow_ferry.core.treasure_data.jobs import Job
    from airflow_ferry.core.treasure_data.queries import Query
    from airflow_ferry.core.treasure_data.run import Run


class TreasureDataSensor(TreasureDataTask, BaseSensorOperator):
    """Adds Airflow's sensor options to the one way of waiting."""

    def __init__(self, *, deferrable: bool = True, mode: str | None = None, **kwargs: Any) -> None:
        mode = mode or ("poke" if deferrable else "reschedule")
        super().__init__(deferrable=deferrable, mode=mode, **kwargs)
        self._query_interval = self.poke_interval
        self.poke_interval = min(self.poke_interval, self.reschedule_time)

    def execute(self, context: Context) -> Any:
        if self.deferrable:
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
            except Pending as pending:
                self.stop_signal.check()
                self.log.info("Waiting for %s.", pending.wait)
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


class TreasureDataJobSensor(TreasureDataJobTask, TreasureDataSensor):
    """Waits for a job that was started elsewhere, and never kills it.

    A job that failed fails the task, also under `soft_fail`, which is for timeouts.
    """

    template_fields: Sequence[str] = ("td_conn_id", "job_id")

    def __init__(self, *, job_id: str | int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.job_id = job_id

    def job(self, run: Run, context: Context) -> Job:
        return run.watch(check_job_id(self.job_id))


class TreasureDataQuerySensor(TreasureDataSqlTask, TreasureDataSensor):
    """Runs a query every `poke_interval` until its first cell is there and not null, false or 0."""

    def work(self, run: Run, context: Context) -> None:
        self._repeat_until_true(run, self.query(self.bound_sql(), context))


class TreasureDataTableSensor(TreasureDataQueryTask, TreasureDataSensor):
    """Waits for a table to exist, and then to hold at least `rows` rows.

    :param table: `table` or `database.table`.
    :param rows: Above 0, this costs a query every `poke_interval`: TD's own count lags behind.
    """

    template_fields: Sequence[str] = ("table", "rows", *TreasureDataQueryTask.template_fields)

    def __init__(self, *, table: str, rows: int | str = 0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.table = table
        self.rows = rows

    def work(self, run: Run, context: Context) -> None:
        table = self.parse_table(self.table)
        if not str(self.rows).isdecimal():
            raise ConfigError(f"rows is {self.rows!r}. Give a whole number, 0 or more.")
        if not catalog.exists(run.client, table):
            raise Pending(Wait("table", str(table)))
        if rows := int(self.rows):
            name = quote_name(self.query_engine, *table)
            sql = f"SELECT COUNT(*) >= {rows} FROM (SELECT 1 AS one FROM {name} LIMIT {rows}) t"
            self._repeat_until_true(run, self.query(sql, context, database=table.database))
