"""Finds the names in SQL that the server has printed, which has one spelling for each."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator

from airflow_ferry.core.tables.design import Name, Sql

IDENTIFIER = r'(?:"(?:[^"]|"")+"|[^\W\d][\w$]*)'
QUALIFIED = rf"{IDENTIFIER}(?:\.{IDENTIFIER})?"

_STRING = r"'(?:[^']|'')*'"
_REST_OF_TYPE = r"(?: varying| precision)?(?:\([-\d,]+\))?(?: with(?:out)? time zone)?"
_TOKEN = re.compile(
    rf"""(?P<sequence>{_STRING})(?=::regclass)
    |{_STRING}
    |::(?P<type>{QUALIFIED})(?-x:{_REST_OF_TYPE})
    |(?:COLLATE[ ]|USING[ ]|\.){QUALIFIED}|EXTRACT\(\w+|WITH[ ]\(\w+=(?:{_STRING}|[^)'])*\)|\d\w*
    |(?P<name>{IDENTIFIER})(?P<is_other>(?=[(.]|[ ]=>))?""",
    re.VERBOSE,
)


def pieces(sql: str, columns: Collection[str] = ()) -> Sql:
    """:param columns: those that it is known to use."""
    return tuple(filter(None, _pieces(sql, columns)))


def unquoted(identifier: str) -> str:
    return identifier[1:-1].replace('""', '"') if identifier.startswith('"') else identifier


def _pieces(sql: str, columns: Collection[str]) -> Iterator[str | Name]:
    done = 0
    for token in _TOKEN.finditer(sql):
        if token[group := "sequence"]:
            name = Name("sequence", token[group])
        elif token[group := "type"]:
            name = Name("type", token[group])
        elif token[group := "name"] and _is_column(token, columns):
            name = Name("column", unquoted(token[group]))
        else:
            continue
        yield from (sql[done : token.start(group)], name)
        done = token.end(group)
    yield sql[done:]


def _is_column(token: re.Match[str], columns: Collection[str]) -> bool:
    """Keywords are printed in capitals, and a name with a capital in quotes."""
    name = token["name"]
    is_keyword = name[0] != '"' and name != name.lower()
    return not is_keyword and token["is_other"] is None and unquoted(name) in columns
