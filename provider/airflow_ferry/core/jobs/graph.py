"""Order in a graph that is given as each name's predecessors."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from graphlib import CycleError, TopologicalSorter


def sort(graph: Mapping[str, Iterable[str]]) -> tuple[list[str], list[list[str]]]:
    """Return the names, predecessors first, and the cycles that had to be cut for that.

    A cycle leads from a name through its predecessors back to it. Unknown names are passed over.
    """
    edges = {name: [other for other in before if other in graph] for name, before in graph.items()}
    cycles: list[list[str]] = []
    while True:
        try:
            return list(TopologicalSorter(edges).static_order()), cycles
        except CycleError as error:
            cycle = error.args[1][::-1]
            cycles.append(cycle)
            for name in cycle:
                edges[name] = [other for other in edges[name] if other not in cycle]


def ancestry(graph: Mapping[str, Iterable[str]]) -> dict[str, list[str]]:
    """Return all that comes before each name, in the order of `graph`, which must be sorted."""
    ancestors: dict[str, list[str]] = {}
    for name, before in graph.items():
        found = set(before)
        found.update(*(ancestors.get(parent, ()) for parent in found))
        ancestors[name] = [other for other in ancestors if other in found]
    return ancestors
