"""All that Ferry remembers of a table. Each of its commits carries the whole of it."""

from __future__ import annotations

import json
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from airflow_ferry.core.errors import FerryError
from airflow_ferry.core.tables.names import digest
from airflow_ferry.core.tables.state import FILES, RECEIPT, Entry, StateKey, has_expired

FORMAT_VERSION = 1


@dataclass(frozen=True, kw_only=True)
class State:
    entries: Mapping[StateKey, Entry | str] = field(default_factory=dict)
    """A large entry is in a file, whose path stands here. A load can do without any such."""
    loads: Mapping[str, list[str] | None] = field(default_factory=dict)
    """What became of the loads whose marks are still there: see `journal`."""
    is_own: bool = False
    key: tuple[str, ...] = ()
    is_key_asked: bool = False
    commit: list[int] = field(default_factory=list)
    """How the format knows the commit that this came with."""
    generation: str = ""
    compacted: list[str] = field(default_factory=list)
    """The table's checksum after a compaction, and the one that it had with the same rows."""

    @classmethod
    def parse(cls, text: bytes, table: object) -> State:
        stored: dict[str, Any] = json.loads(text)
        if stored.pop("version", FORMAT_VERSION) > FORMAT_VERSION:
            raise FerryError(f"{table} was loaded by a newer Ferry. Upgrade this one.")
        entries = {StateKey(kind, name): entry for kind, name, entry in stored.get("entries", ())}
        stored |= {"entries": entries, "key": tuple(stored.get("key", ()))}
        return cls(**stored)

    def to_bytes(self) -> bytes:
        entries = [[*key, entry] for key, entry in self.entries.items()]
        return json.dumps({"version": FORMAT_VERSION, **vars(self), "entries": entries}).encode()

    @property
    def files(self) -> set[str]:
        return {entry for entry in self.entries.values() if isinstance(entry, str)}

    def rewound(self) -> State:
        """For a table that was rolled back, and so may lack the rows of any load or file."""
        return replace(
            self.without([FILES], resets=False), generation=digest(self.generation, self.commit)
        )

    def without(self, kinds: Collection[str], *, resets: bool) -> State:
        """Also without the entries that have expired."""
        kept = {
            key: entry
            for key, entry in self.entries.items()
            if key.kind not in kinds and (key.kind == RECEIPT or not resets)
            if not (key.expires and isinstance(entry, dict) and has_expired(entry))
        }
        return replace(self, entries=kept)
