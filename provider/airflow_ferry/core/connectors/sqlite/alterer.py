"""Alters SQLite's tables, in the two ways that its manual gives for what ALTER cannot do."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import closing, contextmanager

from pyarrow import types as is_

from airflow_ferry.core.connectors.rebuilding import RebuildingAlterer, only_adds
from airflow_ferry.core.connectors.sqlite.database import SqliteDatabase
from airflow_ferry.core.connectors.sqlite.types import affinity
from airflow_ferry.core.errors import ConfigError
from airflow_ferry.core.sql.alterer import as_script, changed_columns
from airflow_ferry.core.sql.mark import remarked
from airflow_ferry.core.tables.names import TableName, digest
from airflow_ferry.core.tables.plan import TablePlan
from airflow_ferry.core.tables.schema import Column, Schema
from airflow_ferry.core.tables.source import BATCH_ROWS
from airflow_ferry.core.values.convert import convert
from airflow_ferry.core.values.misfit import Misfit
from airflow_ferry.core.values.python import array_of
from airflow_ferry.core.values.text import to_text
from airflow_ferry.core.values.types import TEXT, has_zone, is_moment


class SqliteAlterer(RebuildingAlterer[SqliteDatabase]):
    def comment(self, table: TableName) -> str:
        return self.creation(table)

    def defaulted(self, table: TableName) -> list[str]:
        columns = f"pragma_table_info({self.dialect.literal(table.name)}, 'main')"
        rows = self.db.execute(f"SELECT name FROM {columns} WHERE dflt_value IS NOT NULL")
        return [name for (name,) in rows]

    def can_convert(self, table: TableName, was: Column, column: Column) -> bool:
        """SQLite's casts never fail, so each must give what Ferry would write for that value."""
        if is_.is_binary(column.type):
            return True
        name = self.dialect.quote(was.name)
        pairs = f"SELECT DISTINCT {name} COLLATE BINARY, {self.cast(name, was, column)}"
        query = f"{pairs} FROM {self.dialect.qualified(table)} WHERE {name} IS NOT NULL"
        with closing(self.db.session.execute(query)) as cursor:
            while rows := cursor.fetchmany(BATCH_ROWS):
                self.db.stop.check()
                old, new = zip(*rows, strict=True)
                try:
                    values = convert(array_of(old)[0], was.type)
                    values = convert(values, column.type, asked=is_moment(was.type))
                    column.fit(values, was)
                except Misfit:
                    return False
                is_spelt = not isinstance(new[0], int | float)
                if tuple((to_text(values) if is_spelt else values).to_pylist()) != new:
                    return False
        return True

    def cast(self, sql: str, was: Column, column: Column) -> str:
        old, new = was.type, column.type
        if is_.is_integer(new) or is_.is_boolean(new) or is_.is_floating(new):
            return f"CAST({sql} AS {'REAL' if is_.is_floating(new) else 'INTEGER'})"
        if is_.is_binary(old) and new == TEXT:
            return rf"iif(typeof({sql}) = 'blob', '\x' || lower(hex({sql})), {sql})"
        if is_moment(old) and is_moment(new):
            if is_.is_date(new):
                return f"substr({sql}, 1, 10)"
            if is_.is_date(old):
                sql = f"({sql} || ' 00:00:00')"
            return f"replace({sql}, '+00:00', '')" + " || '+00:00'" * has_zone(new)
        if affinity(was.native) != "text" and not (is_moment(old) or is_.is_time(old)):
            # As text, a float would keep 15 digits.
            sql = f"iif(typeof({sql}) = 'real', quote({sql}), CAST({sql} AS TEXT))"
        if is_.is_decimal(new):
            # SQLite compares these as text, so the old rows must be spelt as new ones will be.
            point = f"coalesce(nullif(instr({sql}, '.'), 0), length({sql}) + 1)"
            padded = f"{sql} || iif(instr({sql}, '.'), '', '.') || '{'0' * new.scale}'"
            fits = f"{sql} NOT GLOB '*[^0-9.-]*' AND length({sql}) <= {point} + {new.scale}"
            spelt = f"substr({padded}, 1, {point} + {new.scale or -1})"
            return f"iif({fits}, {spelt}, {sql})"
        return f"CAST({sql} AS BLOB)" if is_.is_binary(new) else sql

    def statements(
        self, table: TableName, old: Schema, new: Schema, plan: TablePlan
    ) -> Iterator[str]:
        if only_adds(old, new):
            return self.additions(table, old, new)
        if old.primary_key == new.primary_key and all(
            _is_stored_alike(*pair) for pair in changed_columns(old, new)
        ):
            return self._editing(table, old, new, plan)
        if children := self.db.cascades(table):
            raise ConfigError(
                f"SQLite must make {table} again to change it, and dropping it would also change"
                f" {children[0]}. Run: {self.by_hand(table, plan)}"
            )
        return self._rebuilding(table, old, new, plan)

    @contextmanager
    def altering(self, table: TableName, plan: TablePlan) -> Iterator[None]:
        """While the table has no key, an index stands in, or each row would scan the others."""
        index = f"_ferry_key_{digest(table.name, length=16)}"
        with super().altering(table, plan):
            if plan.key:
                self.db.execute(f"DROP INDEX IF EXISTS {index}")
                target = f"{self.dialect.qualified(table)} ({self.names(plan.key)})"
                self.db.execute(f"CREATE INDEX {index} ON {target}")
            yield
        if plan.key and (schema := self.db.describe(table)) and schema.primary_key:
            self.db.execute(f"DROP INDEX {index}")

    def by_hand(self, table: TableName, plan: TablePlan) -> str:
        assert plan.existing is not None
        rebuild = self._rebuilding(table, plan.existing, plan.altered, plan)
        return as_script(["PRAGMA foreign_keys = OFF", "BEGIN", *rebuild, "COMMIT"])

    def creation(self, table: TableName) -> str:
        is_table = f"type = 'table' AND name = {self.dialect.literal(table.name)}"
        return str(self.db.execute(f"SELECT sql FROM sqlite_master WHERE {is_table}")[0][0])

    def belongings(self, table: TableName, plan: TablePlan) -> list[str]:
        name = self.dialect.literal(table.name)
        rows = self.db.execute(f"""
            SELECT sql FROM sqlite_master WHERE tbl_name = {name} COLLATE NOCASE
                AND type IN ('index', 'trigger') AND sql IS NOT NULL ORDER BY rowid""")
        statements = [sql for (sql,) in rows]
        if self.db.execute("SELECT 1 FROM sqlite_master WHERE name = 'sqlite_sequence'"):
            for (last,) in self.db.execute(f"SELECT seq FROM sqlite_sequence WHERE name = {name}"):
                statements.append(f"UPDATE sqlite_sequence SET seq = {last} WHERE name = {name}")
        return statements

    def _rebuilding(
        self, table: TableName, old: Schema, new: Schema, plan: TablePlan
    ) -> Iterator[str]:
        creation = str(self.definition(table, old, new))
        creation = remarked(creation, plan.schema) if plan.key else creation
        return self.rebuilding(table, old, new, plan, creation)

    def _editing(
        self, table: TableName, old: Schema, new: Schema, plan: TablePlan
    ) -> Iterator[str]:
        """Only the stored CREATE TABLE changes, so no other table's rows are at stake."""
        literal, target = self.dialect.literal, self.dialect.qualified(table)
        creation = literal(str(self.definition(table, old, new)))
        [(version,)] = self.db.execute("PRAGMA schema_version")
        yield "PRAGMA writable_schema = ON"
        yield (
            f"UPDATE sqlite_master SET sql = {creation}"
            f" WHERE type = 'table' AND name = {literal(table.name)}"
        )
        yield f"PRAGMA schema_version = {version + 1}"
        yield "PRAGMA writable_schema = RESET"
        for was, column in changed_columns(old, new):
            name = self.dialect.quote(was.name)
            if (value := self.new_value(was, column, plan)) != name:
                yield f"UPDATE OR ABORT {target} SET {name} = {value} WHERE {name} IS NOT {value}"


def _is_stored_alike(was: Column, column: Column) -> bool:
    if was.native == column.native:
        return True
    # An INTEGER key is the row's own number, which no other type is.
    return all(
        affinity(c.native) == "text" or is_moment(c.type) or is_.is_time(c.type)
        for c in (was, column)
    )
