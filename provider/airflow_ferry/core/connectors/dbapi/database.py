"""A `Database` that assumes nothing but DB-API, transactions and standard SQL."""

from __future__ import annotations

import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from datetime import date, datetime
from functools import cached_property
from typing import Any

import pyarrow as pa
from pyarrow import types as is_
from sqlglot import Dialect, exp

from airflow_ferry.core.connectors.dbapi import guards, old_psycopg
from airflow_ferry.core.connectors.dbapi.checksums import Checksums
from airflow_ferry.core.connectors.dbapi.preoperator import Replay
from airflow_ferry.core.connectors.dbapi.source import (
    DbApiSource,
    answer,
    batches_of,
    columns_of,
    statement_rows,
)
from airflow_ferry.core.connectors.postgres import catalogue, sequences
from airflow_ferry.core.errors import ConfigError
from airflow_ferry.core.mover import IterableSource
from airflow_ferry.core.sql.connections import DatabaseError
from airflow_ferry.core.sql.database import ROW, Database, digest
from airflow_ferry.core.sql.script import parsed, refuse_transaction_control
from airflow_ferry.core.sql.stage import PREFIX, Stage
from airflow_ferry.core.tables.batch_file import BatchFile
from airflow_ferry.core.tables.names import TableName
from airflow_ferry.core.tables.schema import Column, Schema
from airflow_ferry.core.values.text import to_text
from airflow_ferry.core.values.types import TEXT, plain_type, type_name

_DIALECTS = {
    "mssql": "tsql",
    "postgresql": "postgres",
    "mariadb": "mysql",
    "hiveserver2": "hive",
    "impala": "hive",
    "gcpbigquery": "bigquery",
}
_ROLL_BACK_DDL = ("postgres", "sqlite", "tsql")
_UPDATE_FROM = ("postgres", "redshift", "snowflake", "tsql", "sqlite", "duckdb")
_DECIMAL_LIMITS = {"postgres": (76, 76), "mysql": (65, 30), "sqlite": (15, 15)}
_TYPED_TIME_LITERALS = ("oracle", "trino", "presto", "athena")
_IS_POSTGRES = """
    SELECT 1 FROM pg_settings WHERE name = 'default_table_access_method'
        AND version() LIKE 'PostgreSQL%'"""  # Since version 12.
_ALL_DIGITS = "SET LOCAL extra_float_digits = 3"


class DbApi(Database):
    """Rows always go through a stage, and are read back from it to prove that none changed."""

    errors: tuple[type[Exception], ...] = ()
    source_class = DbApiSource
    has_schemas = False
    writes_directly = False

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
        super().__init__()
        dialect = _DIALECTS.get(dialect, dialect)
        self.system = dialect if Dialect.get(dialect) else ""
        self.name, self.location, self.secrets = name, location or name, set(secrets)
        self._connect = connect
        self._placeholder = placeholder
        self._sent: Checksums | None = None
        self._is_postgres: bool | None = None
        self._replay = Replay(self)
        self._is_scripted = False
        """The session holds a preoperator's work, DDL too, which other connections cannot see."""
        self._parked: BatchFile | None = None

    def connect(self) -> Any:
        try:
            connection = self._connect()
        except Exception as error:
            raise DatabaseError(f"Could not connect to {self.name}: {self.say(error)}") from None
        driver = sys.modules[type(connection).__module__.partition(".")[0]]
        self.errors = (getattr(connection, "Error", None) or getattr(driver, "Error", Exception),)
        if old_psycopg.is_its(connection):
            old_psycopg.keep_values(connection)
        if self.system == "postgres" and self._is_postgres is None:
            self._is_postgres = bool(self.execute(_IS_POSTGRES, connection))
            connection.commit()
        if self._is_postgres and not getattr(connection, "autocommit", False):
            # At a stricter level, a statement that waited for a lock sees the table as it was.
            self.execute("SET TRANSACTION ISOLATION LEVEL READ COMMITTED", connection)
            self.execute(_ALL_DIGITS, connection)
            if self.is_source and not self.visible_rows_only:
                self.execute("SET LOCAL row_security = off", connection)
        return connection

    @property
    def is_postgres(self) -> bool:
        """PostgreSQL itself, and not one of the systems that only speak its dialect."""
        if self.system == "postgres" and self._is_postgres is None:
            _ = self.session
        return bool(self._is_postgres)

    def execute(self, sql: str, connection: Any = None) -> list[tuple[Any, ...]]:
        rows = super().execute(sql, connection)
        if self.is_source and self._is_postgres and connection is None:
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
        self._replay, self._is_scripted = Replay(self), False
        super().close()

    def source(self, table: str | None, sql: str | None) -> Any:
        # SQL Server also forbids WITH and ORDER BY in a subquery.
        unnestable = r"|WITH|.*\bORDER\s+BY" if self.system == "tsql" else ""
        if sql and re.match(rf"\s*(CALL|EXEC|EXECUTE|SHOW|PRAGMA{unnestable})\b", sql, re.I | re.S):
            return IterableSource(statement_rows(self, sql))
        return super().source(table, sql)

    # Catalogue

    def default_schema(self) -> None:
        return None

    def describe(self, table: TableName) -> Schema | None:
        name = self.qualified(table)
        if self._is_scripted:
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

    def check_editable(self, table: TableName) -> None:
        is_active = f"SELECT row_security_active({self.literal(self.qualified(table))})"
        is_secured = self.is_postgres and self.execute(is_active)[0][0]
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

    # Types and SQL text

    def column_for(self, column: Column, *, is_key: bool) -> Column:
        type_ = plain_type(column.type)
        if column.unbounded and self.system == "postgres":
            return replace(column.as_text(), native="numeric")
        if is_.is_integer(type_):
            name = "decimal(20,0)" if type_ == pa.uint64() else "bigint"
        elif is_.is_nested(type_) or is_.is_null(type_) or self._is_too_long(type_):
            type_, name = TEXT, "text"
        elif is_.is_timestamp(type_) or is_.is_time(type_):
            name = f"{type_name(type_)}(6)"
        elif type_ == TEXT and (column.length or is_key):
            name = f"varchar({column.length or 255})"
        else:
            name = "varbinary" if is_.is_binary(type_) else type_name(type_)
        native = exp.DataType.build(name, "postgres").sql(self.system)
        if native == "VARBINARY" and self.system == "mysql":  # It would need a length.
            native = "LONGBLOB"
        return replace(column, type=type_, native=native, fraction=None, unbounded=False)

    def wider(self, column: Column, there: Column, *, is_key: bool) -> None:
        """No statement changes a type everywhere, nor can every system roll one back."""

    def _is_too_long(self, type_: pa.DataType) -> bool:
        precision, scale = _DECIMAL_LIMITS.get(self.system, (38, 38))
        return bool(is_.is_decimal(type_) and (type_.precision > precision or type_.scale > scale))

    def fold(self, name: str) -> str:
        return name.lower()

    def quote(self, name: str) -> str:
        return exp.to_identifier(name, quoted=True).sql(self._spelling)

    def literal(self, value: object) -> str:
        if isinstance(value, str):
            return exp.Literal.string(value).sql(self._spelling)
        if isinstance(value, date) and self.system in _TYPED_TIME_LITERALS:
            return (
                f"{'TIMESTAMP' if isinstance(value, datetime) else 'DATE'} {super().literal(value)}"
            )
        return super().literal(value)

    def first_row(self, select: str) -> str:
        if self.system == "tsql":
            return select.replace("SELECT", "SELECT TOP 1", 1)
        return (
            f"{select} FETCH FIRST 1 ROWS ONLY" if self.system == "oracle" else f"{select} LIMIT 1"
        )

    # Changes

    def begin(self, tables: Sequence[TableName]) -> None:
        """DB-API starts transactions by itself, and has no lock, but some systems do."""
        for table in tables:
            key = int(digest(self.fold(table.name), length=15), 16)
            if self.is_postgres:
                lock = f"SELECT pg_try_advisory_xact_lock({key})"
            elif self._is_mysql:
                lock = f"SELECT GET_LOCK(CONCAT('ferry', {key}, CRC32(IFNULL(DATABASE(), ''))), 0)"
            else:
                return
            self.wait_for(f"another load of {table}", lambda: self.execute(lock)[0][0])  # noqa: B023

    def run_script(self, sql: str) -> None:
        refuse_transaction_control(sql, self._spelling)
        self._is_scripted = self.system in _ROLL_BACK_DDL
        if self.system == "sqlite" and not getattr(self.session, "in_transaction", True):
            self.execute("BEGIN")  # Its driver starts none for DDL.
        for statement in parsed(sql, self._spelling):
            if self._is_scripted:
                self.execute(statement.sql)
            else:
                self._replay.run(statement)

    @contextmanager
    def creating(self, table: TableName, schema: Schema) -> Iterator[None]:
        self._replay.undo()
        with super().creating(table, schema):
            self._replay.redo()
            yield

    def add_column(self, table: TableName, column: Column) -> None:
        self._replay.undo()
        super().add_column(table, column)
        self._replay.redo()

    def write(
        self, connection: Any, table: str, columns: Sequence[Column], batches: Iterator[Any]
    ) -> None:
        if self._parked:  # Only the session sees the stage, and only its own thread may use it.
            self._parked.add_all(batches)
        else:
            self._insert(connection, table, columns, batches)
            connection.commit()

    def _insert(
        self, connection: Any, table: str, columns: Sequence[Column], batches: Iterable[Any]
    ) -> None:
        into = f"INSERT INTO {table} ({self.name_list(columns)})"
        if self._placeholder == "%s":
            into = into.replace("%", "%%")
        marks = (self._placeholder.replace("{}", str(n + 1)) for n in range(len(columns)))
        insert = f"{into} VALUES ({', '.join(marks)})"
        self._sent = Checksums(columns)
        with closing(connection.cursor()) as cursor:
            for batch in batches:
                self.stop.check()
                self._sent.add(batch)
                lists = [self._bindable(values).to_pylist() for values in batch.columns]
                cursor.executemany(insert, list(zip(*lists, strict=True)))

    def delete(self, table: TableName, where: str = "") -> None:
        if self._is_mysql:
            statement = f"DELETE FROM {self.qualified(table)} WHERE {where or 'TRUE'}"
            guards.delete_without_cascading(self, statement)
        else:
            super().delete(table, where)

    def advance_sequences(self, table: TableName, columns: Sequence[Column]) -> None:
        for counter in sequences.counters_of(self, table) if self.is_postgres else ():
            if any(column.name == counter.column for column in columns):
                sequences.advance(self, table, counter)

    def update(self, table: TableName, columns: Sequence[Column], rows: str, on: str) -> None:
        """Where UPDATE has no FROM, with subqueries: standard SQL, but slow on many rows."""
        if self.system in _UPDATE_FROM:
            super().update(table, columns, rows, on)
            return
        names = [self.quote(column.name) for column in columns]
        sets = ", ".join(f"{name} = (SELECT {ROW}.{name} FROM {rows} WHERE {on})" for name in names)
        self.execute(
            f"UPDATE {self.qualified(table)} SET {sets}"
            f" WHERE EXISTS (SELECT 1 FROM {rows} WHERE {on})"
        )

    # Stages

    def create_stage(self, stage: Stage) -> str:
        """Named after the load, so that running it again clears what a killed one left."""
        stage.name = stage.target.sibling(PREFIX + digest(stage.target, stage.load, length=16))
        stage.shared = True  # Some drivers tie a connection to the thread that opened it.
        self._replay.undo()  # Until the stage is full.
        self.drop_stage(stage)
        name = self.qualified(stage.name)
        there = self.describe(stage.target) or Schema(())
        old = [column for column in stage.columns if column.name in there.names]
        if old:
            head, tail = (
                f"SELECT {self.name_list(old)}",
                f"FROM {self.qualified(stage.target)} WHERE 1 = 0",
            )
            is_tsql = self.system == "tsql"
            self.execute(
                f"{head} INTO {name} {tail}" if is_tsql else f"CREATE TABLE {name} AS {head} {tail}"
            )
            for column in stage.columns:
                if column not in old:
                    super().add_column(stage.name, column)
        else:
            self.execute(f"CREATE TABLE {name} ({self.definitions(stage.nullable_columns)})")
        self._parked = BatchFile() if self._is_scripted else None
        if not self._is_scripted:
            self.commit()
        return name

    def finish_stage(self, stage: Stage) -> None:
        if parked := self._parked:
            with closing(parked):
                self._insert(self.session, stage.sql, stage.columns, parked)
        assert self._sent is not None
        if self.is_postgres:
            self.execute(_ALL_DIGITS)
        select = f"SELECT {self.name_list(stage.columns)} FROM {stage.sql}"
        with closing(batches_of(self.session, select, list)) as batches:
            for rows in batches:
                self.stop.check()
                self._sent.subtract(rows)
        self._sent.check_balance()
        self._replay.redo()

    def drop_stage(self, stage: Stage) -> None:
        if self._parked:
            self._parked.close()
        if not self.describe(stage.name):
            return
        drop = f"DROP TABLE {self.qualified(stage.name)}"
        if self._is_scripted:
            self.execute(drop)
            return
        with self.connection() as connection:
            self.execute(drop, connection)
            connection.commit()

    @cached_property
    def _is_mysql(self) -> bool:
        """MySQL or MariaDB itself."""
        return self.system == "mysql" and bool(answer(self, "SELECT @@innodb_flush_method"))

    @cached_property
    def _spelling(self) -> str:
        """The dialect for names and strings. A system of no known kind is asked how it quotes."""
        if self.system or answer(self, 'SELECT "ferry_probe"') is None:
            return self.system
        escapes = answer(self, r"SELECT '\\'") or [("",)]
        return "hive" if escapes[0][0] == "\\" else ""

    @contextmanager
    def _may_fail(self) -> Iterator[None]:
        """Pass over an error, which in PostgreSQL would spoil the transaction."""
        if self.system == "postgres":
            self.execute("SAVEPOINT ferry")
        try:
            yield
        except self.errors:
            if self.system == "postgres":
                self.execute("ROLLBACK TO SAVEPOINT ferry")

    def _bindable(self, values: pa.Array) -> pa.Array:
        is_foreign = is_.is_decimal(values.type) or is_.is_temporal(values.type)
        return to_text(values) if is_foreign and self.system == "sqlite" else values
