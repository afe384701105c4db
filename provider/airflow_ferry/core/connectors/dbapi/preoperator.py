"""Keeps a preoperator and its load in one transaction, where CREATE may commit."""

from __future__ import annotations

import re

from airflow_ferry.core.errors import ConfigError, Option
from airflow_ferry.core.sql.database import Database
from airflow_ferry.core.sql.script import (
    Statement,
    parsed,
    refuse_transaction_control,
    transaction_control,
)

_ROLL_BACK_DDL = ("postgres", "sqlite", "tsql")
_SETS = re.compile(r"(SET|USE|ALTER SESSION)\b")
_CHANGES_ROWS = re.compile(r"(SELECT|INSERT|UPDATE|DELETE|MERGE|REPLACE|UPSERT|WITH)\b")
_ADDS = re.compile(r"CREATE (?!OR\b)")


class Preoperator:
    """Where DDL commits, its changes to rows are undone before each CREATE and done again after."""

    def __init__(self, db: Database) -> None:
        self._db = db
        self._changes: list[str] = []
        self.hides_ddl = False
        """The transaction may hold DDL, which other connections cannot see."""

    def run(self, sql: str, quoting: str) -> None:
        db, system = self._db, self._db.dialect.name
        refuse_transaction_control(sql, quoting)
        statements = list(parsed(sql, quoting))
        if system == "tsql" and any("COMMIT" in each.words.split() for each in statements):
            raise transaction_control("COMMIT")  # It needs no semicolon there.
        self.hides_ddl = system in _ROLL_BACK_DDL
        if system == "sqlite" and not getattr(db.session, "in_transaction", True):
            db.execute("BEGIN")  # Its driver starts none for DDL.
        for statement in statements:
            if self.hides_ddl:
                db.execute(statement.sql)
            else:
                self._run_undoably(statement)

    def undo(self) -> None:
        if self._changes:
            self._db.session.rollback()

    def redo(self) -> None:
        if self._changes:
            self._db.commit()  # What was made meanwhile must outlast the next `undo`.
        for sql in self._changes:
            self._db.execute(sql)

    def _run_undoably(self, statement: Statement) -> None:
        db, words = self._db, statement.words
        is_change = _CHANGES_ROWS.match(words)
        if not (is_change or _SETS.match(words) or (_ADDS.match(words) and not self._changes)):
            raise ConfigError(
                (f"In {db.name}, the ", Option("preoperator")),
                f"'s {words.split()[0]} could commit before the rows are loaded. Use DELETE or a"
                " strategy to remove rows, put each CREATE first, and run anything else in a task"
                " before this one.",
            )
        db.execute(statement.sql)
        if is_change:
            self._changes.append(statement.sql)
        elif not self._changes:
            db.commit()
