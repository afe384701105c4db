"""Divides a source's rows at values of one column."""

from __future__ import annotations

import re
from collections.abc import Sequence
from decimal import Decimal

from pyarrow import types as is_

from airflow_ferry.core.errors import ConfigError
from airflow_ferry.core.ranges.dialects import DIALECTS
from airflow_ferry.core.sql.source import SqlSource
from airflow_ferry.core.tables.schema import Column
from airflow_ferry.core.values.types import is_exact_number, is_moment

_SAMPLES_FOR_EACH_RANGE = 400
# Of the types that travel as text, those whose values have one plain order.
_ORDERED_TEXT = r"(character|(var)?char|bpchar|(ci|tiny|medium|long)?text|uuid|numeric)\b[^\[]*"


def key_column(source: SqlSource, name: str | None, primary_key: Sequence[str]) -> Column:
    """The column that the user named, or else the first one of the primary key."""
    schema = source.describe()
    name = name or next(iter(schema.primary_key or primary_key), None)
    if name is None:
        raise ConfigError(
            f"{source.name} has no primary key to divide its rows by. Pass split_key: a column"
            " with an index and many values."
        )
    key = schema.column(name, "split_key")
    is_text = is_.is_string(key.type) and re.fullmatch(_ORDERED_TEXT, key.native or "text")
    is_number = is_exact_number(key.type) and not str(key.native).startswith("bit(")
    if not (is_text or is_number or is_moment(key.type) or is_.is_binary(key.type)):
        raise ConfigError(
            f"Rows cannot be divided by {name!r}, which is {key.native}. Pass a split_key that is"
            " an integer, a decimal, a date, a timestamp, a UUID, text or bytes."
        )
    return key


def find_cuts(source: SqlSource, key: Column, where: str, ranges: int) -> tuple[list[str], int]:
    """Return the values at which the second and later ranges start, and how many rows there are.

    They are quantiles of a sample, so gaps and clusters among the keys do not unbalance the ranges.
    """
    db, name = source.db, source.db.dialect.quote(key.name)
    rows = f"FROM {source.relation} WHERE ({where or 'TRUE'})"
    value = f"HEX({name})" if _is_mysql_bytes(source, key) else db.dialect.printable(name, key)
    with source.reporting():
        [(count, keys)] = db.execute(f"SELECT COUNT(*), COUNT({name}) {rows}")
        share = ranges * _SAMPLES_FOR_EACH_RANGE / max(keys, 1)
        sample = db.execute(
            f"SELECT {value} AS ferry_cut {rows} AND {name} IS NOT NULL"
            f" AND {DIALECTS[db.system].random} < {share} ORDER BY {name}"
        )
    quantiles = [sample[len(sample) * n // ranges][0] for n in range(ranges)] if sample else []
    return [str(cut) for cut in dict.fromkeys(quantiles)][1:], count


def in_range(source: SqlSource, key: Column, cuts: Sequence[str], index: int) -> str:
    """The condition for the rows of one range. The first range has the null keys."""
    if not cuts:
        return ""
    name = source.db.dialect.quote(key.name)
    # Every earlier cut is named, so that no row is in two ranges even if the cuts are out of order,
    # as they can be where MySQL sorts long text by its start.
    bounds = [f"{name} >= {_literal(source, key, cut)}" for cut in cuts[:index]]
    bounds += [f"{name} < {_literal(source, key, cut)}" for cut in cuts[index : index + 1]]
    return " AND ".join(bounds) + (f" OR {name} IS NULL" if index == 0 else "")


def _literal(source: SqlSource, key: Column, cut: str) -> str:
    if _is_mysql_bytes(source, key):
        return f"X'{bytes.fromhex(cut).hex()}'"
    # PostgreSQL reads text as the column's type. MySQL would compare it with a number as a double.
    is_number = source.db.system == "mysql" and is_exact_number(key.type)
    return source.db.dialect.literal(Decimal(cut) if is_number else cut)


def _is_mysql_bytes(source: SqlSource, key: Column) -> bool:
    return source.db.system == "mysql" and is_.is_binary(key.type)
