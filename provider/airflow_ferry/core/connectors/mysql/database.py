"""MySQL and MariaDB as a `Database`."""

from __future__ import annotations

from airflow_ferry.core.connectors.mysql import catalogue, links
from airflow_ferry.core.connectors.mysql.connections import MySqlConnections, Opener
from airflow_ferry.core.connectors.mysql.dialect import MySqlDialect
from airflow_ferry.core.errors import ConfigError
from airflow_ferry.core.sql.connections import Settings
from airflow_ferry.core.sql.database import Database
from airflow_ferry.core.tables.names import TableName
from airflow_ferry.core.tables.schema import Schema


class MySqlDatabase(MySqlConnections, Database):
    def __init__(self, uri: str, settings: Settings, opener: Opener | None = None) -> None:
        super().__init__(uri, settings, opener)
        self.dialect = MySqlDialect(knows_sql_mode=not settings.is_source)

    def default_schema(self) -> str:
        if self.database is None:
            raise ConfigError(f"{self.name} names no database. Add one, or write database.table.")
        return self.database

    def scope(self) -> str:
        return str(self.execute("SELECT CURRENT_USER()")[0][0])

    def describe(self, table: TableName) -> Schema | None:
        return catalogue.describe_table(self, table)

    def check_writable(self, table: TableName, *, edits: bool) -> None:
        if not self.execute(
            "SELECT 1 FROM information_schema.tables JOIN information_schema.engines USING (engine)"
            f" WHERE table_schema = {self.dialect.literal(table.schema)}"
            f" AND table_name = {self.dialect.literal(table.name)} AND transactions = 'YES'"
        ):
            raise ConfigError(
                f"{table} is a view, or its engine cannot roll back a load that fails."
                " Load an InnoDB table: ALTER TABLE ... ENGINE = InnoDB."
            )

    def cascades(self, table: TableName) -> list[TableName]:
        return [r.child for r in links.references(self, table) if r.acts_on("DELETE")]
