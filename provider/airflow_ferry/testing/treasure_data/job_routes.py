"""The endpoints that start and follow jobs."""

from __future__ import annotations

from dataclasses import dataclass, field
from html import escape
from typing import Any

from aiohttp import web

from airflow_ferry.testing.treasure_data.jobs import Jobs, ServerJob
from airflow_ferry.testing.treasure_data.protocol import (
    ApiError,
    find,
    integer,
    iso_time,
    parameters,
    required,
    time_text,
)
from airflow_ferry.testing.treasure_data.warehouse import Warehouse

_FILE_FORMATS = ("jsonl.gz", "tsv.gz", "json.gz", "line-json.gz")


@dataclass
class JobRoutes:
    """Exports and Data Connector loads become jobs that succeed, and reach no outside system."""

    jobs: Jobs
    warehouse: Warehouse
    saved_queries: dict[str, tuple[str, str, str]] = field(default_factory=dict)
    """Engine, database and SQL by name. An id is a name's place, counted from 1."""
    histories: dict[str, list[ServerJob]] = field(default_factory=dict)
    saved_loads: dict[str, str] = field(default_factory=dict)
    connections: list[str] = field(default_factory=list)

    def routes(self) -> list[web.RouteDef]:
        return [
            web.get("/v3/job/status/{id}", self.status),
            web.get("/v3/job/status_by_domain_key/{key}", self.status_by_domain_key),
            web.get("/v3/job/show/{id}", self.show),
            web.get("/v3/job/list", self.list_jobs),
            web.post("/v3/job/kill/{id}", self.kill),
            web.post("/v3/job/issue/{type}/{db}", self.issue),
            web.post("/v3/job/result_export/{id}", self.export_result),
            web.post("/v3/export/run/{db}/{table}", self.export_table),
            web.post("/v3/schedule/create/{name}", self.save_query),
            web.post("/v3/schedule/delete/{name}", self.delete_query),
            web.get("/v3/schedule/history/{name}", self.history),
            web.post("/v3/schedule/run/{name}/{time}", self.run_by_name),
            web.post("/v4/queries/{id}/jobs", self.run_by_id),
            web.post("/v3/bulk_loads/{name}/jobs", self.run_saved_load),
            web.get("/v3/connections/lookup", self.look_up_connection),
            web.get("/app/jobs/{id}", self.console_page),
        ]

    async def status(self, request: web.Request) -> web.Response:
        return web.json_response(self.jobs.describe(self._job(request)))

    async def status_by_domain_key(self, request: web.Request) -> web.Response:
        job = find(self.jobs.by_domain_key, request.match_info["key"], "Domain key")
        return web.json_response(self.jobs.describe(job))

    async def show(self, request: web.Request) -> web.Response:
        job = self._job(request)
        debug = {"cmdout": f"started at {time_text(job.created_at)}", "stderr": job.error}
        return web.json_response({**self._detail(job, request), "debug": debug})

    async def list_jobs(self, request: web.Request) -> web.Response:
        status = request.query.get("status")
        jobs = [job for job in self.jobs.by_id.values() if status in (None, job.status)]
        return self._page("jobs", jobs, request)

    async def kill(self, request: web.Request) -> web.Response:
        job = self._job(request)
        reply = {} if job.is_finished else {"job_id": job.id, "former_status": job.status}
        self.jobs.kill(job)
        return web.json_response(reply)

    async def issue(self, request: web.Request) -> web.Response:
        kind, database = request.match_info["type"], request.match_info["db"]
        params = await parameters(request)
        if kind == "bulkload":
            self.warehouse.require(database, required(params, "table"))
            return _issued(self.jobs.start(kind, database, required(params, "config"), params))
        if kind not in ("hive", "presto", "trino"):
            raise ApiError(422, f"Unknown job type {kind!r}")
        return _issued(self.jobs.start_query(kind, database, required(params, "query"), params))

    async def export_result(self, request: web.Request) -> web.Response:
        job, params = self._job(request), await parameters(request)
        if job.status != "success":
            raise ApiError(422, f"Job {job.id} has no result to export")
        if "result" not in params:
            required(params, "result_connection_id")
        params["target_job_id"] = int(job.id)
        return _issued(self.jobs.start("result_export", job.database, None, params))

    async def export_table(self, request: web.Request) -> web.Response:
        database, table = request.match_info["db"], request.match_info["table"]
        self.warehouse.require(database, table)
        params = await parameters(request)
        required(params, "bucket")
        if "file_format" in params and params["file_format"] not in _FILE_FORMATS:
            raise ApiError(422, "Unknown file_format")
        return _issued(self.jobs.start("export", database, f"{database}.{table}", params))

    async def save_query(self, request: web.Request) -> web.Response:
        name, params = request.match_info["name"], await parameters(request)
        if name in self.saved_queries:
            raise ApiError(409, f"Saved query {name!r} already exists")
        engine = params.get("type", "hive")
        self.saved_queries[name] = engine, required(params, "database"), required(params, "query")
        return web.json_response({"id": len(self.saved_queries), "name": name, "start": None})

    async def delete_query(self, request: web.Request) -> web.Response:
        name = request.match_info["name"]
        _, _, sql = find(self.saved_queries, name, "Saved query")
        del self.saved_queries[name]
        self.histories.pop(name, None)
        return web.json_response({"name": name, "cron": None, "query": sql})

    async def history(self, request: web.Request) -> web.Response:
        find(self.saved_queries, name := request.match_info["name"], "Saved query")
        return self._page("history", self.histories.get(name, []), request)

    async def run_by_name(self, request: web.Request) -> web.Response:
        when = integer(dict(request.match_info), "time", 0)
        job = self._run_saved(request.match_info["name"], await parameters(request), when)
        started = {"job_id": int(job.id), "type": job.type, "scheduled_at": time_text(when)}
        return web.json_response({"jobs": [started]})

    async def run_by_id(self, request: web.Request) -> web.Response:
        names = {str(n): name for n, name in enumerate(self.saved_queries, start=1)}
        name = find(names, request.match_info["id"], "Saved query")
        params = await parameters(request)
        job = self._run_saved(name, params, iso_time(params, "scheduled_time"))
        return web.json_response({"id": job.id})

    async def run_saved_load(self, request: web.Request) -> web.Response:
        name = request.match_info["name"]
        database = find(self.saved_loads, name, "Saved load")
        job = self.jobs.start("bulkload", database, {"name": name}, await parameters(request))
        return web.json_response({"job_id": int(job.id)})

    async def look_up_connection(self, request: web.Request) -> web.Response:
        ids = {name: n for n, name in enumerate(self.connections, start=1)}
        return web.json_response({"id": find(ids, request.query.get("name", ""), "Connection")})

    async def console_page(self, request: web.Request) -> web.Response:
        """Stands in for the console. It needs no key, so it shows no SQL."""
        job = self._job(request)
        facts = {"Status": job.status, "Type": job.type, "Database": job.database or ""}
        rows = "".join(f"<dt>{name}<dd>{escape(value)}" for name, value in facts.items())
        page = f"<!doctype html><title>Job {job.id}</title><h1>Job {job.id}</h1><dl>{rows}</dl>"
        return web.Response(text=page, content_type="text/html")

    def _run_saved(self, name: str, params: dict[str, Any], when: int) -> ServerJob:
        saved = find(self.saved_queries, name, "Saved query")
        job = self.jobs.start_query(*saved, {**params, "scheduled_time": when})
        self.histories.setdefault(name, []).append(job)
        return job

    def _page(self, key: str, jobs: list[ServerJob], request: web.Request) -> web.Response:
        first = integer(dict(request.query), "from", 0)
        last = integer(dict(request.query), "to", first + 19)
        page = [self._detail(job, request) for job in jobs[::-1][first : last + 1]]
        return web.json_response({key: page, "count": len(page), "from": first, "to": last})

    def _job(self, request: web.Request) -> ServerJob:
        return self.jobs.get(request.match_info["id"])

    def _detail(self, job: ServerJob, request: web.Request) -> dict[str, Any]:
        detail = self.jobs.detail(job, str(request.url.origin()))
        if request.path.startswith("/v3/schedule/"):
            detail["scheduled_at"] = time_text(job.params["scheduled_time"])
        return detail


def _issued(job: ServerJob) -> web.Response:
    return web.json_response({"job": job.id, "job_id": job.id, "database": job.database})
