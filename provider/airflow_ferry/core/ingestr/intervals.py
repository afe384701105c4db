"""Makes Ferry's half-open intervals hold in ingestr, whose bounds are both inclusive."""

from __future__ import annotations

import re
from datetime import datetime, timedelta

from airflow_ferry.core.errors import ConfigError, Option
from airflow_ferry.core.interval import Bound, Interval

START, END = ":interval_start", ":interval_end"
"""A query's placeholders."""

_TICK = timedelta(microseconds=1)
_PLACEHOLDER = re.compile(r"(<\s*)?(?<!:):interval_(start|end)\b")


def flags(interval: Interval | None) -> list[tuple[str, str]]:
    if interval is None:
        return []
    bounds = []
    if interval.start is not None:
        bounds.append(("interval-start", _time(interval.start)))
    if interval.end is not None:
        bounds.append(("interval-end", _time(interval.end) - _TICK))
    return [(flag, moment.isoformat().replace("+00:00", "Z")) for flag, moment in bounds]


def fill_query(sql: str, interval: Interval | None) -> str:
    """Put the bounds in place of `:interval_start` and `:interval_end`.

    ingestr would cut them to whole seconds, and so lose the rows of each interval's last second.
    """
    interval = interval or Interval(None, None)
    bounds = {"start": interval.start, "end": interval.end}
    used = {name for _, name in _PLACEHOLDER.findall(sql)}
    for name, bound in bounds.items():
        option = Option(f"interval_{name}")
        if bound is None and name in used:
            raise ConfigError(Option("sql"), f" uses :{option.name}, but ", option, " is not set.")
        if bound is not None and name not in used:
            raise ConfigError(
                ("ingestr does not filter a query, and this one ignores ", option, ". Add: "),
                f"WHERE updated_at >= {START} AND updated_at < {END}",
            )

    def literal(placeholder: re.Match[str]) -> str:
        less_than, name = placeholder.groups("")
        moment = _time(bounds[name])
        if name == "end" and not less_than:  # `<=` and BETWEEN must leave the end out too
            moment -= _TICK
        return f"{less_than}'{moment.isoformat(' ')}'"

    return _PLACEHOLDER.sub(literal, sql)


def _time(bound: Bound | None) -> datetime:
    if not isinstance(bound, datetime):
        raise ConfigError(
            f"ingestr takes only times as interval bounds, not {bound}. Use DataMoverOperator."
        )
    return bound
