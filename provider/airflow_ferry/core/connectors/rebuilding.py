"""What SQLite and DuckDB share: a table is made again for a change that ALTER cannot make."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager

from airflow_ferry.core.connectors.definition import Definition
from airflow_ferry.core.sql.alterer import Alterer, DatabaseT, changed_columns
from airflow_ferry.core.tables.names import TableName
from airflow_ferry.core.tables.plan import TablePlan
from airflow_ferry.core.tables.schema import Schema

_ASIDE = "_ferry_aside"


class RebuildingAlterer(Alterer[DatabaseT], ABC):
    """Views need no care, since both systems bind them by name when they are read."""

    @abstractmethod
    def creation(self, table: TableName) -> str:
        """The table's CREATE statement."""

    @abstractmethod
    def belongings(self, table: TableName, plan: TablePlan) -> list[str]:
        """The statements that make again what goes when the table is dropped."""

    def definition(self, table: TableName, old: Schema, new: Schema) -> Definition:
        definition = Definition(self.creation(table))
        for place, column in enumerate(new.columns[len(old.columns) :], len(old.columns)):
            definition.add(self.dialect.definitions([column]), after=place)
        for was, column in changed_columns(old, new):
            if column.native != was.native:
                definition.set_type(column.name, str(column.native))
            if column.nullable != was.nullable:
                definition.set_nullable(column.name, column.nullable)
        if new.primary_key != old.primary_key:
            definition.set_key(self.names(new.primary_key))
        return definition

    def rebuilding(
        self, table: TableName, old: Schema, new: Schema, plan: TablePlan, creation: str
    ) -> Iterator[str]:
        """Nothing is renamed, which would take views and other tables' references along."""
        target, definition = self.dialect.qualified(table), Definition(creation)
        pairs = zip(old.columns, new.columns, strict=False)
        kept = [(was, column) for was, column in pairs if not definition.is_generated(was.name)]
        names = self.dialect.name_list(was for was, _ in kept)
        values = ", ".join(self.new_value(was, column, plan) for was, column in kept)
        yield from [
            f"CREATE TEMPORARY TABLE {_ASIDE} AS SELECT {names} FROM {target}",
            f"DROP TABLE {target}",
            creation,
            f"INSERT INTO {target} ({names}) SELECT {values} FROM {_ASIDE}",
            f"DROP TABLE {_ASIDE}",
            *self.belongings(table, plan),
        ]

    @contextmanager
    def altering(self, table: TableName, plan: TablePlan) -> Iterator[None]:
        """A rebuild is of use to a user only as a whole."""
        self.run(table, first := list(self.first_step(table, plan)), first)
        yield
        self.run(table, last := list(self.last_step(table, plan)), last)


def only_adds(old: Schema, new: Schema) -> bool:
    return old.primary_key == new.primary_key and not changed_columns(old, new)
