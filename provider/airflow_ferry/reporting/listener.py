"""Has a load report from any task, such as a job or a `@task`. Every task imports this."""

from __future__ import annotations

import threading
from typing import TYPE_CHECKING, Any

from airflow.listeners import hookimpl

from airflow_ferry.core.tables.watch import Watch, Work, observe

if TYPE_CHECKING:
    from airflow_ferry.reporting.live import LiveReport


class TaskListener:
    """A task in which Ferry does nothing stores nothing, and imports no more of Ferry."""

    def __init__(self) -> None:
        self._instance: Any = None
        self._live: LiveReport | None = None
        self._lock = threading.Lock()

    @hookimpl
    def on_task_instance_running(self, task_instance: Any) -> None:
        if hasattr(task_instance, "get_template_context"):
            self._instance, self._live = task_instance, None
            observe(self._watch)

    @hookimpl
    def on_task_instance_failed(self, task_instance: Any, error: object) -> None:
        """The task may have failed before or after the work that it reported."""
        if not isinstance(error, BaseException):  # It was marked, and this is not its worker.
            return
        task = getattr(task_instance, "task", None)
        is_ferrys = hasattr(task, "report_kind")
        is_logged = is_ferrys and getattr(getattr(task, "report", None), "error", None)
        if (is_ferrys or self._live) and not is_logged:
            from airflow_ferry.reporting.live import log_failure

            log_failure(error)

    @hookimpl
    def before_stopping(self) -> None:
        """`dag.test()` leaves a process that goes on after its tasks."""
        self._instance = self._live = None
        observe(None)

    def _watch(self, work: Work) -> Watch:
        from airflow_ferry.reporting.live import LiveReport
        from airflow_ferry.reporting.sparing import sparing_the_task
        from airflow_ferry.reporting.watches import PartWatch

        with self._lock, sparing_the_task("report the load"):
            if self._live is None:
                context = self._instance.get_template_context()
                self._live = LiveReport(self._instance.task, context, "task")
                self._live.resume()
            return PartWatch(self._live, work)
        return Watch()
