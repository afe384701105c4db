"""The server, and what a test can tell it."""

from __future__ import annotations

import asyncio
import socket
import tempfile
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

import pyarrow as pa
from aiohttp import web

from airflow_ferry.testing.treasure_data.faults import Fault, Quirks
from airflow_ferry.testing.treasure_data.gateway import Gateway, Request
from airflow_ferry.testing.treasure_data.import_routes import ImportRoutes, Record, Session
from airflow_ferry.testing.treasure_data.job_routes import JobRoutes
from airflow_ferry.testing.treasure_data.jobs import Answer, Jobs, ServerJob
from airflow_ferry.testing.treasure_data.result_routes import ResultRoutes
from airflow_ferry.testing.treasure_data.table_routes import TableRoutes
from airflow_ferry.testing.treasure_data.warehouse import Warehouse

DEFAULT_DATABASE = "sample_datasets"
EXAMPLE_KEY = "1/" + "0123456789" * 4
_LARGEST_BODY = 256 * 1024 * 1024
_BACKLOG = 1024


class TreasureDataServer:
    """Serves TD's API from a thread for the length of a `with` block. Nothing outlives it.

    :param port: By default a free one.
    :param api_key: The only key to accept. By default any well-formed one will do.
    :param job_seconds: How long every job takes at least.
    :param latency: Seconds before each answer.
    """

    def __init__(
        self,
        *,
        host: str = "127.0.0.1",
        port: int = 0,
        api_key: str | None = None,
        job_seconds: float = 0,
        latency: float = 0,
    ) -> None:
        self._resources = ExitStack()
        self._socket = socket.create_server((host, port), backlog=_BACKLOG)
        self._resources.enter_context(self._socket)
        folder = Path(self._resources.enter_context(tempfile.TemporaryDirectory("-td-server")))
        self.url = f"http://{host}:{self._socket.getsockname()[1]}"
        self.api_key = api_key or EXAMPLE_KEY
        self.quirks = Quirks()
        self.warehouse = Warehouse(folder)
        self._resources.callback(self.warehouse.close)
        self._jobs = Jobs(self.warehouse, folder, self.quirks, job_seconds)
        self._gateway = Gateway(api_key, latency)
        self._job_routes = JobRoutes(self._jobs, self.warehouse)
        self._imports = ImportRoutes(self._jobs, self.warehouse)
        self.create_database(DEFAULT_DATABASE)

    def __enter__(self) -> Self:
        loop = asyncio.new_event_loop()
        stopping = asyncio.Event()

        def serve() -> None:
            with asyncio.Runner(loop_factory=lambda: loop) as runner:
                runner.run(self._serve(stopping))

        thread = threading.Thread(target=serve, name="td-server", daemon=True)
        thread.start()
        self._resources.callback(thread.join)
        self._resources.callback(loop.call_soon_threadsafe, stopping.set)
        return self

    def __exit__(self, *_: object) -> None:
        self._resources.close()

    def connection(self, database: str | None = None, **extra: Any) -> dict[str, Any]:
        """Return an Airflow connection to this server, ready for `json.dumps`."""
        return {
            "conn_type": "treasure_data",
            "host": self.url,
            "password": self.api_key,
            "schema": database,
            "extra": extra,
        }

    # Seeding

    def create_database(self, name: str) -> None:
        if name not in self.warehouse.databases():
            self.warehouse.create_database(name)

    def seed(self, table: str, rows: Sequence[Mapping[str, Any]] | pa.Table = ()) -> None:
        """Add rows to `database.table`, making both if need be. A missing `time` is now."""
        database, _, name = table.rpartition(".")
        database = database or DEFAULT_DATABASE
        self.create_database(database)
        if name not in self.warehouse.tables(database):
            self.warehouse.create_table(database, name)
        if isinstance(rows, pa.Table):
            self.warehouse.append(database, name, rows)
        elif rows:
            timed = pa.array({"time": int(time.time()), **row} for row in rows)
            self.warehouse.append(database, name, pa.Table.from_struct_array(timed))

    def answer(
        self,
        pattern: str,
        columns: Mapping[str, str] | Sequence[tuple[str, str]],
        rows: Sequence[Sequence[Any]],
        times: int | None = None,
    ) -> None:
        """Give these rows to the jobs that match, without running their SQL.

        :param pattern: A regular expression, sought in the job's type and SQL, in any case.
        :param columns: Names and SQL types, such as `{"n": "bigint"}`.
        """
        named = list(columns.items() if isinstance(columns, Mapping) else columns)
        self._jobs.answers.append(Answer(pattern, named, rows, times=times))

    def save_query(self, name: str, database: str, sql: str, engine: str = "trino") -> int:
        """Save a query, and return its id."""
        self._job_routes.saved_queries[name] = (engine, database, sql)
        return list(self._job_routes.saved_queries).index(name) + 1

    def save_load(self, name: str, database: str = DEFAULT_DATABASE) -> None:
        self._job_routes.saved_loads[name] = database

    def save_connection(self, name: str) -> None:
        self._job_routes.connections.append(name)

    # Trouble

    def fail(self, pattern: str, error: str, times: int | None = None) -> None:
        """End the jobs that match with this error text."""
        self._jobs.answers.append(Answer(pattern, error=error, times=times))

    def hold(self, pattern: str = "") -> None:
        """Keep the jobs that match running until `release`. "commit" holds a bulk import's."""
        self._jobs.holds = [*self._jobs.holds, pattern]

    def release(self, pattern: str | None = None) -> None:
        """End one hold, or all."""
        self._jobs.holds = [held for held in self._jobs.holds if pattern not in (None, held)]

    def inject(self, path: str, **fault: Any) -> Fault:
        """Spoil the next requests whose path holds `path`. `Fault` lists the ways."""
        self._gateway.faults.append(injected := Fault(path, **fault))
        return injected

    def reject_records(self, condition: Callable[[Record], bool]) -> None:
        """Have bulk imports count these records as errors."""
        self._imports.rejects = condition

    # Looking

    @property
    def jobs(self) -> list[ServerJob]:
        """Every job, oldest first."""
        return list(self._jobs.by_id.values())

    @property
    def bulk_imports(self) -> list[Session]:
        return list(self._imports.sessions.values())

    @property
    def requests(self) -> list[Request]:
        """The latest requests, oldest first."""
        return list(self._gateway.requests)

    def query(self, sql: str) -> list[tuple[Any, ...]]:
        """Look at the tables in DuckDB's SQL, with no job. Name a table as `database.table`."""
        return self.warehouse.cursor().execute(sql).fetchall()

    async def _serve(self, stopping: asyncio.Event) -> None:
        app = web.Application(middlewares=[self._gateway.handle], client_max_size=_LARGEST_BODY)
        others = (ResultRoutes(self._jobs), TableRoutes(self.warehouse), self._imports)
        for group in (self._gateway, self._job_routes, *others):
            app.add_routes(group.routes())
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
        await runner.setup()
        await web.SockSite(runner, self._socket, backlog=_BACKLOG).start()
        await stopping.wait()
        for job in self.jobs:
            self._jobs.kill(job)
        await runner.cleanup()
