"""Runs those statements of a preoperator that can be undone. MySQL commits around most others."""

from __future__ import annotations

import re

from airflow_ferry.core.errors import ConfigError
from airflow_ferry.core.sql.database import Database
from airflow_ferry.core.sql.script import (
    Statement,
    parsed,
    refuse_transaction_control,
    transaction_control,
)

_ONLY_ADDS = re.compile(r"CREATE (TABLE|(UNIQUE )?INDEX|VIEW|DATABASE|SCHEMA)\b")
_CHANGES_ROWS = re.compile(r"(INSERT|UPDATE|DELETE|REPLACE|LOAD DATA)\b")
_COMMITS_NOTHING = re.compile(
    r"\(|(SELECT|WITH|DO|USE|SAVEPOINT|RELEASE|ROLLBACK|(CREATE( OR REPLACE)?|DROP) TEMPORARY"
    r"|SET(?!( | .* , )(PASSWORD|DEFAULT ROLE|STATEMENT|RESOURCE)\b))\b"
)
_WRITES_NOTHING = re.compile(r"(USE|SET)\b(?!.*\()")  # A function may write.
_NAME_OR_COMMENT = re.compile(r"`([^`]+)`|([\w$]+)|--\s[^\n]*|#[^\n]*|/\*.*?\*/", re.S)


def run_script(db: Database, sql: str, has_written: bool) -> bool:
    """Refuse what would outlast a load that fails. Returns whether rows may have changed by now."""
    refuse_transaction_control(sql, db.system)
    if re.search(r"/\*M?!", sql):
        raise ConfigError(
            "preoperator has a comment that the server would run: /*! ... */."
            " Write its statement plainly."
        )
    for statement in parsed(sql, db.system):
        words = statement.words
        if words.startswith("SET ") and "autocommit" in statement.sql.lower():  # Even in quotes.
            raise transaction_control("SET autocommit")
        if _CHANGES_ROWS.match(words):
            _check_engines(db, statement)
            has_written = True
        elif _COMMITS_NOTHING.match(words):
            has_written = has_written or not _WRITES_NOTHING.match(words)
        elif has_written or not _ONLY_ADDS.match(words):
            raise ConfigError(
                f"preoperator cannot hold this {words.split()[0]}: MySQL may commit at it, and a"
                " load that fails could not undo that. Empty a table with DELETE FROM or"
                ' strategy="replace", put CREATE before all other statements, and run anything'
                " else in a task of its own."
            )
        db.execute(statement.sql)
    return has_written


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
            f"preoperator changes {table}, whose engine cannot roll back a load that fails."
            " Make it an InnoDB table: ALTER TABLE ... ENGINE = InnoDB."
        )
