"""The connector for `duckdb:` URIs."""

from __future__ import annotations

from airflow_ferry.core.connectors.duckdb.database import DuckDbDatabase
from airflow_ferry.core.connectors.duckdb.links import DuckDbLinks
from airflow_ferry.core.connectors.duckdb.snapshot import DuckDbSnapshot
from airflow_ferry.core.connectors.duckdb.source import DuckDbSource
from airflow_ferry.core.connectors.duckdb.types import DuckDbTypes
from airflow_ferry.core.connectors.duckdb.writer import DuckDbWriter
from airflow_ferry.core.sql.connections import Settings
from airflow_ferry.core.sql.connector import SqlConnector
from airflow_ferry.core.sql.store import SqlStore
from airflow_ferry.core.tables.source import TableSource


class DuckDb(SqlConnector):
    source_class = DuckDbSource
    snapshot_class = DuckDbSnapshot
    links_class = DuckDbLinks

    def __init__(self, uri: str) -> None:
        self._uri = uri

    def database(self, settings: Settings) -> DuckDbDatabase:
        return DuckDbDatabase(self._uri, settings)

    def store(self, source: TableSource | None) -> SqlStore:
        db = self.database(self.settings(is_source=False))
        other = getattr(source, "db", None)
        if isinstance(other, DuckDbDatabase) and other.path == db.path:
            other.is_both_ends = db.is_both_ends = True
        return SqlStore(
            DuckDbWriter(db),
            DuckDbTypes(db),
            links=DuckDbLinks(db),
        )
