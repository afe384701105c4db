"""Divides a source's rows at values of one column."""

from __future__ import annotations

import re
from collections.abc import Sequence

from pyarrow import types as is_

from airflow_ferry.core.errors import ConfigError, Option
from airflow_ferry.core.sql.divisible import DivisibleSource
from airflow_ferry.core.tables.schema import Column
from airflow_ferry.core.tables.window import Window
from airflow_ferry.core.values.types import is_exact_number, is_moment

_SAMPLES_FOR_EACH_RANGE = 400
# Of the types that travel as text, those whose values have one plain order.
_ORDERED_TEXT = r"(character|(var)?char|bpchar|(ci|tiny|medium|long)?text|uuid|numeric)\b[^\[]*"


def key_column(source: DivisibleSource, name: str | None, primary_key: Sequence[str]) -> Column:
    """The column that the user named, or else the first one of the primary key."""
    schema = source.describe()
    name = name or next(iter(schema.primary_key or primary_key), None)
    if name is None:
        raise ConfigError(
            f"{source.name} has no primary key to divide its rows by. Pass ",
            (Option("split_key"), ": a column with an index and many values."),
        )
    key = schema.column(name, "split_key")
    is_text = is_.is_string(key.type) and re.fullmatch(_ORDERED_TEXT, key.native or "text")
    is_number = is_exact_number(key.type) and not str(key.native).startswith("bit(")
    if not (is_text or is_number or is_moment(key.type) or is_.is_binary(key.type)):
        raise ConfigError(
            f"Rows cannot be divided by {name!r}, which is {key.native}. Pass a ",
            Option("split_key"),
            " that is an integer, a decimal, a date, a timestamp, a UUID, text or bytes.",
        )
    return key


def find_cuts(
    source: DivisibleSource, key: Column, window: Window | None, ranges: int
) -> tuple[list[str], int]:
    """Return the values at which the second and later ranges start, and how many rows there are.

    They are quantiles of a sample, so gaps and clusters among the keys do not unbalance the ranges.
    """
    sample, count = source.sample(key, window, ranges * _SAMPLES_FOR_EACH_RANGE)
    quantiles = [sample[len(sample) * n // ranges] for n in range(ranges)] if sample else []
    return list(dict.fromkeys(quantiles))[1:], count
