"""Times as users give them and as Treasure Data writes them, read as epoch seconds."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, date, datetime
from typing import Any, TypeAlias

from airflow_ferry.core.errors import ConfigError, Option

Time: TypeAlias = datetime | date | float | str

LAST_TIME = 253402300799


def to_epoch(name: str, moment: Time) -> int:
    """Read a time: a datetime, epoch seconds, or either as text. Without a zone it is UTC."""
    text = str(int(moment) if isinstance(moment, float) else moment).strip()
    with suppress(ValueError):
        if text.isdecimal() and len(text) != len("YYYYMMDD"):
            seconds = int(text)
        else:
            parsed = datetime.fromisoformat(text)
            seconds = int(parsed.replace(tzinfo=parsed.tzinfo or UTC).timestamp())
        if 0 <= seconds <= LAST_TIME:
            return seconds
    raise ConfigError(
        Option(name),
        f" is {moment!r}. Give a datetime, ISO 8601 text or epoch seconds, within the years"
        " 1970 to 9999.",
    )


def created_at(reply: Mapping[str, Any]) -> float | None:
    """Read when a job or table was made: `2016-07-26 08:29:33 UTC`, or with an offset."""
    text = reply.get("created_at") or ""
    try:
        return datetime.fromisoformat(text.replace("UTC", "+0000")).timestamp()
    except ValueError:
        return None
