"""SQL for Trino and Hive: names, values, and statements that store a query's rows."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence
from datetime import date, datetime
from decimal import Decimal
from numbers import Integral
from typing import Any

from airflow_ferry.core.errors import ConfigError

ENGINES = ("trino", "presto", "hive")

_HIVE_ESCAPES = str.maketrans(
    {"\\": "\\\\", "'": "\\'", "\n": "\\n", "\r": "\\r", "\0": "\\u0000"}
    # Hive splits statements and substitutes ${variables} before it reads any quotes.
    | {";": "\\073", "$": "\\044"}
)
_COMMENT = r"--[^\r\n]*|/\*.*?\*/"
_NOT_CODE = {
    "trino": rf"""{_COMMENT}|'[^']*'|"[^"]*\"""",
    "hive": rf"""{_COMMENT}|'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|`[^`]*`""",
}
# In Hive, an INSERT can follow a WITH or a FROM.
_WRITE = re.compile(
    r"^\s*(create|drop|alter|delete|update|merge)\b|\binsert\s+(into|overwrite)\b", re.IGNORECASE
)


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


def bind(engine: str, sql: str, parameters: Sequence[Any] | Mapping[str, Any]) -> str:
    """Fill `%s` or `%(name)s`. Strings and comments are left as they are, `%` and all."""
    if isinstance(parameters, str | bytes):
        raise ConfigError("parameters is one string. Pass a list or a dict of values.")
    unused = [] if isinstance(parameters, Mapping) else list(reversed(parameters))

    def fill(match: re.Match[str]) -> str:
        if name := match["name"]:
            if not isinstance(parameters, Mapping) or name not in parameters:
                raise ConfigError(f"The SQL has %({name})s, but parameters has no {name!r}.")
            return literal(engine, parameters[name])
        if match[0] == "%s":
            if not unused:
                raise ConfigError("The SQL has more %s than parameters has values.")
            return literal(engine, unused.pop())
        return "%" if match[0] == "%%" else match[0]

    bound = re.sub(rf"{_not_code(engine)}|%\((?P<name>\w+)\)s|%s\b|%%", fill, sql, flags=re.DOTALL)
    if unused:
        raise ConfigError("parameters has more values than the SQL has %s outside of quotes.")
    return bound


def store_rows(engine: str, sql: str, head: str) -> str:
    """Put `head`, such as `INSERT INTO t`, where it takes the rows of the last statement."""
    code, start = _last_statement(engine, sql)
    if engine == "hive" and re.match(r"\s*with\b", code[start:], re.IGNORECASE):
        depth = 0  # Hive wants the head after the WITH clause.
        for token in re.compile(r"[()]|\bselect\b", re.IGNORECASE).finditer(code, start):
            depth += {"(": 1, ")": -1}.get(token[0], 0)
            if depth == 0 and token[0] != ")":
                start = token.start()
                break
    return f"{sql[:start]}\n{head}\n{sql[start : len(code)]}".strip()


def is_write(engine: str, sql: str) -> bool:
    """Tell whether the last statement changes a table, and so has no rows to give."""
    code, start = _last_statement(engine, sql)
    return bool(_WRITE.search(code[start:]))


def with_comment(sql: str, facts: Mapping[str, object]) -> str:
    """Name the query's origin, for whoever finds it in the console."""
    lines = [f"-- {name}: {' '.join(str(value).split())}" for name, value in facts.items()]
    return "\n".join([*lines, sql])


def without_comment(sql: str) -> str:
    """Take off the comment lines at the top, which name each run."""
    return re.sub(r"\A(--[^\r\n]*\n)+", "", sql)


def _last_statement(engine: str, sql: str) -> tuple[str, int]:
    """Blank what is not code, keeping every position, and find the last statement's start."""
    code = re.sub(_not_code(engine), _blank, sql, flags=re.DOTALL).rstrip("; \t\r\n")
    return code, code.rfind(";") + 1


def _not_code(engine: str) -> str:
    return _NOT_CODE["hive" if engine == "hive" else "trino"]


def _blank(match: re.Match[str]) -> str:
    return (" " if match[0][0] in "-/" else "_") * len(match[0])
