"""The lowest and highest values of files, by which a load passes over most of a folder."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from airflow_ferry.core.interval import Interval
from airflow_ferry.core.tables.schema import Column
from airflow_ferry.core.tables.window import Window
from airflow_ferry.core.values.convert import convert
from airflow_ferry.core.values.text import to_text
from airflow_ferry.core.values.types import TEXT, is_moment, is_number


class Span(NamedTuple):
    """Its ends are text, which holds every digit. They are None if it has no values."""

    low: str | None = None
    high: str | None = None
    has_nulls: bool = False

    @classmethod
    def of(cls, values: pa.Array) -> Span:
        if values.null_count == len(values):
            return cls(has_nulls=bool(len(values)))
        low, high = to_text(pa.array(pc.min_max(values).values(), values.type)).to_pylist()
        return cls(low, high, bool(values.null_count))

    @classmethod
    def over(cls, spans: Iterable[Span], column: Column) -> Span:
        spans = list(spans)
        if len(spans) == 1:
            return spans[0]
        ends = cls.of(typed((end for span in spans for end in span[:2]), column))
        return ends._replace(has_nulls=any(span.has_nulls for span in spans))


def has_spans(column: Column) -> bool:
    return is_number(column.type) or is_moment(column.type)


def typed(texts: Iterable[object], column: Column) -> pa.Array:
    return convert(pa.array(texts, TEXT), column.type, asked=True)


@dataclass(frozen=True)
class Range:
    """Some values of a column. Each end is the interval's, or where that is open, the span's."""

    column: Column
    interval: Interval | None = None
    span: Span | None = None
    """Without it, an open end has no limit. It also says whether nulls are in the range."""

    def holds(self, values: pa.Array) -> pa.Array:
        return self._meets(values, values, values.is_null())

    def meets(self, spans: Iterable[Span]) -> list[bool]:
        """Which of these spans may have a value in the range."""
        spans = list(spans)
        lows = typed((span.low for span in spans), self.column)
        highs = typed((span.high for span in spans), self.column)
        has_nulls = pa.array((span.has_nulls for span in spans), pa.bool_())
        return list(self._meets(lows, highs, has_nulls).to_pylist())

    def _meets(self, lows: pa.Array, highs: pa.Array, has_nulls: pa.Array) -> pa.Array:
        found, span, bounds = lows.is_valid(), self.span, self.interval or Interval(None, None)
        if found.true_count:
            found = pc.and_(found, Window(self.column, bounds.start, None).holds(highs))
            found = pc.and_(found, Window(self.column, None, bounds.end).holds(lows))
            low, high = typed(span[:2] if span else [None, None], self.column)
            if span and bounds.start is None:
                found = pc.and_(found, pc.greater_equal(highs, low).fill_null(False))
            if span and bounds.end is None:
                found = pc.and_(found, pc.less_equal(lows, high).fill_null(False))
        return pc.or_(found, has_nulls) if span and span.has_nulls else found
