"""Alters PostgreSQL's tables, under the views that would forbid it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import psycopg
from pyarrow import types as is_

from airflow_ferry.core.connectors.postgres import catalogue
from airflow_ferry.core.connectors.postgres.connections import is_in_transaction
from airflow_ferry.core.connectors.postgres.database import PostgresDatabase
from airflow_ferry.core.connectors.postgres.type_maker import TypeMaker
from airflow_ferry.core.connectors.postgres.views import Views, views_over
from airflow_ferry.core.sql.alterer import Alterer, as_script
from airflow_ferry.core.sql.mark import mark, remarked
from airflow_ferry.core.tables.names import TableName
from airflow_ferry.core.tables.plan import TablePlan
from airflow_ferry.core.tables.schema import Column, Schema
from airflow_ferry.core.values.types import has_zone, is_exact_number, is_moment, is_number


class PostgresAlterer(Alterer[PostgresDatabase]):
    def __init__(self, db: PostgresDatabase, lock_out_readers: Callable[..., None]) -> None:
        super().__init__(db)
        self._lock_out_readers = lock_out_readers

    def marking(self, table: TableName, schema: Schema) -> str:
        return self._commenting(table, mark(schema))

    def comment(self, table: TableName) -> str:
        return catalogue.about(self.db, table, "obj_description(c.oid, 'pg_class')") or ""

    def can_convert(self, table: TableName, was: Column, column: Column) -> bool:
        if is_.is_binary(column.type):
            return True
        db, name = self.db, self.dialect.quote(was.name)
        back = self.cast(self.cast(name, was, column), column, was)
        # Not every type has `=`, and a number is the same with more zeros.
        form = "" if is_number(was.type) else "::text"
        differs = f"{back}{form} IS DISTINCT FROM {name}{form}"
        is_nested = is_in_transaction(db.session)
        db.execute("SAVEPOINT converting" if is_nested else "BEGIN")
        try:
            TypeMaker(db).try_out(column)
            return not db.first(f"SELECT 1 FROM {self.dialect.qualified(table)} WHERE {differs}")
        except (psycopg.DataError, psycopg.IntegrityError, psycopg.errors.UndefinedObject):
            return False
        finally:
            db.execute("ROLLBACK TO converting; RELEASE converting" if is_nested else "ROLLBACK")

    def statements(
        self, table: TableName, old: Schema, new: Schema, plan: TablePlan
    ) -> Iterator[str]:
        yield from super().statements(table, old, new, plan)
        if plan.key and new.primary_key:
            comment = self.comment(table)
            if (renewed := remarked(comment, plan.schema)) != comment:
                yield self._commenting(table, renewed)

    def key_constraint(self, table: TableName) -> str:
        name = "(SELECT conname FROM pg_constraint WHERE conrelid = c.oid AND contype = 'p')"
        return f"CONSTRAINT {self.dialect.quote(catalogue.about(self.db, table, name))}"

    def cast(self, sql: str, was: Column, column: Column) -> str:
        old, new = was.type, column.type
        if is_.is_binary(new):
            return sql if is_.is_binary(old) else f"convert_to({sql}::text, 'UTF8')"
        if is_moment(old) and is_moment(new):
            if has_zone(old) != has_zone(new):  # A plain cast would take the session's zone.
                sql = f"({sql}{'' if has_zone(old) else '::timestamp'} AT TIME ZONE 'UTC')"
        elif is_.is_boolean(old) != is_.is_boolean(new) and (is_number(old) or is_number(new)):
            sql = f"{sql}::integer"
        elif is_.is_floating(old) and is_exact_number(new):
            sql = f"{sql}::text::numeric"  # A plain cast would keep 15 digits.
        elif not (is_number(new) and (is_number(old) or was.unbounded)):
            sql = f"{sql}::text"  # Every type has a cast to and from text.
        return super().cast(sql, was, column)

    @contextmanager
    def altering(self, table: TableName, plan: TablePlan) -> Iterator[None]:
        """The views come back last, since they may join other tables that change too."""
        views, first = self._views(table, plan), list(self.first_step(table, plan))
        whole = [*views.drops, *first, *views.creations]
        with self.explaining(table, whole):
            self._lock_out_readers(table, first=as_script(views.drops))
        self.run(table, first, whole)
        yield
        self.run(table, self.last_step(table, plan))
        self.run(table, views.creations, whole)

    def by_hand(self, table: TableName, plan: TablePlan) -> str:
        views = self._views(table, plan)
        return as_script([*views.drops, super().by_hand(table, plan), *views.creations])

    def advice(self, error: Exception) -> str:
        return "Adapt this, and run it in one transaction as a role that owns what it names:"

    def _views(self, table: TableName, plan: TablePlan) -> Views:
        names = [column.name for column in plan.new_types]
        return views_over(self.db, table, names, key=plan.key is not None or bool(plan.retyped))

    def _commenting(self, table: TableName, text: str) -> str:
        return f"COMMENT ON TABLE {self.dialect.qualified(table)} IS {self.dialect.literal(text)}"
