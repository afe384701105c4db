"""Tables that are committed together, and whose foreign keys need hold only then."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from typing import Any

from airflow_ferry.core.errors import ConfigError
from airflow_ferry.core.sql.foreign_key import ForeignKey
from airflow_ferry.core.sql.links import Links
from airflow_ferry.core.tables.names import TableName
from airflow_ferry.core.tables.store import Change, Conflict


class Group:
    """Parents are changed before their children. The keys for which that is not enough go off."""

    def __init__(self, links: Links[Any], tables: Iterable[TableName]) -> None:
        self.links, self.tables = links, dict.fromkeys(tables)
        self.in_the_way: list[ForeignKey] = []

    @cached_property
    def keys(self) -> list[ForeignKey]:
        return self.links.keys(self.tables)

    def cascades(self, table: TableName, children: Sequence[TableName]) -> list[TableName]:
        """Those of the children that a delete from the table would still change."""
        left = []
        for child in children:
            keys = [key for key in self.keys if (key.child, key.parent) == (child, table)]
            if not keys:
                left.append(child)
            elif not all(key.can_loosen or key.lets_rows_return for key in keys):
                raise ConfigError(
                    f"Deleting from {table} would also change {child}, by a foreign key that this"
                    " sync cannot set aside. Sync as the owner of both, take the key's ON DELETE"
                    " action away, or use merge, which deletes nothing."
                )
        return left

    def arrange(self, changes: Sequence[Change[Any]]) -> list[Change[Any]]:
        """Put the changes in order, and choose the keys that go off."""
        by_table = {change.table: change for change in changes}
        order, circular = parents_first(by_table, self.keys)
        self.in_the_way = [
            key for key in self.keys if key in circular or _is_in_the_way(key, by_table)
        ]
        place = {table: number for number, table in enumerate(order)}
        keys = sorted(self.keys, key=lambda key: place.get(key.child, len(place)))
        self.links.db.loosened = self.links.to_loosen(self.in_the_way, keys)
        self.links.prepare()
        return [by_table[table] for table in order]

    def check_keys(self) -> None:
        """Under the lock."""
        if set(self.links.keys(self.tables)) != set(self.keys):
            raise Conflict("A foreign key of the destination has changed.")


def parents_first(
    tables: Collection[TableName], keys: Iterable[ForeignKey]
) -> tuple[list[TableName], set[ForeignKey]]:
    """An order of the tables, and the keys that it goes against because they close a circle."""
    inner = [key for key in keys if key.child in tables and key.parent in tables]
    against = {key for key in inner if key.child == key.parent}
    while True:
        sorter = TopologicalSorter(dict.fromkeys(tables, ()))
        for key in inner:
            if key not in against:
                sorter.add(key.child, key.parent)
        try:
            return list(sorter.static_order()), against
        except CycleError as error:
            steps = [
                [key for key in inner if (key.parent, key.child) == pair]
                for pair in pairwise(error.args[1])
            ]
            against.update(max(steps, key=_ease))


def _ease(keys: Sequence[ForeignKey]) -> tuple[bool, bool]:
    return all(key.can_wait for key in keys), all(key.can_wait or key.can_loosen for key in keys)


def _is_in_the_way(key: ForeignKey, changes: Mapping[TableName, Change[Any]]) -> bool:
    parent = changes.get(key.parent)
    if parent is None or parent.plan is None:
        return False
    strategies = [step.strategy for step in parent.steps]
    deletes = any(strategy.deletes for strategy in strategies)
    if key.child not in changes:
        return deletes and not key.lets_rows_return
    moves = any(each.edits and set(each.key) != set(key.referred) for each in strategies)
    return deletes or moves or parent.plan.alters
