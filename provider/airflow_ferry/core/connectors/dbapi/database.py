"""Connections through any driver, and the little that can be known of its catalogue."""

from __future__ import annotations

import sys
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager, suppress
from functools import cached_property
from typing import Any

import pyarrow as pa

from airflow_ferry.core.connectors.dbapi import guards, old_psycopg
from airflow_ferry.core.connectors.dbapi.dialect import DbApiDialect
from airflow_ferry.core.connectors.dbapi.preoperator import Preoperator
from airflow_ferry.core.connectors.postgres import catalogue
from airflow_ferry.core.errors import ConfigError
from airflow_ferry.core.sql.connections import DatabaseError, Settings
from airflow_ferry.core.sql.database import Database
from airflow_ferry.core.tables.fetching import fetched
from airflow_ferry.core.tables.names import TableName
from airflow_ferry.core.tables.schema import Column, Schema

_IS_POSTGRES = """
    SELECT 1 FROM pg_settings WHERE name = 'default_table_access_method'
        AND version() LIKE 'PostgreSQL%'"""  # Since version 12.
ALL_DIGITS = "SET LOCAL extra_float_digits = 3"


class DbApiDatabase(Database):
    dialect: DbApiDialect
    errors: tuple[type[Exception], ...] = ()
    """The first connection tells which they are."""

    def __init__(
        self, connect: Callable[[], Any], name: str, location: str, system: str, settings: Settings
    ) -> None:
        super().__init__(settings)
        self.name, self.location = name, location
        self.dialect = DbApiDialect(system, self.answer)
        self.preoperator = Preoperator(self)
        """What the user's SQL has done in this session."""
        self._connect = connect
        self._is_postgres: bool | None = None if system == "postgres" else False

    def connect(self) -> Any:
        try:
            connection = self._connect()
        except Exception as error:
            raise DatabaseError(f"Could not connect to {self.name}: {self.say(error)}") from None
        driver = sys.modules[type(connection).__module__.partition(".")[0]]
        self.errors = (getattr(connection, "Error", None) or getattr(driver, "Error", Exception),)
        if old_psycopg.is_its(connection):
            old_psycopg.keep_values(connection)
        if self._is_postgres is None:
            self._is_postgres = bool(self.execute(_IS_POSTGRES, connection))
            connection.commit()
        if self._is_postgres and not getattr(connection, "autocommit", False):
            # At a stricter level, a statement that waited for a lock sees the table as it was.
            self.execute("SET TRANSACTION ISOLATION LEVEL READ COMMITTED", connection)
            self.execute(ALL_DIGITS, connection)
            if self.settings.is_source and not self.settings.visible_rows_only:
                self.execute("SET LOCAL row_security = off", connection)
        return connection

    @property
    def is_postgres(self) -> bool:
        """PostgreSQL itself, and not one of the systems that only speak its dialect."""
        if self._is_postgres is None:
            _ = self.session
        return bool(self._is_postgres)

    @cached_property
    def is_mysql(self) -> bool:
        """Likewise, MySQL or MariaDB itself."""
        return self.dialect.name == "mysql" and bool(self.answer("SELECT @@innodb_flush_method"))

    def answer(self, sql: str) -> list[tuple[Any, ...]] | None:
        """None if it fails. On a connection of its own, since an error spoils a transaction."""
        with self.connection() as connection, suppress(*self.errors):
            return self.execute(sql, connection)
        return None

    def execute(self, sql: str, connection: Any = None) -> list[tuple[Any, ...]]:
        rows = super().execute(sql, connection)
        if self.settings.is_source and self._is_postgres and connection is None:
            self.session.commit()  # A transaction sees the server's activity only once.
        return rows

    def cancel(self, connection: Any) -> None:
        if hasattr(connection, "cancel"):
            connection.cancel()

    def end_transaction(self) -> None:
        self.session.commit()

    def close(self) -> None:
        if self.has_session:
            with suppress(*self.errors):
                self.session.rollback()  # Some drivers commit when they close.
        self.preoperator = Preoperator(self)
        super().close()

    # Catalogue

    def default_schema(self) -> None:
        return None

    def describe(self, table: TableName) -> Schema | None:
        name = self.dialect.qualified(table)
        if self.preoperator.hides_ddl:
            with self._may_fail():
                return columns_of(self.session, name)
            return None
        with self.connection() as connection, suppress(*self.errors):
            return columns_of(connection, name)
        return None

    def cascades(self, table: TableName) -> list[TableName]:
        if not self.is_postgres:
            return guards.cascades(self, table)
        [(home,)] = self.execute(
            "SELECT nspname FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace"
            f" WHERE c.oid = {catalogue.oid_of(self, table)}"
        )
        children = catalogue.cascades(self, table)
        return [table.sibling(c.name) if c.schema == home else c for c in children]

    def check_writable(self, table: TableName, *, edits: bool) -> None:
        if not (edits and self.is_postgres):
            return
        name = self.dialect.literal(self.dialect.qualified(table))
        [(is_secured,)] = self.execute(f"SELECT row_security_active({name})")
        if is_secured and not catalogue.has_even_policies(self, table):
            raise ConfigError(
                f"The row-level security of {table} may hide rows from this role, so old rows"
                " could stay. Load as a role with BYPASSRLS, or give this one a single policy FOR"
                " ALL commands."
            )

    def tables(self, schema: str | None) -> list[str]:
        if schema is None:
            raise ConfigError(f"Name the schema whose tables to list in {self.name}.")
        return super().tables(schema)

    @contextmanager
    def _may_fail(self) -> Iterator[None]:
        """Pass over an error, which in PostgreSQL would spoil the transaction."""
        if self.dialect.name == "postgres":
            self.execute("SAVEPOINT ferry")
        try:
            yield
        except self.errors:
            if self.dialect.name == "postgres":
                self.execute("ROLLBACK TO SAVEPOINT ferry")


def columns_of(connection: Any, relation: str) -> Schema:
    with closing(connection.cursor()) as cursor:
        cursor.execute(f"SELECT * FROM {relation} WHERE 1 = 0")
        return Schema(tuple(Column(field[0], pa.null()) for field in cursor.description))


def batches_of(
    connection: Any, select: str, to_batch: Callable[[list[Any]], Any]
) -> Generator[Any, None, None]:
    is_remote = old_psycopg.is_its(connection)  # Then each fetch is a round trip.
    cursor = old_psycopg.streaming_cursor(connection) if is_remote else connection.cursor()
    try:
        cursor.execute(select)
        yield from fetched(cursor.fetchmany, to_batch, 64 if is_remote else 16)
    finally:
        with suppress(Exception):  # After an error this may fail too, and would hide the cause.
            cursor.close()
