"""Has a load report from any task, such as a job or a `@task`. Every Airflow process imports this.

It is no listener: beside one, Airflow refuses every DAG that has a task with `end_from_trigger`.
"""

from __future__ import annotations

import os
import threading
from typing import TYPE_CHECKING, Any

from airflow.sdk import get_current_context

from airflow_ferry.core.tables.watch import Watch, Work, observe

if TYPE_CHECKING:
    from airflow_ferry.reporting.live import LiveReport


class AnyTask:
    """A task in which Ferry does nothing stores nothing, and imports no more of Ferry."""

    def __init__(self) -> None:
        self._context: Any = None
        self._live: LiveReport | None = None
        self._lock = threading.Lock()

    def __call__(self, work: Work) -> Watch:
        if (context := _running_task()) is None:
            return Watch()
        from airflow_ferry.reporting.live import LiveReport
        from airflow_ferry.reporting.sparing import sparing_the_task
        from airflow_ferry.reporting.watches import PartWatch

        with self._lock, sparing_the_task("report the load"):
            # `dag.test()` runs one task after another in its process.
            if self._live is None or context is not self._context:
                self._live, self._context = LiveReport(context["ti"].task, context, "task"), context
                self._live.resume()
            return PartWatch(self._live, work)
        return Watch()


def watch_any_task() -> None:
    observe(AnyTask())
    os.register_at_fork(after_in_child=_silence_a_tasks_child)


def _silence_a_tasks_child() -> None:
    """It would talk over its parent on the task's one line to Airflow."""
    if _running_task() is not None:
        observe(None)


def _running_task() -> Any:
    try:
        return get_current_context()
    except RuntimeError:
        return None
