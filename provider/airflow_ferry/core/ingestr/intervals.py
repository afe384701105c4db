"""Makes Ferry's half-open intervals hold in ingestr, whose bounds are both inclusive."""

from __future__ import annotations

import re
from datetime import datetime, timedelta

from airflow_ferry.core.errors import ConfigError
from airflow_ferry.core.interval import Bound, Interval
from airflow_ferry.core.uri_syntax import LOCAL_SCHEMES

_TICK = timedelta(microseconds=1)
_PLACEHOLDER = re.compile(r"(<\s*)?(?<!:):interval_(start|end)\b")

# These filter by the incremental key. An API, by contrast, knows its own time field.
_DATABASES = {
    *("postgres", "postgresql", "redshift", "mysql", "mariadb", "vitess", "ps_mysql", "mssql"),
    *("sqlserver", "azuresql", "azure-sql", "oracle", "snowflake", "bigquery", "databricks"),
    *("clickhouse", "trino", "athena", "duckdb", "motherduck", "mongodb"),
}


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
        if bound is None and name in used:
            raise ConfigError(f"sql uses :interval_{name}, but interval_{name} is not set.")
        if bound is not None and name not in used:
            raise ConfigError(
                f"ingestr does not filter a query, and this one ignores interval_{name}. Add: "
                "WHERE updated_at >= :interval_start AND updated_at < :interval_end"
            )

    def literal(placeholder: re.Match[str]) -> str:
        less_than, name = placeholder.groups("")
        moment = _time(bounds[name])
        if name == "end" and not less_than:  # `<=` and BETWEEN must leave the end out too
            moment -= _TICK
        return f"{less_than}'{moment.isoformat(' ')}'"

    return _PLACEHOLDER.sub(literal, sql)


def check_table_source(system: str, incremental_key: str | None) -> None:
    """Refuse an interval that ingestr would ignore or misapply, and still report success."""
    if system in _DATABASES:
        if not incremental_key:
            raise ConfigError("An interval needs an incremental_key, or ingestr reads every row.")
    elif system == "sqlite":
        raise ConfigError(
            "ingestr compares SQLite's times as text, and so misses rows. Use DataMoverOperator, "
            "or sql with julianday(key) >= julianday(:interval_start) and likewise for the end."
        )
    elif system in LOCAL_SCHEMES:
        raise ConfigError(
            f"ingestr does not keep to an interval in a {system} file. Use DataMoverOperator."
        )


def _time(bound: Bound | None) -> datetime:
    if not isinstance(bound, datetime):
        raise ConfigError(
            f"ingestr takes only times as interval bounds, not {bound}. Use DataMoverOperator."
        )
    return bound
