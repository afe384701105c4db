"""What MySQL needs for a copy in ranges."""

from __future__ import annotations

from collections.abc import Sequence
from decimal import Decimal

from pyarrow import types as is_

from airflow_ferry.core.sql.dialect import Dialect
from airflow_ferry.core.sql.divisible import RangeDialect
from airflow_ferry.core.sql.source import SqlSource
from airflow_ferry.core.tables.schema import Column
from airflow_ferry.core.values.types import is_exact_number, is_moment, is_number


class MySqlRangeDialect(RangeDialect):
    random = "RAND()"

    def fingerprint(self, source: SqlSource, columns: Sequence[Column]) -> str:
        def text(column: Column) -> str:
            if is_number(column.type) or is_moment(column.type) or is_.is_time(column.type):
                return f"CAST({source.expression(column, False)} AS CHAR)"
            # Each by itself, since CONCAT gives null past max_allowed_packet.
            return f"SHA2({source.db.dialect.quote(column.name)}, 224)"

        row = ", ".join(f"IFNULL({text(column)}, '-')" for column in columns)
        return f"CAST(CONV(LEFT(SHA2(CONCAT_WS(',', {row}), 224), 15), 16, 10) AS SIGNED)"

    def key_text(self, dialect: Dialect, key: Column) -> str:
        if is_.is_binary(key.type):
            return f"HEX({dialect.quote(key.name)})"
        return super().key_text(dialect, key)

    def key_literal(self, dialect: Dialect, key: Column, text: str) -> str:
        if is_.is_binary(key.type):
            return f"X'{bytes.fromhex(text).hex()}'"
        # Text would be compared with a number as a double.
        return dialect.literal(Decimal(text) if is_exact_number(key.type) else text)
