"""The rules of TD's "Naming Requirements", for databases, tables and columns."""

from __future__ import annotations

import itertools
import string
from collections.abc import Sequence
from dataclasses import dataclass, replace

from airflow_ferry.testing.treasure_data.protocol import ApiError

MOST_CHARACTERS = 128
_ALLOWED = frozenset(string.ascii_lowercase + string.digits + "_")


@dataclass(frozen=True)
class SchemaEntry:
    """One `[name, type, alias?]` of a table's schema."""

    name: str
    type: str
    alias: str | None = None

    @property
    def sql_name(self) -> str:
        return self.alias or self.name

    def to_json(self) -> list[str]:
        return [self.name, self.type, *([self.alias] if self.alias else [])]


def check_name(name: str) -> None:
    """Refuse what no database or table may be called."""
    if not (3 <= len(name) <= MOST_CHARACTERS and _ALLOWED.issuperset(name)):
        raise ApiError(
            422, f"Name {name!r} must be 3 to {MOST_CHARACTERS} characters of a-z, 0-9 and _"
        )


def with_aliases(entries: Sequence[SchemaEntry]) -> list[SchemaEntry]:
    """Give an alias to each column that has none, and whose name is taken or unfit for SQL."""
    taken = {"time", *(entry.alias for entry in entries)}
    result = []
    for entry in entries:
        alias = entry.alias or _free_alias(entry.name, taken)
        taken.add(alias)
        result.append(replace(entry, alias=None if alias == entry.name else alias))
    return result


def _free_alias(name: str, taken: set[str | None]) -> str:
    """How TD spells an alias is unconfirmed, so a client must read it from the schema."""
    stem = "".join(each if each in _ALLOWED else "_" for each in name.lower())
    if not stem or stem[0].isdigit():
        stem = f"_{stem}"
    endings = itertools.chain([""], (f"_{n}" for n in itertools.count(1)))
    aliases = (stem[: MOST_CHARACTERS - len(ending)] + ending for ending in endings)
    return next(alias for alias in aliases if alias not in taken)
