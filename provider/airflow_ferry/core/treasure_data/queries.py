"""Running a query, and storing its rows in a table."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from airflow_ferry.core.treasure_data import catalog, submissions
from airflow_ferry.core.treasure_data.catalog import Table
from airflow_ferry.core.treasure_data.sql import quote_name, store_rows, with_comment

if TYPE_CHECKING:
    from airflow_ferry.core.treasure_data.calls import Call
    from airflow_ferry.core.treasure_data.jobs import JobInfo
    from airflow_ferry.core.treasure_data.run import Run


@dataclass(frozen=True)
class Query:
    """A query as the user gave it. `origin` goes into a comment above it."""

    database: str
    sql: str
    options: submissions.QueryOptions
    scheduled_time: int | None = None
    origin: dict[str, object] = field(default_factory=dict)
    target: submissions.ResultTarget | None = None

    def call(self, head: str = "", before: str = "") -> Call:
        """Return the call that runs the query.

        :param head: What takes its rows, such as `INSERT INTO t`.
        :param before: Statements to run first.
        """
        sql = self.sql.lstrip("\ufeff")
        if head:
            sql = store_rows(self.options.engine, sql, head)
        text = with_comment(before + sql, self.origin)
        return submissions.query(
            self.database, text, self.options, self.scheduled_time, self.target
        )

    def quote(self, table: Table) -> str:
        return quote_name(self.options.engine, *table)


def insertion(run: Run, query: Query, table: Table) -> Call:
    """Return the call that adds a query's rows to a table, which is made if it is missing."""
    catalog.create_table(run.client, table)
    verb = "INSERT INTO TABLE" if query.options.engine == "hive" else "INSERT INTO"
    return query.call(f"{verb} {query.quote(table)}")


def replace_table(run: Run, query: Query, table: Table) -> JobInfo:
    """Put a query's rows in a table's place. Readers never find it missing or half full."""
    if query.options.engine == "hive":
        catalog.create_table(run.client, table)
        return run.complete(query.call(f"INSERT OVERWRITE TABLE {query.quote(table)}"))
    stage = catalog.stage_for(run, table)
    # Dropped in SQL, because Trino may not notice a table that the REST API has dropped.
    drop = f"DROP TABLE IF EXISTS {query.quote(stage)};\n"
    job = run.complete(query.call(f"CREATE TABLE {query.quote(stage)} AS", before=drop))
    step = f"publish {job.id}"
    if run.recall(step) is None and not catalog.exists(run.client, stage):
        run.spend()  # The rows are gone, so this try fails and the next one makes them again.
    catalog.rename(run, stage, table, step)
    catalog.drop_old_stages(run.client, table.database)
    return job
