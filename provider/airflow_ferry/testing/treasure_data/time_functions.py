"""TD's time functions, written out in DuckDB's SQL."""

from __future__ import annotations

import re
from calendar import monthrange
from collections.abc import Callable
from datetime import UTC, datetime, timedelta, tzinfo
from typing import Any
from zoneinfo import ZoneInfo

import sqlglot
from sqlglot import exp

_ZONES = {
    "JST": "Asia/Tokyo",
    "KST": "Asia/Seoul",
    **dict.fromkeys(("PST", "PDT"), "America/Los_Angeles"),
    **dict.fromkeys(("EST", "EDT"), "America/New_York"),
}
_UNITS = {
    "s": "second",
    "m": "minute",
    "h": "hour",
    "d": "day",
    "w": "week",
    "M": "month",
    "q": "quarter",
    "y": "year",
}
_SECONDS = {"w": 604800, "d": 86400, "h": 3600, "m": 60, "s": 1}
_MONTHS = {"M": 1, "q": 3, "y": 12}
_FORMATS = {
    "yyyy": "%Y", "yy": "%y", "MMMM": "%B", "MMM": "%b", "MM": "%m", "M": "%-m", "DDD": "%j",
    "dd": "%d", "d": "%-d", "HH": "%H", "H": "%-H", "hh": "%I", "mm": "%M", "ss": "%S", "SSS": "%g",
    "a": "%p", "EEEE": "%A", "EEE": "%a", "E": "%a", "u": "%u",
}  # fmt: skip
_SHORT_FORMATS = {
    "s": "%Y-%m-%d %H:%M:%S",
    "m": "%Y-%m-%d %H:%M",
    "h": "%Y-%m-%d %H",
    **dict.fromkeys("dw", "%Y-%m-%d"),
    **dict.fromkeys("Mq", "%Y-%m"),
    "y": "%Y",
}

Argument = exp.Expression


def expand(statement: Any, scheduled_time: int) -> Any:
    """Replace each call of a `TD_` time function, innermost first."""
    functions: dict[str, Callable[..., str]] = {
        "TD_SCHEDULED_TIME": lambda: f"CAST({scheduled_time} AS BIGINT)",
        "TD_INTERVAL": lambda *arguments: _interval(scheduled_time, *arguments),
        "TD_TIME_RANGE": _range,
        "TD_TIME_PARSE": _epoch,
        "TD_TIME_ADD": _add,
        "TD_TIME_FORMAT": _format,
        "TD_TIME_STRING": _string,
        "TD_DATE_TRUNC": _truncate,
    }
    for call in reversed(list(statement.find_all(exp.Anonymous))):
        if function := functions.get(call.name.upper()):
            try:
                sql = function(*call.expressions)
            except (TypeError, KeyError) as error:
                raise ValueError(f"{call.name} cannot take these arguments: {error}") from None
            call.replace(exp.paren(sqlglot.parse_one(sql, "duckdb")))
    return statement


def _range(
    time: Argument, start: Argument, end: Argument | None = None, zone: Argument | None = None
) -> str:
    bounds = f"{_sql(time)} >= COALESCE({_epoch(start, zone)}, 0)"
    return f"{bounds} AND COALESCE({_sql(time)} < {_epoch(end, zone)}, TRUE)" if end else bounds


def _interval(now: int, time: Argument, window: Argument, zone: Argument | None = None) -> str:
    """`-7d` is the seven whole days before today, and `1d` today. Each `/offset` moves "now"."""
    duration, *offsets = _text(window).split("/")
    moment = datetime.fromtimestamp(now, _tzinfo(_zone(zone)))
    is_exact = False
    for offset in offsets:
        if offset == "now":
            is_exact = True
        elif re.match(r"\d{4}-", offset):
            moment = datetime.fromisoformat(offset).replace(tzinfo=moment.tzinfo)
        else:
            moment = _shift(moment, offset)
    base = _floor(moment, duration[-1])
    start, end = sorted((base, _shift(base, duration)))
    if is_exact:
        end = moment
    return f"{_sql(time)} >= {start.timestamp():.0f} AND {_sql(time)} < {end.timestamp():.0f}"


def _add(time: Argument, duration: Argument, zone: Argument | None = None) -> str:
    text = _text(duration)
    if not re.fullmatch(r"[+-]?(\d+[wdhms])+", text):
        raise ValueError(f"TD_TIME_ADD cannot read the duration {text!r}")
    seconds = sum(int(count) * _SECONDS[unit] for count, unit in re.findall(r"(\d+)(\w)", text))
    return f"{_epoch(time, zone)} {'-' if text[0] == '-' else '+'} {seconds}"


def _format(time: Argument, pattern: Argument, zone: Argument | None = None) -> str:
    parts = []
    for match in re.finditer(r"'([^']*)'|([A-Za-z])\2*|.", _text(pattern)):
        if match[0] == "z":
            parts.append(_quoted(_text(zone) if zone else "UTC"))
        elif match[0] == "Z":
            parts.append(_offset(time, zone))
        elif match[2]:
            parts.append(f"strftime({_local(time, zone)}, '{_FORMATS[match[0]]}')")
        else:
            parts.append(_quoted(match[0] if match[1] is None else match[1] or "'"))
    return " || ".join(parts)


def _string(time: Argument, unit: Argument, zone: Argument | None = None) -> str:
    letter = _text(unit).removesuffix("!")
    start = f"date_trunc('{_UNITS[letter]}', {_local(time, zone)})"
    if _text(unit).endswith("!"):
        return f"strftime({start}, '{_SHORT_FORMATS[letter]}')"
    return f"strftime({start}, '{_SHORT_FORMATS['s']}') || {_offset(time, zone)}"


def _truncate(unit: Argument, time: Argument, zone: Argument | None = None) -> str:
    return _seconds_of(f"date_trunc({_sql(unit)}, {_local(time, zone)})", _zone(zone))


def _epoch(time: Argument, zone: Argument | None = None) -> str:
    """Read epoch seconds, or text that may end in a zone of its own."""
    text, name = f"CAST({_sql(time)} AS VARCHAR)", _zone(zone)
    if time.is_string and (own := re.fullmatch(r"(.+\d) ([A-Z][\w/]+|[+-][\d:]+)", time.name)):
        text, name = _quoted(own[1]), _zone(exp.Literal.string(own[2]))
    return (
        f"CASE WHEN regexp_full_match({text}, '-?[0-9]+') THEN TRY_CAST({text} AS BIGINT)"
        f" WHEN regexp_matches({text}, ':[0-9.]+(Z|[+-][0-9:]+)$')"
        f" THEN CAST(epoch(TRY_CAST({text} AS TIMESTAMPTZ)) AS BIGINT)"
        f" ELSE {_seconds_of(f'CAST({text} AS TIMESTAMP)', name)} END"
    )


def _seconds_of(timestamp: str, zone: str) -> str:
    name, ahead = _for_duckdb(zone)
    moment = f"timezone({name}, CAST({timestamp} AS TIMESTAMP))"
    return f"(CAST(floor(epoch({moment})) AS BIGINT) - ({ahead}))"


def _local(time: Argument, zone: Argument | None) -> str:
    name, ahead = _for_duckdb(_zone(zone))
    return f"timezone({name}, to_timestamp({_sql(time)} + ({ahead})))"


def _for_duckdb(zone: str) -> tuple[str, int]:
    """Return a zone's name and the seconds to add to it. DuckDB drops an offset's minutes."""
    if (fixed := _tzinfo(zone).utcoffset(None)) is not None:
        return "'UTC'", int(fixed.total_seconds())
    return _quoted(zone), 0


def _offset(time: Argument, zone: Argument | None) -> str:
    minutes = f"CAST((epoch({_local(time, zone)}) - {_sql(time)}) / 60 AS BIGINT)"
    return f"printf('%+05d', ({minutes} // 60) * 100 + {minutes} % 60)"


def _zone(zone: Argument | None) -> str:
    name = _text(zone) if zone else "UTC"
    return _ZONES.get(name, name)


def _tzinfo(name: str) -> tzinfo:
    if name[0] in "+-":
        return datetime.strptime(name, "%z").tzinfo or UTC
    return ZoneInfo(name)


def _shift(moment: datetime, duration: str) -> datetime:
    count, unit = int(duration[:-1]), duration[-1]
    if unit in _SECONDS:
        return moment + timedelta(seconds=count * _SECONDS[unit])
    year, month = divmod(moment.year * 12 + moment.month - 1 + count * _MONTHS[unit], 12)
    return moment.replace(year, month + 1, min(moment.day, monthrange(year, month + 1)[1]))


def _floor(moment: datetime, unit: str) -> datetime:
    day = moment.replace(hour=0, minute=0, second=0)
    return {
        "s": moment,
        "m": moment.replace(second=0),
        "h": moment.replace(minute=0, second=0),
        "d": day,
        "w": day - timedelta(days=day.weekday()),
        "M": day.replace(day=1),
        "q": day.replace(month=day.month - (day.month - 1) % 3, day=1),
        "y": day.replace(month=1, day=1),
    }[unit]


def _text(argument: Argument) -> str:
    if not argument.is_string:
        raise ValueError(f"The local server needs a string literal in place of {argument}")
    return argument.name


def _sql(argument: Argument) -> str:
    return f"({argument.sql('duckdb')})"


def _quoted(text: str) -> str:
    return exp.Literal.string(text).sql("duckdb")
