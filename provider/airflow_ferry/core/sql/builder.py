"""Gives tables the parts of their sources' designs, once they have their rows."""

from __future__ import annotations

import logging
from abc import abstractmethod
from collections.abc import Collection, Mapping, Sequence
from typing import ClassVar, Generic, TypeVar

from airflow_ferry.core.sql.database import Database
from airflow_ferry.core.tables.design import Builder, Furnishing, Key, Kind, Name, Part, shortened
from airflow_ferry.core.tables.names import TableName

log = logging.getLogger(__name__)

DatabaseT = TypeVar("DatabaseT", bound=Database)

_ORDER = list(Kind)


class Refused(Exception):
    """The database would not take a statement, and has undone it. The reason holds no value."""

    def __init__(self, reason: str, *, is_name_taken: bool = False) -> None:
        super().__init__(reason)
        self.is_name_taken = is_name_taken


class SqlBuilder(Builder, Generic[DatabaseT]):
    longest_name: ClassVar[int]

    def __init__(self, db: DatabaseT) -> None:
        self.db, self.dialect = db, db.dialect

    # What a system tells

    @abstractmethod
    def present(self, table: TableName) -> Collection[Key]:
        """All that the table has."""

    @abstractmethod
    def addition(self, copy: Furnishing, part: Part, name: str) -> str:
        """The SQL that adds a part under this name."""

    @abstractmethod
    def removal(self, table: TableName, kind: Kind, name: str) -> str: ...

    @abstractmethod
    def attempt(self, sql: str) -> None:
        """Raise `Refused` if the fault is the statement's, and not that of the moment."""

    def begin(self, tables: Sequence[TableName]) -> None:
        """Called before the first addition, with the tables that may have readers."""

    def finish(self, copy: Furnishing, added: Sequence[Part]) -> None:
        """Called for each table after the last addition."""

    def names(self, table: TableName, key: Key, *, is_foreign: bool = False) -> list[str]:
        """Its own, and one for when another table's part has that."""
        if key.kind.is_of_column:
            return [key.name]
        return [shortened(n, self.longest_name) for n in (key.name, f"{table.name}_{key.name}")]

    # What a load and a store ask

    def found(self, table: TableName, keys: Collection[Key]) -> Mapping[Key, str]:
        present = self.present(table) if keys else ()
        return {
            key: name
            for key in keys
            for name in reversed(self.names(table, key))
            if Key(key.kind, name) in present
        }

    def drop(self, table: TableName, keys: Collection[Key]) -> list[Key]:
        names, dropped = self.found(table, keys), []
        for key in sorted(names, key=lambda key: -_ORDER.index(key.kind)):
            try:
                self.attempt(self.removal(table, key.kind, names[key]))
            except Refused as refusal:
                log.warning("%s keeps the %s, which its source has lost: %s", table, key, refusal)
            else:
                dropped.append(key)
        self.db.recall.forget()
        return dropped

    def build(self, copies: Sequence[Furnishing]) -> None:
        """Kind by kind, so that a foreign key finds the unique key that it refers to."""
        lacking = []
        for copy in copies:
            there = self.found(copy.table, [part.key for part in copy.parts])
            lacking += [(copy, part) for part in copy.parts if part.key not in there]
        if lacking:
            self.begin(list(dict.fromkeys(copy.table for copy, _ in lacking if not copy.is_new)))
        added: dict[TableName, list[Part]] = {copy.table: [] for copy in copies}
        for copy, part in sorted(lacking, key=lambda each: _ORDER.index(each[1].key.kind)):
            try:
                with self.db.reporting(f"give {copy.table} the {part.key}"):
                    self._add(copy, part)
            except Refused as refusal:
                copy.on_lacking(str(part.key), str(refusal))
            else:
                copy.on_built(part.key)
                added[copy.table].append(part)
        for copy in copies:
            self.finish(copy, added[copy.table])

    def spelt(self, part: Part, others: Mapping[Name, str] | None = None) -> str:
        """:param others: what to write for types and sequences."""

        def spell(piece: str | Name) -> str:
            if isinstance(piece, str):
                return piece
            if piece.role == "parent" and part.parent:
                return self.dialect.qualified(part.parent)
            if piece.role in ("column", "parent's column"):
                return self.dialect.quote(piece.text)
            return (others or {}).get(piece, piece.text)

        return "".join(map(spell, part.sql))

    def _add(self, copy: Furnishing, part: Part) -> None:
        *firsts, last = self.names(copy.table, part.key, is_foreign=copy.is_foreign)
        for name in firsts:
            try:
                return self.attempt(self.addition(copy, part, name))
            except Refused as refusal:
                if not refusal.is_name_taken:
                    raise
        return self.attempt(self.addition(copy, part, last))
