"""The record of the appends that a local file has had, by which a retry knows its own."""

from __future__ import annotations

import json
import time
from dataclasses import dataclass, field
from datetime import timedelta
from pathlib import Path
from typing import Any

from airflow_ferry.core.attempt import RECEIPT_LIFETIME
from airflow_ferry.core.errors import FerryError

FORMAT_VERSION = 2
_KEPT_SECONDS = (RECEIPT_LIFETIME + timedelta(days=1)).total_seconds()  # Clocks differ.


@dataclass
class Receipts:
    loads: dict[str, int] = field(default_factory=dict)
    """When each append was made, in seconds since 1970."""
    pending: dict[str, Any] | None = None
    """The id of an append that may or may not have happened, and the size of its draft."""

    @classmethod
    def read(cls, path: Path) -> Receipts:
        try:
            stored = json.loads(path.read_bytes())
            if stored["version"] == 1:  # It has no times, but none is later than the record's.
                return cls(
                    dict.fromkeys(stored["loads"], int(path.stat().st_mtime)), stored["pending"]
                )
            if stored["version"] == FORMAT_VERSION:
                return cls(dict(stored["loads"]), stored["pending"])
        except FileNotFoundError:
            return cls()
        except (ValueError, KeyError, TypeError):
            pass
        raise FerryError(
            f"{path}, the record of appends, is damaged or from a newer Ferry."
            " Upgrade Ferry, or remove it once no append is waiting for a retry."
        )

    def add(self, load_id: str) -> None:
        self.loads[load_id] = int(time.time())

    def to_json(self) -> dict[str, Any]:
        """Without the appends that are too old to be retried."""
        oldest = time.time() - _KEPT_SECONDS
        loads = {load_id: made for load_id, made in self.loads.items() if made >= oldest}
        return {"version": FORMAT_VERSION, "loads": loads, "pending": self.pending}
