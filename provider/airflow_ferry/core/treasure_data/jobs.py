"""What Treasure Data says of a job."""

from __future__ import annotations

import hashlib
import json
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from airflow_ferry.core.errors import ConfigError, Option
from airflow_ferry.core.treasure_data.calls import Call, api_path
from airflow_ferry.core.treasure_data.errors import JobFailed, scrub, url_secrets
from airflow_ferry.core.treasure_data.sql import ENGINES, is_write, without_comment

# Any other state, also one that TD adds later, counts as unfinished.
FINAL_STATES = frozenset({"success", "error", "killed"})
# How long a kill waits out faults.
KILL_SECONDS = 20
_REASON_CHARACTERS = 4000


@dataclass(frozen=True)
class JobInfo:
    """A job as it was when TD was last asked."""

    id: str
    status: str
    url: str = ""
    num_records: int | None = None
    result_size: int | None = None
    columns: tuple[tuple[str, str], ...] = ()
    """The result's names and SQL types. Names can repeat."""
    type: str = ""
    """The engine of a query, or another kind of job."""
    sql: str = field(default="", repr=False)
    export_job_id: str | None = None
    """The job that writes this one's result elsewhere."""
    query_digest: str = ""
    """The same for each run of one query on one database."""
    reason: str = field(default="", repr=False)

    @classmethod
    def from_reply(cls, job_id: str, reply: dict[str, Any], secrets: list[str]) -> JobInfo:
        debug = reply.get("debug") or {}
        reason = (debug.get("stderr") or "").strip() or (debug.get("cmdout") or "").strip()
        reason = scrub(reason, [*secrets, *url_secrets(str(reply.get("result") or ""))])
        if len(reason) > _REASON_CHARACTERS:  # Trino gives the cause first, Hive last.
            half = _REASON_CHARACTERS // 2
            reason = f"{reason[:half]}\n...\n{reason[-half:]}"
        schema = json.loads(reply.get("hive_result_schema") or "[]")
        query = reply.get("query")
        export = reply.get("linked_result_export_job_id")
        return cls(
            id=job_id,
            status=reply["status"],
            url=reply.get("url") or "",
            num_records=reply.get("num_records"),
            result_size=reply.get("result_size"),
            columns=tuple((column[0], column[1]) for column in schema),
            type=reply.get("type", ""),
            sql=query if isinstance(query, str) else "",
            export_job_id=str(export) if export else None,
            query_digest=_digest(reply.get("database"), query) if isinstance(query, str) else "",
            reason=reason,
        )

    @property
    def names(self) -> list[str]:
        return [name for name, _ in self.columns]

    @property
    def has_rows(self) -> bool:
        """If so, a missing result was lost. A write has none, whatever its columns and count."""
        has_result = self.columns or (self.num_records and self.type in ENGINES)
        return bool(has_result) and self.num_records != 0 and not is_write(self.type, self.sql)

    @property
    def is_finished(self) -> bool:
        return self.status in FINAL_STATES

    @property
    def has_failed(self) -> bool:
        return self.is_finished and self.status != "success"

    def refuse_repeated_names(self) -> None:
        for name, count in Counter(self.names).items():
            if count > 1:
                raise ConfigError(
                    f"The result has two columns named {name!r}. Give one another name with AS."
                )

    def raise_if_failed(self) -> None:
        if self.has_failed:
            ending = "was killed" if self.status == "killed" else "failed"
            reason = f": {self.reason}" if self.reason else "."
            raise JobFailed(f"Treasure Data job {self.id} ({self.url}) {ending}{reason}")


def _digest(database: str | None, query: str) -> str:
    text = json.dumps([database, without_comment(query)])
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def check_job_id(job_id: object) -> str:
    """Return a job id as text. A template that found no XCom gives "None"."""
    text = str(job_id).strip()
    if not (text.isascii() and text.isdecimal()):
        raise ConfigError(
            Option("job_id"),
            f" is {text[:80]!r}, and a job id is a number. Take it from the task that submitted"
            " the job: ",
            (Option("job_id"), '=that_task.output["job_id"].'),
        )
    return text


def kill_call(job_id: str) -> Call:
    return Call(f"kill job {job_id}", "POST", api_path("/v3/job/kill", job_id))
