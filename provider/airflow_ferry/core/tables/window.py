"""The rows that an incremental load or a backfill reads."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types as is_

from airflow_ferry.core.errors import ConfigError, Option
from airflow_ferry.core.interval import Bound
from airflow_ferry.core.tables.schema import Column
from airflow_ferry.core.values.misfit import type_option
from airflow_ferry.core.values.types import TEXT, decimal, has_zone, is_moment, is_number, type_name

ANY_NUMBER = decimal(76, 38)


@dataclass(frozen=True)
class Window:
    """`start <= key < end`, and the rows whose key is null, which no other window would read."""

    key: Column
    start: Bound | None = None
    end: Bound | None = None

    def __post_init__(self) -> None:
        name, type_ = self.key.name, self.key.type
        if not (is_moment(type_) or is_number(type_) or is_.is_null(type_) or self.key.unbounded):
            raise ConfigError(
                f"The incremental key {name!r} is {type_name(type_)}, but must be a number, date or"
                " timestamp. Say which, as in ",
                type_option(name, "timestamp"),
                ' or "decimal(38,9)". If some values fit no such type, mend them in ',
                (Option("sql"), "."),
            )
        for bound in (self.start, self.end):
            is_time = isinstance(bound, datetime)
            if bound is not None and (is_number(type_) if is_time else is_moment(type_)):
                raise ConfigError(
                    f"The incremental key {name!r} is {type_name(type_)}, and cannot be compared"
                    f" with {bound}."
                )

    def comparisons(self) -> list[tuple[str, Any]]:
        """Each bound as an SQL operator and a Python value of the key's own kind."""
        bounds = ((">=", self.start), ("<", self.end))
        return [(operator, self._typed(bound)) for operator, bound in bounds if bound is not None]

    def holds(self, keys: pa.Array) -> pa.Array:
        inside = pa.repeat(True, len(keys))
        if keys.null_count < len(keys):
            for operator, value in self.comparisons():
                compare = pc.greater_equal if operator == ">=" else pc.less
                inside = pc.and_(inside, compare(keys, value))
        return inside.fill_null(True)

    def _typed(self, bound: Bound) -> Any:
        # Rounding up keeps both `>=` and `<` true for the same keys.
        type_ = self.key.type
        if isinstance(bound, Decimal):
            if is_.is_integer(type_):
                return math.ceil(bound)
            return float(bound) if is_.is_floating(type_) else bound
        if is_.is_date(type_):
            return bound.date() + timedelta(days=bound.time() > time.min)
        return bound if has_zone(type_) else bound.replace(tzinfo=None)


def as_key(column: Column) -> Column:
    """A window compares numbers, so it cannot leave them in text."""
    is_text = column.unbounded and column.type == TEXT
    return replace(column, type=ANY_NUMBER) if is_text else column


def as_bound(value: date | Decimal | float) -> Bound:
    """A key's value as a bound: a time in UTC, or a number."""
    if isinstance(value, datetime):
        moment = value.astimezone(UTC) if value.tzinfo else value
        return datetime.combine(moment.date(), moment.time(), UTC)
    if isinstance(value, date):
        return datetime.combine(value, time.min, UTC)
    return Decimal(str(value))
