"""Operators that run a query."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any

from airflow_ferry.core.errors import ConfigError
from airflow_ferry.core.treasure_data import queries, submissions
from airflow_ferry.core.treasure_data.catalog import Table
from airflow_ferry.operators.treasure_data.base import scheduled_epoch
from airflow_ferry.operators.treasure_data.job import TreasureDataJobTask
from airflow_ferry.operators.treasure_data.result_target import TreasureDataExportingTask
from airflow_ferry.operators.treasure_data.sql_task import TreasureDataSqlTask
from airflow_ferry.reporting.report import Report, label

if TYPE_CHECKING:
    from airflow.sdk import Context

    from airflow_ferry.core.treasure_data.jobs import Job
    from airflow_ferry.core.treasure_data.run import Run


class TreasureDataQueryOperator(TreasureDataSqlTask, TreasureDataExportingTask):
    """Runs a query once, and waits for it without a worker slot.

    :param create_table: Replace this table with the query's rows.
    :param insert_into: Add the query's rows to this table, which is made if it is missing.
    """

    template_fields: Sequence[str] = (
        *dict.fromkeys(
            [*TreasureDataSqlTask.template_fields, *TreasureDataExportingTask.template_fields]
        ),
        "create_table",
        "insert_into",
    )

    def __init__(
        self, *, create_table: str | None = None, insert_into: str | None = None, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        if (create_table is not None) + (insert_into is not None) + self._exports > 1:
            raise ConfigError(
                "The rows can go to one place: create_table, insert_into, or a result_* target."
            )
        if create_table is not None and not self.wait_for_completion:
            raise ConfigError(
                "create_table puts the new table in place after the job, so it cannot be used with"
                " wait_for_completion=False. Wait, which takes no worker slot."
            )
        self.create_table = create_table
        self.insert_into = insert_into

    def describe(self, report: Report) -> None:
        super().describe(report)
        if table := self.create_table or self.insert_into:
            report.destination = label(self.td_conn_id, name=table)

    def job(self, run: Run, context: Context) -> Job:
        query = self.query(self.bound_sql(), context, target=self.result_target(run))
        if self.create_table is not None:
            table = Table.parse(self.create_table, query.database)
            job = queries.replace_table(run, query, table)
        elif self.insert_into is not None:
            table = Table.parse(self.insert_into, query.database)
            job = self.submit(run, queries.insertion(run, query, table))
        else:
            return self.submit(run, query.call())
        if job.status == "success":
            self.wrote(run, table, None)  # The job's own count is that of its result.
        return job


class TreasureDataSavedQueryOperator(TreasureDataJobTask):
    """Runs a query that is saved in TD, given by `query_name` or `query_id`.

    :param scheduled_time: What `TD_SCHEDULED_TIME()` gives. By default the run's logical time.
    """

    template_fields: Sequence[str] = ("td_conn_id", "query_name", "query_id", "scheduled_time")

    def __init__(
        self,
        *,
        query_name: str | None = None,
        query_id: int | str | None = None,
        scheduled_time: datetime | int | str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if (query_name is None) == (query_id is None):
            raise ConfigError("Pass one of query_name and query_id.")
        self.query_name = query_name
        self.query_id = query_id
        self.scheduled_time = scheduled_time

    def job(self, run: Run, context: Context) -> Job:
        when = scheduled_epoch(self.scheduled_time, context)
        if self.query_name is not None:
            return self.submit(run, submissions.saved_query(str(self.query_name), when))
        if not str(self.query_id).isdecimal():
            raise ConfigError(f"query_id is {self.query_id!r}. For a name, pass query_name.")
        return self.submit(run, submissions.saved_query(int(str(self.query_id)), when))
