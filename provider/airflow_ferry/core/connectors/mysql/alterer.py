"""Alters MySQL's tables. Each statement commits, so none may lose a value."""

from __future__ import annotations

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import MySQLdb
import pyarrow as pa

from airflow_ferry.core.connectors.mysql import catalogue, layout
from airflow_ferry.core.connectors.mysql.columns import column_of, has_labels
from airflow_ferry.core.connectors.mysql.database import MySqlDatabase
from airflow_ferry.core.errors import FerryError
from airflow_ferry.core.sql.alterer import Alterer, changed_columns
from airflow_ferry.core.sql.mark import remarked
from airflow_ferry.core.tables.names import TableName
from airflow_ferry.core.tables.plan import TablePlan
from airflow_ferry.core.tables.schema import Column, Schema

log = logging.getLogger(__name__)

_HELD_BY_A_FOREIGN_KEY = (1005, 1025, 1170, 1553, 1822, 1832, 1833, 3780)
_BAD_VALUE = (1048, 1264, 1265, 1292, 1300, 1366, 1367, 1406, 3140, 3988, 4025, 4078)
# Without an index, MariaDB would compare each staged row with every row of the table.
_KEY_INDEX, _FORMER_KEY_INDEX = "_ferry_key", "_ferry_former_key"


class MySqlAlterer(Alterer[MySqlDatabase]):
    has_default = "column_default IS NOT NULL OR extra LIKE '%auto_increment%'"

    def comment(self, table: TableName) -> str:
        [(comment,)] = self.db.execute(f"""
            SELECT table_comment FROM information_schema.tables
            WHERE table_schema = {self.dialect.literal(table.schema)}
                AND table_name = {self.dialect.literal(table.name)}""")
        return str(comment)

    def can_convert(self, table: TableName, was: Column, column: Column) -> bool:
        """CAST knows few types and only warns, so the values go through a table and back."""
        if has_labels(was) and has_labels(column):
            return True  # Or else ALTER fails, since no label becomes another.
        db, trial = self.db, self.dialect.qualified(table.sibling("_ferry_conversion"))
        name, exact = self.dialect.quote(was.name), self.dialect.exact
        db.execute(
            f"CREATE TEMPORARY TABLE {trial} (n bigint AUTO_INCREMENT PRIMARY KEY,"
            f" a {was.native} NULL, b {column.native} NULL, c {was.native} NULL)"
        )
        try:
            rows = f"SELECT {name}, {name} FROM {self.dialect.qualified(table)}"
            db.execute(f"INSERT INTO {trial} (a, b) {rows} WHERE {name} IS NOT NULL")
            db.execute(f"UPDATE {trial} SET c = b")
            differs = f"NOT ({exact('a', was)} <=> {exact('c', was)})"
            return not db.first(f"SELECT 1 FROM {trial} WHERE {differs}")
        except MySQLdb.Error as error:
            if error.args[0] not in _BAD_VALUE:
                raise
            return False
        finally:
            db.execute(f"DROP TEMPORARY TABLE {trial}")

    def statements(
        self, table: TableName, old: Schema, new: Schema, plan: TablePlan
    ) -> Iterator[str]:
        alter = f"ALTER TABLE {self.dialect.qualified(table)}"
        is_rekeyed = old.primary_key != new.primary_key
        fitted = replace(new, columns=tuple(layout.fitted(new.columns, old.names)))
        yield from self.additions(table, old, fitted)
        if is_rekeyed and old.primary_key:
            yield f"{alter} DROP PRIMARY KEY"
        widened = {column.name for column in plan.widened}
        for was, column in changed_columns(old, new):
            keeps = column.name in widened
            yield from layout.modification(self.db, table, was, column, keeps_collation=keeps)
        if is_rekeyed and new.primary_key:
            clauses = (
                f"ADD PRIMARY KEY ({layout.indexed(self.db, fitted.columns, new.primary_key)})"
            )
            if plan.key:
                comment = remarked(self.comment(table), plan.schema)
                clauses += f", COMMENT {self.dialect.literal(comment)}"
            yield f"{alter} {clauses}"

    def emptied(self, was: Column, column: Column) -> Column:
        """A column that holds the old values and the new, since readers see it before the rows."""
        if re.match(r"long(text|blob)", str(was.native)):
            return replace(was, nullable=True)
        is_bytes = pa.types.is_binary(was.type)
        return column_of(was.name, "longblob" if is_bytes else "longtext COLLATE utf8mb4_bin")

    def advice(self, error: Exception) -> str:
        if error.args[0] not in _HELD_BY_A_FOREIGN_KEY:
            return super().advice(error)
        return "By hand, drop its foreign key, change both ends like this, and add the key again:"

    @contextmanager
    def altering(self, table: TableName, plan: TablePlan) -> Iterator[None]:
        self.run(table, self.first_step(table, plan))
        yield

    def finish(self, table: TableName, plan: TablePlan) -> None:
        """The rows are committed, so nothing here may fail the load."""
        try:
            self.run(table, self.last_step(table, plan))
        except (FerryError, MySQLdb.Error) as error:
            log.warning("The rows are loaded, but a change to %s is not made. %s", table, error)

    def first_step(self, table: TableName, plan: TablePlan) -> Iterator[str]:
        yield from super().first_step(table, plan)
        if not plan.key:
            return
        there = {index.name: list(index.parts) for index in catalogue.indexes(self.db, table)}
        alter, schema = f"ALTER TABLE {self.dialect.qualified(table)}", self.db.describe(table)
        assert schema is not None
        for name, key in ((_KEY_INDEX, plan.key), (_FORMER_KEY_INDEX, plan.former_key)):
            if key and there.get(name) != list(key):
                drop = f"DROP INDEX {name}, " if name in there else ""
                parts = layout.indexed(self.db, schema.columns, key)
                yield f"{alter} {drop}ADD INDEX {name} ({parts})"

    def last_step(self, table: TableName, plan: TablePlan) -> Iterator[str]:
        yield from super().last_step(table, plan)
        there = {index.name for index in catalogue.indexes(self.db, table)} if plan.key else set()
        spare = {_FORMER_KEY_INDEX, _KEY_INDEX} if "PRIMARY" in there else {_FORMER_KEY_INDEX}
        for name in sorted(there & spare):
            yield f"ALTER TABLE {self.dialect.qualified(table)} DROP INDEX {name}"
