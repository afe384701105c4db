"""Takes apart what SHOW CREATE TABLE prints, which has one spelling for everything."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from airflow_ferry.core.tables.design import Name, Sql

STRING = r"'(?:[^'\\]|\\.|'')*'"
TOKEN = re.compile(
    rf"{STRING}|`(?:[^`]|``)*`|/\*.*?\*/|\d+\.\d+(?:[eE][-+]?\d+)?|[\w$]+|<=>|[<>!]=|<>|.", re.S
)


@dataclass(frozen=True)
class Creation:
    clauses: list[list[str]]
    """Each column, index and constraint as words. What is in parentheses or quotes is one."""
    options: list[str]

    @classmethod
    def parse(cls, sql: str) -> Creation:
        words = words_of(sql)
        place = next(n for n, word in enumerate(words) if word.startswith("("))
        clauses = list(map(words_of, listed(words[place])))
        return cls(clauses, words[place + 1 :])

    def column(self, name: str) -> list[str]:
        columns = (words for words in self.clauses if is_name(words[0]))
        return next(words for words in columns if unquoted(words[0]).lower() == name.lower())


def words_of(sql: str) -> list[str]:
    return _split(sql, " \n")


def is_name(word: str) -> bool:
    return word.startswith("`")


def unquoted(word: str) -> str:
    return word[1:-1].replace("``", "`")


def after(words: list[str], *keywords: str) -> str | None:
    """The word that follows these."""
    for place in range(len(words) - len(keywords)):
        if tuple(words[place : place + len(keywords)]) == keywords:
            return words[place + len(keywords)]
    return None


def listed(word: str) -> list[str]:
    """What stands between the commas of a list in parentheses."""
    return [each.strip() for each in _split(word[1:-1], ",")]


def pieces(sql: str, columns: Mapping[str, str]) -> Sql:
    """:param columns: the table's, by their names in lower case."""

    def each() -> Iterator[str | Name]:
        for token in TOKEN.findall(sql):
            name = columns.get(unquoted(token).lower()) if is_name(token) else None
            yield Name("column", name) if name else token

    return tuple(each())


def _split(sql: str, separators: str) -> list[str]:
    parts, depth = [""], 0
    for token in TOKEN.findall(sql):
        depth += (token == "(") - (token == ")")
        if depth == 0 and len(token) == 1 and token in separators:
            parts.append("")
        else:
            parts[-1] += token
    return list(filter(None, parts))
