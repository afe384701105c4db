"""How DuckDB spells SQL."""

from __future__ import annotations

from airflow_ferry.core.connectors.embedded import fold
from airflow_ferry.core.sql.dialect import Dialect
from airflow_ferry.core.tables.names import TableName
from airflow_ferry.core.tables.schema import Column


class DuckDbDialect(Dialect):
    name = "duckdb"

    def __init__(self, file_name: str) -> None:
        self._catalogue = file_name.partition(".")[0]

    def qualified(self, table: TableName) -> str:
        # A schema that has the file's name could also mean the file.
        is_ambiguous = fold(table.schema or "") == fold(self._catalogue) != "main"
        prefix = f"{self.quote(self._catalogue)}." if is_ambiguous else ""
        return prefix + super().qualified(table)

    def exact(self, sql: str, column: Column) -> str:
        return f"encode({sql})" if column.native == "VARCHAR" else sql

    def printable(self, sql: str, column: Column) -> str:
        return f"CAST({sql} AS VARCHAR)"
