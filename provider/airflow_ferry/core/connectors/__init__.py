"""One folder for each system. The entry points in `pyproject.toml` name each one's connector."""

from airflow_ferry.core.tables.connector import Connector

__all__ = ["Connector"]
