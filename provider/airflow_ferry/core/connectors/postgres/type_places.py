"""Finds, for each type that a source's user made, the one that stands for it in a destination."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from airflow_ferry.core.connectors.postgres.user_types import COMPOSITE, ENUM, Use, UserType
from airflow_ferry.core.sql.database import Database
from airflow_ferry.core.tables.design import shortened
from airflow_ferry.core.tables.names import TableName, digest

FORMAT_VERSION = 1

_MARK = re.compile(rf"Made by Ferry \(format {FORMAT_VERSION}, for (\w+), rules (\w+)\)")


@dataclass(frozen=True, kw_only=True)
class Place:
    """One type of the source, in the destination."""

    source: UserType
    name: TableName
    spelt: str
    fields: tuple[tuple[str, str], ...]
    """The source's, with the destination's types."""
    found: UserType | None
    is_frozen: bool

    @property
    def mark(self) -> str:
        """Its comment, if Ferry makes it. Many databases may fill an enum, but one orders it."""
        source = self.source
        facts = [source.database] if source.kind == ENUM else [source.checks, source.default]
        rules = digest(*facts, length=8)
        return f"Made by Ferry (format {FORMAT_VERSION}, for {_origin(source)}, rules {rules})"


@dataclass(frozen=True)
class Placed:
    """The `user_type` of a column in the destination."""

    places: Sequence[Place]
    """The types within another come before it."""
    needs: Sequence[str]
    """The types within it that Ferry does not make."""


def is_marked(type_: UserType) -> bool:
    return bool(_MARK.search(type_.comment))


class Placer:
    """Places the types of one table's columns.

    :param named: the destination's types with any of some names.
    """

    def __init__(
        self,
        db: Database,
        named: Callable[[tuple[str, ...]], Sequence[UserType]],
        table: TableName,
        *,
        is_frozen: bool,
    ) -> None:
        self._db, self._named, self._table, self._is_frozen = db, named, table, is_frozen
        self._places: dict[TableName, Place] = {}

    def spelt(self, use: Use, home: str | None) -> str:
        """:param home: the schema of the source's table."""
        if not (use.core and use.core.kind):
            return use.spelt
        if use.core.name not in self._places:
            self._places[use.core.name] = self._place(use.core, home)
        return self._places[use.core.name].spelt + "[]" * use.is_array

    def placed(self, use: Use) -> Placed:
        within = list(_within(use))
        places = [self._places[type_.name] for type_ in within if type_.kind]
        return Placed(places, [type_.spelt for type_ in within if not type_.kind])

    def _place(self, source: UserType, home: str | None) -> Place:
        """A type goes with a table that goes to another schema, and otherwise keeps its own."""
        fields = tuple((name, self.spelt(use, home)) for name, use in source.fields)
        beside = self._table.sibling(source.name.name)
        own = digest(source.name, source.kind, _spellings(source), length=8)
        spare = self._table.sibling(shortened(f"{source.name.name}_{own}", 63))
        there = {type_.name: type_ for type_ in self._named((beside.name, spare.name))}
        has_moved = home != self._table.schema
        # A type that the user made under the source's name serves wherever the table is.
        namesakes = [
            name
            for name, type_ in there.items()
            if (name == source.name or (source.is_visible and type_.is_visible))
            and not (has_moved and is_marked(type_))
        ]
        names = [beside if has_moved else source.name, *namesakes, beside, spare]
        fitting = (there[name] for name in names if name in there)
        wanted = _parts(source, lambda within: self._places[within].name)
        found = next((type_ for type_ in fitting if _fits(type_, source, wanted)), None)
        if found:
            name, spelt = found.name, found.spelt
        else:
            taken = {*there, self._table, *(place.name for place in self._places.values())}
            name = next((n for n in names if n not in taken and self._may_create(n)), spare)
            spelt = self._spelling(name)
        return Place(
            source=source,
            name=name,
            spelt=spelt,
            fields=fields,
            found=found,
            is_frozen=self._is_frozen,
        )

    def _spelling(self, name: TableName) -> str:
        parts = ", ".join(map(self._db.dialect.literal, (name.schema, name.name)))
        return str(self._db.execute(f"SELECT format('%I.%I', {parts})")[0][0])

    def _may_create(self, name: TableName) -> bool:
        if name.schema == self._table.schema:
            return True  # There is no better place to try.
        [(may,)] = self._db.execute(f"""
            SELECT coalesce(
                (SELECT has_schema_privilege(oid, 'CREATE') AND has_schema_privilege(oid, 'USAGE')
                    FROM pg_namespace WHERE nspname = {self._db.dialect.literal(name.schema)}),
                has_database_privilege(current_database(), 'CREATE'))""")
        return bool(may)


def _fits(there: UserType, source: UserType, fields: Sequence[object]) -> bool:
    """Whether it holds the source's values unchanged, once it has gained labels or fields."""
    mark = _MARK.search(there.comment)
    is_anothers = mark and mark[1] != _origin(source) and there.comment != source.comment
    if there.kind != source.kind or is_anothers:
        return False
    own = _parts(there, lambda within: within)
    return own == (fields[: len(own)] if mark and there.kind == COMPOSITE else fields)


def _parts(type_: UserType, place: Callable[[TableName], TableName]) -> list[object]:
    """Its fields. A type's spelling would depend on whether another load has made it by now."""
    return [
        (name, (place(use.core.name), use.is_array) if use.core and use.core.kind else use.spelt)
        for name, use in type_.fields
    ]


def _spellings(type_: UserType) -> tuple[tuple[str, str], ...]:
    return tuple((name, use.spelt) for name, use in type_.fields)


def _origin(source: UserType) -> str:
    return digest(source.name, length=8)


def _within(use: Use) -> Iterator[UserType]:
    if use.core:
        for _, field in use.core.fields if use.core.kind else ():
            yield from _within(field)
        yield use.core
