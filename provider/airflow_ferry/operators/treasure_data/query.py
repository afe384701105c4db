"""Operators that run a query."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from datetime import timedelta
from typing import TYPE_CHECKING, Any, Unpack

from airflow_ferry.core.errors import ConfigError, Option
from airflow_ferry.core.options import listed, option
from airflow_ferry.core.treasure_data import queries, submissions
from airflow_ferry.core.treasure_data.catalog import Table, check_table
from airflow_ferry.core.treasure_data.sql import Engine
from airflow_ferry.core.treasure_data.times import Time
from airflow_ferry.core.treasure_data.waits import LONGEST_PAUSE
from airflow_ferry.hooks.treasure_data_connection import DEFAULT_CONN_ID
from airflow_ferry.operators.base import Declared, arguments
from airflow_ferry.operators.task_arguments import TaskArguments
from airflow_ferry.operators.treasure_data.base import ScheduleOptions
from airflow_ferry.operators.treasure_data.job import JobOptions, TreasureDataJobTask
from airflow_ferry.operators.treasure_data.result_target import TARGETS, ResultTargetOptions
from airflow_ferry.operators.treasure_data.sql_task import SqlOptions, TreasureDataSqlTask
from airflow_ferry.reporting.report import Report, label

if TYPE_CHECKING:
    from airflow.sdk import Context

    from airflow_ferry.core.treasure_data.jobs import JobInfo
    from airflow_ferry.core.treasure_data.run import Run


class QueryTaskOptions(SqlOptions, ResultTargetOptions):
    create_table: str | None = option(
        "Replace this table with the query's rows.", default=None, templated=True, check=check_table
    )
    insert_into: str | None = option(
        "Add the query's rows to this table, which is made if it is missing.",
        default=None,
        templated=True,
        check=check_table,
    )

    def check_one_place(self) -> None:
        if len(self.given("create_table", "insert_into", *TARGETS)) > 1:
            raise ConfigError(
                ("The rows can go to one place: ", Option("create_table"), ", "),
                (Option("insert_into"), ", or a result_* target."),
            )

    def check_new_table_is_awaited(self) -> None:
        if self.given("create_table") and not self.wait_for_completion:
            raise ConfigError(
                Option("create_table"),
                " puts the new table in place after the job, so it cannot be used with ",
                (Option("wait_for_completion", False), ". Wait, which takes no worker slot."),
            )


class TreasureDataQueryOperator(TreasureDataSqlTask, TreasureDataJobTask):
    """Runs a query once, and waits for it without a worker slot."""

    options = Declared(QueryTaskOptions)

    def __init__(
        self,
        *,
        sql: str,
        create_table: str | None = None,
        insert_into: str | None = None,
        parameters: Sequence[Any] | Mapping[str, Any] | str | None = None,
        engine: Engine | None = None,
        priority: int = 1,
        retry_limit: int | None = None,
        pool_name: str | None = None,
        engine_version: str | None = None,
        database: str | None = None,
        result_url: str | None = None,
        result_conn_id: str | None = None,
        result_table: str | None = None,
        result_connection: str | None = None,
        result_settings: Mapping[str, Any] | str | None = None,
        wait_for_completion: bool = True,
        callback: Callable[..., Any] | str | None = None,
        results: bool = False,
        return_rows: bool = False,
        max_rows: int = 1000,
        store_last_results: bool = False,
        preview: bool = False,
        scheduled_time: Time | None = None,
        td_conn_id: str = DEFAULT_CONN_ID,
        reschedule_time: float | timedelta = LONGEST_PAUSE,
        deferrable: bool = True,
        **kwargs: Unpack[TaskArguments],
    ) -> None:
        super().__init__(**arguments(locals()))

    def describe(self, report: Report) -> None:
        super().describe(report)
        options = self.options
        if table := options.create_table or options.insert_into:
            report.destination = label(options.td_conn_id, name=table)

    def job(self, run: Run, context: Context) -> JobInfo:
        options = self.options
        query = self.query(self.bound_sql(), context, target=options.result_target(run))
        if options.create_table is not None:
            table = Table.parse(options.create_table, query.database)
            job = queries.replace_table(run, query, table)
        elif options.insert_into is not None:
            table = Table.parse(options.insert_into, query.database)
            job = self.submit(run, queries.insertion(run, query, table))
        else:
            return self.submit(run, query.call())
        if job.status == "success":
            self.wrote(run, table, None)  # The job's own count is that of its result.
        return job


def _check_query_id(query_id: object) -> None:
    if not str(query_id).isdecimal():
        raise ConfigError(
            Option("query_id"), f" is {query_id!r}. For a name, pass ", Option("query_name"), "."
        )


class SavedQueryOptions(JobOptions, ScheduleOptions):
    query_name: str | None = option("The saved query's name.", default=None, templated=True)
    query_id: int | str | None = option(
        "Or else its id.", default=None, templated=True, check=_check_query_id
    )

    def check_name_or_id(self) -> None:
        if len(self.given(*(ways := ["query_name", "query_id"]))) != 1:
            raise ConfigError("Pass one of ", listed(ways, " and "), ".")


class TreasureDataSavedQueryOperator(TreasureDataJobTask):
    """Runs a query that is saved in TD, given by `query_name` or `query_id`."""

    options = Declared(SavedQueryOptions)

    def __init__(
        self,
        *,
        query_name: str | None = None,
        query_id: int | str | None = None,
        wait_for_completion: bool = True,
        callback: Callable[..., Any] | str | None = None,
        results: bool = False,
        return_rows: bool = False,
        max_rows: int = 1000,
        store_last_results: bool = False,
        preview: bool = False,
        scheduled_time: Time | None = None,
        td_conn_id: str = DEFAULT_CONN_ID,
        reschedule_time: float | timedelta = LONGEST_PAUSE,
        deferrable: bool = True,
        **kwargs: Unpack[TaskArguments],
    ) -> None:
        super().__init__(**arguments(locals()))

    def job(self, run: Run, context: Context) -> JobInfo:
        options = self.options
        saved = str(options.query_name) if options.query_id is None else int(options.query_id)
        return self.submit(run, submissions.saved_query(saved, options.scheduled_epoch(context)))
