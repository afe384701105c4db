"""Keeps a preoperator and its load in one transaction, where CREATE may commit."""

from __future__ import annotations

import re

from airflow_ferry.core.errors import ConfigError
from airflow_ferry.core.sql.connections import Connections
from airflow_ferry.core.sql.script import Statement

_SETS = re.compile(r"(SET|USE|ALTER SESSION)\b")
_CHANGES_ROWS = re.compile(r"(SELECT|INSERT|UPDATE|DELETE|MERGE|REPLACE|UPSERT|WITH)\b")
_ADDS = re.compile(r"CREATE (?!OR\b)")


class Replay:
    """What a preoperator did to rows. It is undone before each CREATE, and done again after."""

    def __init__(self, db: Connections) -> None:
        self._db = db
        self._changes: list[str] = []

    def run(self, statement: Statement) -> None:
        db, words = self._db, statement.words
        is_change = _CHANGES_ROWS.match(words)
        if not (is_change or _SETS.match(words) or (_ADDS.match(words) and not self._changes)):
            raise ConfigError(
                f"In {db.name}, the preoperator's {words.split()[0]} could commit before the rows"
                " are loaded. Use DELETE or a strategy to remove rows, put each CREATE first, and"
                " run anything else in a task before this one."
            )
        db.execute(statement.sql)
        if is_change:
            self._changes.append(statement.sql)
        elif not self._changes:
            db.commit()

    def undo(self) -> None:
        if self._changes:
            self._db.session.rollback()

    def redo(self) -> None:
        if self._changes:
            self._db.commit()  # What was made meanwhile must outlast the next `undo`.
        for sql in self._changes:
            self._db.execute(sql)
