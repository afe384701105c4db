"""The statements that change MySQL and MariaDB."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from typing import Any

import MySQLdb
import pyarrow as pa

from airflow_ferry.core.connectors.mysql import bulk, children, layout
from airflow_ferry.core.connectors.mysql.alterer import MySqlAlterer
from airflow_ferry.core.connectors.mysql.builder import MySqlBuilder
from airflow_ferry.core.connectors.mysql.database import MySqlDatabase
from airflow_ferry.core.connectors.mysql.script import ScriptRunner
from airflow_ferry.core.errors import ConfigError, Option
from airflow_ferry.core.sql.dialect import ROW
from airflow_ferry.core.sql.mark import mark
from airflow_ferry.core.sql.stage import Stage, among
from airflow_ferry.core.sql.writer import SqlWriter
from airflow_ferry.core.tables.names import TableName, digest
from airflow_ferry.core.tables.schema import Column, Schema

# MariaDB's and MySQL's errors for a table without a key, and MySQL's for one that it cannot add.
_NEEDS_A_KEY = (1173, 3750, 4108)


class MySqlWriter(SqlWriter[MySqlDatabase]):
    ddl_commits = True

    def __init__(self, db: MySqlDatabase) -> None:
        super().__init__(db)
        self.alterer, self.builder = MySqlAlterer(db), MySqlBuilder(db)
        self._scripts = ScriptRunner(db)

    # Transactions

    def begin(self, tables: Sequence[TableName]) -> None:
        seconds = max(1, round(self.db.settings.lock_timeout))
        self.db.execute(f"SET lock_wait_timeout = {seconds}, innodb_lock_wait_timeout = {seconds}")
        for table in sorted(tables, key=str):
            self.db.wait_for(f"another load of {table}", lambda: self._try_lock(table))  # noqa: B023
        # Not BEGIN, whose transaction DDL would end for good.
        self.db.execute("SET autocommit = 0")
        self._scripts = ScriptRunner(self.db)

    def run_script(self, sql: str) -> None:
        self._scripts.run(sql)
        self.db.set_up(self.db.session)

    # Tables

    def prepare_schema(self, table: TableName) -> None:
        for name in among(self.db.tables(table.schema)):
            with self.db.connection() as connection, suppress(MySQLdb.Error):
                if self._try_lock(table.sibling(name), connection):
                    self._drop(table.sibling(name), connection)

    @contextmanager
    def creating(self, table: TableName, schema: Schema) -> Iterator[None]:
        definitions = layout.definitions(self.db, schema.columns, schema.primary_key)
        # On the session, CREATE would commit what the preoperator did.
        with self.db.connection() if self._scripts.has_written else nullcontext() as connection:
            what, comment = f"TABLE {self.dialect.qualified(table)}", f"COMMENT '{mark(schema)}'"
            if not self._create(what, definitions, connection, comment):
                raise ConfigError(
                    f"{self.db.name} makes no table without a primary key, and the rows for {table}"
                    " have none. Pass ",
                    Option("primary_key"),
                    ", or make the table yourself with an AUTO_INCREMENT key.",
                )
        try:
            yield
        except BaseException:
            with suppress(MySQLdb.Error):  # CREATE has committed, so it is undone by hand.
                self.db.execute("ROLLBACK", self.db.session)
                self._drop(table, self.db.session)
            raise

    # Rows

    def encode(self, batch: pa.RecordBatch, columns: Sequence[Column]) -> list[pa.Array]:
        return bulk.texts_of(self.db, batch, columns)

    def write(
        self, connection: Any, table: str, columns: Sequence[Column], batches: Iterator[Any]
    ) -> None:
        may_load = self.db.can_load_files(connection)
        for texts in batches:
            bulk.write(self.db, connection, table, columns, texts, may_load=may_load)

    def delete(self, table: TableName, where: str = "") -> None:
        children.delete(self.db, table, where)

    def replace_rows(self, table: TableName, columns: Sequence[Column], select: str) -> None:
        children.delete_returning(self.db, table, columns, select)
        super().replace_rows(table, columns, select)

    def update(self, table: TableName, columns: Sequence[Column], rows: str, on: str) -> None:
        children.refuse_cascading_update(self.db, table, columns, rows, on)
        target = self.dialect.qualified(table)
        names = [self.dialect.quote(column.name) for column in columns]
        sets = ", ".join(f"{target}.{name} = {ROW}.{name}" for name in names)
        self.db.execute(f"UPDATE {target} JOIN {rows} ON {on} SET {sets}")

    # Stages

    def create_stage(self, stage: Stage) -> str:
        name = self.dialect.qualified(stage.name)
        kind = "TABLE" if stage.shared else "TEMPORARY TABLE"
        if stage.shared:
            self._try_lock(stage.name)
        definitions = layout.definitions(self.db, stage.columns)
        # A key only where it is required, since MariaDB's writers would take turns to number rows.
        if not self._create(f"{kind} {name}", definitions):
            key = "_ferry_number bigint AUTO_INCREMENT PRIMARY KEY"
            self.db.execute(f"CREATE {kind} {name} ({definitions}, {key}) ENGINE = InnoDB")
        return name

    def drop_stage(self, stage: Stage) -> None:
        if stage.shared:
            with self.db.connection() as connection:
                self._drop(stage.name, connection)

    def _create(self, what: str, definitions: str, connection: Any = None, more: str = "") -> bool:
        """Returns false if the server insists on a primary key."""
        try:
            self.db.execute(f"CREATE {what} ({definitions}) ENGINE = InnoDB {more}", connection)
        except MySQLdb.Error as error:
            if error.args[0] not in _NEEDS_A_KEY:
                raise
            return False
        return True

    def _try_lock(self, table: TableName, connection: Any = None) -> bool:
        name = digest("ferry", table.schema, table.name)
        return bool(self.db.execute(f"SELECT GET_LOCK('{name}', 0)", connection)[0][0])

    def _drop(self, table: TableName, connection: Any) -> None:
        self.db.execute("SET lock_wait_timeout = 30", connection)
        self.db.execute(f"DROP TABLE IF EXISTS {self.dialect.qualified(table)}", connection)
