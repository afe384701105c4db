"""Runs those statements of a preoperator that can be undone. MySQL commits around most others."""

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

_PREOPERATOR = Option("preoperator")
_ONLY_ADDS = re.compile(r"CREATE (TABLE|(UNIQUE )?INDEX|VIEW|DATABASE|SCHEMA)\b")
_CHANGES_ROWS = re.compile(r"(INSERT|UPDATE|DELETE|REPLACE|LOAD DATA)\b")
_COMMITS_NOTHING = re.compile(
    r"\(|(SELECT|WITH|DO|USE|SAVEPOINT|RELEASE|ROLLBACK|(CREATE( OR REPLACE)?|DROP) TEMPORARY"
    r"|SET(?!( | .* , )(PASSWORD|DEFAULT ROLE|STATEMENT|RESOURCE)\b))\b"
)
_WRITES_NOTHING = re.compile(r"(USE|SET)\b(?!.*\()")  # A function may write.
_NAME_OR_COMMENT = re.compile(r"`([^`]+)`|([\w$]+)|--\s[^\n]*|#[^\n]*|/\*.*?\*/", re.S)


class ScriptRunner:
    """Runs the scripts of one transaction."""

    def __init__(self, db: Database) -> None:
        self._db = db
        self.has_written = False
        """A statement may have changed rows, which a later CREATE would commit."""

    def run(self, sql: str) -> None:
        """Refuse what would outlast a load that fails."""
        db = self._db
        refuse_transaction_control(sql, db.dialect.name)
        if re.search(r"/\*M?!", sql):
            raise ConfigError(
                _PREOPERATOR,
                " has a comment that the server would run: /*! ... */."
                " Write its statement plainly.",
            )
        for statement in parsed(sql, db.dialect.name):
            words = statement.words
            if (
                words.startswith("SET ") and "autocommit" in statement.sql.lower()
            ):  # Even in quotes.
                raise transaction_control("SET autocommit")
            if _CHANGES_ROWS.match(words):
                _check_engines(db, statement)
                self.has_written = True
            elif _COMMITS_NOTHING.match(words):
                self.has_written = self.has_written or not _WRITES_NOTHING.match(words)
            elif self.has_written or not _ONLY_ADDS.match(words):
                raise ConfigError(
                    _PREOPERATOR,
                    f" cannot hold this {words.split()[0]}: MySQL may commit at it, and a"
                    " load that fails could not undo that. Empty a table with DELETE FROM or ",
                    Option("strategy", "replace"),
                    ", put CREATE before all other statements, and run anything else in a task of"
                    " its own.",
                )
            db.execute(statement.sql)


def _check_engines(db: Database, statement: Statement) -> None:
    names = []
    for quoted, bare in _NAME_OR_COMMENT.findall(statement.sql):
        if bare.upper() in ("SELECT", "SET", "VALUES", "WHERE"):
            break  # The tables that it writes come before these.
        names.append(db.dialect.literal(quoted or bare))
    listed = ", ".join(names)
    for (table,) in db.execute(f"""
        SELECT table_name FROM information_schema.tables
            JOIN information_schema.engines USING (engine)
        WHERE table_schema IN (DATABASE(), {listed}) AND table_name IN ({listed})
            AND transactions = 'NO'"""):
        raise ConfigError(
            _PREOPERATOR,
            f" changes {table}, whose engine cannot roll back a load that fails."
            " Make it an InnoDB table: ALTER TABLE ... ENGINE = InnoDB.",
        )
