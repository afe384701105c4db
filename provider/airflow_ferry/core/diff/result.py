"""What a diff found. Operators import this, so it stays light."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field
from typing import Any, Literal, TypeAlias

from airflow_ferry.core.errors import FerryError

Key: TypeAlias = list[str | None]

_SHOWN_CHARACTERS = 80


class TablesDiffer(FerryError):
    """The two ends were compared, and are not equal. The message holds no value."""


@dataclass(kw_only=True)
class TableDiff:
    """Missing is what only the source has, and extra what only the destination has."""

    table: str
    destination_table: str
    only_in: Literal["source", "destination"] | None = None
    """The one end that has the table, whose rows are then not read."""
    source_rows: int = 0
    destination_rows: int = 0
    missing: int = 0
    extra: int = 0
    changed: int = 0
    key: list[str] = field(default_factory=list)
    changed_columns: dict[str, int] = field(default_factory=dict)
    """In how many of the changed rows each column differs."""
    missing_columns: list[str] = field(default_factory=list)
    extra_columns: list[str] = field(default_factory=list)
    ignored_columns: list[str] = field(default_factory=list)
    """The destination's columns that are Ferry's own, or that an option leaves out."""
    sample_keys: dict[str, list[Key]] = field(default_factory=dict, repr=False)
    """A few keys of the missing, extra and changed rows. They are data, unlike all the rest."""

    @property
    def is_equal(self) -> bool:
        return not (self.missing or self.extra or self.changed or self.notes)

    @property
    def notes(self) -> list[str]:
        """The differences that are not in rows."""
        if self.only_in:
            return [f"Only the {self.only_in} has this table."]
        ends = (("source", self.missing_columns), ("destination", self.extra_columns))
        return [
            f"Only the {end} has the column{'s' * (len(names) > 1)} {', '.join(map(repr, names))}."
            for end, names in ends
            if names
        ]

    def to_json(self, *, with_keys: bool = False) -> dict[str, Any]:
        found = asdict(self).items()
        return {
            "equal": self.is_equal,
            **{k: v for k, v in found if with_keys or k != "sample_keys"},
        }

    def lines(self, *, with_keys: bool = False) -> list[str]:
        if self.is_equal:
            return [
                f"{self.table}: equal, {self.source_rows:,} row{'s' * (self.source_rows != 1)}."
            ]
        details = self.notes
        if not self.only_in:
            details.append(
                f"Rows: {self.source_rows:,} in the source, {self.destination_rows:,} in the"
                f" destination; {self.missing:,} missing, {self.extra:,} extra,"
                f" {self.changed:,} changed."
            )
        if (self.missing or self.extra) and not self.key:
            details.append("There is no key, so a changed row counts as missing and as extra.")
        if counts := [f"{name!r} ({rows:,})" for name, rows in self.changed_columns.items()]:
            details.append(f"Changed columns: {', '.join(counts)}.")
        for kind, keys in self.sample_keys.items() if with_keys else ():
            shown = ", ".join(map(_shown, keys)) + ", ..." * (getattr(self, kind) > len(keys))
            details.append(f"Keys of {kind} rows ({', '.join(self.key)}): {shown}")
        return [f"{self.table}: different.", *(f"  {line}" for line in details)]


@dataclass(frozen=True)
class Diff:
    """What was found in each table. Its text and its JSON hold keys only when they are asked to."""

    tables: list[TableDiff]

    @property
    def is_equal(self) -> bool:
        return all(table.is_equal for table in self.tables)

    def to_json(self, *, with_keys: bool = False) -> dict[str, Any]:
        tables = [table.to_json(with_keys=with_keys) for table in self.tables]
        return {"version": 1, "equal": self.is_equal, "tables": tables}

    def text(self, *, with_keys: bool = False) -> str:
        lines = [line for table in self.tables for line in table.lines(with_keys=with_keys)]
        if (count := len(self.tables)) > 1:
            unequal = sum(not table.is_equal for table in self.tables)
            lines.append(
                f"{unequal:,} of {count:,} tables differ{'s' * (unequal == 1)}."
                if unequal
                else f"All {count:,} tables are equal."
            )
        return "\n".join(lines)

    def __str__(self) -> str:
        return self.text()


def _shown(key: Key) -> str:
    values = [
        "NULL" if v is None else repr(v[:_SHOWN_CHARACTERS]) + "..." * (len(v) > _SHOWN_CHARACTERS)
        for v in key
    ]
    return values[0] if len(values) == 1 else f"({', '.join(values)})"
