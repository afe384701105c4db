"""The identity of a task's work, which lets a retry recognise what an earlier try has done."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field
from typing import Any
from uuid import UUID, uuid4, uuid5

from airflow_ferry.core.errors import FerryError

FORMAT_VERSION = 1


@dataclass
class Attempt:
    """One go at a task's work. It spans retries, and ends once it is done and then cleared."""

    max_tries: int
    id: str = field(default_factory=lambda: str(uuid4()))
    done: bool = False

    def key(self, step: str, n: int = 0) -> str:
        """Name a side effect: a UUID that every try of this attempt computes alike."""
        return str(uuid5(UUID(self.id), f"{step}/{n}"))

    def is_over(self, max_tries: int) -> bool:
        """Tell whether the work is wanted anew. A clear raises `max_tries`; a retry does not."""
        return self.done and max_tries > self.max_tries

    def to_json(self) -> dict[str, Any]:
        return {"version": FORMAT_VERSION, **asdict(self)}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Attempt:
        if stored["version"] > FORMAT_VERSION:
            raise FerryError("This task's state was saved by a newer Ferry. Upgrade this worker.")
        return cls(max_tries=stored["max_tries"], id=stored["id"], done=stored["done"])
