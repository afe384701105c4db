"""Spares a database the same question for each of many tables."""

from __future__ import annotations

import threading
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

from airflow_ferry.core.tables.names import TableName

T = TypeVar("T")


class Recall:
    """What a catalogue has said. It keeps nothing but between `include` and `clear`.

    Whoever includes tables must look again, once nothing else can change them.
    """

    def __init__(self) -> None:
        self.is_on = False
        self._asking = threading.RLock()
        self._tables: dict[TableName, None] = {}
        self._answers: dict[Hashable, Any] = {}

    def include(self, tables: Iterable[TableName]) -> None:
        self.is_on = True
        self._tables.update(dict.fromkeys(tables))

    def exclude_all(self) -> None:
        """The tables are about to be changed."""
        self._tables = {}

    def forget(self) -> None:
        self._answers = {}

    def clear(self) -> None:
        self.is_on, self._tables, self._answers = False, {}, {}

    def once(self, question: Hashable, ask: Callable[[], T]) -> T:
        """For what no change to one of the tables bears on."""
        if not self.is_on:
            return ask()
        answers = self._answers
        if question not in answers:
            answers[question] = ask()
        return answers[question]  # type: ignore[no-any-return]

    def about(
        self,
        table: TableName,
        question: Hashable,
        ask: Callable[[Sequence[TableName]], Mapping[TableName, T]],
    ) -> T | None:
        """One table's answer. The question is put for all tables that have yet to answer it."""
        if table not in self._tables:
            return ask([table]).get(table)
        with self._asking:
            known: dict[TableName, T | None] = self._answers.setdefault(question, {})
            if table not in known:
                missing = [each for each in self._tables if each not in known]
                known.update({**dict.fromkeys(missing), **ask(missing)})
            return known[table]
