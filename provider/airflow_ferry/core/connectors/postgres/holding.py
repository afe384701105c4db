"""Which of PostgreSQL's types hold which, where their Arrow types do not say."""

from __future__ import annotations

import math

from airflow_ferry.core.connectors.postgres.columns import PLAIN_TEXT, column_of, kind_of
from airflow_ferry.core.tables.schema import Column
from airflow_ferry.core.values.types import TEXT, common_type, is_exact_number


def holding_both(column: Column, there: Column) -> Column | None:
    """See `TypeSystem.holding_both`."""
    new, old = (_named(str(c.native).removesuffix("[]")) for c in (column, there))
    if all(str(c.native).endswith("[]") for c in (column, there)):
        return there if _holds(old, new) else None
    is_domain = there.type != TEXT and old.type == TEXT
    return column if is_domain and column.type == there.type else None


def _holds(wide: Column, column: Column) -> bool:
    if all(kind_of(c.native) in PLAIN_TEXT for c in (wide, column)):
        return (wide.length or math.inf) >= (column.length or math.inf)
    if wide.unbounded:
        return is_exact_number(column.type)
    return bool(wide.type != TEXT and common_type(wide.type, column.type) == wide.type)


def _named(native: str) -> Column:
    return column_of("", native, native)
