"""MySQL and MariaDB as a `Database`."""

from __future__ import annotations

import os
import re
import socket
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from datetime import datetime
from functools import cached_property
from typing import Any

import MySQLdb
import pyarrow as pa
from MySQLdb.constants import CR
from MySQLdb.cursors import Cursor

from airflow_ferry.core.connectors.mysql import types, writer
from airflow_ferry.core.connectors.mysql.source import MySqlSource
from airflow_ferry.core.errors import ConfigError
from airflow_ferry.core.secrets import secrets_in
from airflow_ferry.core.tables.names import TableName, quoted
from airflow_ferry.core.tables.schema import Column, Schema
from airflow_ferry.core.tables.sql import stage as stages
from airflow_ferry.core.tables.sql.database import ROW, Database, digest
from airflow_ferry.core.tables.sql.script import refuse_transaction_control, statements
from airflow_ferry.core.uri import parse
from airflow_ferry.core.values.types import TEXT

_TLS_MODES = {
    "true": "VERIFY_IDENTITY",
    "skip-verify": "REQUIRED",
    "preferred": "PREFERRED",
    "false": "DISABLED",
}
_READING = "SET time_zone = '+00:00', net_write_timeout = 86400, wait_timeout = 86400"
_WRITING = """SET explicit_defaults_for_timestamp = 1, sql_mode =
    'STRICT_ALL_TABLES,NO_AUTO_VALUE_ON_ZERO,NO_ENGINE_SUBSTITUTION,ALLOW_INVALID_DATES'"""


class MySql(Database):
    system = "mysql"
    errors = (MySQLdb.Error,)
    source_class = MySqlSource
    has_schemas = False
    shares_stages = True
    ddl_commits = True
    may_load_files = True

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

    @classmethod
    def through(cls, connect: Callable[[], Any], sample: Any, name: str, location: str) -> MySql:
        """Use connections that are opened elsewhere, such as with an IAM login."""
        db = cls("mysql://")
        db.open = connect  # type: ignore[method-assign]
        db.may_load_files = False
        sample.cursorclass = Cursor
        [(db.database,)] = db.execute("SELECT DATABASE()", sample)
        db.name, db.location = name, location
        return db

    def open(self) -> Any:
        arguments = {**self._arguments, "local_infile": not self.is_source}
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
        connection.set_character_set("utf8mb4")
        connection.autocommit(True)
        # The driver answers no question while another thread has a call running.
        connection.ferry_line = connection.fileno(), connection.thread_id()
        self._check_tls(connection)
        self.is_mariadb = "MariaDB" in connection.get_server_info()
        connection.query(_READING)
        if not self.is_source:
            connection.query(_WRITING)
        return connection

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
        return str(error.args[-1])

    @cached_property
    def is_mariadb(self) -> bool:
        return "MariaDB" in self.session.get_server_info()  # `connect` keeps this at hand.

    # Catalogue

    def default_schema(self) -> str:
        if self.database is None:
            raise ConfigError(f"{self.name} names no database. Add one, or write database.table.")
        return self.database

    def scope(self) -> str:
        return str(self.execute("SELECT CURRENT_USER()")[0][0])

    def describe(self, table: TableName) -> Schema | None:
        try:
            # This waits for another load's DDL, which SHOW would report as an error.
            self.execute(f"SELECT 1 FROM {self.qualified(table)} LIMIT 0")
            rows = self.execute(f"SHOW FULL COLUMNS FROM {self.qualified(table)}")
        except MySQLdb.Error as error:
            if error.args[0] in (1049, 1146):  # No such database, no such table.
                return None
            raise
        keys = self.execute(f"SHOW KEYS FROM {self.qualified(table)} WHERE Key_name = 'PRIMARY'")
        definition = ""
        with suppress(MySQLdb.OperationalError):  # A reader may lack the right to see it.
            definition = self._definition(table)
        columns = []
        for name, native, collation, nullable, _, _, extra, *_ in rows:
            if native == "longtext" and f"CHECK (json_valid({self.quote(name)}))" in definition:
                native = "json"  # MariaDB's JSON is a name for this.
            elif collation:
                native += f" COLLATE {collation}"
            generated = bool(re.search("(VIRTUAL|STORED) GENERATED", extra))
            column = types.column_of(name, native)
            columns.append(replace(column, nullable=nullable == "YES", generated=generated))
        return Schema(tuple(columns), tuple(key[4] for key in keys), self.system)

    def check_target(self, table: TableName) -> None:
        if not self.execute(
            "SELECT 1 FROM information_schema.tables JOIN information_schema.engines USING (engine)"
            f" WHERE table_schema = {self.literal(table.schema)}"
            f" AND table_name = {self.literal(table.name)} AND transactions = 'YES'"
        ):
            raise ConfigError(
                f"{table} is a view, or its engine cannot roll back a load that fails."
                " Load an InnoDB table: ALTER TABLE ... ENGINE = InnoDB."
            )

    def cascades(self, table: TableName) -> list[TableName]:
        rows = self.execute(f"""
            SELECT table_name, constraint_schema FROM information_schema.referential_constraints
            WHERE unique_constraint_schema = {self.literal(table.schema)}
                AND referenced_table_name = {self.literal(table.name)}
                AND delete_rule NOT IN ('NO ACTION', 'RESTRICT')""")
        return [TableName(*row) for row in rows]

    # Types and SQL text

    def column_for(self, column: Column, *, is_key: bool) -> Column:
        return types.column_for(column, is_key, self._binary_collation)

    def wider(self, column: Column, there: Column, *, is_key: bool) -> Column | None:
        if column.type == there.type and types.kind_of(there.native) == "timestamp":
            # As a DATETIME, the old rows would show other times to readers outside UTC.
            return replace(there, native="timestamp(6)", fraction=None)
        return self.column_for(column, is_key=is_key)

    def adopt(self, column: Column) -> Column:
        """MySQL and MariaDB each have collations that the other lacks."""
        kind, _, collation = str(column.native).rpartition(" COLLATE ")
        if kind and not self.execute(f"SHOW COLLATION WHERE Collation = {self.literal(collation)}"):
            return replace(column, native=f"{kind} COLLATE {self._binary_collation}")
        return column

    def check(self, values: pa.Array, column: Column) -> None:
        types.check(values, column, self.is_mariadb)

    def fold(self, name: str) -> str:
        return name.lower()

    def quote(self, name: str) -> str:
        return quoted(name, "`")

    def literal(self, value: object) -> str:
        if isinstance(value, datetime):
            value = value.replace(tzinfo=None)
        if isinstance(value, str) and not self.is_source:
            value = value.replace("\\", "\\\\").replace("\0", "\\0")
        elif isinstance(value, str) and "\\" in value:  # A source keeps the server's sql_mode.
            return f"_utf8mb4 X'{value.encode().hex()}'"
        return super().literal(value)

    def exact(self, sql: str, column: Column) -> str:
        return f"CAST({sql} AS BINARY)" if column.type == TEXT else sql

    def spelt(self, sql: str, column: Column) -> str:
        if pa.types.is_floating(column.type):
            return f"{sql} + 0e0"
        return (
            sql
            if pa.types.is_integer(column.type) or pa.types.is_decimal(column.type)
            else f"CAST({sql} AS CHAR)"
        )

    # Changes

    def begin(self, tables: Sequence[TableName]) -> None:
        seconds = max(1, round(self.lock_timeout))
        self.execute(f"SET lock_wait_timeout = {seconds}, innodb_lock_wait_timeout = {seconds}")
        for table in sorted(tables, key=str):
            self.wait_for(f"another load of {table}", lambda: self._try_lock(table))  # noqa: B023
        # Not BEGIN, whose transaction DDL would end for good.
        self.execute("SET autocommit = 0")

    def run_script(self, sql: str) -> None:
        refuse_transaction_control(sql, self.system)
        for statement in statements(sql, self.system):
            self.execute(statement)

    def prepare_schema(self, table: TableName) -> None:
        for name in stages.among(self.tables(table.schema)):
            with self.connection() as connection, suppress(MySQLdb.Error):
                if self._try_lock(table.sibling(name), connection):
                    self._drop(table.sibling(name), connection)

    @contextmanager
    def creating(self, table: TableName, schema: Schema) -> Iterator[None]:
        definitions = self.definitions(schema.columns, schema.primary_key)
        self.execute(f"CREATE TABLE {self.qualified(table)} ({definitions}) ENGINE = InnoDB")
        try:
            yield
        except BaseException:
            with suppress(MySQLdb.Error):  # CREATE has committed, so it is undone by hand.
                self.execute("ROLLBACK", self.session)
                self._drop(table, self.session)
            raise

    def widen(self, table: TableName, column: Column) -> None:
        """MODIFY takes a whole definition, so all but the type is copied from the present one."""
        name = self.quote(column.name)
        line = next(x for x in self._definition(table).splitlines() if x.startswith(f"  {name} "))
        old_type = r"\w+(\((\d+(,\d+)?|('([^']|'')*',?)+)\))?( unsigned)?( zerofill)?"
        rest = re.sub(old_type, "", line[len(name) + 3 :].removesuffix(","), count=1)
        was = self.describe(table).column(column.name).type  # type: ignore[union-attr]
        if was == pa.float32():  # As text, a FLOAT would keep six digits only.
            self.execute(f"ALTER TABLE {self.qualified(table)} MODIFY {name} double{rest}")
        native = str(column.native).partition(" COLLATE")[0] if was == TEXT else column.native
        self.execute(f"ALTER TABLE {self.qualified(table)} MODIFY {name} {native}{rest}")

    def encode(self, batch: pa.RecordBatch, columns: Sequence[Column]) -> list[pa.Array]:
        return writer.texts_of(batch)

    def write(
        self, connection: Any, table: str, columns: Sequence[Column], batches: Iterator[Any]
    ) -> None:
        may_load = self.may_load_files and self.execute("SELECT @@local_infile", connection)[0][0]
        for texts in batches:
            (writer.load if may_load else writer.insert)(self, connection, table, columns, texts)

    def update(self, table: TableName, columns: Sequence[Column], rows: str, on: str) -> None:
        target, names = self.qualified(table), [self.quote(column.name) for column in columns]
        sets = ", ".join(f"{target}.{name} = {ROW}.{name}" for name in names)
        self.execute(f"UPDATE {target} JOIN {rows} ON {on} SET {sets}")

    # Stages

    def create_stage(self, stage: stages.Stage) -> str:
        name, kind = self.qualified(stage.name), "TABLE" if stage.shared else "TEMPORARY TABLE"
        if stage.shared:
            self._try_lock(stage.name)
        definitions = self.definitions(stage.nullable_columns)
        self.execute(f"CREATE {kind} {name} ({definitions}) ENGINE = InnoDB")
        return name

    def drop_stage(self, stage: stages.Stage) -> None:
        if stage.shared:
            with self.connection() as connection:
                self._drop(stage.name, connection)

    def _check_tls(self, connection: Any) -> None:
        """MariaDB's client library goes on without TLS if the server has none, even if required."""
        is_needed = self._arguments["ssl_mode"] not in ("DISABLED", "PREFERRED")
        if is_needed and not self.execute("SHOW STATUS LIKE 'Ssl_cipher'", connection)[0][1]:
            connection.close()
            raise ConfigError(f"The URI asks for TLS, which {self.name} does not offer.")

    @property
    def _binary_collation(self) -> str:
        return "utf8mb4_nopad_bin" if self.is_mariadb else "utf8mb4_0900_bin"

    def _definition(self, table: TableName) -> str:
        return str(self.execute(f"SHOW CREATE TABLE {self.qualified(table)}")[0][1])

    def _try_lock(self, table: TableName, connection: Any = None) -> bool:
        name = digest("ferry", table.schema, table.name)
        return bool(self.execute(f"SELECT GET_LOCK('{name}', 0)", connection)[0][0])

    def _drop(self, table: TableName, connection: Any) -> None:
        self.execute("SET lock_wait_timeout = 30", connection)
        self.execute(f"DROP TABLE IF EXISTS {self.qualified(table)}", connection)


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
