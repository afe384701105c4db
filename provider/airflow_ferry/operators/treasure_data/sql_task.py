"""The bases of the operators and sensors that send SQL."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

from airflow_ferry.core.errors import ConfigError, Option
from airflow_ferry.core.options import option
from airflow_ferry.core.treasure_data.catalog import check_database
from airflow_ferry.core.treasure_data.queries import Query
from airflow_ferry.core.treasure_data.sql import Engine, bind, check_parameters
from airflow_ferry.core.treasure_data.submissions import QueryOptions, ResultTarget
from airflow_ferry.operators.base import Declared
from airflow_ferry.operators.treasure_data.base import (
    DatabaseOptions,
    ScheduleOptions,
    TreasureDataTask,
)

if TYPE_CHECKING:
    from airflow.sdk import Context


class EngineOptions(DatabaseOptions, ScheduleOptions):
    engine: Engine | None = option(
        "By default the connection's, and else `trino`.",
        default=None,
        check=lambda engine: QueryOptions(engine=engine),
    )
    priority: int = option(
        "From -2 (very low) to 2 (very high).",
        default=1,
        check=lambda priority: QueryOptions(priority=priority),
    )
    retry_limit: int | None = option(
        "How often TD itself retries, inside the same job.",
        default=None,
        check=lambda limit: QueryOptions(retry_limit=limit),
    )
    pool_name: str | None = option(
        "TD's resource pool. Airflow's is `pool`.", default=None, templated=True
    )
    engine_version: str | None = option("The engine's version, such as `stable`.", default=None)


class TreasureDataQueryTask(TreasureDataTask):
    """The base of every task that sends SQL."""

    options = Declared(EngineOptions)

    @property
    def query_engine(self) -> str:
        return self.options.engine or self.hook.engine

    def query(
        self,
        sql: str,
        context: Context,
        *,
        database: str | None = None,
        target: ResultTarget | None = None,
    ) -> Query:
        own = self.options
        return Query(
            check_database(database or own.database or self.hook.database),
            sql,
            QueryOptions(
                self.query_engine, own.priority, own.retry_limit, own.pool_name, own.engine_version
            ),
            own.scheduled_epoch(context),
            _origin(context),
            target,
        )


def _check_sql(sql: object) -> None:
    if not isinstance(sql, str) or not sql.strip():
        raise ConfigError(Option("sql"), " must be a query's text, or the path of a .sql file.")


class SqlOptions(EngineOptions):
    sql: str = option(
        "The query, or the path of a `.sql` or `.hql` file.", templated=True, check=_check_sql
    )
    parameters: Sequence[Any] | Mapping[str, Any] | None = option(
        "Values for `%s` or `%(name)s` in the query, which are escaped.",
        default=None,
        templated=True,
        check=check_parameters,
    )


class TreasureDataSqlTask(TreasureDataQueryTask):
    """A task whose SQL is the user's own."""

    options = Declared(SqlOptions)
    template_ext: Sequence[str] = (".sql", ".hql")
    template_fields_renderers: ClassVar[dict[str, str]] = {"sql": "sql"}

    def bound_sql(self) -> str:
        sql, parameters = self.options.sql, self.options.parameters
        return bind(self.query_engine, sql, parameters) if parameters else sql


def _origin(context: Context) -> dict[str, object]:
    ti = context["ti"]
    task = ti.task_id if ti.map_index in (None, -1) else f"{ti.task_id}[{ti.map_index}]"
    return {"airflow dag": ti.dag_id, "airflow task": task, "airflow run": ti.run_id}
