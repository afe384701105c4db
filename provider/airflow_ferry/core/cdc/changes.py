"""Folds a table's changes, in log order, into the last state of each key."""

from __future__ import annotations

from collections.abc import Sequence
from operator import itemgetter
from typing import Any, NamedTuple

from airflow_ferry.core.errors import FerryError
from airflow_ferry.core.tables.log import UNCHANGED, Position, Row
from airflow_ferry.core.tables.strategies import Operation


class Outcome(NamedTuple):
    values: Row
    operation: Operation
    position: Position
    origin: Row | None = None
    """Has the key of the stored row that holds its `UNCHANGED` values."""


class Changes:
    """A stretch of one table's log. Applying it gives what applying each change would."""

    def __init__(self, key: Sequence[int], soft_delete: bool) -> None:
        self.outcomes: dict[Any, Outcome] = {}
        self.truncated_at: Position | None = None
        """If set, the table is emptied before the outcomes apply."""
        self._key = key
        self._key_of = itemgetter(*key)
        self._soft_delete = soft_delete

    def __bool__(self) -> bool:
        return bool(self.outcomes or self.truncated_at)

    def add(self, old: Row | None, new: Row | None, position: Position) -> None:
        if new is None:
            assert old is not None
            self._delete(old, position)
            return
        origin = self._fill(old, new) if UNCHANGED in new else None
        key = self._key_of(new)
        if old is not None and self._key_of(old) != key:
            self._delete(old, position)
        self.outcomes[key] = Outcome(new, Operation.WRITTEN, position, origin)

    def truncate(self, position: Position) -> None:
        self.outcomes.clear()
        self.truncated_at = position

    def _delete(self, old: Row, position: Position) -> None:
        key = self._key_of(old)
        if self._soft_delete and (last := self.outcomes.get(key)):
            self.outcomes[key] = Outcome(
                last.values, Operation.WRITTEN_AND_DELETED, position, last.origin
            )
            return
        values: Row = [None] * len(old)
        for index in self._key:
            values[index] = old[index]
        self.outcomes[key] = Outcome(values, Operation.DELETED, position)

    def _fill(self, old: Row | None, new: Row) -> Row | None:
        """Put in the unchanged values that are at hand, and return the origin of any others."""
        if old is not None:
            _fill_from(old, new)
        before = old or new
        last = self.outcomes.get(self._key_of(before))
        is_deleted = last and last.operation != Operation.WRITTEN
        if is_deleted or any(new[i] is UNCHANGED for i in self._key):
            raise FerryError("The log updates a row that it does not identify.")
        if last:
            _fill_from(last.values, new)
        if UNCHANGED not in new:
            return None
        return last.origin if last else before


def _fill_from(known: Row, new: Row) -> None:
    # An unchanged value is never null. A null in an old row only means that it was not logged.
    for index, value in enumerate(new):
        if value is UNCHANGED and known[index] is not None:
            new[index] = known[index]
