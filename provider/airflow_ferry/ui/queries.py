"""What the tab shows of a run, and of a DAG's latest runs."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from airflow.models.dagrun import DagRun
from sqlalchemy import select

from airflow_ferry.reporting.report import Report
from airflow_ferry.ui.failures import reason_for
from airflow_ferry.ui.reports import Instance, instances

if TYPE_CHECKING:
    from sqlalchemy.orm import Session

_MOST_LOGS_READ = 50
_NOT_SHOWN = ("version", "max_tries", "job_urls", "part_count", "error")


def run(session: Session, dag_id: str, run_id: str, with_errors: bool) -> dict[str, Any] | None:
    state = session.scalar(select(DagRun.state).filter_by(dag_id=dag_id, run_id=run_id))
    if state is None:
        return None
    found = instances(session, dag_id, [run_id], with_parts=True)
    failed = [each for each in found if each.task.state in ("failed", "up_for_retry")]
    reasons = {
        each.task.id: reason_for(each, may_read_log=number < _MOST_LOGS_READ)
        for number, each in enumerate(failed if with_errors else [])
    }
    tasks = [
        {
            **_shown(each.report),
            "parts": [_shown(part) for part in each.parts],
            "task_id": each.task.task_id,
            "map_index": each.task.map_index,
            "map_label": each.task.map_label,
            "state": each.task.state,
            "try_number": each.task.try_number,
            "has_run_before": each.has_run_before,
            "seconds": each.seconds,
            "error": reasons.get(each.task.id),
        }
        for each in found
    ]
    return {"state": state, "now": time.time(), "tasks": tasks}


def _shown(report: Report) -> dict[str, Any]:
    facts = {**vars(report), "outcome": report.outcome}
    return {
        name: fact for name, fact in facts.items() if fact is not None and name not in _NOT_SHOWN
    }


def history(session: Session, dag_id: str, limit: int) -> dict[str, Any]:
    """A series for each task, with a point for each of the latest runs in which it has ended."""
    latest = session.execute(
        select(DagRun.run_id, DagRun.run_after)
        .filter_by(dag_id=dag_id)
        .order_by(DagRun.run_after.desc())
        .limit(limit)
    ).all()[::-1]
    # The instances of a mapped task count as one, unless they have labels, such as their tables.
    grouped: dict[tuple[str, str | None], dict[str, list[Instance]]] = {}
    for each in instances(session, dag_id, [run.run_id for run in latest]):
        by_run = grouped.setdefault((each.task.task_id, each.task.map_label), defaultdict(list))
        by_run[each.task.run_id].append(each)
    series = []
    for (task_id, map_label), by_run in grouped.items():
        points = [_point(by_run[run.run_id]) for run in latest]
        reports = [each.report for run in latest[::-1] for each in by_run[run.run_id]]
        newest = next((report for report in reports if report.started_at), reports[0])
        # A plan moves no rows, but when it fails, no other task of its copy has anything to show.
        if any(point and (point["fault"] or newest.kind != "plan") for point in points):
            facts = {name: getattr(newest, name) for name in ("kind", "source", "destination")}
            series.append({"task_id": task_id, "map_label": map_label, **facts, "points": points})
    return {
        "runs": [{"run_id": run.run_id, "run_after": run.run_after} for run in latest],
        "series": series,
    }


def _point(group: Sequence[Instance]) -> dict[str, Any] | None:
    states = {each.task.state for each in group}
    begun = [each for each in group if each.report.started_at]
    if not states <= {"success", "failed", "skipped"} or any(e.report.dry_run for e in group):
        return None
    if "failed" in states:
        fault = "failed"
    elif not begun or "success" not in states:
        return None
    else:  # A task may have been stopped, and then marked a success.
        fault = "" if all(each.report.outcome == "done" for each in begun) else "unfinished"
    counts = [each.report.rows for each in begun if each.report.rows is not None]
    spans = [(each.report.started_at or 0, each.seconds or 0) for each in begun] or [(0, 0)]
    return {
        "fault": fault,
        "rows": sum(counts) if counts and not fault else None,
        "seconds": max(map(sum, spans)) - min(start for start, _ in spans),
    }
