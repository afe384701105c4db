"""A DB-API connection whose every statement is one job. It waits on the calling thread."""

from __future__ import annotations

import logging
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any, Self
from uuid import uuid4

from airflow_ferry.core.treasure_data import submissions
from airflow_ferry.core.treasure_data.client import Client
from airflow_ferry.core.treasure_data.errors import TreasureDataError
from airflow_ferry.core.treasure_data.results import read_rows
from airflow_ferry.core.treasure_data.sql import bind
from airflow_ferry.core.treasure_data.values import typed_rows
from airflow_ferry.core.treasure_data.waits import Wait

log = logging.getLogger(__name__)

Parameters = Sequence[Any] | Mapping[str, Any]
Row = tuple[Any, ...]


class Connection:
    """TD has no transactions, so `commit` and `rollback` do nothing."""

    autocommit = True

    def __init__(self, client: Client, database: str, options: submissions.QueryOptions) -> None:
        self.client = client
        self.database = database
        self.options = options

    def cursor(self) -> Cursor:
        return Cursor(self)

    def commit(self) -> None:
        pass

    def rollback(self) -> None:
        pass

    def close(self) -> None:
        self.client.close()


class Cursor:
    """Runs a statement, and streams its rows."""

    arraysize = 1
    rowcount = -1

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self.description: list[Row] | None = None
        self.query_id: str | None = None
        self._rows: Generator[Row, None, None] | None = None

    def execute(self, sql: str, parameters: Parameters | None = None) -> Self:
        self.close()
        client, options = self.connection.client, self.connection.options
        sql = bind(options.engine, sql, parameters) if parameters else sql
        call = submissions.query(self.connection.database, sql, options)
        self.query_id, _ = client.submit(call, str(uuid4()))
        log.info("Submitted Treasure Data job %s.", self.query_id)
        try:
            client.wait(Wait("job", self.query_id))
        except BaseException:  # A task's timeout, for one. Nobody will come back for this job.
            with suppress(TreasureDataError):
                client.kill(self.query_id)
            raise
        job = client.job(self.query_id)
        job.raise_if_failed()
        self.description = [
            (*column, None, None, None, None, True) for column in job.columns
        ] or None
        self._rows = typed_rows(job, read_rows(client, job))
        return self

    def executemany(self, sql: str, all_parameters: Iterable[Parameters]) -> None:
        for parameters in all_parameters:
            self.execute(sql, parameters)

    def fetchone(self) -> Row | None:
        return next(iter(self), None)

    def fetchmany(self, size: int | None = None) -> list[Row]:
        return list(islice(self, self.arraysize if size is None else size))

    def fetchall(self) -> list[Row]:
        return list(self)

    def close(self) -> None:
        if self._rows:
            self._rows.close()
        self._rows = self.description = None

    def __iter__(self) -> Iterator[Row]:
        if self._rows is None:
            raise TreasureDataError("The cursor has no result. Call execute() first.")
        return self._rows

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
