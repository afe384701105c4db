"""Keeps the stored copy of a task's report current while the task works."""

from __future__ import annotations

import logging
import re
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from airflow.sdk.exceptions import AirflowRescheduleException, TaskDeferred

from airflow_ferry.core.errors import FerryError
from airflow_ferry.core.secrets import redact
from airflow_ferry.reporting.report import FAILURE, REPORT_KEY, Report

if TYPE_CHECKING:
    from airflow.sdk import Context

log = logging.getLogger(__name__)

SHORTEST_PAUSE = 1.0
_LONGEST_PAUSE = 10.0
_LONGEST_ERROR = 4000


@contextmanager
def sparing_the_task(action: str) -> Iterator[None]:
    """Turn an error into a warning."""
    try:
        yield
    except Exception as error:
        log.warning("Could not %s, which does not affect the load. %s", action, error_text(error))


@contextmanager
def kept_current(context: Context, report: Report) -> Iterator[None]:
    """Store the report whenever it has changed, from a thread, and at the end."""
    done = threading.Event()
    saved: dict[str, Any] | None = None

    def save() -> None:
        from airflow.sdk.execution_time.context import NEVER_EXPIRE

        nonlocal saved
        with sparing_the_task("update the Ferry tab"):
            if (value := report.to_json()) != saved:
                context["task_state_store"].set(REPORT_KEY, value, retention=NEVER_EXPIRE)
                saved = value

    def follow() -> None:
        started, pause = time.monotonic(), SHORTEST_PAUSE
        while not done.wait(pause):
            save()
            pause = min(max((time.monotonic() - started) / 60, SHORTEST_PAUSE), _LONGEST_PAUSE)

    follower = threading.Thread(target=follow, name="ferry_report", daemon=True)
    with sparing_the_task("update the Ferry tab"):
        if threads_may_call_airflow():
            follower.start()
    report.ended_at = None
    try:
        yield
        report.ended_at = time.time()
    except (TaskDeferred, AirflowRescheduleException):
        raise
    except BaseException as error:
        report.ended_at, report.error = time.time(), type(error).__name__
        log.error("%s%s", FAILURE, error_text(error))
        raise
    finally:
        done.set()
        if follower.is_alive():
            follower.join()
        save()


def stored_report(context: Context) -> Report | None:
    """Return the report that this try left before it waited."""
    with sparing_the_task("read the task's report"):
        report = Report.from_json(context["task_state_store"].get(REPORT_KEY))
        if report and report.try_number == context["ti"].try_number:
            return report
    return None


def threads_may_call_airflow() -> bool:
    """Under `airflow dags test`, a call on one thread takes Airflow's API away from all others."""
    from airflow.sdk.execution_time import comms, task_runner

    return isinstance(getattr(task_runner, "SUPERVISOR_COMMS", None), comms.CommsDecoder)


def error_text(error: BaseException) -> str:
    """The message as the log would show it, less the secrets of any URI in it."""
    from airflow.sdk.log import redact as mask  # type: ignore[attr-defined]

    try:
        text = str(error)
        if not isinstance(error, FerryError):
            text = f"{type(error).__name__}: {text}".removesuffix(": ")
        # Masked before it is cut, since half a secret would not be recognised.
        text = str(mask(text))[: _LONGEST_ERROR * 2]
        text = re.sub(r"\b[\w+]+://\S+", lambda uri: redact(uri[0]), text)
    except Exception:
        return type(error).__name__
    return text[:_LONGEST_ERROR].encode(errors="replace").decode()
