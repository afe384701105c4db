"""The generic connector, which assumes nothing but DB-API, transactions and standard SQL."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from contextlib import closing
from typing import Any

from airflow_ferry.core.connectors.dbapi.database import DbApiDatabase
from airflow_ferry.core.connectors.dbapi.dialect import sqlglot_name
from airflow_ferry.core.connectors.dbapi.source import DbApiSource, statement_rows
from airflow_ferry.core.connectors.dbapi.types import DbApiTypes
from airflow_ferry.core.connectors.dbapi.writer import DbApiWriter
from airflow_ferry.core.mover import IterableSource
from airflow_ferry.core.sql.connections import Settings
from airflow_ferry.core.sql.connector import SqlConnector
from airflow_ferry.core.sql.store import SqlStore
from airflow_ferry.core.tables.source import TableSource

_OLDEST_POSTGRES = 120000  # Redshift, for one, speaks the protocol of version 8.


class DbApi(SqlConnector):
    source_class = DbApiSource

    def __init__(
        self,
        connect: Callable[[], Any],
        name: str,
        *,
        location: str = "",
        dialect: str = "",
        placeholder: str = "%s",
        secrets: Iterable[str] = (),
    ) -> None:
        self._connect, self._placeholder = connect, placeholder
        self._name, self._location = name, location or name
        self._system, self._secrets = sqlglot_name(dialect), set(secrets)

    def database(self, settings: Settings) -> DbApiDatabase:
        db = DbApiDatabase(self._connect, self._name, self._location, self._system, settings)
        db.secrets |= self._secrets
        return db

    def source(self, table: str | None, sql: str | None) -> Any:
        # SQL Server also forbids WITH and ORDER BY in a subquery.
        unnestable = r"|WITH|.*\bORDER\s+BY" if self._system == "tsql" else ""
        if sql and re.match(rf"\s*(CALL|EXEC|EXECUTE|SHOW|PRAGMA{unnestable})\b", sql, re.I | re.S):
            db = self.database(self.settings(is_source=False))  # A procedure may also write.
            return IterableSource(statement_rows(db, sql))
        return super().source(table, sql)

    def store(self, source: TableSource | None) -> SqlStore:
        writer = DbApiWriter(self.database(self.settings(is_source=False)), self._placeholder)
        return SqlStore(writer, DbApiTypes(self._system), has_schemas=False)


def database_for(generic: DbApi) -> SqlConnector:
    """Give the connections to PostgreSQL's or MySQL's own connector, if the driver is theirs."""
    db = generic.database(generic.settings(is_source=False))
    with closing(db.connect()) as sample:
        driver = type(sample).__module__.partition(".")[0]
        if driver == "psycopg" and sample.info.server_version >= _OLDEST_POSTGRES:
            from airflow_ferry.core.connectors.postgres.connector import Postgres

            return Postgres.through(db.connect, sample)
        if driver == "MySQLdb":
            from airflow_ferry.core.connectors.mysql.connector import MySql

            return MySql.through(db.connect, sample, db.name, db.location)
    return generic
