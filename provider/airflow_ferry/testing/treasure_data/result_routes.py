"""The endpoint that sends a job's rows."""

from __future__ import annotations

import csv
import io
import json
from dataclasses import dataclass

from aiohttp import web

from airflow_ferry.testing.treasure_data.engine import Result
from airflow_ferry.testing.treasure_data.faults import Fault
from airflow_ferry.testing.treasure_data.jobs import Jobs
from airflow_ferry.testing.treasure_data.protocol import ApiError, read_msgpack_gz

# Newer versions of aiohttp warn of a key that is plain text.
FAULT = web.RequestKey("fault", Fault) if hasattr(web, "RequestKey") else "fault"
_CHUNK_BYTES = 256 * 1024


@dataclass
class ResultRoutes:
    jobs: Jobs

    def routes(self) -> list[web.RouteDef]:
        return [web.get("/v3/job/result/{id}", self.result)]

    async def result(self, request: web.Request) -> web.StreamResponse:
        job = self.jobs.get(request.match_info["id"])
        if job.status != "success" or not job.result or not job.result.path.exists():
            raise ApiError(404, f"Job {job.id} has no result")
        form = request.query.get("format", "tsv")
        if form in ("msgpack", "msgpack.gz"):
            return await self._send_file(request, job.result, is_encoded=form == "msgpack")
        if form not in ("json", "csv", "tsv"):
            raise ApiError(422, f"Unknown format {form!r}")
        with_header = request.query.get("header", "").lower() == "true"
        return web.Response(text=_as_text(job.result, form, with_header))

    async def _send_file(
        self, request: web.Request, result: Result, is_encoded: bool
    ) -> web.StreamResponse:
        size, etag = result.path.stat().st_size, f'"{result.path.name}"'
        response = web.StreamResponse(headers={"ETag": etag})
        if is_encoded:
            response.headers["Content-Encoding"] = "gzip"
        start, end = 0, size
        headers = request.headers
        if "Range" in headers and self.jobs.quirks.ranges and headers.get("If-Range", etag) == etag:
            start, end, _ = request.http_range.indices(size)
            if start >= size:
                raise ApiError(416, "The range starts after the end")
            response.set_status(206)
            response.headers["Content-Range"] = f"bytes {start}-{end - 1}/{size}"
        fault = request.get(FAULT) or Fault("")
        if not fault.hide_length:
            response.content_length = end - start
        left = end - start if fault.cut_after is None else min(end - start, fault.cut_after)
        await response.prepare(request)
        with result.path.open("rb") as file:
            file.seek(start)
            while chunk := file.read(min(left, _CHUNK_BYTES)):
                await response.write(chunk)
                left -= len(chunk)
        if fault.cut_after is not None:
            response.force_close()
        return response


def _as_text(result: Result, form: str, with_header: bool) -> str:
    rows = read_msgpack_gz(result.path.read_bytes())
    if with_header:
        rows.insert(0, [name for name, _ in result.columns])
    if form == "json":
        return "".join(json.dumps(row, default=bytes.hex) + "\n" for row in rows)
    text = io.StringIO()
    csv.writer(text, "excel-tab" if form == "tsv" else "excel", lineterminator="\n").writerows(rows)
    return text.getvalue()
