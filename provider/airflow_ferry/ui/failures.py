"""Finds why a task failed. The message may quote data, so it is kept in the task's log alone."""

from __future__ import annotations

import logging
from contextlib import suppress
from functools import lru_cache
from uuid import UUID

from airflow.models.taskinstance import TaskInstance
from airflow.utils.log.log_reader import TaskLogReader
from airflow.utils.session import create_session

from airflow_ferry.reporting.report import FAILURE

log = logging.getLogger(__name__)


class _NotLogged(Exception):
    """Raised and not returned, so that it is not cached: a log may be uploaded late."""


def message_of(instance_id: UUID, try_number: int) -> str | None:
    try:
        with suppress(_NotLogged):
            return _from_log(instance_id, try_number)
    except Exception as error:  # Each store of logs has errors of its own.
        log.warning("Could not read the log of the task instance %s: %s", instance_id, error)
    return None


@lru_cache(maxsize=1024)
def _from_log(instance_id: UUID, try_number: int) -> str:
    found = None
    with create_session(scoped=False) as session:
        if instance := session.get(TaskInstance, instance_id):
            lines, _ = TaskLogReader().read_log_chunks(instance, try_number, {"end_of_log": False})
            for line in lines:
                if line.event.startswith(FAILURE):
                    found = line.event.removeprefix(FAILURE)
    if found is None:
        raise _NotLogged
    return found
