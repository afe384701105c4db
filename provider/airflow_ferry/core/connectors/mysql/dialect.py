"""How MySQL and MariaDB spell SQL."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import datetime

import pyarrow as pa

from airflow_ferry.core.sql.dialect import Dialect, nested
from airflow_ferry.core.tables.names import quoted
from airflow_ferry.core.tables.schema import Column
from airflow_ferry.core.values.types import TEXT


class MySqlDialect(Dialect):
    """:param knows_sql_mode: a source keeps the server's, in which a backslash may be no escape."""

    name = "mysql"
    indexes_exists = False

    def __init__(self, *, knows_sql_mode: bool) -> None:
        self._knows_sql_mode = knows_sql_mode

    def quote(self, name: str) -> str:
        return quoted(name, "`")

    def literal(self, value: object) -> str:
        if isinstance(value, datetime):
            value = value.replace(tzinfo=None)
        if isinstance(value, str) and self._knows_sql_mode:
            value = value.replace("\\", "\\\\").replace("\0", "\\0")
        elif isinstance(value, str) and "\\" in value:
            return f"_utf8mb4 X'{value.encode().hex()}'"
        return super().literal(value)

    def exact(self, sql: str, column: Column) -> str:
        return f"CAST({sql} AS BINARY)" if column.type == TEXT else sql

    def differs(self, columns: Sequence[Column], one: str, other: str) -> str:
        def is_same(column: Column) -> str:
            a, b = (f"{of}.{self.quote(column.name)}" for of in (one, other))
            same_bytes = f"CAST({a} AS BINARY) <=> CAST({b} AS BINARY)"
            if column.type == pa.binary():
                return same_bytes
            is_plain = pa.types.is_integer(column.type) or pa.types.is_temporal(column.type)
            return f"{a} <=> {b}" if is_plain else f"{a} <=> {b} AND {same_bytes}"

        return f"NOT ({nested('AND', list(map(is_same, columns)))})"

    def row_hash(self, columns: Sequence[Column]) -> str:
        def own(column: Column) -> str:
            name = self.quote(column.name)
            value = f"{name} + 0e0" if pa.types.is_floating(column.type) else name
            return f"IFNULL(CRC32({value}), '-')"

        return f"CRC32(CONCAT_WS(',', {', '.join(map(own, columns))}))"

    def update_target(self, table: str) -> str:
        # Only in this form does MariaDB run a subquery once, and not for each row.
        return f"{table}, (SELECT 1) ferry_one"

    def printable(self, sql: str, column: Column) -> str:
        if pa.types.is_floating(column.type):
            return f"{sql} + 0e0"
        return (
            sql
            if pa.types.is_integer(column.type) or pa.types.is_decimal(column.type)
            else f"CAST({sql} AS CHAR)"
        )
