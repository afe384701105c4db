"""SQLite, through the standard library."""

from airflow_ferry.core.connectors.sqlite.database import Sqlite

__all__ = ["Sqlite"]
