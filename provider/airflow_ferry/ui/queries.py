"""Reads the tasks' reports from Airflow's database."""

from __future__ import annotations

import json
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from airflow.models.dagrun import DagRun
from airflow.models.task_state_store import TaskStateStoreModel as Stored
from airflow.models.taskinstance import TaskInstance as Task
from sqlalchemy import func, select

from airflow_ferry.reporting.report import REPORT_KEY, Report
from airflow_ferry.ui.failures import message_of

if TYPE_CHECKING:
    from sqlalchemy.orm import Session

_MOST_LOGS_READ = 50


def run(session: Session, dag_id: str, run_id: str, with_errors: bool) -> dict[str, Any] | None:
    state = session.scalar(select(DagRun.state).filter_by(dag_id=dag_id, run_id=run_id))
    if state is None:
        return None
    counting = select(Task.task_id, func.count()).filter_by(dag_id=dag_id, run_id=run_id)
    instances = dict(session.execute(counting.group_by(Task.task_id)).tuples().all())
    reports = sorted(_reports(session, dag_id, [run_id]), key=lambda pair: pair[1].started_at)
    failed = [task for task, report in reports if report.error and with_errors]
    messages = {task.id: message_of(task.id, task.try_number) for task in failed[:_MOST_LOGS_READ]}
    tasks = [
        {
            **report.to_json(),
            "error": (messages.get(task.id) or report.error) if with_errors else None,
            "task_id": task.task_id,
            "map_index": task.map_index,
            "map_label": task.map_label,
            "map_count": instances.get(task.task_id, 1),
            "state": task.state,
        }
        for task, report in reports
    ]
    return {"state": state, "now": time.time(), "tasks": tasks}


def history(session: Session, dag_id: str, limit: int) -> dict[str, Any]:
    """A series for each task, with a point for each of the latest runs in which it has ended."""
    latest = session.execute(
        select(DagRun.run_id, DagRun.run_after)
        .filter_by(dag_id=dag_id)
        .order_by(DagRun.run_after.desc())
        .limit(limit)
    ).all()[::-1]
    # The instances of a mapped task count as one, unless they have labels, such as their tables.
    grouped: dict[tuple[str, str | None], dict[str, list[tuple[Any, Report]]]] = {}
    for task, report in _reports(session, dag_id, [each.run_id for each in latest]):
        if report.kind != "plan":
            by_run = grouped.setdefault((task.task_id, task.map_label), defaultdict(list))
            by_run[task.run_id].append((task, report))
    series = []
    for (task_id, map_label), by_run in grouped.items():
        points = [_point(by_run.get(each.run_id, [])) for each in latest]
        newest = next(by_run[each.run_id] for each in latest[::-1] if each.run_id in by_run)[0][1]
        facts = {name: getattr(newest, name) for name in ("kind", "source", "destination")}
        if any(points):
            shown = {"task_id": task_id, "map_label": map_label, **facts, "points": points}
            series.append((newest.started_at, shown))
    return {
        "runs": [{"run_id": each.run_id, "run_after": each.run_after} for each in latest],
        "series": [shown for _, shown in sorted(series, key=lambda pair: pair[0])],
    }


def _point(instances: Sequence[tuple[Any, Report]]) -> dict[str, Any] | None:
    states = {task.state for task, _ in instances}
    if not states or not states <= {"success", "failed"}:
        return None
    reports = [report for _, report in instances]
    counts = [report.rows for report in reports if report.rows is not None]
    ended_at = max(report.ended_at or report.started_at for report in reports)
    failed = "failed" in states
    return {
        "failed": failed,
        "rows": sum(counts) if counts and not failed else None,
        "seconds": ended_at - min(report.started_at for report in reports),
    }


def _reports(session: Session, dag_id: str, run_ids: list[str]) -> Iterator[tuple[Any, Report]]:
    rows = session.execute(
        select(
            Task.id,
            Task.run_id,
            Task.task_id,
            Task.map_index,
            Task._rendered_map_index.label("map_label"),
            Task.state,
            Task.try_number,
            Task.end_date,
            Stored.value,
        )
        .join(
            Stored,
            (Stored.dag_id == Task.dag_id)
            & (Stored.run_id == Task.run_id)
            & (Stored.task_id == Task.task_id)
            & (Stored.map_index == Task.map_index),
        )
        .where(Stored.dag_id == dag_id, Stored.run_id.in_(run_ids), Stored.key == REPORT_KEY)
    )
    for task in rows:
        if not (report := Report.from_json(json.loads(task.value))):
            continue
        if task.state is None or report.try_number != task.try_number:
            # It is to run again, or has only just begun to: the counts are an earlier try's.
            report = Report(
                report.kind,
                try_number=task.try_number,
                started_at=report.started_at,
                ended_at=report.started_at,
                source=report.source,
                destination=report.destination,
                strategy=report.strategy,
            )
        elif report.ended_at is None and task.end_date and task.state != "up_for_reschedule":
            report.ended_at = task.end_date.timestamp()  # It was killed, or marked.
        yield task, report
