"""Connections to PostgreSQL that leave nothing in their session, which a pooler may hand on."""

from __future__ import annotations

import os
import socket
from contextlib import suppress
from typing import Any

import psycopg
from psycopg.conninfo import make_conninfo
from psycopg.pq import TransactionStatus
from psycopg.rows import tuple_row

from airflow_ferry.core.tables.sql.connections import Connections

# How values are spelt, which must not depend on the server's or the role's settings.
_SPELLING = {
    "datestyle": "ISO",
    "intervalstyle": "postgres",
    "extra_float_digits": "3",
    "bytea_output": "hex",
    "array_nulls": "on",
}
# These decide how a statement is read, so they cannot come with it. Poolers keep them by client.
_READING = "SET client_encoding = UTF8; SET standard_conforming_strings = on"


class PostgresConnections(Connections):
    errors = (psycopg.Error,)
    parameters: dict[str, Any]
    """libpq's connection parameters."""
    owns_session = False
    """The connections need a session of their own, so their settings are made once."""

    def open(self) -> psycopg.Connection[Any]:
        return psycopg.connect(make_conninfo("", **self.parameters))

    def connect(self) -> psycopg.Connection[Any]:
        connection = self.open()
        connection.rollback()  # A hook may have begun a transaction.
        connection.autocommit, connection.prepare_threshold = True, None
        connection.row_factory = tuple_row
        # One end idles while the other works. A pooler shows its clients another pid.
        patience = f"""
            SELECT set_config(name, '0', false) FROM pg_settings
            WHERE name = 'idle_session_timeout' AND pg_backend_pid() = {connection.info.backend_pid}
        """
        own = self._settings("SESSION") if self.owns_session else ""
        connection.execute(f"{_READING}; {own}; {patience}".encode())
        return connection

    def execute(self, sql: str, connection: Any = None) -> list[tuple[Any, ...]]:
        """A statement that starts a transaction brings its settings. The last one's rows return."""
        if connection is None:
            self.stop.check()
            connection = self.session
        if not (self.owns_session or is_in_transaction(connection)):
            sql = f"{self._settings('LOCAL')}; {sql}"
        with connection.cursor() as cursor:
            cursor.execute(sql)
            while cursor.nextset():
                pass
            return list(cursor.fetchall()) if cursor.description is not None else []

    def join_transaction(self) -> None:
        """Start the session's transaction, unless it has one."""
        if not is_in_transaction(self.session):
            self.execute("BEGIN")

    def cancel(self, connection: psycopg.Connection[Any]) -> None:
        with socket.socket(fileno=os.dup(connection.fileno())) as line:
            with suppress(psycopg.Error):
                connection.cancel_safe(timeout=1)
            line.shutdown(socket.SHUT_RDWR)  # A server that is gone would not answer the cancel.

    def explain(self, error: Exception) -> str:
        assert isinstance(error, psycopg.Error)
        found = error.diag
        if not found.message_primary:
            return str(error).partition("\n")[0]
        column = (found.context or "").partition(", column ")[2].partition(":")[0]
        parts = [found.message_primary, column and f"Column {column!r}", found.message_detail]
        # The detail of these errors is the whole row, which does not belong in a log.
        if found.sqlstate in ("23502", "23514"):
            parts.pop()
        return " ".join(f"{part.rstrip('.')}." for part in [*parts, found.message_hint] if part)

    def _settings(self, scope: str) -> str:
        isolation = "transaction_isolation" if scope == "LOCAL" else "default_transaction_isolation"
        settings = {
            **_SPELLING,
            isolation: "'read committed'",
            "idle_in_transaction_session_timeout": 0,
            "tcp_keepalives_idle": 60,
            "lock_timeout": max(1, round(self.lock_timeout * 1000)),
            # Off, a policy that would hide rows is an error.
            "row_security": "off" if self.is_source and not self.visible_rows_only else "on",
        }
        return "; ".join(f"SET {scope} {name} = {value}" for name, value in settings.items())


def is_in_transaction(connection: psycopg.Connection[Any]) -> bool:
    return connection.info.transaction_status in (
        TransactionStatus.INTRANS,
        TransactionStatus.INERROR,
    )
