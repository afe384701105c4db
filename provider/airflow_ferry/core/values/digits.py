"""How many digits some numbers take, and the decimal that holds them."""

from __future__ import annotations

from decimal import Decimal
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from airflow_ferry.core.values.text import each, to_text
from airflow_ferry.core.values.types import decimal

_PLAIN = r"^[-+]?0*(?P<whole>\d*)(?:\.(?P<scale>\d*?)(?P<zeros>0*))?$"
_EXPONENT = r"^[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d{1,4}$"
_MOST_PADDING = 18
"""Zeros at the end get no place past this one, which leaves room for larger numbers."""


class Digits(NamedTuple):
    whole: int = 0
    """Before the point."""
    scale: int = 0
    """After the point, without the zeros at the end."""
    written: int = 0
    """After the point, as written."""

    @classmethod
    def of(cls, values: pa.Array) -> Digits:
        """NaN, infinity and words count as more digits than any decimal has."""
        text = to_text(values.drop_null())
        if not len(text):
            return cls()
        if (has_exponent := pc.match_substring_regex(text, _EXPONENT)).true_count:
            plain = each(text.filter(has_exponent), lambda number: format(Decimal(number), "f"))
            text = pc.replace_with_mask(text, has_exponent, plain)
        parts = pc.extract_regex(text, _PLAIN)
        if parts.null_count:
            return cls(whole=1_000_000)
        whole, scale, zeros = map(pc.binary_length, parts.flatten())
        return cls(*(pc.max(lengths).as_py() for lengths in (whole, scale, pc.add(scale, zeros))))

    def including(self, other: Digits) -> Digits:
        return Digits(*map(max, self, other))

    def as_decimal(self, precision: int) -> pa.DataType | None:
        """The decimal of this precision that holds the numbers, if one does."""
        room = precision - self.whole
        if room < self.scale:
            return None
        return decimal(precision, max(self.scale, min(self.written, room, _MOST_PADDING)))

    def with_room(self) -> Digits:
        """For a column that can never be widened."""
        return self._replace(written=_MOST_PADDING)
