"""Whether a column suits its source's type, and how it gets one that does."""

from __future__ import annotations

import re
from collections.abc import Generator
from contextlib import closing
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types as is_

from airflow_ferry.core.tables.schema import Column
from airflow_ferry.core.tables.store import StoredTable
from airflow_ferry.core.tables.types import TypeSystem
from airflow_ferry.core.values.text import to_text
from airflow_ferry.core.values.types import (
    TEXT,
    common_type,
    has_zone,
    is_exact_number,
    is_moment,
    is_number,
)

_PLAIN_TEXT = r"(?i)(character varying|n?varchar|\w*text|string|clob)(\(\d+\))?( COLLATE \w+)?"


class Retyping:
    """Gathers the columns of one table that take another type, by what becomes of their values."""

    def __init__(self, types: TypeSystem, table: StoredTable) -> None:
        self._types, self._table = types, table
        self.widened: list[Column] = []
        self.converted: list[Column] = []
        self.retyped: list[Column] = []

    def give(self, there: Column, column: Column, *, may_lose_values: bool) -> Column | None:
        """Give a column just this type if it can have it, and return it as it will be."""
        column = replace(column, name=there.name, nullable=there.nullable)
        if takes_any_text(column):
            self.widened.append(column)
        elif _may_convert(there, column) and self._table.can_convert(there, column):
            self.converted.append(column)
        elif may_lose_values and self._types.can_retype(column):
            self.retyped.append(column)
        else:
            return None
        return column

    def give_common(self, there: Column, given: Column, *, is_key: bool) -> Column:
        """Give it a type that holds both its values and those of `given`. Most often, text."""
        if is_moment(there.type) and is_moment(given.type):
            times = Column(there.name, pa.timestamp("us", "UTC" if has_zone(given.type) else None))
            own = self._types.column_for(times, is_key=is_key)
            if column := self.give(there, own, may_lose_values=False):
                return column
        text = self._types.wider(Column(there.name, TEXT, there.nullable), there, is_key=is_key)
        if text is None or text.native == there.native:
            return there
        self.widened.append(text)
        return text


def differs(given: Column, own: Column, there: Column) -> bool:
    """Whether a column is of another kind than its source, or of one that is not widened.

    :param own: the store's usual column for `given`.
    """
    if there.meaning == "json" and own.is_json:
        return False
    if is_.is_date(own.type) and is_.is_timestamp(there.type) and not has_zone(there.type):
        return False
    if is_.is_boolean(given.type) and is_.is_decimal(there.type):
        return True
    # The store's usual column for numbers with many digits may be text.
    kind = _kind(given if given.unbounded or is_exact_number(given.type) else own)
    return kind != _kind(there) or (kind != "number" and not _holds(there.type, own.type))


def takes_any_text(column: Column) -> bool:
    return is_plain_text(column) and column.length is None


def is_plain_text(column: Column) -> bool:
    """Not an enum, an array or any other type that only travels as text."""
    is_text = column.type == TEXT and not (column.meaning or column.unbounded)
    return is_text and bool(re.fullmatch(_PLAIN_TEXT, column.native or ""))


def is_numeric(column: Column) -> bool:
    return bool(column.unbounded or is_number(column.type) or is_.is_boolean(column.type))


def respells(there: Column, column: Column) -> bool:
    """Whether an old key, once converted, could differ from what its source has made of it."""
    if is_moment(there.type) and is_moment(column.type):
        return has_zone(there.type) != has_zone(column.type)
    has_one_spelling = there.type == TEXT or is_.is_integer(there.type) or is_.is_date(there.type)
    return bool(column.type == TEXT and not column.unbounded and not has_one_spelling)


def has_only_words(batches: Generator[pa.RecordBatch, None, None]) -> bool:
    """Whether a column has values, and none of them is spelt as an integer would be."""
    has_values = False
    with closing(batches):
        for batch in batches:
            has_values = True
            if pc.match_substring_regex(to_text(batch[0]), r"^(0|-?[1-9]\d*)$").true_count:
                return False
    return has_values


def _kind(column: Column) -> object:
    type_ = column.type
    if column.unbounded or is_exact_number(type_):
        return "number"
    if is_plain_text(column):
        return "text"
    if type_ == TEXT:  # A CHAR is widened like any text.
        return re.split(r"[ (]", str(column.native))[0] if column.length else column.native
    if is_.is_timestamp(type_):
        return "timestamp", has_zone(type_)
    return "float" if is_.is_floating(type_) else type_.id


def _holds(wide: pa.DataType, type_: pa.DataType) -> bool:
    if is_.is_list(wide) and is_.is_list(type_):
        return _holds(wide.value_type, type_.value_type)
    return bool(common_type(wide, type_) == wide)


def _may_convert(there: Column, column: Column) -> bool:
    """A database would also take a number for an enum's label, or for a time of day."""
    if is_plain_text(there) or is_plain_text(column) or is_.is_binary(column.type):
        return True
    if is_numeric(there) or is_numeric(column):
        return is_numeric(there) and is_numeric(column)
    is_both_moments = is_moment(there.type) and is_moment(column.type)
    return bool(is_both_moments or there.type.id == column.type.id)
