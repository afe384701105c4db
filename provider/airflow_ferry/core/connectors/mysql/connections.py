"""Opens, sets up and cuts connections to MySQL and MariaDB."""

from __future__ import annotations

import os
import re
import socket
import threading
from contextlib import closing, suppress
from functools import cached_property
from typing import Any

import MySQLdb
from MySQLdb.constants import CR
from MySQLdb.cursors import Cursor

from airflow_ferry.core.errors import ConfigError
from airflow_ferry.core.secrets import secrets_in
from airflow_ferry.core.sql.connections import Connections
from airflow_ferry.core.uri import parse

_TLS_MODES = {
    "true": "VERIFY_IDENTITY",
    "skip-verify": "REQUIRED",
    "preferred": "PREFERRED",
    "false": "DISABLED",
}
_ALWAYS = """SET time_zone = '+00:00', net_write_timeout = 86400, wait_timeout = 86400,
    sql_select_limit = 18446744073709551615"""
_READING = "SET group_concat_max_len = 1073741824"
_WRITING = """SET max_sort_length = 4096, sql_mode =
    'STRICT_ALL_TABLES,NO_AUTO_VALUE_ON_ZERO,NO_ENGINE_SUBSTITUTION,ALLOW_INVALID_DATES'"""
_REMEDIES = {
    r"^Duplicate entry '.{60}": (
        "If the keys differ only past the 3,072 bytes that an index holds, pass a shorter"
        " primary_key."
    ),
    r"^Identifier name .* is too long": (
        "Give one of up to 64 characters, with rename_columns or destination_table."
    ),
    r"^Row size too large|^Too many columns": (
        "Pass some columns in exclude_columns, and load them into a second table."
    ),
}


class MySqlConnections(Connections):
    errors = (MySQLdb.Error,)

    def __init__(self, uri: str) -> None:
        super().__init__()
        parts = parse(uri)
        self.secrets = secrets_in(uri)
        self.database = parts.database or None
        self.name = self.location = (
            f"mysql://{parts.hostname}:{parts.port or 3306}/{parts.database}"
        )
        given = {
            "host": parts.hostname,
            "port": parts.port,
            "user": parts.username,
            "password": parts.password,
            "database": parts.database,
        }
        self._arguments = {k: v for k, v in given.items() if v} | _options(parts.params)

    def open(self) -> Any:
        arguments = {
            **self._arguments,
            "local_infile": not self.is_source,
            "multi_statements": False,  # No COMMIT hides in what was taken for one statement.
        }
        if arguments["ssl_mode"] == "PREFERRED":
            # Under that name, MariaDB's client library would never try TLS.
            try:
                return MySQLdb.connect(**{**arguments, "ssl_mode": "REQUIRED"})
            except MySQLdb.OperationalError as error:
                if error.args[0] != CR.SSL_CONNECTION_ERROR:
                    raise
        return MySQLdb.connect(**arguments)

    def connect(self) -> Any:
        connection = self.open()
        connection.cursorclass = Cursor
        connection.autocommit(True)
        # The driver answers no question while another thread has a call running.
        connection.ferry_line = connection.fileno(), connection.thread_id()
        self.is_mariadb = "MariaDB" in connection.get_server_info()
        self.set_up(connection)
        self._check_tls(connection)
        # Neither can be set inside a transaction.
        connection.query(
            "SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ"
            if self.is_source
            else "SET explicit_defaults_for_timestamp = 1"
        )
        return connection

    def set_up(self, connection: Any) -> None:
        """Set all that decides which values are read and written."""
        connection.set_character_set("utf8mb4")
        connection.query(_ALWAYS)
        connection.query(_READING if self.is_source else _WRITING)

    def cancel(self, connection: Any) -> None:
        descriptor, session = connection.ferry_line

        def kill() -> None:
            with suppress(Exception), closing(self.open()) as other:
                other.query(f"KILL {session}")

        with socket.socket(fileno=os.dup(descriptor)) as line:
            line.shutdown(socket.SHUT_RDWR)
        # The server would run its statement to the end. It may also be gone, so do not wait.
        threading.Thread(target=kill, daemon=True).start()

    def explain(self, error: Exception) -> str:
        cause = str(error.args[-1])
        remedy = next((text for sign, text in _REMEDIES.items() if re.search(sign, cause)), "")
        return f"{cause.rstrip('.')}. {remedy}" if remedy else cause

    @cached_property
    def is_mariadb(self) -> bool:
        return "MariaDB" in self.session.get_server_info()  # `connect` keeps this at hand.

    def _check_tls(self, connection: Any) -> None:
        """MariaDB's client library goes on without TLS if the server has none, even if required."""
        is_needed = self._arguments["ssl_mode"] not in ("DISABLED", "PREFERRED")
        if is_needed and not self.execute("SHOW STATUS LIKE 'Ssl_cipher'", connection)[0][1]:
            connection.close()
            raise ConfigError(f"The URI asks for TLS, which {self.name} does not offer.")


def _options(params: dict[str, str]) -> dict[str, Any]:
    """The URI's options as mysqlclient's arguments. Text always travels as utf8mb4."""
    options: dict[str, Any] = {"connect_timeout": 30}
    for name, value in params.items():
        if name == "tls" and value in _TLS_MODES:
            options["ssl_mode"] = _TLS_MODES[value]
        elif name in ("ssl_ca", "ssl_cert", "ssl_key"):
            options.setdefault("ssl", {})[name.removeprefix("ssl_")] = value
        elif name in ("ssl_mode", "unix_socket"):
            options[name] = value
        elif name != "charset":
            raise ConfigError(
                f"A MySQL URI cannot have this {name!r}. It takes tls ({', '.join(_TLS_MODES)}),"
                " ssl_mode, ssl_ca, ssl_cert, ssl_key and unix_socket."
            )
    default = "VERIFY_CA" if "ssl_ca" in params else "REQUIRED" if "ssl" in options else "PREFERRED"
    return {"ssl_mode": default, **options}
