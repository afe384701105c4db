"""Any other SQL system, through a function that opens a DB-API connection."""

from airflow_ferry.core.connectors.dbapi.connector import DbApi, database_for

__all__ = ["DbApi", "database_for"]
