"""The types that a user can name. Operators check them, so this imports no pyarrow."""

from __future__ import annotations

import re
from collections.abc import Mapping

from airflow_ferry.core.errors import ConfigError, Option

MAX_DECIMAL_DIGITS = 76
_PLAIN = (
    *("text", "boolean", "smallint", "integer", "bigint", "real", "double"),
    *("date", "time", "timestamp", "timestamptz", "binary", "json", "jsonb", "uuid"),
)
_ALIASES = {
    "bool": "boolean",
    "int": "integer",
    "float": "double",
    "double precision": "double",
    "string": "text",
    "varchar": "text",
    "datetime": "timestamp",
    "bytea": "binary",
    "blob": "binary",
}


def parse_type(column: str, spelling: object) -> tuple[str, tuple[int, ...]]:
    """Return the type's usual name, with its length or its precision and scale."""
    name = " ".join(str(spelling).lower().split())
    if (name := _ALIASES.get(name, name)) in _PLAIN:
        return name, ()
    if match := re.fullmatch(r"varchar ?\( ?([1-9]\d*) ?\)", name):
        return "varchar", (int(match[1]),)
    if match := re.fullmatch(r"(?:decimal|numeric) ?\( ?([1-9]\d*) ?(?:, ?(\d+) ?)?\)", name):
        precision, scale = int(match[1]), int(match[2] or 0)
        if scale <= precision <= MAX_DECIMAL_DIGITS:
            return "decimal", (precision, scale)
    known = ", ".join([*_PLAIN, "varchar(n)", "decimal(p,s)"])
    raise ConfigError(
        Option("column_types"), f" gives {column!r} the type {spelling!r}. Use: {known}."
    )


def check_types(given: object) -> None:
    """Check `column_types`, for one table or by table."""
    for name, value in given.items() if isinstance(given, Mapping) else ():
        if isinstance(value, str):
            parse_type(name, value)
        else:
            check_types(value)
