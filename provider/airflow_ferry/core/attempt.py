"""The identity of a task's work, which lets a retry recognise what an earlier try has done."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Any
from uuid import UUID, uuid4, uuid5

from airflow_ferry.core.errors import FerryError

FORMAT_VERSION = 2
RECEIPT_LIFETIME = timedelta(days=90)
"""How long a destination remembers an append, and so how long its attempt may be retried."""


@dataclass
class Attempt:
    """One go at a task's work. It spans retries, and ends once it is done and then cleared."""

    max_tries: int
    id: str = field(default_factory=lambda: str(uuid4()))
    done: bool = False
    started: datetime = field(default_factory=lambda: datetime.now(UTC))

    def key(self, step: str, n: int = 0) -> str:
        """Name a side effect: a UUID that every try of this attempt computes alike."""
        return str(uuid5(UUID(self.id), f"{step}/{n}"))

    def is_over(self, max_tries: int) -> bool:
        """Tell whether the work is wanted anew. A clear raises `max_tries`; a retry does not."""
        return self.done and max_tries > self.max_tries

    def to_json(self) -> dict[str, Any]:
        return {"version": FORMAT_VERSION, **asdict(self), "started": self.started.isoformat()}

    @classmethod
    def from_json(cls, stored: dict[str, Any], earliest: datetime | None = None) -> Attempt:
        """:param earliest: when it can have started, which version 1 does not say."""
        if stored["version"] > FORMAT_VERSION:
            raise FerryError("This task's state was saved by a newer Ferry. Upgrade this worker.")
        started = datetime.fromisoformat(stored["started"]) if stored["version"] > 1 else earliest
        return cls(stored["max_tries"], stored["id"], stored["done"], started or datetime.now(UTC))
