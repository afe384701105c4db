"""What a sync has done so far."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from airflow_ferry.core.mover import MoveStats


@dataclass
class SyncStats:
    tables: dict[str, MoveStats] = field(default_factory=dict)
    """By the source's name for each."""
    copies: dict[str, str] = field(default_factory=dict)
    """The destination's name for each."""
    left_out: dict[str, str] = field(default_factory=dict)
    """What the patterns reach and do not take, each with the reason."""
    gone: list[str] = field(default_factory=list)
    """The tables that an earlier sync copied and the source no longer has. Their copies stay."""
    is_atomic: bool = True
    """The destination takes all tables in one commit."""
    duration: float = 0.0
    """Seconds."""

    @property
    def rows_written(self) -> int:
        return sum(table.rows_written for table in self.tables.values())

    def gone_sentences(self) -> list[str]:
        return [f"{name} has gone from the source. Its copy stays as it was." for name in self.gone]

    def to_json(self) -> dict[str, Any]:
        tables = {
            name: {"destination_table": self.copies.get(name), **stats.to_json()}
            for name, stats in self.tables.items()
        }
        totals = {name: value for name, value in vars(self).items() if name != "copies"}
        return {**totals, "tables": tables, "rows_written": self.rows_written}

    def __str__(self) -> str:
        count, rows = len(self.tables), self.rows_written
        return (
            f"{rows:,} row{'s' * (rows != 1)} of {count:,} table{'s' * (count != 1)}"
            f" in {self.duration:.1f} s"
        )
