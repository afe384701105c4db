"""The calls that start a job."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from airflow_ferry.core.errors import ConfigError, Option, suggest
from airflow_ferry.core.secrets import secrets_in
from airflow_ferry.core.treasure_data.calls import Call, api_path
from airflow_ferry.core.treasure_data.errors import url_secrets
from airflow_ferry.core.treasure_data.sql import ENGINES

if TYPE_CHECKING:
    from airflow_ferry.core.treasure_data.catalog import Table
    from airflow_ferry.core.treasure_data.client import Client

# Not every name that ends in "key", as in a URI: a `unique_key` says what a job does.
_SECRET_SETTING = re.compile(
    "pass|pwd|secret|token|credential|authorization|connection_?string"
    "|(api|access|account|private|json)_?key",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class QueryOptions:
    """How TD is to run a query."""

    engine: str = "trino"
    priority: int = 1
    retry_limit: int | None = None
    pool_name: str | None = None
    engine_version: str | None = None

    def __post_init__(self) -> None:
        if self.engine not in ENGINES:
            hint = suggest(str(self.engine), ENGINES)
            raise ConfigError(
                Option("engine"), f" is {self.engine!r}. Use one of {', '.join(ENGINES)}.{hint}"
            )
        if self.priority not in range(-2, 3):
            raise ConfigError(
                Option("priority"), f" is {self.priority!r}. Give a number from -2 to 2."
            )
        if self.retry_limit is not None and self.retry_limit not in range(33):
            raise ConfigError(
                Option("retry_limit"), f" is {self.retry_limit!r}. Give a number from 0 to 32."
            )


@dataclass(frozen=True)
class ResultTarget:
    """Where TD is to write a result."""

    params: dict[str, Any] = field(default_factory=dict, repr=False)
    secrets: tuple[str, ...] = field(default=(), repr=False)

    @classmethod
    def at_url(cls, url: str) -> ResultTarget:
        return cls({"result": url}, url_secrets(url))

    @classmethod
    def stored(cls, client: Client, name: str, settings: Mapping[str, Any]) -> ResultTarget:
        """Use a connection that is kept in TD."""
        action = f"find the connection {name!r}"
        lookup = Call(action, "GET", "/v3/connections/lookup", {"name": name})
        params = {
            "result_connection_id": client.call(lookup)["id"],
            "result_connection_settings": json.dumps(settings),
        }
        return cls(params, tuple(_secrets_in(settings)))


def query(
    database: str,
    sql: str,
    options: QueryOptions,
    scheduled_time: int | None = None,
    target: ResultTarget | None = None,
) -> Call:
    target = target or ResultTarget()
    params = {
        "query": sql.rstrip("; \t\r\n"),
        "priority": options.priority,
        "retry_limit": options.retry_limit,
        "pool_name": options.pool_name,
        "engine_version": options.engine_version,
        "scheduled_time": scheduled_time,
        **target.params,
    }
    path = api_path("/v3/job/issue", options.engine, database)
    return Call(f"run a query in database {database}", "POST", path, params, secrets=target.secrets)


def saved_query(name_or_id: str | int, scheduled_time: int) -> Call:
    action = f"run the saved query {name_or_id!r}"
    if isinstance(name_or_id, int):
        path = api_path("/v4/queries", name_or_id, "jobs")
        body = {"scheduled_time": datetime.fromtimestamp(scheduled_time, UTC).isoformat()}
        return Call(action, "POST", path, body=body, key_in_body=True)
    path = api_path("/v3/schedule/run", name_or_id, scheduled_time)
    return Call(action, "POST", path, {"num": 1})


def connector_load(table: Table, config: Mapping[str, Any]) -> Call:
    return Call(
        f"start a Data Connector load into {table}",
        "POST",
        api_path("/v3/job/issue/bulkload", table.database),
        {"table": table.name},
        body={"config": {"out": {}, "filters": [], "exec": {}, **config}, "table": table.name},
        secrets=tuple(_secrets_in(config)),
    )


def saved_connector_load(name: str, scheduled_time: int) -> Call:
    path = api_path("/v3/bulk_loads", name, "jobs")
    body = {"scheduled_time": str(scheduled_time)}
    return Call(f"run the saved load {name!r}", "POST", path, body=body, key_in_body=True)


def table_export(table: Table, settings: Mapping[str, Any]) -> Call:
    path = api_path("/v3/export/run", *table)
    params = {"storage_type": "s3", **settings}
    return Call(f"export table {table}", "POST", path, params, secrets=tuple(_secrets_in(settings)))


def result_export(job_id: str, target: ResultTarget) -> Call:
    path = api_path("/v3/job/result_export", job_id)
    action = f"export the result of job {job_id}"
    return Call(action, "POST", path, target.params, secrets=target.secrets)


def _secrets_in(settings: Any, is_secret: bool = False) -> Iterator[str]:
    if isinstance(settings, Mapping):
        for name, value in settings.items():
            yield from _secrets_in(value, is_secret or bool(_SECRET_SETTING.search(str(name))))
    elif isinstance(settings, list):
        for value in settings:
            yield from _secrets_in(value, is_secret)
    elif is_secret and settings and not isinstance(settings, bool):
        yield str(settings)
    elif isinstance(settings, str) and "://" in settings:
        yield from secrets_in(settings)
