"""PostgreSQL, through COPY."""

from airflow_ferry.core.connectors.postgres.database import Postgres

__all__ = ["Postgres"]
