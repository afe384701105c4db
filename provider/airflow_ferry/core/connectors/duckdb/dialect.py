"""How DuckDB spells SQL."""

from __future__ import annotations

from collections.abc import Sequence

from pyarrow import types as is_

from airflow_ferry.core.connectors.embedded import fold
from airflow_ferry.core.sql.dialect import Dialect, nested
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

    def differs(self, columns: Sequence[Column], one: str, other: str) -> str:
        pairs = zip(
            self._identifying(columns, f"{one}."),
            self._identifying(columns, f"{other}."),
            strict=True,
        )
        return nested("OR", [f"{a} IS DISTINCT FROM {b}" for a, b in pairs])

    def row_hash(self, columns: Sequence[Column]) -> str:
        return f"hash(hash({', '.join(self._identifying(columns))}))"

    def printable(self, sql: str, column: Column) -> str:
        return f"CAST({sql} AS VARCHAR)"

    def _identifying(self, columns: Sequence[Column], prefix: str = "") -> list[str]:
        """The values, and the text of those that can be equal yet differ, as 0 and -0 do."""
        names = [prefix + self.quote(column.name) for column in columns]
        exact = is_.is_integer, is_.is_boolean, is_.is_decimal, is_.is_temporal, is_.is_binary
        return names + [
            f"encode(CAST({name} AS VARCHAR))"
            for name, column in zip(names, columns, strict=True)
            if not any(is_kind(column.type) for is_kind in exact)
        ]
