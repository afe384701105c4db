"""MySQL and MariaDB, through mysqlclient."""

from airflow_ferry.core.connectors.mysql.database import MySql

__all__ = ["MySql"]
