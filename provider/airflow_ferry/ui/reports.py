"""Reads the tasks' reports from Airflow's database, and sets aside what is out of date."""

from __future__ import annotations

import json
from collections import defaultdict
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from airflow.models.task_state_store import TaskStateStoreModel as Stored
from airflow.models.taskinstance import TaskInstance as Task
from sqlalchemy import select

from airflow_ferry.reporting.pages import stored_parts
from airflow_ferry.reporting.report import REPORT_KEY, Report

if TYPE_CHECKING:
    from sqlalchemy.orm import Session

IS_THE_TASKS = (
    (Stored.dag_id == Task.dag_id)
    & (Stored.run_id == Task.run_id)
    & (Stored.task_id == Task.task_id)
    & (Stored.map_index == Task.map_index)
)
_NOT_RUN = (None, "upstream_failed", "restarting")


@dataclass
class Instance:
    task: Any
    """Airflow's row."""
    report: Report
    """Of its present try. Until that has begun, it has the task's labels alone."""
    parts: list[Report] = field(default_factory=list)
    has_run_before: bool = False

    @property
    def seconds(self) -> float | None:
        """How long it took, also if it was killed or marked before it could say so."""
        end_date, report = self.task.end_date, self.report
        ended_at = report.ended_at or (end_date.timestamp() if end_date else None)
        return max(0, ended_at - report.started_at) if ended_at and report.started_at else None


def instances(
    session: Session, dag_id: str, run_ids: list[str], *, with_parts: bool = False
) -> list[Instance]:
    """All instances of the tasks that reported in these runs, in the order that they first did.

    A new try keeps its row in the store, so a clear does not change that order.
    """
    keys = Stored.key.startswith(REPORT_KEY) if with_parts else Stored.key == REPORT_KEY
    stored: dict[tuple[str, str, int], dict[str, Any]] = defaultdict(dict)
    for row in session.execute(
        select(Stored.run_id, Stored.task_id, Stored.map_index, Stored.key, Stored.value)
        .where(Stored.dag_id == dag_id, Stored.run_id.in_(run_ids), keys)
        .order_by(Stored.id)
    ):
        stored[row.run_id, row.task_id, row.map_index][row.key] = json.loads(row.value)
    reports = {key: Report.from_json(values.get(REPORT_KEY)) for key, values in stored.items()}
    kinds = {task_id: report.kind for (_, task_id, _), report in reports.items() if report}
    found: dict[str, list[Instance]] = {task_id: [] for task_id in kinds}
    for task in session.execute(
        select(Task.id, Task.run_id, Task.task_id, Task.map_index, Task.state, Task.end_date)
        .add_columns(Task.try_number, Task.max_tries, Task._rendered_map_index.label("map_label"))
        .where(Task.dag_id == dag_id, Task.run_id.in_(run_ids), Task.task_id.in_(kinds))
        .order_by(Task.map_index)
    ):
        if task.state == "removed":
            continue
        key = (task.run_id, task.task_id, task.map_index)
        if (report := reports.get(key)) is None:
            instance = Instance(task, Report(kinds[task.task_id], started_at=None))
        elif _is_current(report, task):
            instance = Instance(task, report, stored_parts(report, stored[key].get))
        else:
            first = stored_parts(report, stored[key].get)[:1] if report.part_count == 1 else []
            named = first[0] if first and report.kind == "task" else report
            labels = {name: getattr(named, name) for name in ("source", "destination", "strategy")}
            blank = Report(named.kind, started_at=None, dry_run=report.dry_run, **labels)
            instance = Instance(task, blank, has_run_before=True)
        found[task.task_id].append(instance)
    return [instance for group in found.values() for instance in group]


def _is_current(report: Report, task: Any) -> bool:
    # After a clear, the try's number stays until the task runs again, which it may never do.
    if report.max_tries is None:
        was_cleared = task.state == "skipped"
    else:
        was_cleared = task.max_tries != report.max_tries
    return not was_cleared and task.state not in _NOT_RUN and report.try_number == task.try_number
