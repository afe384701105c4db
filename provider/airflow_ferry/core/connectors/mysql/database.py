"""MySQL and MariaDB as a `Database`."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

import MySQLdb
import pyarrow as pa
from MySQLdb.cursors import Cursor

from airflow_ferry.core.connectors.mysql import children, layout, types, writer
from airflow_ferry.core.connectors.mysql.connections import MySqlConnections
from airflow_ferry.core.connectors.mysql.script import run_script
from airflow_ferry.core.connectors.mysql.source import MySqlSource
from airflow_ferry.core.errors import ConfigError
from airflow_ferry.core.sql import stage as stages
from airflow_ferry.core.sql.database import ROW, Database, digest
from airflow_ferry.core.tables.names import TableName, quoted
from airflow_ferry.core.tables.schema import Column, Schema
from airflow_ferry.core.values.types import TEXT

# MariaDB's and MySQL's errors for a table without a key, and MySQL's for one that it cannot add.
_NEEDS_A_KEY = (1173, 3750, 4108)
_ONE_STATEMENT_A_CALL = 1


@dataclass(frozen=True)
class Index:
    name: str
    is_unique: bool
    parts: dict[str, int | None]
    """Its columns, each with the length of its start if only that is indexed."""


class MySql(MySqlConnections, Database):
    system = "mysql"
    source_class = MySqlSource
    has_schemas = False
    shares_stages = True
    ddl_commits = True
    may_load_files = True
    _has_written = False
    """A preoperator may have changed rows in the open transaction."""

    @classmethod
    def through(cls, connect: Callable[[], Any], sample: Any, name: str, location: str) -> MySql:
        """Use connections that are opened elsewhere, such as with an IAM login."""

        def open_() -> Any:
            connection = connect()
            connection.set_server_option(_ONE_STATEMENT_A_CALL)
            return connection

        db = cls("mysql://")
        db.open = open_  # type: ignore[method-assign]
        db.may_load_files = False
        sample.cursorclass = Cursor
        [(db.database,)] = db.execute("SELECT DATABASE()", sample)
        db.name, db.location = name, location
        return db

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
        definition, columns = self.definition(table), []
        for name, native, collation, nullable, _, _, extra, *_ in rows:
            if native == "longtext" and f"CHECK (json_valid({self.quote(name)}))" in definition:
                native = "json"  # MariaDB's JSON is a name for this.
            elif collation:
                native += f" COLLATE {collation}"
            generated = bool(re.search("(VIRTUAL|STORED) GENERATED", extra))
            column = types.column_of(name, native)
            columns.append(replace(column, nullable=nullable == "YES", generated=generated))
        return Schema(tuple(columns), tuple(key[4] for key in keys), self.system)

    def definition(self, table: TableName) -> str:
        """The table's CREATE statement, or nothing for a user who may not see it."""
        try:
            return str(self.execute(f"SHOW CREATE TABLE {self.qualified(table)}")[0][1])
        except MySQLdb.Error as error:
            if error.args[0] not in (1142, 1143):
                raise
            return ""

    def indexes(self, table: TableName) -> list[Index]:
        """The ordinary ones: not those for full text, for geometry, or on a hash."""
        found: dict[str, Index] = {}
        for row in self.execute(f"SHOW KEYS FROM {self.qualified(table)}"):
            _, may_repeat, name, _, column, _, _, prefix, _, _, kind, *_ = row
            if column and kind == "BTREE":
                found.setdefault(name, Index(name, not may_repeat, {})).parts[column] = prefix
        return list(found.values())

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
        return [r.child for r in children.references(self, table) if r.acts_on("DELETE")]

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
        types.check(values, column)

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
        self._has_written = False

    def run_script(self, sql: str) -> None:
        self._has_written = run_script(self, sql, self._has_written)
        self.set_up(self.session)

    def prepare_schema(self, table: TableName) -> None:
        for name in stages.among(self.tables(table.schema)):
            with self.connection() as connection, suppress(MySQLdb.Error):
                if self._try_lock(table.sibling(name), connection):
                    self._drop(table.sibling(name), connection)

    @contextmanager
    def creating(self, table: TableName, schema: Schema) -> Iterator[None]:
        definitions = layout.definitions(self, schema.columns, schema.primary_key)
        # On the session, CREATE would commit what the preoperator did.
        with self.connection() if self._has_written else nullcontext() as connection:
            if not self._create(f"TABLE {self.qualified(table)}", definitions, connection):
                raise ConfigError(
                    f"{self.name} makes no table without a primary key, and the rows for {table}"
                    " have none. Pass primary_key, or make the table yourself with an"
                    " AUTO_INCREMENT key."
                )
        try:
            yield
        except BaseException:
            with suppress(MySQLdb.Error):  # CREATE has committed, so it is undone by hand.
                self.execute("ROLLBACK", self.session)
                self._drop(table, self.session)
            raise

    def add_column(self, table: TableName, column: Column) -> None:
        there = self.describe(table) or Schema(())
        super().add_column(table, layout.fitted([*there.columns, column], there.names)[-1])

    def widen(self, table: TableName, column: Column) -> None:
        layout.widen(self, table, column)

    def encode(self, batch: pa.RecordBatch, columns: Sequence[Column]) -> list[pa.Array]:
        return writer.texts_of(self, batch, columns)

    def write(
        self, connection: Any, table: str, columns: Sequence[Column], batches: Iterator[Any]
    ) -> None:
        may_load = self.may_load_files and self.execute("SELECT @@local_infile", connection)[0][0]
        for texts in batches:
            writer.write(self, connection, table, columns, texts, may_load=bool(may_load))

    def delete(self, table: TableName, where: str = "") -> None:
        children.delete(self, table, where)

    def replace_rows(self, table: TableName, columns: Sequence[Column], select: str) -> None:
        children.delete_returning(self, table, columns, select)
        super().replace_rows(table, columns, select)

    def update(self, table: TableName, columns: Sequence[Column], rows: str, on: str) -> None:
        children.refuse_cascading_update(self, table, columns, rows, on)
        target, names = self.qualified(table), [self.quote(column.name) for column in columns]
        sets = ", ".join(f"{target}.{name} = {ROW}.{name}" for name in names)
        self.execute(f"UPDATE {target} JOIN {rows} ON {on} SET {sets}")

    # Stages

    def create_stage(self, stage: stages.Stage) -> str:
        name, kind = self.qualified(stage.name), "TABLE" if stage.shared else "TEMPORARY TABLE"
        if stage.shared:
            self._try_lock(stage.name)
        definitions = layout.definitions(self, stage.nullable_columns)
        # A key only where it is required, since MariaDB's writers would take turns to number rows.
        if not self._create(f"{kind} {name}", definitions):
            key = "_ferry_number bigint AUTO_INCREMENT PRIMARY KEY"
            self.execute(f"CREATE {kind} {name} ({definitions}, {key}) ENGINE = InnoDB")
        return name

    def drop_stage(self, stage: stages.Stage) -> None:
        if stage.shared:
            with self.connection() as connection:
                self._drop(stage.name, connection)

    @property
    def _binary_collation(self) -> str:
        return "utf8mb4_nopad_bin" if self.is_mariadb else "utf8mb4_0900_bin"

    def _create(self, what: str, definitions: str, connection: Any = None) -> bool:
        """Returns false if the server insists on a primary key."""
        try:
            self.execute(f"CREATE {what} ({definitions}) ENGINE = InnoDB", connection)
        except MySQLdb.Error as error:
            if error.args[0] not in _NEEDS_A_KEY:
                raise
            return False
        return True

    def _try_lock(self, table: TableName, connection: Any = None) -> bool:
        name = digest("ferry", table.schema, table.name)
        return bool(self.execute(f"SELECT GET_LOCK('{name}', 0)", connection)[0][0])

    def _drop(self, table: TableName, connection: Any) -> None:
        self.execute("SET lock_wait_timeout = 30", connection)
        self.execute(f"DROP TABLE IF EXISTS {self.qualified(table)}", connection)
