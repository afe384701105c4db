"""Keeps the stored copy of a task's report current while the task works."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any

from airflow_ferry.reporting.datasets import Dataset
from airflow_ferry.reporting.events import AssetEvents
from airflow_ferry.reporting.pages import stored_parts, stored_values
from airflow_ferry.reporting.report import REPORT_KEY, Kind, Report
from airflow_ferry.reporting.sparing import sparing_the_task

if TYPE_CHECKING:
    from airflow.sdk import BaseOperator, Context

SHORTEST_PAUSE = 1.0
_LONGEST_PAUSE = 10.0


class LiveReport:
    """All that one try of a task has to tell: its report, the parts of that, and its datasets."""

    def __init__(self, task: BaseOperator, context: Context, kind: Kind) -> None:
        self.report = Report(kind)
        self.parts: list[Report] = []
        self.inputs: list[Dataset] = []
        self.outputs: list[Dataset] = []
        """Add one when its rows are committed, and it gets an asset event."""
        self._context = context
        self._events = AssetEvents(task, context, is_ferrys=kind != "task")
        self._announced = 0
        self._saved: dict[str, Any] = {}
        self._lock = threading.Lock()
        self._at_work = 0
        self._stop_following: Callable[[], None] = lambda: None
        with sparing_the_task("describe the task"):
            self.report.try_number = context["ti"].try_number
            self.report.max_tries = context["ti"].max_tries

    def resume(self) -> bool:
        """Carry on the report that this try left before it waited, if it left one."""
        with sparing_the_task("read the task's report"):
            get = self._context["task_state_store"].get
            if stored := Report.from_json(get(REPORT_KEY)):
                self.report.job_urls = stored.job_urls
                if stored.try_number == self.report.try_number:
                    self.report, self.parts = stored, stored_parts(stored, get)
                    return True
        return False

    @contextmanager
    def working(self) -> Iterator[None]:
        """Store the report as it changes, from a thread. Blocks may overlap, on any threads."""
        with self._lock:
            self._at_work += 1
            if self._at_work == 1:
                self._follow()
        try:
            yield
        finally:
            with self._lock:
                self._at_work -= 1
                if not self._at_work:
                    self._settle()

    def _follow(self) -> None:
        done = threading.Event()

        def follow() -> None:
            started, pause = time.monotonic(), SHORTEST_PAUSE / 10
            while not done.wait(pause):
                self._save()
                pause = min(max((time.monotonic() - started) / 60, SHORTEST_PAUSE), _LONGEST_PAUSE)

        if self.report.kind == "task":
            self.report.ended_at = self.report.error = None
        with sparing_the_task("update the Ferry tab"):
            if threads_may_call_airflow():
                follower = threading.Thread(target=follow, name="ferry_report", daemon=True)
                follower.start()
                self._stop_following = partial(_stop, follower, done)

    def _settle(self) -> None:
        self._stop_following()
        if self.report.kind == "task":  # Nothing says whether more loads will come.
            errors = [part.error for part in self.parts]
            self.report.error = errors[-1] if errors and all(errors) else None
            self.report.ended_at = time.time()
        self._save()
        fresh, self._announced = self.outputs[self._announced :], len(self.outputs)
        self._events.announce(fresh)

    def _save(self) -> None:
        from airflow.sdk.execution_time.context import NEVER_EXPIRE

        with sparing_the_task("update the Ferry tab"):
            parts = list(self.parts)
            self.report.note_parts(parts)
            for key, value in stored_values(self.report, parts).items():
                if value != self._saved.get(key):
                    self._context["task_state_store"].set(key, value, retention=NEVER_EXPIRE)
                    self._saved[key] = value


def threads_may_call_airflow() -> bool:
    """Under `airflow dags test`, a call on one thread takes Airflow's API away from all others."""
    from airflow.sdk.execution_time import comms, task_runner

    return isinstance(getattr(task_runner, "SUPERVISOR_COMMS", None), comms.CommsDecoder)


def _stop(follower: threading.Thread, done: threading.Event) -> None:
    done.set()
    follower.join()
