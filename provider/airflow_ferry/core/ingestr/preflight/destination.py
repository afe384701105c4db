"""Refuses a destination table in which ingestr would leave old rows, or harm other ones."""

from __future__ import annotations

from airflow_ferry.core.errors import ConfigError
from airflow_ferry.core.ingestr.load import Load
from airflow_ferry.core.sql.database import Database
from airflow_ferry.core.tables.names import TableName


def check_postgres_destination(db: Database, table: TableName, load: Load) -> None:
    from airflow_ferry.core.ingestr.preflight.postgres import heirs, is_secured

    if children := ", ".join(heirs(db, table)):
        raise ConfigError(
            f"ingestr would delete or overlook the rows of {children}, which inherit from {table}. "
            "Pass a destination_table that nothing inherits from."
        )
    # Both truncate the table, which no policy holds back.
    if (load.replaces or load.cdc) and is_secured(db, table):
        raise ConfigError(
            f"ingestr would also delete the rows of {table} that row-level security hides from "
            "this role. Use DataMoverOperator, or load as a role with BYPASSRLS."
        )
    db.check_editable(table)
    if load.strategy == "delete+insert":
        _refuse_cascades(db, table)


def check_mysql_destination(db: Database, table: TableName, load: Load) -> None:
    from airflow_ferry.core.connectors.mysql.children import references

    if not load.replaces:
        _refuse_cascades(db, table)
    elif found := references(db, table):  # type: ignore[arg-type]
        raise ConfigError(
            f"ingestr would swap {table} for a new table, and leave the foreign key of "
            f"{found[0].child} pointing at the old one. Use the strategy merge, without "
            "full_refresh."
        )


def _refuse_cascades(db: Database, table: TableName) -> None:
    if children := ", ".join(map(str, db.cascades(table))):
        raise ConfigError(
            f"Deleting from {table} would also change {children}, whose foreign key has ON DELETE "
            "CASCADE or SET. Use the strategy merge, which deletes nothing."
        )
