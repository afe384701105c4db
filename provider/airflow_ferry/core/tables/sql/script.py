"""SQL as users write it: in files, with comments and semicolons."""

from __future__ import annotations

import re
from itertools import groupby

from airflow_ferry.core.errors import ConfigError

_ENDS_TRANSACTION = re.compile(
    r"(\s|--[^\n]*|/\*.*?\*/)*+(BEGIN|START\s+TRANSACTION|COMMIT|ROLLBACK(?!\s+TO))\b", re.I | re.S
)


def statements(sql: str, dialect: str) -> list[str]:
    """Split at the semicolons that are outside strings and comments."""
    sql = sql.removeprefix("\ufeff")
    if ";" not in sql:
        return [sql] if sql.strip() else []

    from sqlglot import TokenError, TokenType, tokenize

    try:
        tokens = tokenize(sql, dialect or None)
    except TokenError:
        raise ConfigError("The SQL has a quote or a comment that is never closed.") from None
    found, start = [], 0
    for is_end, group in groupby(tokens, lambda token: token.token_type == TokenType.SEMICOLON):
        if is_end:
            ends = list(group)
            found.append(sql[start : ends[0].start])
            start = ends[-1].end + 1
    if tokens and tokens[-1].token_type != TokenType.SEMICOLON:
        found.append(sql[start:])
    return [statement for statement in found if statement.strip()]


def refuse_transaction_control(sql: str, dialect: str) -> None:
    for statement in statements(sql, dialect):
        if _ENDS_TRANSACTION.match(statement):
            raise ConfigError(
                "preoperator runs inside the load's transaction. Take out its BEGIN and COMMIT."
            )
