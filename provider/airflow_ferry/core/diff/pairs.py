"""A column of the source beside the destination's, and how their values are compared."""

from __future__ import annotations

from dataclasses import dataclass
from decimal import Decimal

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types as is_

from airflow_ferry.core.diff import meanings
from airflow_ferry.core.diff.meanings import Meaning, plain_text
from airflow_ferry.core.tables.schema import Column
from airflow_ferry.core.values.arrays import with_items
from airflow_ferry.core.values.text import each, to_json, to_text
from airflow_ferry.core.values.types import TEXT, digits, is_exact_number, is_moment, is_number


@dataclass(frozen=True)
class Pair:
    """Two values are equal if `meaning` gives the same for their texts from `spell`."""

    source: Column
    copy: Column
    keeps_zones: bool = True
    """Both systems tell a time with a zone from one without."""

    @property
    def name(self) -> str:
        return self.copy.name

    @property
    def meaning(self) -> Meaning:
        """That of the column whose type says more. A file's guess at a type says the least."""
        source, copy = self.source, self.copy
        ours, theirs = _kind(source), _kind(copy)
        for listed, other in ((source, copy), (copy, source)):
            if (item := _item_of(listed.type)) and not other.is_json and other.type == TEXT:
                return meanings.list_of(self._zoned(_kind(item)))
        if copy.guessed:
            return self._zoned(ours)
        if source.guessed or ours is plain_text or theirs is meanings.flag:
            return self._zoned(theirs)
        return self._zoned(ours)

    @property
    def is_spelt_alike(self) -> bool:
        """Whether equal values that are read in their own type have equal texts."""
        type_ = self.source.type
        is_plain = is_exact_number(type_) or is_moment(type_) or is_.is_boolean(type_)
        return (
            is_plain and type_ == self.copy.type and not (self.source.guessed or self.copy.guessed)
        )

    def wants_text(self, column: Column) -> bool:
        """Whether one of the two is read as its file spells it, and not in its guessed type."""
        # A float may be printed with more digits than it needs.
        are_floats = is_.is_floating(self.source.type) and is_.is_floating(self.copy.type)
        if are_floats or not column.guessed:
            return False
        return column is self.copy or self._zoned(_kind(column)) is not self.meaning

    def spell(self, values: pa.Array, other: Column) -> pa.Array:
        """Each value as text that holds all of it, and as the other column would spell it."""
        type_ = values.type
        if is_.is_list(type_) and other.item:  # JSON has no NaN, and no real's own digits.
            values = with_items(values, to_text)
        if is_.is_nested(type_):
            return each(values, _nested)
        if is_.is_boolean(type_) and is_number(other.type):
            values = values.cast(pa.int8())
        elif is_.is_timestamp(type_) and not self.keeps_zones:
            values = values.view(pa.timestamp(type_.unit))
        elif is_.is_floating(type_) and not other.guessed:
            return _floats(values, other.type)
        elif (
            is_.is_decimal(type_) and type_.scale > 0 and type_ != other.type and not other.guessed
        ):
            return pc.ascii_rtrim(pc.ascii_rtrim(to_text(values), "0"), ".")
        return to_text(values)

    def _zoned(self, meaning: Meaning) -> Meaning:
        is_in_utc = meaning is meanings.moment and not self.keeps_zones
        return meanings.moment_in_utc if is_in_utc else meaning


def _kind(column: Column) -> Meaning:
    type_ = column.type
    if column.is_json or is_.is_nested(type_):
        return meanings.document
    if is_number(type_) or column.unbounded:
        return meanings.number
    if is_.is_boolean(type_):
        return meanings.flag
    if is_moment(type_):
        return meanings.moment
    if is_.is_time(type_) or is_.is_duration(type_):
        return meanings.time_of_day
    return meanings.uuid if column.meaning == "uuid" else plain_text


def _item_of(type_: pa.DataType) -> Column | None:
    """The innermost values of a list, if they are plain."""
    inner = type_
    while is_.is_list(inner) or is_.is_large_list(inner) or is_.is_fixed_size_list(inner):
        inner = inner.value_type
    return None if inner == type_ or is_.is_nested(inner) else Column.of_field(pa.field("", inner))


def _floats(values: pa.Array, other: pa.DataType) -> pa.Array:
    """A float is the shortest digits that name it, but beside a whole number it is exact."""
    if is_exact_number(other) and not digits(other)[1]:
        return each(values, lambda v: format(Decimal(v), "f") if v.is_integer() else repr(v))
    if other == pa.float32() != values.type:
        # A real arrives in a double with either its bits or its digits.
        narrow = values.cast(other, safe=False)
        is_real = pc.equal(narrow.cast(values.type), values)
        return pc.if_else(is_real, to_text(narrow), to_text(values))
    return to_text(values)


def _nested(value: object) -> str:
    try:
        return to_json(value)
    except ValueError:  # Such as a NaN, which still equals the same value at the other end.
        return repr(value)
