"""Runs one task's part of a plan: its jobs one after another, with their retries and job data."""

from __future__ import annotations

import json
import logging
from base64 import b64decode
from contextlib import suppress
from typing import Any

from airflow_ferry.core.errors import FerryError
from airflow_ferry.core.jobs import graph
from airflow_ferry.core.jobs.factory import JobFactory
from airflow_ferry.core.jobs.job import JobId
from airflow_ferry.core.jobs.plan import Copy, PlannedJob, Step
from airflow_ferry.core.jobs.runner import JobStopped, run_job
from airflow_ferry.core.mover.stop import MoveStopped, StopSignal

log = logging.getLogger(__name__)

# What jobs did to the job data: each key's new value as JSON, or None where it was deleted. Jobs
# pass on changes rather than the whole, so that at a join a stale value never hides a newer one.
Changes = dict[str, str | None]


class JobFailed(FerryError):
    """A job failed, and the sequence directly around it may be tried again."""


class SequenceFailed(FerryError):
    """An inner sequence failed for good. Only the innermost one around a job is retried."""


def as_data(changes: Changes) -> dict[str, Any]:
    return {key: json.loads(text) for key, text in changes.items() if text is not None}


def batch_start(step: Step, index: int) -> int:
    """Return how many copies are in the batches before that of the copy `index`."""
    return index - index % step["parallel"] if step["parallel"] else 0


class PlanRunner:
    """Runs planned nodes. Each method takes the changes so far and returns its own."""

    def __init__(self, factory: JobFactory, request_id: str, stop: StopSignal) -> None:
        self._factory = factory
        self._request_id = request_id
        self._stop = stop

    def try_copy(self, name: str, copy: Copy, before: Changes) -> Changes:
        """Try one copy of a node once. Trying it again is up to the caller."""
        if "steps" not in copy:
            return self._job(name, copy, before)
        steps = {step["name"]: step for step in copy["steps"]}
        done: dict[str, Changes] = {}
        failures: list[FerryError] = []
        for inner, ancestors in graph.ancestry({n: s["deps"] for n, s in steps.items()}).items():
            # A failure holds back only what depends on it.
            if all(ancestor in done for ancestor in ancestors):
                inherited = _merge([before, *(done[ancestor] for ancestor in ancestors)])
                try:
                    done[inner] = self._step(steps[inner], inherited)
                except (JobFailed, SequenceFailed) as error:
                    failures.append(error)
        _raise_any(failures)
        return _merge(list(done.values()))

    def _step(self, step: Step, before: Changes) -> Changes:
        done: list[Changes] = []
        failures: list[FerryError] = []
        inherited = before
        for index, copy in enumerate(step["copies"]):
            if index == batch_start(step, index):
                _raise_any(failures)
                inherited = _merge([before, *done])
            try:
                done.append(self._with_retries(step, copy, inherited))
            except (JobFailed, SequenceFailed) as error:
                failures.append(error)
        _raise_any(failures)
        return _merge(done)

    def _with_retries(self, step: Step, copy: Copy, before: Changes) -> Changes:
        title = _title(step["name"], copy)
        for retry in range(1, step["retry"] + 1):
            try:
                return self.try_copy(step["name"], copy, before)
            except JobFailed:
                log.info(
                    "Retry %d of %d of %s in %gs", retry, step["retry"], title, step["retry_wait"]
                )
                with suppress(MoveStopped):  # The next job raises JobStopped instead of running.
                    self._stop.sleep(step["retry_wait"])
        try:
            return self.try_copy(step["name"], copy, before)
        except JobFailed as error:
            if "steps" in copy:
                raise SequenceFailed(f"In {title}: {error}") from error
            raise

    def _job(self, name: str, job: PlannedJob, before: Changes) -> Changes:
        title = _title(name, job)
        job_id = JobId(job["type"], name, job["id"], self._request_id)
        data = as_data(before)
        log.info("Running %s, a job of type %s", title, job["type"])
        try:
            run_job(self._factory, job_id, b64decode(job["state"]), data, self._stop)
        except JobStopped:
            raise
        except Exception as error:
            log.exception("%s failed", title)
            raise JobFailed(f"The job {title} failed: {type(error).__name__}: {error}") from error
        after: Changes = dict.fromkeys(before)
        after.update((key, json.dumps(value)) for key, value in data.items())
        return {key: text for key, text in after.items() if text != before.get(key)}


def _title(name: str, copy: Copy) -> str:
    return f"{name} [{copy['label']}]" if copy["label"] else name


def _merge(changes: list[Changes]) -> Changes:
    return {key: text for change in changes for key, text in change.items()}


def _raise_any(failures: list[FerryError]) -> None:
    if failures:
        is_final = any(isinstance(failure, SequenceFailed) for failure in failures)
        kind = SequenceFailed if is_final else JobFailed
        raise kind("\n".join(map(str, failures))) from failures[0]
