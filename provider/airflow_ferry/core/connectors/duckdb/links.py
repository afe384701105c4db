"""DuckDB can neither defer a foreign key nor drop one, so its table is made again without it."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace

import duckdb

from airflow_ferry.core.connectors.duckdb.alterer import DuckDbAlterer
from airflow_ferry.core.connectors.duckdb.database import DuckDbDatabase, major_version
from airflow_ferry.core.connectors.duckdb.memory import MemoryLimit
from airflow_ferry.core.sql.foreign_key import ForeignKey
from airflow_ferry.core.sql.links import Links, orphaned
from airflow_ferry.core.tables.names import TableName
from airflow_ferry.core.tables.plan import TablePlan
from airflow_ferry.core.tables.schema import Schema

_KEYS = """
    SELECT constraint_name, schema_name, table_name, referenced_table, constraint_column_names,
        referenced_column_names, constraint_text
    FROM duckdb_constraints()
    WHERE database_name = current_database() AND constraint_type = 'FOREIGN KEY'"""
_ASIDE = "_ferry_linked"


@dataclass(frozen=True, kw_only=True)
class _Key(ForeignKey):
    clause: str


class DuckDbLinks(Links[DuckDbDatabase]):
    def __init__(self, db: DuckDbDatabase) -> None:
        super().__init__(db)
        self._alterer = DuckDbAlterer(db, MemoryLimit())  # Only asked how a table is defined.

    def keys(self, tables: Collection[TableName]) -> list[ForeignKey]:
        keys = [
            _Key(
                name=name,
                child=TableName(child, schema),
                parent=self.db.resolve(TableName(parent, schema)),
                columns=tuple(columns),
                referred=tuple(referred),
                clause=clause,
            )
            for name, schema, child, parent, columns, referred, clause in self.db.execute(_KEYS)
        ]
        # A table cannot be dropped before those that refer to it, and no other one is touched.
        # Version 1 stops enforcing a key whose table was made again in a failed transaction.
        own = tables if major_version() >= 2 else ()
        return [
            replace(key, can_loosen=all(each in own for each in _with_children(key.child, keys)))
            for key in keys
            if key.child in tables or key.parent in tables
        ]

    def to_loosen(
        self, in_the_way: Sequence[ForeignKey], keys: Sequence[ForeignKey]
    ) -> Sequence[ForeignKey]:
        families = (_with_children(key.child, keys) for key in in_the_way if key.can_loosen)
        remade = {table for family in families for table in family}
        return [key for key in keys if key.child in remade]

    def loosen(self, in_the_way: Sequence[ForeignKey]) -> None:
        for table, keys in reversed(self._by_child.items()):
            self._remake(table, lambda sql: _without(keys, sql), [])  # noqa: B023

    def restore(self) -> None:
        for table, keys in self._by_child.items():
            clauses = "".join(f", {key.clause}" for key in keys)
            self._remake(table, lambda sql: f"{sql.rstrip(';')[:-1]}{clauses})", keys)  # noqa: B023

    @property
    def _by_child(self) -> dict[TableName, list[_Key]]:
        """Parents first."""
        found: dict[TableName, list[_Key]] = {}
        for key in self.db.loosened:
            assert isinstance(key, _Key)
            found.setdefault(key.child, []).append(key)
        return found

    def _remake(self, table: TableName, edit: Callable[[str], str], keys: Sequence[_Key]) -> None:
        db, alterer, target = self.db, self._alterer, self.db.dialect.qualified(table)
        creation = edit(alterer.creation(table))
        belongings = alterer.belongings(table, TablePlan(existing=None, schema=Schema(())))
        db.execute(f"CREATE TEMPORARY TABLE {_ASIDE} AS FROM {target}")
        for key in keys:
            parent = _ASIDE if key.parent == table else db.dialect.qualified(key.parent)
            if db.first(f"FROM {_ASIDE} child WHERE NOT ({self._holds(key, parent)})"):
                raise orphaned(key)
        db.execute(f"DROP TABLE {target}; {creation}")
        [(stored,)] = db.execute(f"SELECT list(column_name) FROM (DESCRIBE {target})")
        definition = alterer.definition(table, Schema(()), Schema(()))
        names = ", ".join(db.dialect.quote(n) for n in stored if not definition.is_generated(n))
        # A row cannot refer to one that the same statement inserts.
        own = [key for key in keys if key.parent == table]
        is_ready = " AND ".join(f"({self._holds(key, target)})" for key in own) or "true"
        while db.first(f"FROM {_ASIDE}"):
            ready = f"SELECT rowid AS id FROM {_ASIDE} child WHERE {is_ready}"
            db.execute(f"CREATE OR REPLACE TEMPORARY TABLE {_ASIDE}_now AS {ready}")
            rows = f"{_ASIDE} WHERE rowid IN (FROM {_ASIDE}_now)"
            db.execute(f"INSERT INTO {target} ({names}) SELECT {names} FROM {rows}")
            if db.execute(f"DELETE FROM {rows}") == [(0,)]:
                raise duckdb.ConstraintException(f"Rows of {table} refer to each other in a circle")
        db.execute("; ".join([f"DROP TABLE {_ASIDE}", *belongings]))

    def _holds(self, key: _Key, parent: str) -> str:
        quote = self.db.dialect.quote
        pairs = list(zip(map(quote, key.columns), map(quote, key.referred), strict=True))
        refers = " AND ".join(f"parent.{its} = child.{own}" for own, its in pairs)
        nulls = (f"child.{own} IS NULL" for own, _ in pairs)
        return " OR ".join([*nulls, f"EXISTS (FROM {parent} parent WHERE {refers})"])


def _without(keys: Sequence[_Key], creation: str) -> str:
    for key in keys:
        creation = re.sub(rf", {re.escape(key.clause)}(?=[,)])", "", creation, count=1)
    return creation


def _with_children(table: TableName, keys: Sequence[ForeignKey]) -> list[TableName]:
    family = [table]
    for member in family:
        family += {key.child for key in keys if key.parent == member} - set(family)
    return family
