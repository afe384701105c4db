"""The options that some of many tables have of their own. Operators import this: keep it light."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from airflow_ferry.core.option_types import from_rendered
from airflow_ferry.core.options import declarations
from airflow_ferry.core.tables.options import LoadOptions, as_list
from airflow_ferry.core.tables.patterns import Pattern, Relation


class TableOverrides:
    """A name counts for more than a pattern, and a later pattern for more than an earlier one."""

    def __init__(self, overrides: Mapping[str, Mapping[str, Any]] | None) -> None:
        found = [(Pattern(text), rendered(own)) for text, own in (overrides or {}).items()]
        self._overrides = sorted(found, key=lambda each: each[0].is_exact)

    def of_table(self, table: Relation, shared: Mapping[str, Any]) -> dict[str, Any]:
        inherited = (
            hiding(more)
            for pattern, more in self._overrides
            if any(map(pattern.matches, table.ancestors))
        )
        given = (more for pattern, more in self._overrides if pattern.matches(table.name))
        own = dict(shared)
        for more in (*inherited, *given):
            own |= {name: _joined(name, own.get(name), value) for name, value in more.items()}
        return own

    def unused(self, relations: Sequence[Relation]) -> list[tuple[Pattern, Mapping[str, Any]]]:
        return [
            (pattern, more)
            for pattern, more in self._overrides
            if not any(pattern.matches(relation.name) for relation in relations)
        ]


def hiding(own: Mapping[str, Any]) -> dict[str, Any]:
    """The options that may be there to keep values from the destination."""
    names = "masks", "exclude_columns", "include_columns", "transform", "transform_format"
    return {name: own[name] for name in names if own.get(name)}


def rendered(own: Mapping[str, Any]) -> dict[str, Any]:
    """With each of a load's options in its type, where a template has made it text."""
    declared = declarations(LoadOptions)
    return {
        name: from_rendered(value, declared[name].type) if name in declared else value
        for name, value in own.items()
    }


def _joined(name: str, before: Any, value: Any) -> Any:
    """What one pattern hides, another does not uncover by hiding something else."""
    if before and value and isinstance(value, Mapping):
        return {**before, **value}
    if before and value and name == "exclude_columns":
        return [*as_list(before), *as_list(value)]
    return value
