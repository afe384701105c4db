"""The endpoints that take rows in: bulk import and streaming import."""

from __future__ import annotations

import asyncio
import gzip
import hashlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

import msgpack
import pyarrow as pa
from aiohttp import web

from airflow_ferry.testing.treasure_data.jobs import HOLD_POLL_SECONDS, Jobs, ServerJob
from airflow_ferry.testing.treasure_data.protocol import ApiError, find, parameters, read_msgpack_gz
from airflow_ferry.testing.treasure_data.warehouse import Warehouse

Record = dict[str, Any]

_LAST_TIME = 253_402_300_799  # The end of the year 9999.


@dataclass
class Session:
    """A bulk import."""

    name: str
    database: str
    table: str
    state: str = "uploading"
    is_frozen: bool = False
    parts: dict[str, bytes] = field(default_factory=dict, repr=False)
    job: ServerJob | None = None
    valid: list[pa.Table] = field(default_factory=list, repr=False)
    rejected: list[Any] = field(default_factory=list, repr=False)
    bad_parts: int = 0
    commit: asyncio.Task[None] | None = field(default=None, repr=False)

    @property
    def status(self) -> str:
        if self.state != "performing" or not self.job or not self.job.is_finished:
            return self.state
        return "ready" if self.job.status == "success" else "uploading"

    def describe(self) -> dict[str, Any]:
        counters = {
            "valid_records": sum(map(len, self.valid)),
            "error_records": len(self.rejected),
            "valid_parts": len(self.parts) - self.bad_parts,
            "error_parts": self.bad_parts,
        }
        is_counted = self.status not in ("uploading", "performing")
        return {
            "name": self.name,
            "database": self.database,
            "table": self.table,
            "status": self.status,
            "upload_frozen": self.is_frozen,
            "job_id": self.job and int(self.job.id),
            **(counters if is_counted else dict.fromkeys(counters)),
        }


@dataclass
class ImportRoutes:
    jobs: Jobs
    warehouse: Warehouse
    sessions: dict[str, Session] = field(default_factory=dict)
    rejects: Callable[[Record], bool] = lambda record: False
    _streamed: set[tuple[str, ...]] = field(default_factory=set)

    def routes(self) -> list[web.RouteDef]:
        bulk = "/v3/bulk_import"
        return [
            web.get(f"{bulk}/list", self.list_sessions),
            web.get(f"{bulk}/show/{{name}}", self.show),
            web.get(f"{bulk}/list_parts/{{name}}", self.list_parts),
            web.get(f"{bulk}/error_records/{{name}}", self.error_records),
            web.post(f"{bulk}/create/{{name}}/{{db}}/{{table}}", self.create),
            web.put(f"{bulk}/upload_part/{{name}}/{{part}}", self.change_part),
            web.post(f"{bulk}/delete_part/{{name}}/{{part}}", self.change_part),
            web.post(f"{bulk}/{{how:freeze|unfreeze}}/{{name}}", self.freeze),
            web.post(f"{bulk}/perform/{{name}}", self.perform),
            web.post(f"{bulk}/commit/{{name}}", self.commit),
            web.post(f"{bulk}/delete/{{name}}", self.delete),
            web.put("/v3/table/import/{db}/{table}/msgpack.gz", self.stream),
            web.put("/v3/table/import_with_id/{db}/{table}/{id}/msgpack.gz", self.stream),
        ]

    async def list_sessions(self, request: web.Request) -> web.Response:
        return web.json_response({"bulk_imports": [s.describe() for s in self.sessions.values()]})

    async def show(self, request: web.Request) -> web.Response:
        return web.json_response(self._session(request).describe())

    async def list_parts(self, request: web.Request) -> web.Response:
        return _done(request, parts=sorted(self._session(request).parts))

    async def error_records(self, request: web.Request) -> web.Response:
        rejected = self._session(request, "ready", "committing", "committed").rejected
        return web.Response(body=gzip.compress(b"".join(map(msgpack.packb, rejected))))

    async def create(self, request: web.Request) -> web.Response:
        name, database, table = (request.match_info[key] for key in ("name", "db", "table"))
        self.warehouse.require(database, table)
        if name in self.sessions:
            raise ApiError(409, f"Bulk import {name!r} already exists")
        self.sessions[name] = Session(name, database, table)
        return _done(request)

    async def change_part(self, request: web.Request) -> web.Response:
        body, part = await request.read(), request.match_info["part"]
        session = self._session(request, "uploading")
        if session.is_frozen:
            raise ApiError(409, f"Bulk import {session.name!r} is frozen")
        if request.method == "PUT":
            session.parts[part] = body
        else:
            session.parts.pop(part, None)
        return _done(request)

    async def freeze(self, request: web.Request) -> web.Response:
        session, wanted = self._session(request), request.match_info["how"] == "freeze"
        if session.is_frozen and wanted:
            raise ApiError(409, f"Bulk import {session.name!r} is already frozen")
        session.is_frozen = wanted
        return _done(request)

    async def perform(self, request: web.Request) -> web.Response:
        params = await parameters(request)
        session = self._session(request, "uploading")

        def work(job: ServerJob) -> None:
            session.valid, session.rejected, session.bad_parts = [], [], 0
            for part in session.parts.values():
                try:
                    session.valid.append(self._sort(part, session.rejected))
                except (OSError, EOFError, ValueError):
                    session.bad_parts += 1

        session.job = self.jobs.start(
            "bulk_import_perform", session.database, session.name, params, work
        )
        session.state = "performing"
        return _done(request, job_id=int(session.job.id))

    async def commit(self, request: web.Request) -> web.Response:
        session = self._session(request, "ready")
        self.warehouse.require(session.database, session.table)
        session.state = "committing"
        session.commit = asyncio.create_task(self._commit(session))
        return _done(request)

    async def delete(self, request: web.Request) -> web.Response:
        del self.sessions[self._session(request).name]
        return _done(request)

    async def stream(self, request: web.Request) -> web.Response:
        database, table = request.match_info["db"], request.match_info["table"]
        self.warehouse.require(database, table)
        body, unique_id = await request.read(), request.match_info.get("id")
        if (database, table, unique_id) not in self._streamed:
            self._append(database, table, [self._sort(body, [])])
        if unique_id:
            self._streamed.add((database, table, unique_id))
        digest = hashlib.md5(body, usedforsecurity=False).hexdigest()
        reply = {"database": database, "table": table, "unique_id": unique_id, "md5_hex": digest}
        return web.json_response({**reply, "elapsed_time": 0.0})

    async def _commit(self, session: Session) -> None:
        await asyncio.sleep(self.jobs.seconds)
        while "commit" in self.jobs.holds:
            await asyncio.sleep(HOLD_POLL_SECONDS)
        await asyncio.to_thread(self._append, session.database, session.table, session.valid)
        session.state = "committed"

    def _append(self, database: str, table: str, parts: Iterable[pa.Table]) -> None:
        if filled := [part for part in parts if len(part)]:
            rows = pa.concat_tables(filled, promote_options="permissive")
            self.warehouse.append(database, table, rows)

    def _sort(self, part: bytes, rejected: list[Any]) -> pa.Table:
        """Return a part's good records, and add the others to `rejected`."""
        good: list[Record] = []
        for record in read_msgpack_gz(part):
            when = record.get("time") if isinstance(record, dict) else None
            is_good = type(when) is int and 0 <= when <= _LAST_TIME and not self.rejects(record)
            (good if is_good else rejected).append(record)
        return pa.Table.from_struct_array(pa.array(good)) if good else pa.table({})

    def _session(self, request: web.Request, *statuses: str) -> Session:
        session = find(self.sessions, request.match_info["name"], "Bulk import")
        if statuses and session.status not in statuses:
            raise ApiError(409, f"Bulk import {session.name!r} is {session.status}")
        return session


def _done(request: web.Request, **more: Any) -> web.Response:
    name = request.match_info["name"]
    return web.json_response({"name": name, "bulk_import": name, **more})
