"""A file of a table's rows, and what its statistics say of them."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any, NamedTuple, TypeAlias

import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import types as is_

from airflow_ferry.core.interval import Bound
from airflow_ferry.core.tables.schema import Column
from airflow_ferry.core.tables.window import as_bound
from airflow_ferry.core.values.types import TEXT, is_exact_number, is_moment

Partition: TypeAlias = tuple[str | int | None, ...]
"""The values that all rows of a file share, as the format records them."""

LAST_CHARACTER = "\U0010ffff"
_MOST_CHARACTERS = 32


class Span(NamedTuple):
    """No value of a column is below `low` or above `high`. None is for what is not known."""

    low: Any = None
    high: Any = None
    nulls: int | None = None

    def overlaps(self, start: Bound | None, end: Bound | None) -> bool:
        """Both ends are included, and a missing one is open."""
        low, high = (None if value is None else as_bound(value) for value in self[:2])
        is_below = high is not None and start is not None and high < start  # type: ignore[operator]
        return not (is_below or (low is not None and end is not None and low > end))  # type: ignore[operator]


def has_spans(column: Column) -> bool:
    """Not floats: writers differ on where NaN belongs."""
    is_text = column.type == TEXT and not column.meaning
    return is_text or is_exact_number(column.type) or is_moment(column.type)


@dataclass(eq=False, kw_only=True)
class DataFile(ABC):
    url: str
    size: int
    rows: int | None
    """With those that are marked as deleted."""
    partition: Partition
    deletes: str = ""
    """Names the marks by which some of its rows are deleted, if it has any."""

    @abstractmethod
    def span(self, column: Column) -> Span: ...

    def live_rows(self) -> pa.Array:
        """If it has `deletes`: for each row, whether it is still in the table."""
        raise NotImplementedError


@dataclass(eq=False, kw_only=True)
class NewFile(DataFile):
    """One that this load has written."""

    rows: int
    path: str
    """Below the table's folder."""
    spans: Mapping[str, Span] = field(default_factory=dict)

    def span(self, column: Column) -> Span:
        return self.spans.get(column.name, Span())


def spans_in(footer: pq.FileMetaData, columns: Sequence[Column]) -> dict[str, Span]:
    """:param columns: all that the file has, in its order."""
    groups = list(map(footer.row_group, range(footer.num_row_groups)))
    spans, leaf = {}, 0
    for column in columns:
        if not is_.is_nested(column.type):
            spans[column.name] = _span([g.column(leaf).statistics for g in groups], column)
        leaf += _leaves(column.type)
    return spans


def _span(groups: Sequence[Any], column: Column) -> Span:
    if not all(group and group.has_null_count for group in groups):
        return Span()
    nulls, filled = sum(g.null_count for g in groups), [g for g in groups if g.num_values]
    if not (filled and has_spans(column) and all(group.has_min_max for group in filled)):
        return Span(nulls=nulls)
    try:
        low = min(_value(group.min_raw, column.type) for group in filled)
        high = max(_value(group.max_raw, column.type) for group in filled)
    except (ValueError, OverflowError):  # Python has no such year.
        return Span(nulls=nulls)
    if column.type == TEXT:
        low = low[:_MOST_CHARACTERS]
        if high[_MOST_CHARACTERS : _MOST_CHARACTERS + 1] not in ("", LAST_CHARACTER):
            high = high[:_MOST_CHARACTERS] + LAST_CHARACTER
    return Span(low, high, nulls)


def _value(raw: int | bytes, type_: pa.DataType) -> Any:
    if isinstance(raw, bytes):
        return (
            raw.decode() if type_ == TEXT else from_number(int.from_bytes(raw, signed=True), type_)
        )
    return from_number(raw, type_)


def from_number(number: int, type_: pa.DataType) -> Any:
    """The value that a file stores as this integer."""
    if is_.is_decimal(type_):
        return Decimal(f"{number}e-{type_.scale}")
    return number if is_.is_integer(type_) else pa.scalar(number, type_).as_py()


def _leaves(type_: pa.DataType) -> int:
    return sum(_leaves(type_.field(n).type) for n in range(type_.num_fields)) or 1
