"""What a move has done so far."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field
from typing import Any


@dataclass
class MoveStats:
    """Counts of one move. Every row read is written, filtered by a transform, or skipped."""

    rows_read: int = 0
    rows_written: int = 0
    rows_filtered: int = 0
    """Rows that a transform took out, less those that it added."""
    rows_skipped: int = 0
    """Rows of the batches that `destination_error_handler` let go."""
    source_errors: int = 0
    destination_errors: int = 0
    duration: float = 0.0
    """Seconds."""
    rows_inserted: int | None = None
    rows_updated: int | None = None
    rows_deleted: int | None = None
    """What the commit did to the table. These are None where the destination cannot tell."""
    rows_rejected: int = 0
    """The bad rows that were set aside."""
    watermark: str | None = None
    """The incremental key up to which the source has now been loaded."""
    schema_changes: list[str] = field(default_factory=list)
    """A sentence for each change to a table that was there."""
    not_carried: list[str] = field(default_factory=list)
    """What a copy of the full schema lacks, such as the source's triggers."""
    planned: list[str] = field(default_factory=list)
    """What a dry run would read and do, in sentences."""

    @property
    def rows_per_second(self) -> float:
        return self.rows_written / self.duration if self.duration else 0.0

    @property
    def has_skips(self) -> bool:
        return bool(self.source_errors or self.destination_errors)

    @property
    def notes(self) -> list[str]:
        return [*self.schema_changes, *(f"Not carried over: {each}" for each in self.not_carried)]

    def to_json(self) -> dict[str, Any]:
        return {**asdict(self), "rows_per_second": self.rows_per_second}

    def __str__(self) -> str:
        rows = "1 row" if self.rows_written == 1 else f"{self.rows_written:,} rows"
        text = f"{rows} in {self.duration:.1f} s ({self.rows_per_second:,.0f}/s)"
        if self.has_skips:
            text += f", {self.source_errors + self.destination_errors:,} batches skipped"
        return text
