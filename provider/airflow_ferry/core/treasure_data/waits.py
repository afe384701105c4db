"""The things that a task can wait for, whether a trigger, a worker or a sensor does the waiting."""

from __future__ import annotations

import time
from dataclasses import dataclass
from typing import Any, Literal

from airflow_ferry.core.treasure_data.calls import Call, api_path
from airflow_ferry.core.treasure_data.jobs import FINAL_STATES
from airflow_ferry.core.treasure_data.times import created_at

WaitKind = Literal["job", "table", "import", "time"]

LONGEST_PAUSE = 300.0
_SHORTEST_PAUSE = 1.0
_PAUSE_PER_AGE = 0.05


@dataclass(frozen=True)
class Wait:
    """The end of a job, a table's existence, TD's work on a bulk import, or a time."""

    kind: WaitKind
    target: str
    """A job id, `database.table`, the bulk import's name, or epoch seconds."""
    owned: bool = False
    """Whether the task started this job, and so kills it when the task is called off."""

    def __str__(self) -> str:
        if self.kind == "time":
            return "the next check"
        return f"{'bulk import' if self.kind == 'import' else self.kind} {self.target}"

    def probe(self) -> Call | None:
        """Return the call that tells whether the wait is over. The clock needs none."""
        match self.kind:
            case "job":
                path = api_path("/v3/job/status", self.target)
            case "table":
                path = api_path("/v3/table/show", *self.target.split("."))
            case "import":
                path = api_path("/v3/bulk_import/show", self.target)
            case "time":
                return None
        return Call(f"check {self}", "GET", path)

    @property
    def tolerated(self) -> tuple[int, ...]:
        """The statuses that mean "not yet"."""
        return (404,) if self.kind == "table" else ()

    def pause(self, reply: dict[str, Any] | None, since: float, longest: float) -> float | None:
        """Return the seconds until the next probe, or None when the wait is over."""
        now = time.time()
        if self.kind == "time":
            return float(self.target) - now if float(self.target) > now else None
        if reply is not None:
            if self.kind == "table":
                return None
            if self.kind == "import" and reply["status"] not in ("performing", "committing"):
                return None
            if self.kind == "job" and reply["status"] in FINAL_STATES:
                return None
            since = created_at(reply) or since
        return min(longest, max(_SHORTEST_PAUSE, (now - since) * _PAUSE_PER_AGE))


class MustWait(Exception):
    """The work cannot go on yet. Run it again from its start once the wait is over."""

    def __init__(self, wait: Wait) -> None:
        super().__init__(str(wait))
        self.wait = wait
