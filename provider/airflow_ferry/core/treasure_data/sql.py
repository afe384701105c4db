"""SQL for Trino and Hive: names, values, and statements that store a query's rows."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence
from datetime import date, datetime
from decimal import Decimal
from numbers import Integral
from typing import Any, Literal, TypeAlias, get_args

from airflow_ferry.core.errors import ConfigError, Option
from airflow_ferry.core.sql.script import Statement, parsed

Engine: TypeAlias = Literal["trino", "presto", "hive"]
ENGINES: tuple[str, ...] = get_args(Engine)

_HIVE_ESCAPES = str.maketrans(
    {"\\": "\\\\", "'": "\\'", "\n": "\\n", "\r": "\\r", "\0": "\\u0000"}
    # Hive splits statements and substitutes ${variables} before it reads any quotes.
    | {";": "\\073", "$": "\\044"}
)
_COMMENT = r"--[^\r\n]*|/\*.*?\*/"
# Where a `%` is no placeholder.
_NOT_CODE = {
    "trino": rf"""{_COMMENT}|'[^']*'|"[^"]*\"""",
    "hive": rf"""{_COMMENT}|'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|`[^`]*`""",
}
# In Hive, an INSERT can follow a WITH or a FROM.
_WRITE = re.compile(r"^(CREATE|DROP|ALTER|DELETE|UPDATE|MERGE)\b|\bINSERT (INTO|OVERWRITE)\b")
_PARAMETERS = Option("parameters")


def quote_name(engine: str, *parts: str) -> str:
    mark = "`" if engine == "hive" else '"'
    return ".".join(mark + part.replace(mark, mark * 2) + mark for part in parts)


def literal(engine: str, value: Any) -> str:
    """Write a value so that the engine reads exactly that value, and nothing as SQL."""
    match value:
        case None:
            return "NULL"
        case bool():
            return "TRUE" if value else "FALSE"
        case str() if engine == "hive":
            return f"'{value.translate(_HIVE_ESCAPES)}'"
        case str():
            return "'" + value.replace("'", "''") + "'"
        case Integral():  # In brackets, or `1-%s` would start a comment.
            return f"({int(value)})" if int(value) < 0 else str(int(value))
        case float():
            text = repr(float(value)).replace("inf", "Infinity")
            return f"CAST('{'NaN' if math.isnan(value) else text}' AS DOUBLE)"
        case Decimal() if value.is_finite():
            scale = len(f"{value:f}".partition(".")[2])
            digits = len(f"{value.copy_abs():f}".lstrip("0").replace(".", ""))
            return f"CAST('{value:f}' AS DECIMAL({max(digits, scale, 1)}, {scale}))"
        case bytes():
            return f"{'unhex' if engine == 'hive' else 'from_hex'}('{value.hex()}')"
        case datetime() if value.tzinfo is None or engine != "hive":
            return f"TIMESTAMP '{value.isoformat(' ')}'"
        case date() if not isinstance(value, datetime):
            return f"DATE '{value.isoformat()}'"
        case list() | tuple() if value:
            items = ", ".join(literal(engine, item) for item in value)
            if isinstance(value, tuple):
                return f"({items})"
            return f"array({items})" if engine == "hive" else f"ARRAY[{items}]"
    raise ConfigError(
        f"A parameter is a {type(value).__name__} that {engine} has no literal for."
        " Pass it as text, and cast it in the SQL."
    )


def check_parameters(parameters: object) -> None:
    if parameters and isinstance(parameters, str | bytes):
        raise ConfigError(_PARAMETERS, " is one string. Pass a list or a dict of values.")


def bind(engine: str, sql: str, parameters: Sequence[Any] | Mapping[str, Any]) -> str:
    """Fill `%s` or `%(name)s`. Strings and comments are left as they are, `%` and all."""
    check_parameters(parameters)
    unused = [] if isinstance(parameters, Mapping) else list(reversed(parameters))

    def fill(match: re.Match[str]) -> str:
        if name := match["name"]:
            if not isinstance(parameters, Mapping) or name not in parameters:
                raise ConfigError(
                    f"The SQL has %({name})s, but ", _PARAMETERS, f" has no {name!r}."
                )
            return literal(engine, parameters[name])
        if match[0] == "%s":
            if not unused:
                raise ConfigError("The SQL has more %s than ", _PARAMETERS, " has values.")
            return literal(engine, unused.pop())
        return "%" if match[0] == "%%" else match[0]

    not_code = _NOT_CODE[_dialect(engine)]
    bound = re.sub(rf"{not_code}|%\((?P<name>\w+)\)s|%s\b|%%", fill, sql, flags=re.DOTALL)
    if unused:
        raise ConfigError(_PARAMETERS, " has more values than the SQL has %s outside of quotes.")
    return bound


def store_rows(engine: str, sql: str, head: str) -> str:
    """Put `head`, such as `INSERT INTO t`, where it takes the rows of the last statement."""
    if (last := _last_statement(engine, sql)) is None:
        return head
    start, end = last.start, last.tokens[-1].end + 1
    if engine == "hive" and last.words.startswith("WITH "):
        depth = 0  # Hive wants the head after the WITH clause.
        for token in last.tokens:
            kind = token.token_type.name
            depth += {"L_PAREN": 1, "R_PAREN": -1}.get(kind, 0)
            if depth == 0 and kind == "SELECT":
                start = token.start
                break
    return f"{sql[:start]}\n{head}\n{sql[start:end]}".strip()


def is_write(engine: str, sql: str) -> bool:
    """Tell whether the last statement changes a table, and so has no rows to give."""
    try:
        last = _last_statement(engine, sql)
    except ConfigError:  # TD could read it. Lost rows must not pass for none.
        return False
    return bool(last and _WRITE.search(last.words))


def with_comment(sql: str, facts: Mapping[str, object]) -> str:
    """Name the query's origin, for whoever finds it in the console."""
    lines = [f"-- {name}: {' '.join(str(value).split())}" for name, value in facts.items()]
    return "\n".join([*lines, sql])


def without_comment(sql: str) -> str:
    """Take off the comment lines at the top, which name each run."""
    return re.sub(r"\A(--[^\r\n]*\n)+", "", sql)


def _last_statement(engine: str, sql: str) -> Statement | None:
    return [None, *parsed(sql, _dialect(engine))][-1]


def _dialect(engine: str) -> str:
    return "hive" if engine == "hive" else "trino"
