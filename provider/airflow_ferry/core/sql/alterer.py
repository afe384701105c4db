"""Takes a table from one definition to another. The defaults are standard SQL."""

from __future__ import annotations

import logging
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import ClassVar, Generic, TypeVar

from airflow_ferry.core.sql.connections import DatabaseError
from airflow_ferry.core.sql.database import Database
from airflow_ferry.core.tables.names import TableName
from airflow_ferry.core.tables.plan import TablePlan, listed
from airflow_ferry.core.tables.schema import Column, Schema

log = logging.getLogger(__name__)

DatabaseT = TypeVar("DatabaseT", bound=Database)

_NO_VALUE = r"(?i)not.null constraint|cannot be null|doesn't have a default|NULL supplied"
_REPEATED = r"(?i)unique|duplicate"


class Alterer(Generic[DatabaseT]):
    """A plan takes two steps: one before the rows are applied, and one after them.

    Between the two, the table is loose enough for both its old rows and the new ones.
    """

    has_default: ClassVar[str] = "column_default IS NOT NULL OR is_identity = 'YES'"

    def __init__(self, db: DatabaseT) -> None:
        self.db, self.dialect = db, db.dialect

    # What a system tells

    def comment(self, table: TableName) -> str:
        """The text that has the table's `mark`, if Ferry made it."""
        return ""

    def can_convert(self, table: TableName, was: Column, column: Column) -> bool:
        """Whether each value that the table has in `was` would be the same in the new type."""
        return False

    def defaulted(self, table: TableName) -> list[str]:
        """The columns that the table fills itself."""
        rows = self.db.execute(f"""
            SELECT column_name FROM information_schema.columns
            WHERE table_schema = {self.dialect.literal(table.schema)}
                AND table_name = {self.dialect.literal(table.name)} AND ({self.has_default})""")
        return [name for (name,) in rows]

    def statements(
        self, table: TableName, old: Schema, new: Schema, plan: TablePlan
    ) -> Iterator[str]:
        """Those for one step. Each is run before the next is asked for."""
        alter = f"ALTER TABLE {self.dialect.qualified(table)}"
        is_rekeyed = old.primary_key != new.primary_key
        yield from self.additions(table, old, new)
        if is_rekeyed and old.primary_key:
            yield f"{alter} DROP {self.key_constraint(table)}"
        for was, column in changed_columns(old, new):
            name = self.dialect.quote(column.name)
            if column.nullable != was.nullable:
                yield f"{alter} ALTER {name} {'DROP' if column.nullable else 'SET'} NOT NULL"
            if column.native != was.native:
                value = self.new_value(was, column, plan)
                yield f"{alter} ALTER {name} TYPE {column.native} USING {value}"
        if is_rekeyed and new.primary_key:
            yield f"{alter} ADD PRIMARY KEY ({self.names(new.primary_key)})"

    def additions(self, table: TableName, old: Schema, new: Schema) -> Iterator[str]:
        for column in new.columns[len(old.columns) :]:
            definition = self.dialect.definitions([replace(column, nullable=True)])
            yield f"ALTER TABLE {self.dialect.qualified(table)} ADD {definition}"

    def key_constraint(self, table: TableName) -> str:
        return "PRIMARY KEY"

    def cast(self, sql: str, was: Column, column: Column) -> str:
        """An expression for a value of one column as one of the other."""
        return f"CAST({sql} AS {column.native})"

    def emptied(self, was: Column, column: Column) -> Column:
        """What a retyped column is between the two steps."""
        return replace(column, nullable=True)

    def advice(self, error: Exception) -> str:
        """For a statement that failed."""
        return "Remove what is in the way, or run this as a role that may:"

    # What a store asks

    @contextmanager
    def altering(self, table: TableName, plan: TablePlan) -> Iterator[None]:
        """The block applies the rows."""
        self.run(table, self.first_step(table, plan))
        yield
        self.run(table, self.last_step(table, plan))

    def finish(self, table: TableName, plan: TablePlan) -> None:
        """Called after the commit."""

    @contextmanager
    def advising(self, table: TableName, plan: TablePlan | None) -> Iterator[None]:
        """If a constraint that Ferry may not loosen keeps a row out, say how to loosen it."""
        try:
            yield
        except self.db.errors as error:
            if not (plan and plan.withheld):
                raise
            cause, needed = self.db.say(error).rstrip("."), plan.withheld
            names = [n for n in needed.loosened if re.search(rf"\W{re.escape(n)}(\W|$)", cause)]
            if names and re.search(_NO_VALUE, cause):
                is_key = needed.existing and not set(names).isdisjoint(needed.existing.primary_key)
                needed = replace(needed, loosened=names, key=(needed.key or ()) if is_key else None)
            elif needed.key is not None and re.search(_REPEATED, cause):
                needed = replace(needed, loosened=())
            else:
                raise
            self.db.close()  # Its transaction has failed.
            raise DatabaseError(
                f"Could not load {table} in {self.db.name}: {cause}. Ferry did not give the table"
                f" this constraint, so it leaves it. To loosen it: {self.by_hand(table, needed)}"
            ) from None

    def by_hand(self, table: TableName, plan: TablePlan) -> str:
        """The statements with which a user can make the plan's changes."""
        assert plan.existing is not None
        return as_script(self.statements(table, plan.existing, plan.altered, plan))

    def first_step(self, table: TableName, plan: TablePlan) -> Iterator[str]:
        assert plan.existing is not None
        return self.statements(table, plan.existing, self._meanwhile(plan), plan)

    def last_step(self, table: TableName, plan: TablePlan) -> Iterator[str]:
        meanwhile, final = self._meanwhile(plan), plan.altered
        if plan.key and not self._has_unique(table, plan.key):
            log.warning(
                "%s stays without a primary key, because some of its old rows lack or repeat %s.",
                *(table, listed(plan.key)),
            )
            final = replace(plan, key=()).altered
        return self.statements(table, meanwhile, final, plan)

    # What systems share

    def run(self, table: TableName, statements: Iterable[str], whole: Sequence[str] = ()) -> None:
        """:param whole: all that a user would have to run, if not just the one that fails."""
        for statement in statements:
            with self.explaining(table, whole or [statement]):
                self.db.execute(statement)

    @contextmanager
    def explaining(self, table: TableName, statements: Sequence[str]) -> Iterator[None]:
        try:
            yield
        except self.db.errors as error:
            cause = self.db.say(error).rstrip(".")
            if re.search(r"(?i)lock (wait )?timeout|is locked", cause):
                raise  # It has its own remedy.
            raise DatabaseError(
                f"Could not change {table} in {self.db.name}: {cause}. {self.advice(error)}"
                f" {as_script(statements)}"
            ) from None

    def new_value(self, was: Column, column: Column, plan: TablePlan) -> str:
        name = self.dialect.quote(was.name)
        if column.native == was.native:
            return name
        is_lost = any(column.name == other.name for other in plan.retyped)
        return "NULL" if is_lost else self.cast(name, was, column)

    def names(self, names: Iterable[str]) -> str:
        return ", ".join(map(self.dialect.quote, names))

    def _meanwhile(self, plan: TablePlan) -> Schema:
        old = plan.existing
        assert old is not None
        emptied = {c.name: self.emptied(old.column(c.name), c) for c in plan.retyped}
        is_keyless = plan.key is not None or not emptied.keys().isdisjoint(old.primary_key)
        schema = replace(plan, key=() if is_keyless else None).altered
        return replace(schema, columns=tuple(emptied.get(c.name, c) for c in schema.columns))

    def _has_unique(self, table: TableName, key: Sequence[str]) -> bool:
        is_lacking = " OR ".join(f"{self.dialect.quote(name)} IS NULL" for name in key)
        lacking = f"SELECT 1 FROM {self.dialect.qualified(table)} WHERE {is_lacking}"
        return not (self.db.first(lacking) or repeated_key(self.db, table, key))


def changed_columns(old: Schema, new: Schema) -> list[tuple[Column, Column]]:
    """Each as it was and as it will be. Added columns come after all others."""
    pairs = zip(old.columns, new.columns, strict=False)
    return [(a, b) for a, b in pairs if (a.native, a.nullable) != (b.native, b.nullable)]


def repeated_key(
    db: Database, table: TableName, key: Sequence[str], among: str = ""
) -> tuple[object, ...]:
    """A key that several rows have, if there is one."""
    names = list(map(db.dialect.quote, key))
    where = " AND ".join(filter(None, [among, *(f"{name} IS NOT NULL" for name in names)]))
    return db.first(
        f"SELECT {', '.join(names)} FROM {db.dialect.qualified(table)} WHERE {where}"
        f" GROUP BY {', '.join(names)} HAVING COUNT(*) > 1"
    )


def as_script(statements: Iterable[str]) -> str:
    return " ".join(f"{statement.rstrip(';')};" for statement in statements)
