"""Any other SQL system, through a function that opens a DB-API connection."""

from __future__ import annotations

from contextlib import closing

from airflow_ferry.core.connectors.dbapi.database import DbApi
from airflow_ferry.core.sql.database import Database

__all__ = ["DbApi", "database_for"]

_OLDEST_POSTGRES = 120000  # Redshift, for one, speaks the protocol of version 8.


def database_for(generic: DbApi) -> Database:
    """Give the connections to PostgreSQL's or MySQL's own connector, if the driver is theirs."""
    with closing(generic.connect()) as sample:
        driver = type(sample).__module__.partition(".")[0]
        if driver == "psycopg" and sample.info.server_version >= _OLDEST_POSTGRES:
            from airflow_ferry.core.connectors.postgres import Postgres

            return Postgres.through(generic.connect, sample)
        if driver == "MySQLdb":
            from airflow_ferry.core.connectors.mysql import MySql

            return MySql.through(generic.connect, sample, generic.name, generic.location)
    return generic
