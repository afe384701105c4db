"""The half-open range of an incremental key that a backfill loads."""

from __future__ import annotations

import re
from dataclasses import dataclass
from datetime import UTC, date, datetime
from decimal import Decimal
from typing import TypeAlias

from airflow_ferry.core.errors import ConfigError, Message, Option

Bound: TypeAlias = datetime | Decimal
"""A time in UTC, or a number."""

RawBound: TypeAlias = str | date | int | float | Decimal | None

_START, _END = Option("interval_start"), Option("interval_end")


@dataclass(frozen=True)
class Interval:
    """`start <= key < end`, like Airflow's data intervals. Either end may be open."""

    start: Bound | None
    end: Bound | None

    @classmethod
    def of(cls, start: RawBound, end: RawBound) -> Interval | None:
        """Read bounds as users and templates give them. A time without a zone is in UTC."""
        if start is None and end is None:
            return None
        low, high = _bound(_START, start), _bound(_END, end)
        if low is not None and high is not None:
            if type(low) is not type(high):
                raise ConfigError(_START, " and ", _END, " must both be times or numbers.")
            if not low < high:  # type: ignore[operator]
                raise ConfigError(
                    f"The interval from {low} to {high} is empty. On Airflow 3 a schedule such as"
                    ' "@hourly" gives a start equal to its end: schedule the DAG with'
                    ' CronDataIntervalTimetable("0 * * * *", timezone="UTC").'
                )
        return cls(low, high)


def to_stored(bound: Bound | None) -> str | None:
    if isinstance(bound, Decimal):
        return format(bound, "f")
    return None if bound is None else bound.isoformat()


def from_stored(text: str | None) -> Bound | None:
    return _bound("A stored key", text)


def _bound(name: Message, value: RawBound) -> Bound | None:
    if value is None:
        return None
    text = value.isoformat() if isinstance(value, date) else str(value).strip()
    if re.fullmatch(r"-?\d+(\.\d+)?", text):
        return Decimal(text)
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise ConfigError(
            name,
            f" is {text!r}, which is neither an ISO 8601 time nor a number. A run that is"
            " triggered without a logical date has no data interval.",
        ) from None
    return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
