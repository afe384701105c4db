"""DuckDB, through Arrow."""

from airflow_ferry.core.connectors.duckdb.database import DuckDb

__all__ = ["DuckDb"]
