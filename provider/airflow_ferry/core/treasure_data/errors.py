"""What can go wrong with Treasure Data, sorted by what the caller should do.

TreasureDataError
    Unavailable     try again: 408, 429, 5xx or a network fault
    Refused         any other 4xx
    JobFailed       a job ended as `error` or `killed`
    ResultGone      a job that succeeded no longer has its rows
"""

from __future__ import annotations

import json
import re
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any
from urllib.parse import unquote

from airflow_ferry.core.errors import FerryError
from airflow_ferry.core.secrets import MASK, secrets_in
from airflow_ferry.core.secrets import scrub as scrub_secrets

_REMEDIES = {
    401: "Check the API key in the password of {}, and that its host is the key's region.",
    403: "Give the key's user that permission, or give {} a master key for a write-only one.",
    404: "Check the name or id, and that {} is for the right account and region.",
}
_URL_CREDENTIALS = re.compile(r"(?<=://)\S+(?=@)")


class TreasureDataError(FerryError):
    """Treasure Data did not do what was asked."""


class Unavailable(TreasureDataError):
    """A fault that may pass. `retry_after` is the pause that a throttled account must keep."""

    def __init__(self, message: str, retry_after: float = 0) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class Refused(TreasureDataError):
    """An answer that will not change. `conflicts_with` is the job that holds a domain key."""

    def __init__(self, message: str, status: int, conflicts_with: str | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.conflicts_with = conflicts_with


class JobFailed(TreasureDataError):
    """A job failed or was killed."""


class ResultGone(TreasureDataError):
    """A job's result has expired."""


def error_for(
    action: str,
    status: int,
    headers: Mapping[str, str],
    body: bytes,
    secrets: Iterable[str],
    conn_id: str | None = None,
) -> TreasureDataError:
    """Turn an answer other than 2xx into the error for it."""
    fields: dict[str, Any] = {}
    with suppress(ValueError, TypeError):  # Proxies do not answer in JSON.
        fields = dict(json.loads(body))
    reason = fields.get("message") or fields.get("error") or fields.get("text")
    reason = scrub(str(reason or body.decode(errors="replace")), secrets)
    reason = " ".join(reason.split())[:500].rstrip(".")
    message = f"Could not {action}: Treasure Data answered {status} ({reason or 'no reason'})."
    if status in (408, 429) or status >= 500:
        pause = _seconds(headers.get("Retry-After", ""))
        return Unavailable(message, pause or float(status == 429))
    details = fields.get("details")
    holder = details.get("conflicts_with") if isinstance(details, dict) else None
    connection = f"the connection {conn_id!r}" if conn_id else "the connection"
    message = f"{message} {_REMEDIES.get(status, '').format(connection)}".strip()
    return Refused(message, status, None if holder is None else str(holder))


def json_object(action: str, body: bytes) -> dict[str, Any]:
    """Read a 2xx answer. One that is cut short, or a proxy's page, is a fault that may pass."""
    try:
        return dict(json.loads(body))
    except (ValueError, TypeError):
        raise Unavailable(
            f"Could not {action}: the answer is not JSON. Is the connection's host an API endpoint?"
        ) from None


def scrub(text: str, secrets: Iterable[str]) -> str:
    """Hide secrets in text from Treasure Data, which repeats what it was sent."""
    return _URL_CREDENTIALS.sub(MASK, scrub_secrets(text, secrets))


def url_secrets(url: str) -> tuple[str, ...]:
    """Return what to hide of a result URL: all of it, and its password or key alone."""
    key = re.match(r"td://([^@]+)@", url)
    return (url, *secrets_in(url), *([unquote(key[1])] if key else []))


def _seconds(retry_after: str) -> float:
    if retry_after.isdecimal():
        return float(retry_after)
    try:
        return max(0.0, parsedate_to_datetime(retry_after).timestamp() - time.time())
    except ValueError:
        return 0.0
