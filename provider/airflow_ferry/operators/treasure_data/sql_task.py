"""The bases of the operators and sensors that send SQL."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any, ClassVar

from airflow_ferry.core.treasure_data.catalog import check_database
from airflow_ferry.core.treasure_data.queries import Query
from airflow_ferry.core.treasure_data.sql import bind
from airflow_ferry.core.treasure_data.submissions import QueryOptions, ResultTarget
from airflow_ferry.operators.treasure_data.base import TreasureDataTask, scheduled_epoch

if TYPE_CHECKING:
    from airflow.sdk import Context


class TreasureDataQueryTask(TreasureDataTask):
    """The options of every task that sends SQL.

    :param database: By default the connection's.
    :param engine: `trino`, `presto` or `hive`. By default the connection's, and else `trino`.
    :param priority: From -2 (very low) to 2 (very high).
    :param retry_limit: How often TD itself retries, inside the same job.
    :param pool_name: TD's resource pool. Airflow's is `pool`.
    :param scheduled_time: What `TD_SCHEDULED_TIME()` gives. By default the run's logical time.
    """

    template_fields: Sequence[str] = ("td_conn_id", "database", "pool_name", "scheduled_time")

    def __init__(
        self,
        *,
        database: str | None = None,
        engine: str | None = None,
        priority: int = 1,
        retry_limit: int | None = None,
        pool_name: str | None = None,
        engine_version: str | None = None,
        scheduled_time: datetime | int | str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        QueryOptions(engine or "trino", priority, retry_limit)  # Fails at parse time.
        self.database = database
        self.engine = engine
        self.priority = priority
        self.retry_limit = retry_limit
        self.pool_name = pool_name
        self.engine_version = engine_version
        self.scheduled_time = scheduled_time

    @property
    def query_engine(self) -> str:
        return self.engine or self.hook.engine

    def query(
        self,
        sql: str,
        context: Context,
        *,
        database: str | None = None,
        target: ResultTarget | None = None,
    ) -> Query:
        options = QueryOptions(
            self.query_engine, self.priority, self.retry_limit, self.pool_name, self.engine_version
        )
        return Query(
            check_database(database or self.database or self.hook.database),
            sql,
            options,
            scheduled_epoch(self.scheduled_time, context),
            _origin(context),
            target,
        )


class TreasureDataSqlTask(TreasureDataQueryTask):
    """A task whose SQL is the user's own.

    :param sql: The query, or the path of a `.sql` or `.hql` file.
    :param parameters: Values for `%s` or `%(name)s` in the query, which are escaped.
    """

    template_fields: Sequence[str] = ("sql", "parameters", *TreasureDataQueryTask.template_fields)
    template_ext: Sequence[str] = (".sql", ".hql")
    template_fields_renderers: ClassVar[dict[str, str]] = {"sql": "sql"}

    def __init__(
        self,
        *,
        sql: str,
        parameters: Sequence[Any] | Mapping[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.sql = sql
        self.parameters = parameters

    def bound_sql(self) -> str:
        return bind(self.query_engine, self.sql, self.parameters) if self.parameters else self.sql


def _origin(context: Context) -> dict[str, object]:
    ti = context["ti"]
    task = ti.task_id if ti.map_index in (None, -1) else f"{ti.task_id}[{ti.map_index}]"
    return {"airflow dag": ti.dag_id, "airflow task": task, "airflow run": ti.run_id}
