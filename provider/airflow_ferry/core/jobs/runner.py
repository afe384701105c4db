"""Runs one job in this process, with a thread that logs its status and passes a stop on."""

from __future__ import annotations

import logging
import time
from contextvars import copy_context
from inspect import isawaitable, isgenerator
from threading import Event, Thread
from typing import Any

from airflow_ferry.core.errors import ConfigError, FerryError
from airflow_ferry.core.jobs.factory import JobFactory, make_job
from airflow_ferry.core.jobs.job import Job, JobId, exact_json
from airflow_ferry.core.mover.stop import POLL_SECONDS, StopSignal

STATUS_SECONDS = 1.0
STOP_SECONDS = 10.0

log = logging.getLogger(__name__)


class JobStopped(FerryError):
    """The job was told to stop, so its work cannot be taken as done."""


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
