"""What the connectors of both formats share."""

from __future__ import annotations

from abc import abstractmethod

from airflow_ferry.core.connectors.lake.formats import Lake
from airflow_ferry.core.connectors.lake.source import LakeSnapshot, LakeSource
from airflow_ferry.core.connectors.lake.store import LakeStore
from airflow_ferry.core.errors import ConfigError, Option
from airflow_ferry.core.tables.connector import Connector
from airflow_ferry.core.tables.names import TableName
from airflow_ferry.core.tables.source import TableSource


class LakeConnector(Connector):
    @abstractmethod
    def lake(self) -> Lake:
        """It connects to nothing yet."""

    def source(self, table: str | None, sql: str | None) -> LakeSource:
        lake = self.lake()
        if sql:
            raise ConfigError(
                (f"{lake.name} is a lake, which cannot run ", Option("sql"), ". Give "),
                (Option("table"), " instead."),
            )
        if not table:
            raise ConfigError("Give ", Option("table"), f": the table to read in {lake.name}.")
        return LakeSource(lake, TableName.parse(table), self.stop)

    def store(self, source: TableSource | None) -> LakeStore:
        return LakeStore(self.lake(), self.lock_timeout, self.stop)

    def snapshot(self) -> LakeSnapshot:
        return LakeSnapshot(self.lake(), self.stop)

    def tables(self, schema: str) -> list[str]:
        return [each.name.name for each in self.relations() if each.name.schema == schema]
