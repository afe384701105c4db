"""Keeps a watcher's position in its asset's state store, in step with the asset's events.

Before its events, a watcher saves the position that each leads to. The id of the last event that
Airflow has stored, which `plugin.py` notes, then says which one holds.
"""

from __future__ import annotations

import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any
from uuid import uuid4

from airflow_ferry.core.errors import FerryError

if TYPE_CHECKING:
    from airflow.sdk.execution_time.context import AssetStateStoreAccessors

FORMAT_VERSION = 2
EVENT_ID = "ferry_event_id"
"""The key in a payload. An id is its watcher's name, a dash and a random part."""


class Positions:
    """One watcher's entries. Its calls block."""

    def __init__(self, store: AssetStateStoreAccessors | None, name: str) -> None:
        if store is None:
            raise FerryError("This trigger keeps its position in an asset. Use an AssetWatcher.")
        # Airflow runs equal watchers of several assets as one trigger, and offers no list of them.
        self._stores = list(store._by_name.values())
        self._name = name
        self._key = f"ferry_watcher_{name}"

    def read(self) -> Any:
        """Return the position, or None if there is none yet."""
        entries: list[Any] = [(store.get(self._key), store) for store in self._stores]
        if not (entries := [each for each in entries if each[0] is not None]):
            return None
        if any(saved["version"] > FORMAT_VERSION for saved, _ in entries):
            raise FerryError("Its position was saved by a newer Ferry. Upgrade the triggerer.")
        # An asset whose DAGs were paused has fallen behind the others.
        saved, store = max(entries, key=lambda entry: entry[0]["saved_at"])
        return saved["after"].get(store.get(last_event_key(self._name)), saved["position"])

    def save(self, position: Any, after: Sequence[Any] = ()) -> list[str]:
        """Save a position, and the one after each coming event. Return those events' ids."""
        by_id = {f"{self._name}-{uuid4().hex}": each for each in after}
        entry = {"position": position, "after": by_id, "saved_at": time.time()}
        self._set(self._key, {"version": FORMAT_VERSION, **entry})
        return list(by_id)

    def confirm(self, event_id: str) -> None:
        """Do late what the plugin may not have done, as under a custom state backend."""
        self._set(last_event_key(event_id), event_id)

    def _set(self, key: str, value: Any) -> None:
        for store in self._stores:
            store.set(key, value)


def last_event_key(name_or_event_id: str) -> str:
    return f"ferry_watcher_{name_or_event_id.partition('-')[0]}_last_event"
