"""The account's jobs, from their submission to their end."""

from __future__ import annotations

import asyncio
import itertools
import json
import re
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from airflow_ferry.testing.treasure_data.engine import Execution, Result, failure_text
from airflow_ferry.testing.treasure_data.faults import Quirks
from airflow_ferry.testing.treasure_data.protocol import ApiError, find, integer, time_text
from airflow_ferry.testing.treasure_data.warehouse import Warehouse

# Real ids have outgrown 32 bits.
_FIRST_ID = 5_000_000_001
_OWN_SECONDS = re.compile(r"--\s*td-server:\s*seconds\s*=\s*(\d+(?:\.\d+)?)")
HOLD_POLL_SECONDS = 0.05


@dataclass
class ServerJob:
    """A job, with the parameters that it was submitted with."""

    id: str
    type: str
    database: str | None
    query: Any
    params: dict[str, Any] = field(repr=False)
    status: str = "queued"
    error: str | None = None
    result: Result | None = None
    export_job_id: str | None = None
    created_at: float = field(default_factory=time.time)
    ended_at: float | None = None
    task: asyncio.Task[None] | None = field(default=None, repr=False)
    interrupt: Callable[[], None] | None = field(default=None, repr=False)
    is_interrupted: bool = False

    @property
    def is_finished(self) -> bool:
        return self.status in ("success", "error", "killed")

    def matches(self, pattern: str) -> bool:
        return bool(re.search(pattern, f"{self.type} {self.query}", re.IGNORECASE | re.DOTALL))

    def end(self, status: str, error: str | None = None) -> None:
        if not self.is_finished:
            self.error, self.ended_at, self.status = error, time.time(), status


@dataclass
class Answer:
    """What jobs that match a pattern give, in place of running."""

    pattern: str
    columns: list[tuple[str, str]] = field(default_factory=list)
    rows: Sequence[Sequence[Any]] = ()
    error: str | None = None
    times: int | None = None


class Jobs:
    """Starts jobs in the event loop, and runs their work in threads."""

    def __init__(self, warehouse: Warehouse, folder: Path, quirks: Quirks, seconds: float) -> None:
        self.by_id: dict[str, ServerJob] = {}
        self.by_domain_key: dict[str, ServerJob] = {}
        self.answers: list[Answer] = []
        self.holds: list[str] = []
        self.seconds = seconds
        self.quirks = quirks
        self._warehouse = warehouse
        self._folder = folder
        self._ids = itertools.count(_FIRST_ID)

    def get(self, job_id: str) -> ServerJob:
        return find(self.by_id, job_id, "Job")

    def start(
        self,
        kind: str,
        database: str | None,
        query: Any,
        params: dict[str, Any],
        work: Callable[[ServerJob], Result | None] = lambda job: None,
    ) -> ServerJob:
        key = params.get("domain_key")
        if (holder := self.by_domain_key.get(key or "")) and (
            self.quirks.failed_jobs_keep_keys or holder.status not in ("error", "killed")
        ):
            raise ApiError(409, "Domain key has already been taken", {"conflicts_with": holder.id})
        job = ServerJob(str(next(self._ids)), kind, database, query, params)
        self.by_id[job.id] = job
        if key:
            self.by_domain_key[key] = job
        job.task = asyncio.create_task(self._run(job, work))
        return job

    def start_query(
        self, engine: str, database: str, sql: str, params: dict[str, Any]
    ) -> ServerJob:
        self._warehouse.require(database)
        integer(params, "priority", 0, range(-2, 3))
        integer(params, "retry_limit", 0, range(33))
        scheduled_time = integer(params, "scheduled_time", int(time.time()))

        def work(job: ServerJob) -> Result | None:
            execution = Execution(
                self._warehouse, engine, database, scheduled_time, self.quirks.decimals_as_text
            )
            job.interrupt = execution.cursor.interrupt
            try:
                return execution.run(sql, self._folder / job.id)
            finally:
                job.interrupt = None

        return self.start(engine, database, sql, params, work)

    def kill(self, job: ServerJob) -> None:
        """Kill a job. One that is at work ends when that does, perhaps still in success."""
        if interrupt := job.interrupt:
            job.is_interrupted = True
            interrupt()
        else:
            job.end("killed")

    def describe(self, job: ServerJob) -> dict[str, Any]:
        """Return the fields that `status` gives."""
        result = job.result if self.quirks.result_sizes and job.status == "success" else None
        return {
            "job_id": job.id,
            "status": job.status,
            "cpu_time": None,
            "duration": job.ended_at and int(job.ended_at - job.created_at),
            "result_size": result.path.stat().st_size if result and result.path.exists() else None,
            "num_records": result.rows if result else None,
            "created_at": (created := time_text(job.created_at)),
            "updated_at": time_text(job.ended_at) or created,
            "start_at": None if job.status == "queued" else created,
            "end_at": time_text(job.ended_at),
        }

    def detail(self, job: ServerJob, origin: str) -> dict[str, Any]:
        """Return the fields that `show` and `list` give."""
        result = job.result if job.status == "success" else None
        has_schema = result and (result.rows or self.quirks.empty_schemas)
        return {
            **self.describe(job),
            "type": job.type,
            "url": f"{origin}/app/jobs/{job.id}",
            "user_name": "Local user",
            "database": job.database,
            "query": job.query,
            "priority": int(job.params.get("priority", 0)),
            "retry_limit": int(job.params.get("retry_limit", 0)),
            "result": job.params.get("result", ""),
            "hive_result_schema": json.dumps(result.columns) if result and has_schema else None,
            "organization": None,
            "linked_result_export_job_id": job.export_job_id and int(job.export_job_id),
            "result_export_target_job_id": job.params.get("target_job_id"),
        }

    async def _run(self, job: ServerJob, work: Callable[[ServerJob], Result | None]) -> None:
        if not job.is_finished:
            job.status = "running"
        own_seconds = _OWN_SECONDS.search(str(job.query))
        await asyncio.sleep(float(own_seconds[1]) if own_seconds else self.seconds)
        while not job.is_finished and any(map(job.matches, self.holds)):
            await asyncio.sleep(HOLD_POLL_SECONDS)
        if job.is_finished:
            return
        job.interrupt = lambda: None
        try:
            job.result = await asyncio.to_thread(self._canned(job) or work, job)
        except Exception as error:
            if job.is_interrupted:
                job.end("killed")
            else:
                job.end("error", failure_text(error))
            return
        finally:
            job.interrupt = None
        target = {name: value for name, value in job.params.items() if name.startswith("result")}
        if target and job.type != "result_export" and self.quirks.linked_exports:
            target["target_job_id"] = int(job.id)
            job.export_job_id = self.start("result_export", job.database, None, target).id
        job.end("success")

    def _canned(self, job: ServerJob) -> Callable[[ServerJob], Result] | None:
        answer = next(
            (a for a in reversed(self.answers) if a.times != 0 and job.matches(a.pattern)), None
        )
        if answer is None:
            return None
        if answer.times:
            answer.times -= 1

        def give(job: ServerJob) -> Result:
            if answer.error is not None:
                raise ValueError(answer.error)
            return Result.write(self._folder / job.id, answer.columns, [answer.rows])

        return give
