"""Which tasks a request becomes. This depends on the spec alone, never on a run's args."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass

from airflow_ferry.core.jobs.spec import Node, Sequence, Specs

# Airflow allows 250, and a request that is placed in a task group gets that group's id in front.
MAX_ID_LENGTH = 200

Route = tuple[tuple[str, str], ...]


@dataclass
class Task:
    """A node that is one task: a job, or anything with `each` or `retry`."""

    node: Node
    route: Route  # each node, and the sequence that it calls, on the way from the request
    groups: tuple[str, ...]
    name: str
    list_name: str | None  # of the task before it that gives Airflow the copies to map over
    upstream: list[str]  # task ids; none for a task that follows the plan directly

    @property
    def id(self) -> str:
        return ".".join((*self.groups, self.name))


@dataclass
class Layout:
    plan_name: str
    end_name: str
    tasks: list[Task]  # each after its upstream
    last: list[str]


def safe_id(name: str) -> str:
    """Names in specs are free-form, and Airflow's ids are not."""
    return re.sub(r"[^\w-]", "_", name) or "_"


def dag_ids(specs: Specs) -> dict[str, Sequence]:
    """Return the requests by the id of their DAG."""
    ids = _Ids(request.name for request in specs.requests)
    return {dag_id[:MAX_ID_LENGTH]: specs.sequences[name] for name, dag_id in ids.of.items()}


def lay_out(specs: Specs, request: Sequence) -> Layout:
    tasks: list[Task] = []

    def add(
        sequence: Sequence, ids: _Ids, route: Route, groups: tuple[str, ...], before: list[str]
    ) -> list[str]:
        """Add a sequence after the tasks `before`, and return the tasks that end it."""
        ends: dict[str, list[str]] = {}
        for node in sequence.nodes.values():
            name = ids.of[node.name]
            upstream = _union(ends[dep.text] for dep in node.deps) if node.deps else before
            if node.category == "job" or node.each or node.retry:
                list_name = ids.new(f"{name}-each") if node.each else None
                tasks.append(Task(node, route, groups, name, list_name, upstream))
                ends[node.name] = [tasks[-1].id]
                continue
            arm_ids = _Ids(callee.text for callee in node.callees)
            arm_ends = []
            for callee_name, arm_id in arm_ids.of.items():
                callee = specs.sequences[callee_name]
                path = (name, arm_id) if node.category == "conditional" else (name,)
                step = (node.name, callee_name)
                arm_ends.append(
                    add(callee, _Ids(callee.nodes), (*route, step), groups + path, upstream)
                )
            # An arm with no tasks adds nothing to wait for: the other arms come after `upstream`.
            ends[node.name] = _union(end for end in arm_ends if end != upstream) or upstream
        awaited = {dep.text for node in sequence.nodes.values() for dep in node.deps}
        return _union(end for name, end in ends.items() if name not in awaited) or before

    ids = _Ids(request.nodes)
    plan_name, end_name = ids.new("plan"), ids.new("end")
    return Layout(plan_name, end_name, tasks, last=add(request, ids, (), (), []))


def _union(lists: Iterable[list[str]]) -> list[str]:
    return list(dict.fromkeys(item for items in lists for item in items))


class _Ids:
    """Distinct ids within one group. A name that is a valid id keeps it."""

    def __init__(self, names: Iterable[str]) -> None:
        ids = {name: safe_id(name) for name in names}
        self._taken = {name for name, safe in ids.items() if name == safe}
        self.of = {name: name if name == safe else self.new(safe) for name, safe in ids.items()}

    def new(self, wanted: str) -> str:
        candidate, number = wanted, 1
        while candidate in self._taken:
            number += 1
            candidate = f"{wanted}-{number}"
        self._taken.add(candidate)
        return candidate
