"""A table's columns. Records use a column's name, and SQL its alias."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from airflow_ferry.core.errors import ConfigError, Option

LONGEST_NAME = 128


class Field(NamedTuple):
    """One entry of a table's schema."""

    name: str
    type: str
    details: Sequence[str | None] = ()
    """Its alias, if it has one, and whatever TD lists after that."""

    @property
    def sql_name(self) -> str:
        return next(iter(self.details), None) or self.name

    def to_json(self) -> list[str | None]:
        return [self.name, self.type, *self.details]


def by_any_name(fields: Sequence[Field]) -> dict[str, Field]:
    """Index fields by both names. The one in SQL goes first, since it is the one that users see."""
    return {field.name: field for field in fields} | {field.sql_name: field for field in fields}


def plain_name(name: str, taken: Iterable[str]) -> str:
    """Return the nearest name that SQL can use and that is not taken."""
    stem = re.sub("^(?=[0-9]|$)", "_", re.sub("[^a-z0-9_]", "_", name.lower()))
    plain, taken, n = stem[:LONGEST_NAME], {"time", *taken}, 0
    while plain in taken:
        n += 1
        plain = f"{stem[: LONGEST_NAME - len(f'_{n}')]}_{n}"
    return plain


def check_new_names(new: Sequence[str], taken: Iterable[str], renames: Mapping[str, str]) -> None:
    """Refuse the names that TD would change, and advise the whole of `rename_columns`."""
    originals = {renamed: name for name, renamed in renames.items()}
    taken = set(taken)
    better: dict[str, str] = {}
    for name in new:
        if name == "v" or plain_name(name, ()) != name:
            plain = plain_name("_v" if name.lower() == "v" else name, [*taken, *better.values()])
            better[originals.get(name, name)] = plain
    if better:
        raise ConfigError(
            f"Treasure Data would not keep some columns' names: a name has at most {LONGEST_NAME}"
            " lowercase letters, digits and underscores, starts with no digit, and is not 'v'."
            " Pass ",
            Option("rename_columns", {**renames, **better}),
            ".",
        )
