"""Finds why a task failed. The message may quote data, so it is kept in the task's log alone."""

from __future__ import annotations

import logging
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from uuid import UUID

from airflow.models.taskinstance import TaskInstance
from airflow.utils.log.log_reader import TaskLogReader
from airflow.utils.session import create_session

from airflow_ferry.reporting.report import FAILURE
from airflow_ferry.reporting.sparing import fit_to_show
from airflow_ferry.ui.reports import Instance

log = logging.getLogger(__name__)

_UPLOAD_TIME = timedelta(minutes=5)
_TASK_FAILED = "Task failed with exception"


class _NotLogged(Exception):
    """Raised and not returned, so that it is not cached: a log may be uploaded late."""


def reason_for(instance: Instance, *, may_read_log: bool) -> str:
    report = instance.report
    if reason := (may_read_log and _message(instance)) or report.error:
        return reason
    if not may_read_log:
        return ""
    if report.started_at is None:
        return "It was marked as failed, or it failed, before its work began."
    if report.ended_at:
        return "It was marked as failed after its work was done."
    doing = "waited" if report.waiting_since else "worked"
    return f"It was marked as failed, or killed, while it {doing}."


def _message(instance: Instance) -> str | None:
    task = instance.task
    is_whole = bool(task.end_date and datetime.now(UTC) - task.end_date > _UPLOAD_TIME)
    try:
        with suppress(_NotLogged):
            return _from_log(task.id, task.try_number, is_whole)
    except Exception as error:  # Each store of logs has errors of its own.
        log.warning("Could not read the log of the task instance %s: %s", task.id, error)
    return None


@lru_cache(maxsize=1024)
def _from_log(instance_id: UUID, try_number: int, is_whole: bool) -> str | None:
    ferrys = airflows = None
    with create_session(scoped=False) as session:
        if instance := session.get(TaskInstance, instance_id):
            lines, _ = TaskLogReader().read_log_chunks(instance, try_number, {"end_of_log": False})
            for line in lines:
                if line.event.startswith(FAILURE):
                    ferrys = line.event.removeprefix(FAILURE)
                elif line.event == _TASK_FAILED:
                    airflows = _raised(getattr(line, "error_detail", None))
    if (found := ferrys or airflows) is None and not is_whole:
        raise _NotLogged
    return found


def _raised(chain: object) -> str | None:
    """The error of a task that is not Ferry's, or that failed outside Ferry's work."""
    match chain:
        case [{"exc_type": kind, "exc_value": message}, *_]:
            return fit_to_show(f"{kind}: {message}".removesuffix(": "))
    return None
