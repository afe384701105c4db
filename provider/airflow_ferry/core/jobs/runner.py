"""Runs jobs in this process, one after another: a single job, or one task's part of a plan."""

from __future__ import annotations

import json
import logging
import time
from base64 import b64decode
from contextvars import copy_context
from inspect import isawaitable, isgenerator
from threading import Event, Thread
from typing import Any

from airflow_ferry.core.errors import ConfigError, FerryError
from airflow_ferry.core.jobs import graph
from airflow_ferry.core.jobs.factory import JobFactory, make_job
from airflow_ferry.core.jobs.job import Job, JobId, exact_json
from airflow_ferry.core.jobs.plan import Copy, PlannedJob, Step
from airflow_ferry.core.mover.stop import POLL_SECONDS, StopSignal

STATUS_SECONDS = 1.0
STOP_SECONDS = 10.0

log = logging.getLogger(__name__)

# What jobs did to the job data: each key's new value as JSON, or None where it was deleted. Jobs
# pass on changes rather than the whole, so that at a join a stale value never hides a newer one.
Changes = dict[str, str | None]


class JobStopped(FerryError):
    """The job was told to stop, so its work cannot be taken as done."""


class JobFailed(FerryError):
    """A job failed, and the sequence directly around it may be tried again."""


class SequenceFailed(FerryError):
    """An inner sequence failed for good. Only the innermost one around a job is retried."""


def as_data(changes: Changes) -> dict[str, Any]:
    return {key: json.loads(text) for key, text in changes.items() if text is not None}


def run_job(
    factory: JobFactory, job_id: JobId, state: bytes, data: dict[str, Any], stop: StopSignal
) -> None:
    """Take a job through the second half of its life, in the calling thread."""
    _check(stop)
    job = make_job(factory, job_id)
    job.deserialize(state)
    ended = Event()
    watcher = Thread(target=copy_context().run, args=(_watch, job, stop, ended), daemon=True)
    watcher.start()
    try:
        result = job.run(data)
    except SystemExit as error:  # from a script that the job wraps; it would skip the job's retries
        _check(stop)
        raise FerryError(f"The job called sys.exit({error.code!r}). Return or raise.") from error
    except Exception:
        _check(stop)
        raise
    except BaseException:  # a timeout or an interrupt: whatever the job started may still run
        stop.set()
        raise
    finally:
        ended.set()
        watcher.join(STOP_SECONDS)
    _check(stop)
    _check_result(job_id, result, data)
    for key, value in data.items():
        exact_json({key: value}, f"The job data {key!r} from {job_id.name!r}")


def _check_result(job_id: JobId, result: object, data: dict[str, Any]) -> None:
    """What `run` returns is not used, so refuse a result that was plainly meant to be."""
    if result is False:
        what, remedy = "False", "Raise to fail, or return nothing to succeed."
    elif isinstance(result, dict) and result != data:
        what, remedy = "a dict, which would be lost", "Put its values in `data` instead."
    elif isawaitable(result) or isgenerator(result):
        what, remedy = "work that was never done", "Remove `async` or `yield`."
    else:
        return
    raise ConfigError(f"run of {job_id.type!r} returned {what}. {remedy}")


def _check(stop: StopSignal) -> None:
    if stop.is_set:
        raise JobStopped("The task was stopped before its jobs finished.")


def _watch(job: Job, stop: StopSignal, ended: Event) -> None:
    """Log a job's status when it changes, and pass a stop on.

    A stop begins in a signal handler, which interrupts `run` itself. Calling the job from this
    thread instead lets its `stop` take locks and wait.
    """
    logged, due, told = "", 0.0, False
    while True:
        is_over = ended.wait(POLL_SECONDS)
        if stop.is_set and not told:
            told = True
            log.info("Stopping %s", job.id.name)
            try:
                job.stop()
            except Exception:
                log.exception("%s could not be stopped", job.id.name)
        if is_over or time.monotonic() >= due:
            due = time.monotonic() + STATUS_SECONDS
            try:
                status = job.status()
            except Exception as error:
                status = f"no status ({error!r})"
            if status and status != logged:
                log.info("%s: %s", job.id.name, status)
                logged = status
        if is_over:
            return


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
                self._wait(step["retry_wait"])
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

    def _wait(self, seconds: float) -> None:
        try:
            self._stop.sleep(seconds)
        finally:
            _check(self._stop)


def _title(name: str, copy: Copy) -> str:
    return f"{name} [{copy['label']}]" if copy["label"] else name


def _merge(changes: list[Changes]) -> Changes:
    return {key: text for change in changes for key, text in change.items()}


def _raise_any(failures: list[FerryError]) -> None:
    if failures:
        is_final = any(isinstance(failure, SequenceFailed) for failure in failures)
        kind = SequenceFailed if is_final else JobFailed
        raise kind("\n".join(map(str, failures))) from failures[0]
