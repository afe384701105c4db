"""Spares a database the same question for each of many tables."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

from airflow_ferry.core.tables.names import TableName

T = TypeVar("T")


class Recall:
    """What a catalogue has said. It keeps nothing but between `include` and `clear`.

    Whoever includes tables must look again, once nothing else can change them.
    """

    def __init__(self) -> None:
        self._tables: dict[TableName, None] = {}
        self._answers: dict[Hashable, Any] = {}

    def include(self, tables: Iterable[TableName]) -> None:
        self._tables.update(dict.fromkeys(tables))

    def forget(self) -> None:
        self._answers = {}

    def clear(self) -> None:
        self._tables, self._answers = {}, {}

    def once(self, question: Hashable, ask: Callable[[], T]) -> T:
        if not self._tables:
            return ask()
        if question not in self._answers:
            self._answers[question] = ask()
        return self._answers[question]  # type: ignore[no-any-return]

    def about(
        self,
        table: TableName,
        question: Hashable,
        ask: Callable[[Sequence[TableName]], Mapping[TableName, T]],
    ) -> T | None:
        """One table's answer. The question is put for all tables that have yet to answer it."""
        if table not in self._tables:
            return ask([table]).get(table)
        known: dict[TableName, T | None] = self._answers.setdefault(question, {})
        if table not in known:
            missing = [each for each in self._tables if each not in known]
            known.update({**dict.fromkeys(missing), **ask(missing)})
        return known[table]
