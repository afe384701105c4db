"""The hook for Treasure Data."""

from __future__ import annotations

import math
import time
from collections.abc import Iterator
from contextlib import closing
from functools import cached_property
from typing import TYPE_CHECKING, Any

from airflow.providers.common.sql.hooks.sql import DbApiHook

from airflow_ferry.core.errors import FerryError
from airflow_ferry.core.secrets import spellings
from airflow_ferry.core.treasure_data.calls import Call
from airflow_ferry.core.treasure_data.catalog import check_database
from airflow_ferry.core.treasure_data.jobs import check_job_id
from airflow_ferry.core.treasure_data.submissions import QueryOptions
from airflow_ferry.core.treasure_data.values import unrounded
from airflow_ferry.hooks.connections import mask_secrets
from airflow_ferry.hooks.treasure_data_connection import CONN_TYPE, DEFAULT_CONN_ID, account_of

if TYPE_CHECKING:
    import tdclient

    from airflow_ferry.core.mover import StopSignal
    from airflow_ferry.core.tables.source import TableSource
    from airflow_ferry.core.treasure_data.account import Account
    from airflow_ferry.core.treasure_data.client import Client
    from airflow_ferry.core.treasure_data.dbapi import Connection

_TEST_SECONDS = 3


class TreasureDataHook(DbApiHook):
    """Treasure Data as a SQL database. Each statement is one job, awaited on the worker.

    :param td_conn_id: A connection of type `treasure_data`.
    :param schema: The database, if not the connection's. `database` is another name for it.
    :param engine: `trino`, `presto` or `hive`, if not the connection's.
    """

    conn_name_attr = "td_conn_id"
    default_conn_name = DEFAULT_CONN_ID
    conn_type = CONN_TYPE
    hook_name = "Treasure Data"
    supports_autocommit = True
    strip_semicolon = True

    def __init__(
        self,
        td_conn_id: str = DEFAULT_CONN_ID,
        *,
        schema: str | None = None,
        database: str | None = None,
        engine: str | None = None,
        priority: int = 1,
        pool_name: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(td_conn_id, schema=schema or database, **kwargs)
        self.schema = schema or database
        self._engine = engine
        self.priority = priority
        self.pool_name = pool_name

    @cached_property
    def account(self) -> Account:
        account = account_of(self.connection, self.connection_extra)
        mask_secrets(spellings(account.api_key))
        return account

    @property
    def database(self) -> str | None:
        return self.schema or self.connection.schema

    @property
    def engine(self) -> str:
        return self._engine or self.connection_extra.get("engine") or "trino"

    def get_client(self) -> tdclient.Client:
        """Return the official client, set up for this connection."""
        from airflow_ferry.core.treasure_data.client import official_client

        return official_client(self.account)

    def get_conn(self) -> Connection:
        from airflow_ferry.core.treasure_data.dbapi import Connection

        options = QueryOptions(self.engine, int(self.priority), pool_name=self.pool_name)
        return Connection(self.api(), check_database(self.database), options)

    def api(self, stop: StopSignal | None = None, deadline: float = math.inf) -> Client:
        """Return Ferry's own client, which waits out faults."""
        from airflow_ferry.core.treasure_data.client import Client

        return Client(self.account, stop, deadline)

    def result_rows(self, job_id: str | int) -> Iterator[list[Any]]:
        """Stream the rows of a job that has succeeded."""
        from airflow_ferry.core.treasure_data.results import read_rows

        with closing(self.api()) as client:
            job = client.job(check_job_id(job_id))
            yield from unrounded(job, read_rows(client, job))

    def result_source(self, job_id: str | int) -> TableSource:
        """Return the result of a job that has succeeded, as a source for the mover."""
        from airflow_ferry.core.treasure_data.source import ResultSource

        return ResultSource(self.api(), check_job_id(job_id))

    def test_connection(self) -> tuple[bool, str]:  # type: ignore[override]
        """Check the key. It costs no query, and TD's status page would accept any key."""
        try:
            with closing(self.api(deadline=time.time() + _TEST_SECONDS)) as client:
                user = client.call(Call("check the API key", "GET", "/v3/user/show"))
        except FerryError as error:
            return False, str(error)
        return True, f"Connected to {self.account.endpoint} as {user.get('name', 'a known user')}."

    @staticmethod
    def _serialize_cell(cell: Any, conn: Any = None) -> Any:
        return cell  # The base class would make every value text.
