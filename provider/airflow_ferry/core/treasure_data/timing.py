"""Where a load's rows get their `time`, and where it must lie. Operators import this."""

from __future__ import annotations

from datetime import UTC, datetime
from typing import NamedTuple

from airflow_ferry.core.errors import ConfigError, Option
from airflow_ferry.core.interval import Bound, Interval
from airflow_ferry.core.treasure_data.times import LAST_TIME


class Period(NamedTuple):
    """`start <= time < end`, in epoch seconds. One end may be open."""

    start: int | None
    end: int | None

    @classmethod
    def of(cls, interval: Interval) -> Period:
        start = _seconds("interval_start", interval.start)
        return cls(start, _seconds("interval_end", interval.end))

    def __str__(self) -> str:
        ends = (("from", self.start), ("before", self.end))
        return " and ".join(f"{word} {time_text(at)}" for word, at in ends if at is not None)

    @property
    def sql(self) -> str:
        ends = ((">=", self.start), ("<", self.end))
        return " AND ".join(f"time {sign} {at}" for sign, at in ends if at is not None)

    def holds(self, time: int) -> bool:
        return (self.start is None or self.start <= time) and (self.end is None or time < self.end)


class Timing(NamedTuple):
    default: int
    """The `time` of all rows if no column gives it."""
    column: str | None = None
    """What gives it, if not a column named `time`."""
    spare_column: str | None = None
    """What gives it if there is neither."""
    period: Period | None = None
    """The interval that a `delete+insert` replaces."""


def time_text(seconds: int) -> str:
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M:%S} UTC"


def _seconds(name: str, bound: Bound | None) -> int | None:
    if bound is None:
        return None
    seconds = bound.timestamp() if isinstance(bound, datetime) else bound
    # Within a second, rows of two intervals would share one `time`.
    if seconds != int(seconds) or not 0 <= int(seconds) <= LAST_TIME:
        raise ConfigError(
            Option(name),
            f" is {bound}, and delete+insert replaces an interval of Treasure Data's `time`. Give"
            " a time or epoch seconds, in whole seconds within the years 1970 to 9999.",
        )
    return int(seconds)
