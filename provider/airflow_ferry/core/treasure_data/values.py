"""Values that Treasure Data sends as something else: decimals, dates and timestamps."""

from __future__ import annotations

import re
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import suppress
from datetime import date, datetime
from decimal import Decimal
from typing import Any

from airflow_ferry.core.treasure_data.jobs import JobInfo
from airflow_ferry.core.values.misfit import Misfit

DIGITS_OF_A_FLOAT = 15
# A timestamp finer than Python's stays text.
_READERS: dict[str, Callable[[str], Any]] = {
    r"decimal.*": Decimal,
    r"date": date.fromisoformat,
    r"timestamp(\([0-6]\))?": lambda text: (
        datetime.fromisoformat(text) if len(text.partition(".")[2]) <= 6 else text
    ),
}


def typed_rows(job: JobInfo, rows: Iterable[list[Any]]) -> Generator[tuple[Any, ...], None, None]:
    """Give a job's rows Python's own types."""
    readers = [
        (index, read)
        for index, (_, sql_type) in enumerate(job.columns)
        for pattern, read in _READERS.items()
        if re.fullmatch(pattern, sql_type)
    ]
    for row in unrounded(job, rows):
        for index, read in readers:
            if row[index] is not None:
                with suppress(ValueError):  # A year that Python cannot hold stays text.
                    row[index] = read(str(row[index]))
        yield tuple(row)


def unrounded(job: JobInfo, rows: Iterable[list[Any]]) -> Generator[list[Any], None, None]:
    """Pass a job's rows on as they are, unless a decimal may have been rounded."""
    decimals = [(at, column) for at, column in enumerate(job.columns) if has_decimals(column[1])]
    for row in rows:
        for at, column in decimals:
            if not isinstance(row[at], str | None):
                refuse_rounded([row[at]], *column)
        yield row


def has_decimals(sql_type: str) -> bool:
    return bool(re.search(r"\bdecimal([(),>]|$)", sql_type, re.IGNORECASE))


def refuse_rounded(values: Iterable[Any], column: str, sql_type: str) -> None:
    """TD may send a decimal as a float, which is the same number only if it has few digits."""
    scale = max(map(int, re.findall(r", ?(\d+)\)", sql_type)), default=0)
    limit = 10.0 ** (DIGITS_OF_A_FLOAT - scale)
    for value in _floats(values):
        if abs(value) >= limit:
            misfit = Misfit(f"came as a float, which cannot hold all of a {sql_type}", value)
            misfit.column, misfit.remedy = column, "Cast its decimals to varchar in the query."
            raise misfit


def _floats(values: Iterable[Any]) -> Iterator[float]:
    for value in values:
        if isinstance(value, float):
            yield value
        elif isinstance(value, list | dict):
            yield from _floats([*value, *value.values()] if isinstance(value, dict) else value)
