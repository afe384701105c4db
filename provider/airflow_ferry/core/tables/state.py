"""What loads remember of a table. A store keeps it beside the rows, and commits it with them."""

from __future__ import annotations

from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple, TypeAlias

from airflow_ferry.core.attempt import RECEIPT_LIFETIME

Entry: TypeAlias = dict[str, Any]
"""A JSON object."""

RECEIPT = "append"
"""The kind of entry that records a committed append. It outlives the rows, unlike the others."""
FILLED = "columns"
"""The kind that lists the columns that a source fills."""
FILES = "files"
"""The kind without which a table has no record of the files that it was given."""
EXTENT = "extent"
"""The kind that has the lowest and the highest incremental key that a source has given."""

_KEPT_FOR = RECEIPT_LIFETIME + timedelta(days=1)  # The workers' clocks may differ.


class StateKey(NamedTuple):
    kind: str
    name: str = ""

    @property
    def expires(self) -> bool:
        """Such a kind can have a new name in every run, so a store drops its old entries."""
        return self.kind in (RECEIPT, FILLED, EXTENT)


def dated(entry: Entry) -> Entry:
    """An entry of a kind that expires, as it is stored."""
    return {**entry, "at": datetime.now(UTC).isoformat()}


def has_expired(entry: Entry) -> bool:
    return datetime.now(UTC) - datetime.fromisoformat(entry["at"]) > _KEPT_FOR
