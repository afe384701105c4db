"""The text of a CREATE TABLE, for the systems that can change a table only by making it again."""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import pairwise

from airflow_ferry.core.connectors.embedded import fold

_TOKEN = re.compile(
    r"""'(?:[^']|'')*'|"(?:[^"]|"")*"|`(?:[^`]|``)*`|\[[^\]'"]*\]|--[^\n]*|/\*.*?\*/|[\w$]+|\S""",
    re.S,
)
_ON_CONFLICT = r"(\s+ON\s+CONFLICT\s+\w+)?"
_NAMED = r"(CONSTRAINT\s+\S+\s+)?"
_NOT_NULL = rf"(?i)\s+{_NAMED}NOT\s+NULL{_ON_CONFLICT}"
_COLUMNS_KEY = rf"(?i)\s+{_NAMED}PRIMARY\s+KEY(\s+(ASC|DESC))?{_ON_CONFLICT}(\s+AUTOINCREMENT)?"
_TABLES_KEY = rf"(?i)\s*{_NAMED}PRIMARY\s+KEY\b"
_AFTER_THE_TYPE = (
    r"(?i)\b(CONSTRAINT|PRIMARY|NOT|NULL|UNIQUE|CHECK|DEFAULT|COLLATE|REFERENCES|GENERATED|AS"
    r"|USING)\b|\Z"
)


class Definition:
    """Edits leave all else as it was written: defaults, checks, references and comments."""

    def __init__(self, sql: str) -> None:
        cuts = list(_cuts(sql))
        self._head, self._tail = sql[: cuts[0] + 1], sql[cuts[-1] :]
        self._parts = [sql[start + 1 : end] for start, end in pairwise(cuts)]

    def __str__(self) -> str:
        return f"{self._head}{','.join(self._parts)}{self._tail}"

    def is_generated(self, name: str) -> bool:
        return bool(re.search(r"(?i)\bAS\b", _outline(self._parts[self._find(name)[0]])))

    def add(self, definition: str, *, after: int) -> None:
        """:param after: the number of columns, which the table's constraints follow."""
        self._parts.insert(after, f" {definition}")

    def set_type(self, name: str, native: str) -> None:
        place, start, end = self._find(name)
        part, rest = self._parts[place], self._parts[place][end:]
        self._parts[place] = f"{part[:start]} {native}{rest if rest[:1].isspace() else ' ' + rest}"

    def set_nullable(self, name: str, nullable: bool) -> None:
        place, _, end = self._find(name)
        part = self._parts[place]
        rest = _without(_NOT_NULL, part[end:])
        self._parts[place] = f"{part[:end]}{'' if nullable else ' NOT NULL'}{rest}"

    def set_key(self, names: str) -> None:
        """:param names: as SQL. Empty for no key."""
        kept = (part for part in self._parts if not re.match(_TABLES_KEY, _outline(part)))
        self._parts = [_without(_COLUMNS_KEY, part) for part in kept]
        if names:
            self._parts.append(f" PRIMARY KEY ({names})")

    def _find(self, name: str) -> tuple[int, int, int]:
        """The column's place, and where in its text the name ends and the type ends."""
        for place, part in enumerate(self._parts):
            first = next(t for t in _TOKEN.finditer(part) if not _is_comment(t[0]))
            if fold(_unquoted(first[0])) == fold(name):
                rest = _outline(part)[first.end() :]
                found = re.search(_AFTER_THE_TYPE, rest)
                assert found is not None
                return place, first.end(), first.end() + len(rest[: found.start()].rstrip())
        raise LookupError(name)


def _cuts(sql: str) -> Iterator[int]:
    """The places of the outer parentheses, and of the commas just inside them."""
    depth = 0
    for token in _TOKEN.finditer(sql):
        depth += token[0] in ("(", "[", "{")
        if depth == 1 and token[0] in ("(", ",", ")"):
            yield token.start()
        depth -= token[0] in (")", "]", "}")
        if depth == 0 and token[0] == ")":
            return


def _outline(part: str) -> str:
    """The same length, with comments blank, and with no word left in quotes or parentheses."""
    result, depth = list(part), 0
    for token in _TOKEN.finditer(part):
        text, length = token[0], len(token[0])
        depth += text == "("
        if _is_comment(text):
            result[token.start() : token.end()] = " " * length
        elif depth or text[0] in "'\"`[":
            result[token.start() : token.end()] = "#" * length
        depth -= text == ")"
    return "".join(result)


def _without(pattern: str, part: str) -> str:
    found = re.search(pattern, _outline(part))
    if found is None:
        return part
    # The blank before it may be a comment, which stays.
    start = found.end() - len(found[0].lstrip())
    return part[:start].rstrip(" ") + part[found.end() :]


def _is_comment(token: str) -> bool:
    return token.startswith(("--", "/*"))


def _unquoted(token: str) -> str:
    quote = token[0]
    return token[1:-1].replace(quote * 2, quote) if quote in "'\"`[" else token
