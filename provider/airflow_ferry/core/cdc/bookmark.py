"""What the store remembers of each captured table, beside its rows."""

from __future__ import annotations

from dataclasses import dataclass, field

from airflow_ferry.core.tables.log import Checkpoint
from airflow_ferry.core.tables.state import Entry, StateKey
from airflow_ferry.core.tables.store import StoredTable

BOOKMARK = StateKey("cdc")
_OWN = ("members", "shape", "generation", "has_rows", "soft_delete", "origins", "origin", "at")


@dataclass(frozen=True, kw_only=True)
class Bookmark:
    checkpoint: Checkpoint
    members: list[str]
    """The store's tables that share the subscription."""
    shape: Entry
    """The source table's."""
    generation: str
    has_rows: bool
    soft_delete: bool
    origins: dict[str, str | None]
    """The source's name for each column that the capture has filled, or None if that is gone."""
    origin: str | None
    at: str | None
    """The source's table, and the time of the last run."""
    stored: Entry | None = field(default=None, repr=False)
    """The entry that it was read from."""

    @classmethod
    def read(cls, table: StoredTable) -> Bookmark | None:
        if not (stored := table.state(BOOKMARK)):
            return None
        # The first format lacks these.
        origins = {name: name for name in stored["shape"]["columns"]}
        entry: Entry = {"origins": origins, "origin": None, "at": None, **stored}
        own = {name: entry.pop(name) for name in _OWN}
        return cls(checkpoint=Checkpoint(entry.pop("position"), entry), stored=stored, **own)

    def entries(self) -> dict[StateKey, Entry]:
        position, details = self.checkpoint
        own = {name: getattr(self, name) for name in _OWN}
        return {BOOKMARK: {**details, "position": position, **own}}
