"""The connector for `sqlite:` URIs."""

from __future__ import annotations

from airflow_ferry.core.connectors.sqlite.database import SqliteDatabase
from airflow_ferry.core.connectors.sqlite.links import SqliteLinks
from airflow_ferry.core.connectors.sqlite.snapshot import SqliteSnapshot
from airflow_ferry.core.connectors.sqlite.source import SqliteSource
from airflow_ferry.core.connectors.sqlite.types import SqliteTypes
from airflow_ferry.core.connectors.sqlite.writer import SqliteWriter
from airflow_ferry.core.sql.connections import Settings
from airflow_ferry.core.sql.connector import SqlConnector
from airflow_ferry.core.sql.store import SqlStore
from airflow_ferry.core.tables.source import TableSource


class Sqlite(SqlConnector):
    source_class = SqliteSource
    snapshot_class = SqliteSnapshot
    links_class = SqliteLinks

    def __init__(self, uri: str) -> None:
        self._uri = uri

    def database(self, settings: Settings) -> SqliteDatabase:
        return SqliteDatabase(self._uri, settings)

    def store(self, source: TableSource | None) -> SqlStore:
        writer = SqliteWriter(self.database(self.settings(is_source=False)))
        return SqlStore(
            writer,
            SqliteTypes(),
            has_schemas=False,
            links=SqliteLinks(writer.db),
        )
