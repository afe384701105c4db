"""Matches the incoming columns with a table's, and decides what must change."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace
from functools import cached_property
from typing import Any

import pyarrow as pa
from pyarrow import types as is_

from airflow_ferry.core.errors import ConfigError, Message, Option
from airflow_ferry.core.tables.load import decimals, lists
from airflow_ferry.core.tables.load.retyping import Retyping
from airflow_ferry.core.tables.plan import TablePlan
from airflow_ferry.core.tables.schema import Column, Schema
from airflow_ferry.core.tables.store import StoredTable, TableStore
from airflow_ferry.core.values.digits import Digits
from airflow_ferry.core.values.misfit import Misfit, NullMisfit, exclude_option, type_option
from airflow_ferry.core.values.types import TEXT, common_type, decimal, is_exact_number, is_moment

_EVOLVE = Option("schema_contract", "evolve")
_RENAME = Option("rename_columns")


class ColumnMatch:
    """How rows of `incoming` go into a table.

    A column is widened only when a value needs it, so a load starts with the types that are there.
    If a `Misfit` names a `widenable` column, it starts over with that name in `widen`.
    Numbers that the system has no type for are measured, and get a decimal that holds them.

    :param trusted: the values come straight from columns of their native types.
    :param retype: these take their source's type if they can, since all their values come anew.
    """

    def __init__(
        self,
        store: TableStore[Any],
        table: StoredTable,
        incoming: Schema,
        existing: Schema | None,
        *,
        evolve: bool = True,
        trusted: bool = True,
        widen: Collection[str] = (),
        retype: Collection[str] = (),
    ) -> None:
        assert store.types is not None
        self.types, self.table = store.types, table.name
        incoming = self.types.translated(incoming, table.name, is_frozen=not evolve)
        self.incoming, self.existing = incoming, existing
        self._store_name, self._stored = store.name, table
        self.columns: list[Column] = []
        """The table's column for each incoming one, as it will be."""
        self.added: list[Column] = []
        self._retyping, self._retype = Retyping(self.types, table), retype
        self._narrow: set[str] = set()
        self._measured: dict[str, Digits] = {}
        self._evolve = evolve
        self._verbatim: set[str] = set()
        self._check_names()
        for given in incoming.columns:
            column = self._place(given, given.name in widen)
            self.columns.append(column)
            is_same = self._is_native(given) and given.native == column.native
            if trusted and is_same and self.types.is_complete(column):
                self._verbatim.add(column.name)

    @property
    def schema(self) -> Schema:
        key = self.incoming.primary_key or self.key
        folded = {self.types.fold(column.name): column.name for column in self.columns}
        names = tuple(folded.get(self.types.fold(name), name) for name in key)
        return Schema(tuple(self.columns), names, self.types.family or "")

    @property
    def key(self) -> tuple[str, ...]:
        """The primary key of the table that is there, as it will be."""
        return self.existing.primary_key if self.existing else ()

    @property
    def plan(self) -> TablePlan:
        return TablePlan(
            existing=self.existing,
            schema=self.schema,
            added=self.added,
            widened=self._retyping.widened,
            converted=self._retyping.converted,
            retyped=self._retyping.retyped,
        )

    @cached_property
    def names(self) -> set[str]:
        return {column.name for column in self.columns}

    @property
    def widenable(self) -> set[str]:
        """Includes the columns whose numbers have outgrown what was measured for this plan."""
        return self._narrow | {
            name
            for name, digits in self._measured.items()
            if (measure := self.incoming.column(name).measure) and measure() != digits
        }

    @property
    def is_verbatim(self) -> bool:
        return len(self._verbatim) == len(self.columns)

    @property
    def written(self) -> list[Column]:
        """The columns as values travel to them.

        Where the native types match, text carries what Arrow's types cannot, such as infinity.
        """
        return [
            column.as_text() if column.name in self._verbatim and _has_oddities(column) else column
            for column in self.columns
        ]

    def column(self, name: str) -> Column:
        """The table's column for an incoming one."""
        return self.columns[self.incoming.names.index(name)]

    def check(self, values: pa.Array, column: Column) -> None:
        if values.null_count and not column.nullable:
            raise NullMisfit
        if column.name not in self._verbatim:
            self.types.check(values, column)

    def room_for(self, name: str, misfit: Misfit) -> str | None:
        """What to add to `widen`, if another plan may have room for the value."""
        return name if not isinstance(misfit, NullMisfit) and name in self.widenable else None

    def remedy(self, name: str, source_name: str, misfit: Misfit) -> Message | None:
        """What to do about a misfit, where naming another type is not enough."""
        if name not in self.incoming.names or isinstance(misfit, NullMisfit):
            return None
        given = self.incoming.column(name)
        if given.length is None and self._own(given).length:
            longer = type_option(source_name, "varchar(768)")
            return "A key needs a stated length: pass one that holds it, as in ", longer, "."
        there = self._match(name)
        if there is None:
            return None
        as_text = type_option(source_name)
        if not self._evolve:
            return (
                "The destination's columns are frozen: change this one to a type that holds the"
                " value, or pass ",
                (_EVOLVE, " and ", as_text, "."),
            )
        if there.type != TEXT and not self._wider(given.with_type("text"), there):
            return (
                "This column cannot be changed in place. Make the table again with a type that"
                " holds the value, or load a new one with ",
                (as_text, "."),
            )
        return None

    def _place(self, given: Column, widen: bool) -> Column:
        there = self._match(given.name)
        if there is None:
            return self._new(given)
        if there.generated:
            raise ConfigError(
                f"The column {there.name!r} of {self.table} is generated, so it cannot be written."
                " Pass it in ",
                (Option("exclude_columns"), "."),
            )
        if is_.is_null(there.type):
            own = self._own(given)
            if own.type == TEXT and (given.unbounded or is_.is_decimal(given.type)):
                own = replace(own, unbounded=True)  # The column may well be one for numbers.
            return replace(own, name=there.name, nullable=there.nullable, native=there.native)
        ideal = self._own(given)
        if ideal.native == there.native and not is_.is_null(given.type):
            # Such as MySQL's DATETIME, which was made for zoned times and holds them in UTC.
            return replace(ideal, name=there.name, nullable=there.nullable)
        if not self._evolve:
            return there
        if given.name in self._retype and (column := self._replacing(given, there)):
            return column
        wider = self._wider(given, there)
        goes_by_values = not wider and _may_outgrow(given, there)
        if not widen:
            if wider or goes_by_values:
                self._narrow.add(given.name)
            return there
        if goes_by_values:
            needed, is_key = self._measure(given), self._is_key(there)
            wider = decimals.wider_column(self.types, self._stored, there, needed, is_key=is_key)
        if wider:
            self._retyping.widened.append(wider)
        return wider or there

    def _replacing(self, given: Column, there: Column) -> Column | None:
        fresh = self._fresh(given)
        if fresh.native == there.native:
            return there
        return self._retyping.give(there, fresh, may_lose_values=True)

    def _fresh(self, given: Column) -> Column:
        """The column that a new table would get."""
        column, is_key = self._own(given), given.name in self.incoming.primary_key
        if self._is_native(given):
            column = self.types.adopt(column)
        elif given.item and not is_key:
            column = lists.new_column(self.types, given) or column
        elif (
            given.measure and _lacks_decimal(given, column) and (self._evolve or not self.existing)
        ):
            column = decimals.new_column(self.types, column, self._measure(given), is_key=is_key)
        return column

    def _new(self, given: Column) -> Column:
        column = self._fresh(given)
        if self.existing is None:
            is_key = given.name in self.incoming.primary_key
            return replace(column, nullable=column.nullable and not is_key)
        if not self._evolve:
            raise ConfigError(
                f"{self.table} has no column {given.name!r}, and its columns are frozen. Add it,"
                " pass ",
                (exclude_option(given.name), ", or pass ", _EVOLVE, "."),
            )
        self.added.append(replace(column, nullable=True))
        return self.added[-1]

    def _measure(self, given: Column) -> Digits:
        assert given.measure is not None
        self._measured[given.name] = given.measure()
        return self._measured[given.name]

    def _own(self, given: Column) -> Column:
        plain = replace(
            given, generated=False, guessed=False, asked=False, loose=False, measure=None
        )
        if self._is_native(given):
            return plain
        return self.types.column_for(plain, is_key=given.name in self.incoming.primary_key)

    def _is_native(self, given: Column) -> bool:
        return self.incoming.system == self.types.family and given.native is not None

    def _is_key(self, there: Column) -> bool:
        return there.name in (*self.incoming.primary_key, *self.key)

    def _wider(self, given: Column, there: Column) -> Column | None:
        """A column that holds every value of both, if it is not the one that is there."""
        is_key = self._is_key(there)
        wide = Column(there.name, there.type, there.nullable)
        if given.asked and given.type == TEXT and not (given.meaning or given.length):
            if is_key and there.type != TEXT:
                return None  # The database's text for an old key could differ from the source's.
            wide = replace(wide, type=TEXT)
        elif given.unbounded and is_exact_number(there.type):
            column = self.types.wider(replace(wide, unbounded=True), there, is_key=is_key)
            return column if column and column.unbounded else None
        elif is_exact_number(given.type) and is_exact_number(there.type):
            wide = replace(wide, type=common_type(given.type, there.type) or there.type)
            if wide.type == there.type:
                return None
        elif is_.is_floating(given.type) and is_.is_integer(there.type):
            wide = replace(wide, type=decimal(38, 18))  # A double would round large integers.
        elif given.type != there.type:
            return None
        elif there.length is not None and (given.length is None or given.length > there.length):
            if self._is_native(given):
                return replace(self._own(given), name=there.name, nullable=there.nullable)
            wide = replace(wide, length=given.length)
        elif there.fraction is None:
            return None
        column = self.types.wider(wide, there, is_key=is_key)
        is_same_kind = column and (column.type == TEXT) == (wide.type == TEXT)
        return column if column and is_same_kind and column.native != there.native else None

    def _match(self, name: str) -> Column | None:
        columns = self.existing.columns if self.existing else ()
        return next((c for c in columns if self.types.fold(c.name) == self.types.fold(name)), None)

    def _may_add_beside(self, given: Column, near: str) -> bool:
        """Whether a name that differs from one of the table's only in case is known to be meant."""
        return False

    def _check_names(self) -> None:
        seen: dict[str, str] = {}
        unfilled = set(self.existing.names if self.existing else ()) - set(self.incoming.names)
        for given in self.incoming.columns:
            if not (name := given.name) or "\0" in name:
                raise ConfigError(f"{name!r} cannot name a column. Change it with ", _RENAME, ".")
            twin = seen.setdefault(self.types.fold(name), name)
            if twin != name:
                raise ConfigError(
                    f"{self._store_name} cannot tell the columns {twin!r} and {name!r} apart."
                    " Give one another name with ",
                    (_RENAME, "."),
                )
            near = next((other for other in unfilled if other.lower() == name.lower()), None)
            if near and not (self._match(name) or self._may_add_beside(given, near)):
                raise ConfigError(
                    f"The source has the column {name!r}, but {self.table} has {near!r}."
                    " If they are one, pass ",
                    Option("rename_columns", {name: near}),
                    "; if not, add the column to the table.",
                )


def _lacks_decimal(given: Column, own: Column) -> bool:
    """Whether the system's usual column for these numbers is not one for decimals."""
    return not own.unbounded and (given.unbounded or own.type == TEXT)


def _may_outgrow(given: Column, there: Column) -> bool:
    if not (given.measure and is_exact_number(there.type)):
        return False
    return given.unbounded or common_type(given.type, there.type) != there.type


def _has_oddities(column: Column) -> bool:
    return bool(is_moment(column.type) or is_.is_time(column.type) or is_.is_decimal(column.type))
