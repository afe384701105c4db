"""How PostgreSQL spells SQL."""

from __future__ import annotations

from collections.abc import Sequence

from airflow_ferry.core.connectors.postgres.columns import kind_of
from airflow_ferry.core.errors import ConfigError, Option
from airflow_ferry.core.sql.dialect import Dialect
from airflow_ferry.core.tables.schema import Column

_MAX_NAME_BYTES = 63


class PostgresDialect(Dialect):
    name = "postgres"

    def quote(self, name: str) -> str:
        if len(name.encode()) > _MAX_NAME_BYTES:
            raise ConfigError(
                f"PostgreSQL would cut the name {name!r} to {_MAX_NAME_BYTES} bytes."
                " Shorten it with ",
                (Option("rename_columns"), " or ", Option("destination_table"), "."),
            )
        return super().quote(name)

    def exact(self, sql: str, column: Column) -> str:
        is_exact = kind_of(column.native) in ("text", "character varying", "uuid")
        return sql if is_exact else f"{sql}::text"

    def differs(self, columns: Sequence[Column], one: str, other: str) -> str:
        # `*<>` compares the bytes.
        return " *<> ".join(f"ROW({self.name_list(columns, of)})::record" for of in (one, other))

    def row_hash(self, columns: Sequence[Column]) -> str:
        return f'hashtextextended(ROW({self.name_list(columns)})::text COLLATE "C", 0)'

    def printable(self, sql: str, column: Column) -> str:
        return f"{sql}::text"
