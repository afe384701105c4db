"""Values that Treasure Data sends as something else: decimals, dates and timestamps."""

from __future__ import annotations

import re
from collections.abc import Callable, Generator, Iterable
from contextlib import suppress
from datetime import date, datetime
from decimal import Decimal
from typing import Any

from airflow_ferry.core.treasure_data.jobs import Job
from airflow_ferry.core.values.misfit import Misfit

_DIGITS_OF_A_FLOAT = 15
# A timestamp finer than Python's stays text.
_READERS: dict[str, Callable[[str], Any]] = {
    r"decimal.*": Decimal,
    r"date": date.fromisoformat,
    r"timestamp(\([0-6]\))?": lambda text: (
        datetime.fromisoformat(text) if len(text.partition(".")[2]) <= 6 else text
    ),
}


def typed_rows(job: Job, rows: Iterable[list[Any]]) -> Generator[tuple[Any, ...], None, None]:
    """Give a job's rows Python's own types."""
    readers = [
        (index, read)
        for index, (_, sql_type) in enumerate(job.columns)
        for pattern, read in _READERS.items()
        if re.fullmatch(pattern, sql_type)
    ]
    for row in rows:
        for index, read in readers:
            if isinstance(row[index], float):
                refuse_rounded([row[index]], *job.columns[index])
            if row[index] is not None:
                with suppress(ValueError):  # A year that Python cannot hold stays text.
                    row[index] = read(str(row[index]))
        yield tuple(row)


def refuse_rounded(values: Iterable[Any], column: str, sql_type: str) -> None:
    """TD may send a decimal as a float, which is the same number only if it has few digits."""
    scale = re.search(r", ?(\d+)", sql_type)
    limit = 10.0 ** (_DIGITS_OF_A_FLOAT - (int(scale[1]) if scale else 0))
    for value in values:
        if isinstance(value, float) and abs(value) >= limit:
            misfit = Misfit(f"came as a float, which cannot hold all of a {sql_type}", value)
            misfit.column, misfit.remedy = column, "Cast the column to varchar in the query."
            raise misfit
