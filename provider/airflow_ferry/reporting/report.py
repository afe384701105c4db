"""What the Ferry tab shows of one try of a task. It is kept in the task state store."""

from __future__ import annotations

import time
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from airflow_ferry.core.errors import ConfigError
from airflow_ferry.core.uri import normalize, parse
from airflow_ferry.core.uri_syntax import LOCAL_SCHEMES

if TYPE_CHECKING:
    from airflow_ferry.core.cdc.stats import CdcStats
    from airflow_ferry.core.treasure_data.jobs import JobInfo

REPORT_KEY = "ferry_report"
FORMAT_VERSION = 1
FAILURE = "Ferry stopped at this error: "
"""Starts the line of the log in which the tab finds an error's message."""
_LONGEST_LABEL = 300

Kind: TypeAlias = Literal["move", "plan", "range", "publish", "cdc", "ingestr", "treasure_data"]
Label: TypeAlias = dict[str, str]
"""One end of a load, for people: its `place`, and the `name` of what is read or written there."""


@dataclass
class Report:
    kind: Kind
    try_number: int = 0
    started_at: float = field(default_factory=time.time)
    ended_at: float | None = None
    """Both in epoch seconds."""
    source: Label | None = None
    destination: Label | None = None
    strategy: str | None = None
    rows: int | None = None
    rows_read: int | None = None
    rows_expected: int | None = None
    rows_per_second: float | None = None
    batches_skipped: int = 0
    cdc: dict[str, Any] | None = None
    job: dict[str, str] | None = None
    error: str | None = None
    """The error's class. Its message may quote data, which only a reader of logs may see."""

    def to_json(self) -> dict[str, Any]:
        return {"version": FORMAT_VERSION, **asdict(self)}

    @classmethod
    def from_json(cls, stored: object) -> Report | None:
        """Return None for what this version of Ferry cannot read."""
        if not isinstance(stored, dict):
            return None
        match stored:
            case {"version": 1, "kind": str(), "started_at": int() | float()}:
                return cls(**{f.name: stored[f.name] for f in fields(cls) if f.name in stored})
        return None

    def note_move(self, stats: Mapping[str, Any]) -> None:
        """Take the counts of `MoveStats.to_json()`."""
        self.rows, self.rows_read = stats["rows_written"], stats["rows_read"]
        self.rows_per_second = stats["rows_per_second"]
        self.batches_skipped = stats["source_errors"] + stats["destination_errors"]

    def note_rows(self, rows: int, seconds: float) -> None:
        self.rows, self.rows_per_second = rows, rows / seconds if seconds else None

    def note_capture(self, stats: CdcStats) -> None:
        self.note_rows(stats.rows_copied + stats.changes, stats.duration)
        shown = ("phase", "rows_copied", "inserts", "updates", "deletes", "lag_seconds")
        self.cdc = {name: getattr(stats, name) for name in (*shown, "retained_wal_bytes")}

    def note_job(self, job: JobInfo) -> None:
        self.job = {"id": job.id, "status": job.status, "url": job.url}


def label(conn_id: str | None, end: object = None, name: object = None) -> Label:
    """Name a connection, a URI or a user's object. Of a URI, no login and no option is kept."""
    if conn_id is not None and ":" not in conn_id:  # A URI may have been passed for the id.
        place = conn_id
    elif isinstance(uri := conn_id or end, str) or hasattr(end, "protocol"):
        place, name = _uri_label(str(uri), name)
    else:
        place = str(getattr(end, "__name__", type(end).__name__))
    return {"place": place[:_LONGEST_LABEL], "name": str(name or "")[:_LONGEST_LABEL]}


def _uri_label(uri: str, name: object) -> tuple[str, object]:
    try:
        parts = parse(normalize(uri))
    except ConfigError:
        return "URI", name
    if parts.scheme in (*LOCAL_SCHEMES, "file"):
        file = (parts.host + parts.path).rpartition("/")[2]
        return (file, name) if name else (parts.scheme, file)
    server = f"{parts.scheme}://{parts.host}"
    return (server + parts.path, name) if name else (server, parts.database)
