"""What the functions that make a task group of Ferry's operators share."""

from __future__ import annotations

from typing import Any

from airflow.sdk import TaskGroup


def place_group(group_id: str, arguments: dict[str, Any]) -> TaskGroup:
    """Make a group where an operator with these arguments would go, and point them at it."""
    place = {"dag": arguments.get("dag"), "parent_group": arguments.get("task_group")}
    group = TaskGroup(group_id, **{name: given for name, given in place.items() if given})
    arguments.update(dag=group.dag, task_group=group)
    return group
