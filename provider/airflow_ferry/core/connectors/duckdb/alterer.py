"""Alters DuckDB's tables. ALTER refuses one that has an index, and any change of a key."""

from __future__ import annotations

from collections.abc import Iterator

from pyarrow import types as is_

from airflow_ferry.core.connectors.duckdb.database import DuckDbDatabase
from airflow_ferry.core.connectors.duckdb.memory import MemoryLimit
from airflow_ferry.core.connectors.rebuilding import RebuildingAlterer, only_adds
from airflow_ferry.core.sql.alterer import changed_columns
from airflow_ferry.core.sql.mark import mark, remarked
from airflow_ferry.core.tables.names import TableName
from airflow_ferry.core.tables.plan import TablePlan
from airflow_ferry.core.tables.schema import Column, Schema


class DuckDbAlterer(RebuildingAlterer[DuckDbDatabase]):
    def __init__(self, db: DuckDbDatabase, memory: MemoryLimit) -> None:
        super().__init__(db)
        self._memory = memory

    def mark(self, table: TableName, schema: Schema) -> None:
        self.db.execute(self._commenting(f"TABLE {self.dialect.qualified(table)}", mark(schema)))

    def comment(self, table: TableName) -> str:
        return "".join(text or "" for (text,) in self.db.about(table, "comment", "duckdb_tables()"))

    def can_convert(self, table: TableName, was: Column, column: Column) -> bool:
        if is_.is_binary(column.type):
            return True
        name, exact = self.dialect.quote(was.name), self.dialect.exact
        back = f"TRY_CAST(TRY_CAST({name} AS {column.native}) AS {was.native})"
        differs = f"{exact(back, was)} IS DISTINCT FROM {exact(name, was)}"
        return not self.db.first(f"SELECT 1 FROM {self.dialect.qualified(table)} WHERE {differs}")

    def cast(self, sql: str, was: Column, column: Column) -> str:
        if is_.is_binary(column.type):
            return f"encode(CAST({sql} AS VARCHAR))"
        if is_.is_binary(was.type):  # As Ferry spells bytes.
            return rf"'\x' || lower(hex({sql}))"
        return super().cast(sql, was, column)

    def statements(
        self, table: TableName, old: Schema, new: Schema, plan: TablePlan
    ) -> Iterator[str]:
        if only_adds(old, new) or self._can_alter(table, old, new):
            return super().statements(table, old, new, plan)
        if new.primary_key:
            self._memory.lift(self.db.session)  # Its index cannot spill to disk.
        return self.rebuilding(table, old, new, plan, str(self.definition(table, old, new)))

    def creation(self, table: TableName) -> str:
        return str(self.db.about(table, "sql", "duckdb_tables()")[0][0])

    def belongings(self, table: TableName, plan: TablePlan) -> list[str]:
        about, target = self.db.about, self.dialect.qualified(table)
        comment = remarked(self.comment(table), plan.schema) if plan.key else self.comment(table)
        comments = {f"TABLE {target}": comment} | {
            f"COLUMN {target}.{self.dialect.quote(name)}": text
            for name, text in about(table, "column_name, comment", "duckdb_columns()")
        }
        indexes = [sql for (sql,) in about(table, "sql", "duckdb_indexes()")]
        return [*(self._commenting(*each) for each in comments.items() if each[1]), *indexes]

    def _can_alter(self, table: TableName, old: Schema, new: Schema) -> bool:
        """NOT NULL cannot be set on rows that this transaction has written."""
        about = self.db.about
        rules = about(table, "constraint_type, constraint_column_names", "duckdb_constraints()")
        held = {name for kind, names in rules if kind != "NOT NULL" for name in names}
        return (
            old.primary_key == new.primary_key
            and not about(table, "1", "duckdb_indexes()")
            and all(
                was.name not in held and column.nullable >= was.nullable
                for was, column in changed_columns(old, new)
            )
        )

    def _commenting(self, what: str, text: str) -> str:
        return f"COMMENT ON {what} IS {self.dialect.literal(text)}"
