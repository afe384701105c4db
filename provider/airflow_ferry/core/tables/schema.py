"""Columns as Ferry knows them: an Arrow type to travel in, beside the database's own."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from dataclasses import field as attribute
from typing import Any
from uuid import UUID

import pyarrow as pa
import pyarrow.compute as pc

from airflow_ferry.core.errors import ConfigError, Option, suggest
from airflow_ferry.core.values import arrays
from airflow_ferry.core.values.convert import convert
from airflow_ferry.core.values.digits import Digits
from airflow_ferry.core.values.misfit import attempt, in_column, refuse
from airflow_ferry.core.values.python import MEANING
from airflow_ferry.core.values.text import each, refuse_each
from airflow_ferry.core.values.type_names import parse_type
from airflow_ferry.core.values.types import (
    NAMED_TYPES,
    TEXT,
    decimal,
    plain_type,
    type_name,
)


@dataclass(frozen=True)
class Column:
    name: str
    type: pa.DataType
    """How its values travel. Text for what Arrow has no type for; null if it takes anything."""
    nullable: bool = True
    native: str | None = None
    """The type as its database spells it."""
    meaning: str = ""
    """What its text is: `json`, `jsonb` (JSON whose spacing and key order are free) or `uuid`."""
    length: int | None = None
    """The most characters, or bytes, that it holds."""
    fraction: int | None = None
    """The most digits of a second that it holds, if fewer than six."""
    generated: bool = False
    """The database computes it, so it cannot be written."""
    guessed: bool = False
    """Its type is a reader's guess at text, such as a CSV file's."""
    asked: bool = False
    """The user named its type in `column_types`."""
    unbounded: bool = False
    """It holds decimal numbers with any number of digits, whatever type they travel in."""
    loose: bool = False
    """It may hold both text and bytes, as any column of SQLite may."""
    measure: Callable[[], Digits] | None = attribute(default=None, compare=False, repr=False)
    """Reads the source to find the digits of its numbers. A load's exact numbers have this."""
    item: Column | None = attribute(default=None, compare=False, repr=False)
    """What is within it, if its text is an SQL array in braces."""
    find_list: Callable[[], pa.DataType | None] | None = attribute(
        default=None, compare=False, repr=False
    )
    """Reads the source to find the list that holds every such array, if one does."""
    user_type: object = attribute(default=None, compare=False, repr=False)
    """What its database says of a type that a user made, for a store of the same family."""

    @classmethod
    def of_field(cls, field: pa.Field) -> Column:
        type_, meaning = field.type, (field.metadata or {}).get(MEANING, b"").decode()
        if isinstance(type_, pa.BaseExtensionType):
            meaning = {"arrow.json": "json", "arrow.uuid": "uuid"}.get(type_.extension_name, "")
            plain = pa.bool_() if isinstance(type_, pa.Bool8Type) else type_.storage_type
            type_ = TEXT if meaning else plain
        return cls(field.name, plain_type(type_), field.nullable, meaning=meaning)

    @property
    def field(self) -> pa.Field:
        metadata = {MEANING: self.meaning} if self.meaning else None
        return pa.field(self.name, self.type, self.nullable, metadata)

    @property
    def is_json(self) -> bool:
        return self.meaning in ("json", "jsonb")

    def as_text(self) -> Column:
        return replace(self, type=TEXT, length=None, fraction=None)

    def with_type(self, spelling: str) -> Column:
        """Apply one entry of `column_types`."""
        column = Column(self.name, TEXT, self.nullable, asked=True)
        name, sizes = parse_type(self.name, spelling)
        if name == "varchar":
            return replace(column, length=sizes[0])
        if name == "decimal":
            return replace(column, type=decimal(*sizes))
        if name in NAMED_TYPES:
            return replace(column, type=NAMED_TYPES[name])
        return replace(column, meaning=name)

    def fit(self, values: pa.Array, given: Column) -> pa.Array:
        """Return the values of the column `given` as this one holds them, or raise `Misfit`."""
        if (item := given.item) and values.type == TEXT and pa.types.is_list(self.type):
            own, depth = arrays.shape_of(self.type)
            values = arrays.with_items(
                arrays.split(values, depth),
                lambda texts: convert(convert(texts, item.type, asked=True), own),
            )
        values = convert(values, self.type, asked=self.asked)
        # Bytes are counted at once, and no text has more characters than bytes.
        if (
            self.length is not None
            and (pc.max(pc.binary_length(values)).as_py() or 0) > self.length
        ):
            measure = pc.utf8_length if self.type == TEXT else pc.binary_length
            too_long = pc.greater(measure(values), self.length)
            refuse(values, too_long, f"is longer than the {self.length} that the column holds")
        if self.fraction is not None:
            ticks, step = values.view(pa.int64()), 10 ** (6 - self.fraction)
            is_finer = pc.not_equal(pc.multiply(pc.divide(ticks, step), step), ticks)
            refuse(values, is_finer, f"has more than {self.fraction} digits of a second")
        if self.is_json and not given.is_json:
            refuse_each(values, _is_not_json, "is not JSON")
        if self.meaning == "uuid" != given.meaning:
            pattern = r"(?i)^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$"
            refuse(values, pc.invert(pc.match_substring_regex(values, pattern)), "is no UUID")
        return values


@dataclass(frozen=True)
class Schema:
    columns: tuple[Column, ...]
    primary_key: tuple[str, ...] = ()
    system: str = ""
    """The family of its native types: the `TypeSystem.family` of the stores that share them."""
    is_partial: bool = False
    """The table has more columns, which the reader has no right to see."""
    is_key_asked: bool = attribute(default=False, compare=False)
    """The user named the key in `primary_key`."""

    @classmethod
    def of_arrow(cls, schema: pa.Schema) -> Schema:
        return cls(tuple(map(Column.of_field, schema)))

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    def column(self, name: str, option: str = "") -> Column:
        for column in self.columns:
            if column.name == name:
                return column
        hint = suggest(name, self.names) or f" Its columns are {', '.join(map(repr, self.names))}."
        named_by = Option(option) if option else "An option"
        raise ConfigError(named_by, f" names the column {name!r}, which the source lacks.{hint}")


def batch_of(
    columns: Sequence[Column], values_of: Callable[..., pa.Array], *alongside: Iterable[Any]
) -> pa.RecordBatch:
    """Call `values_of` for each column, as `map` would, and name that column in any `Misfit`."""
    named = {}
    for column, *others in zip(columns, *alongside, strict=True):
        with in_column(column.name):
            named[column.name] = values_of(column, *others)
    return pa.record_batch(named)


def arrays_in(batch: pa.RecordBatch, columns: Iterable[Column]) -> list[pa.Array]:
    """Each column's values, which are nulls if the batch lacks it."""
    found = dict(zip(batch.schema.names, batch.columns, strict=True))
    return [found[c.name] if c.name in found else pa.nulls(len(batch)) for c in columns]


def plain_array(values: pa.Array | pa.ChunkedArray) -> pa.Array:
    """Give an array from outside the type that `Column.of_field` gives its column."""
    if isinstance(values, pa.ChunkedArray):
        values = values.combine_chunks()
    if isinstance(values.type, pa.UuidType):
        return each(values.storage, lambda value: str(UUID(bytes=value)))
    if isinstance(values.type, pa.Bool8Type):
        return values.storage.cast(pa.bool_())
    if isinstance(values.type, pa.BaseExtensionType):
        values = values.storage
    plain = plain_type(values.type)
    return attempt(lambda part: part.cast(plain), values, f"does not fit {type_name(plain)}")


def _is_not_json(text: str) -> bool:
    def no_constant(name: str) -> None:
        raise ValueError(name)

    try:
        json.loads(text, parse_constant=no_constant, parse_int=str)
    except ValueError:
        return True
    return False
