"""PostgreSQL as a `Database`."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from itertools import chain, groupby
from typing import Any

import psycopg
import pyarrow as pa

from airflow_ferry.core.connectors.postgres import binary, catalogue, checks, sequences, types
from airflow_ferry.core.connectors.postgres.connections import (
    PostgresConnections,
    is_in_transaction,
)
from airflow_ferry.core.connectors.postgres.copy import BINARY_HEADER, BINARY_TRAILER, copy_in
from airflow_ferry.core.connectors.postgres.encoding import Encoding
from airflow_ferry.core.connectors.postgres.source import PostgresSource
from airflow_ferry.core.errors import ConfigError
from airflow_ferry.core.mover import NativeBatch
from airflow_ferry.core.secrets import secrets_in
from airflow_ferry.core.sql import stage as stages
from airflow_ferry.core.sql.database import ROW, Database, digest
from airflow_ferry.core.tables.names import TableName
from airflow_ferry.core.tables.schema import Column, Schema
from airflow_ferry.core.uri import parse
from airflow_ferry.core.values.lines import to_lines
from airflow_ferry.core.values.misfit import Misfit
from airflow_ferry.core.values.text import to_text
from airflow_ferry.core.values.types import TEXT

_MAX_NAME_BYTES = 63
_DEFAULTS = {"application_name": "ferry", "connect_timeout": "30", "keepalives_idle": "60"}


class Postgres(PostgresConnections, Database):
    system = "postgres"
    source_class = PostgresSource
    shares_stages = True

    def __init__(self, uri: str) -> None:
        super().__init__()
        parts = parse(uri)
        self.secrets = secrets_in(uri)
        given = {
            "host": parts.hostname,
            "port": parts.port,
            "user": parts.username,
            "password": parts.password,
            "dbname": parts.database,
        }
        self.parameters = {**_DEFAULTS, **{k: v for k, v in given.items() if v}, **parts.params}
        host, port, name = (self.parameters.get(k, "") for k in ("host", "port", "dbname"))
        self.location = f"postgresql://{host}:{port or 5432}/{name or parts.username or ''}"
        self.name = self.location

    @classmethod
    def through(cls, connect: Callable[[], Any], sample: psycopg.Connection[Any]) -> Postgres:
        """Use connections that are opened elsewhere, such as with an IAM login."""
        db = cls("postgresql://")
        db.name = db.location = (
            f"postgresql://{sample.info.host}:{sample.info.port}/{sample.info.dbname}"
        )
        db.open = connect  # type: ignore[method-assign]
        return db

    # Catalogue

    def default_schema(self) -> str | None:
        return self.execute("SELECT current_schema()")[0][0]  # type: ignore[no-any-return]

    def scope(self) -> str:
        """The search path decides what a name means, and the role what row security shows."""
        return str(
            self.execute("SELECT format(' %s %s', current_user, current_schemas(false))")[0][0]
        )

    def describe(self, table: TableName) -> Schema | None:
        return catalogue.describe_table(self, table)

    def resolve(self, table: TableName) -> TableName:
        if table.schema is None and (schema := self._about(table, "nspname")):
            return TableName(table.name, schema)
        return super().resolve(table)

    def tables(self, schema: str | None) -> list[str]:
        rows = self.execute(f"""
            SELECT relname FROM pg_class JOIN pg_namespace n ON n.oid = relnamespace
            WHERE nspname = {self.literal(schema or self.default_schema())}
                AND relkind IN ('r', 'p') AND NOT relispartition ORDER BY 1""")
        return [name for (name,) in rows]

    def check_target(self, table: TableName) -> None:
        if self._about(table, "relkind NOT IN ('r', 'p')"):
            raise ConfigError(f"{table} is a view or a foreign table. Load an ordinary table.")
        # COPY cannot write through row-level security.
        self.writes_directly = not self._about(table, "row_security_active(c.oid)")

    def check_editable(self, table: TableName) -> None:
        is_secured = self._about(table, "row_security_active(c.oid)")
        if is_secured and not catalogue.has_even_policies(self, table):
            raise ConfigError(
                f"The row-level security of {table} does not let this role select, update and"
                " delete the same rows that it may insert, so old rows could stay. Load as a role"
                " with BYPASSRLS, or give this one a single policy FOR ALL commands."
            )

    def cascades(self, table: TableName) -> list[TableName]:
        return catalogue.cascades(self, table)

    def generation(self, table: TableName) -> str:
        return str(self._about(table, "c.oid"))

    # Types and SQL text

    def column_for(self, column: Column, *, is_key: bool) -> Column:
        return types.column_for(column)

    def adopt(self, column: Column) -> Column:
        if not self.execute(f"SELECT to_regtype({self.literal(column.native)})")[0][0]:
            reason = f"its type {column.native} has yet to be created in {self.name}"
            raise Misfit(reason, column=column.name)
        return column

    def check(self, values: pa.Array, column: Column) -> None:
        if values.type == TEXT:
            checks.check_text(values, column, self._echo)

    def quote(self, name: str) -> str:
        if len(name.encode()) > _MAX_NAME_BYTES:
            raise ConfigError(
                f"PostgreSQL would cut the name {name!r} to {_MAX_NAME_BYTES} bytes."
                " Shorten it with rename_columns or destination_table."
            )
        return super().quote(name)

    def exact(self, sql: str, column: Column) -> str:
        is_exact = types.kind_of(column.native) in ("text", "character varying", "uuid")
        return sql if is_exact else f"{sql}::text"

    def spelt(self, sql: str, column: Column) -> str:
        return f"{sql}::text"

    # Changes

    def begin(self, tables: Sequence[TableName]) -> None:
        self.join_transaction()
        for table in sorted(tables, key=str):
            lock = f"SELECT pg_try_advisory_xact_lock({_lock_key(table)})"
            self.wait_for(f"another load of {table}", lambda: self.execute(lock)[0][0])  # noqa: B023

    def prepare_schema(self, table: TableName) -> None:
        if table.schema is None:
            raise ConfigError(
                f"{self.name} has no default schema. Write the table as schema.table."
            )
        Encoding(self).check_writable()
        is_there = f"SELECT 1 FROM pg_namespace WHERE nspname = {self.literal(table.schema)}"
        if not self.execute(is_there):
            with self.transaction(table.sibling("")):
                if not self.execute(is_there):
                    self.execute(f"CREATE SCHEMA {self.quote(table.schema)}")
        for name in stages.among(self.tables(table.schema)):
            self._drop_if_free(table.sibling(name))

    @contextmanager
    def creating(self, table: TableName, schema: Schema) -> Iterator[None]:
        # An index is built faster at the end than row by row.
        with super().creating(table, Schema(schema.columns)):
            yield
        if schema.primary_key:
            key = ", ".join(map(self.quote, schema.primary_key))
            self.execute(f"ALTER TABLE {self.qualified(table)} ADD PRIMARY KEY ({key})")

    def add_column(self, table: TableName, column: Column) -> None:
        self._lock_out_readers(table)
        super().add_column(table, column)

    def widen(self, table: TableName, column: Column) -> None:
        self._lock_out_readers(table)
        super().widen(table, column)

    def encode(self, batch: pa.RecordBatch, columns: Sequence[Column]) -> NativeBatch:
        if all(map(binary.can_encode, columns)):
            return NativeBatch("binary", binary.encode(batch, columns), len(batch))
        pairs = zip(batch.columns, columns, strict=True)
        texts = [checks.spelt_for(to_text(values), column) for values, column in pairs]
        return NativeBatch("text", to_lines(texts), len(batch))

    def write(
        self,
        connection: Any,
        table: str,
        columns: Sequence[Column],
        batches: Iterator[NativeBatch],
        freeze: bool = False,
    ) -> None:
        is_alone = not is_in_transaction(connection)
        if is_alone:
            self.execute("BEGIN", connection)
        for form, alike in groupby(batches, lambda batch: batch.form):
            chunks: Iterator[Any] = (batch.payload for batch in alike)
            if form == "binary":
                chunks = chain([BINARY_HEADER], chunks, [BINARY_TRAILER])
            options = f"FORMAT {form}, FREEZE {freeze}"
            sql = f"COPY {table} ({self.name_list(columns)}) FROM STDIN ({options})"
            copy_in(connection, sql, chunks)
        if is_alone:
            connection.commit()

    def can_refill(self, table: TableName) -> bool:
        return bool(
            self._about(
                table,
                """relkind = 'r' AND NOT relhassubclass AND NOT row_security_active(c.oid)
                AND has_table_privilege(c.oid, 'TRUNCATE')
                AND NOT EXISTS (SELECT FROM pg_constraint WHERE confrelid = c.oid)""",
            )
        )

    def refill(self, table: TableName, columns: Sequence[Column], batches: Iterator[Any]) -> None:
        self._lock_out_readers(table)
        self.execute(f"TRUNCATE {self.qualified(table)}")
        # Without FREEZE, a snapshot taken earlier would find the table empty.
        self.write(self.session, self.qualified(table), columns, batches, freeze=True)

    def insert(self, table: TableName, columns: Sequence[Column], select: str) -> None:
        super().insert(table, columns, f"OVERRIDING SYSTEM VALUE {select}")

    def update(self, table: TableName, columns: Sequence[Column], rows: str, on: str) -> None:
        # Rewriting a row that is the same would only bloat the table. `*<>` compares the bytes.
        stored, staged = (self.name_list(columns, of) for of in (self.qualified(table), ROW))
        differs = f"ROW({stored})::record *<> ROW({staged})::record"
        super().update(table, columns, rows, f"{on} AND {differs}")

    def replace_rows(self, table: TableName, columns: Sequence[Column], select: str) -> None:
        if self.cascades(table):  # Its own foreign key would delete the rows that had come back.
            super().replace_rows(table, columns, select)
            return
        # One statement, so that foreign keys are checked only once the rows are back.
        name = self.qualified(table)
        self.execute(f"""
            WITH gone AS (DELETE FROM {name} RETURNING 1)
            INSERT INTO {name} ({self.name_list(columns)}) OVERRIDING SYSTEM VALUE
            {select} WHERE (SELECT count(*) FROM gone) >= 0""")

    def advance_sequences(self, table: TableName, columns: Sequence[Column]) -> None:
        for counter in sequences.counters_of(self, table):
            if any(column.name == counter.column for column in columns):
                sequences.advance(self, table, counter)

    # Stages

    def create_stage(self, stage: stages.Stage) -> str:
        """Its table or its lock ends with the transaction, which is all that a pooler keeps."""
        definitions = self.definitions(stage.nullable_columns)
        is_own = is_in_transaction(self.session)
        self.join_transaction()
        if not stage.shared:
            name = self.quote(stage.name.name)
            self.execute(f"CREATE TEMPORARY TABLE {name} ({definitions}) ON COMMIT DROP")
            return name
        name = self.qualified(stage.name)
        self.execute(f"SELECT pg_advisory_xact_lock({_lock_key(stage.name)})")
        # Other writers see it only once it is committed.
        with nullcontext(self.session) if is_own else self.connection() as connection:
            self.execute(f"CREATE UNLOGGED TABLE {name} ({definitions})", connection)
        return name

    def finish_stage(self, stage: stages.Stage) -> None:
        # With the default of 4 MB, each join of a large stage would spill to disk.
        self.execute(
            "SELECT set_config('work_mem', '64MB', true) FROM pg_settings"
            " WHERE name = 'work_mem' AND setting::int < 65536"
        )
        # The planner needs little more than the size, which a small sample gives.
        self.execute(f"SET LOCAL default_statistics_target = 10; ANALYZE {stage.sql}")

    def drop_stage(self, stage: stages.Stage) -> None:
        if stage.shared:
            drop = f"DROP TABLE IF EXISTS {self.qualified(stage.name)}"
            with self.connection() as connection:
                self.execute(f"SET LOCAL lock_timeout = '30s'; {drop}", connection)

    def _drop_if_free(self, stage: TableName) -> None:
        # It may be another role's, or be held by a writer that has yet to notice its client's end.
        attempt = f"BEGIN; SELECT pg_try_advisory_xact_lock({_lock_key(stage)})"
        drop = f"SET LOCAL lock_timeout = '5s'; DROP TABLE {self.qualified(stage)}; COMMIT"
        with self.connection() as connection, suppress(psycopg.Error):
            if self.execute(attempt, connection)[0][0]:
                self.execute(drop, connection)

    def _lock_out_readers(self, table: TableName) -> None:
        """In short tries, because new readers queue behind a lock that is being waited for."""

        def attempt() -> bool:
            [(usual,)] = self.execute("SHOW lock_timeout")
            try:
                self.execute(
                    "SAVEPOINT locking; SET LOCAL lock_timeout = '1s';"
                    f" LOCK {self.qualified(table)}; RELEASE locking;"
                    f" SET LOCAL lock_timeout = '{usual}'"
                )
            except psycopg.errors.LockNotAvailable:
                self.execute("ROLLBACK TO locking; RELEASE locking")
                return False
            return True

        self.wait_for(f"the readers of {table}", attempt)

    def _about(self, table: TableName, expression: str) -> Any:
        rows = self.execute(
            f"SELECT {expression} FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace"
            f" WHERE c.oid = {catalogue.oid_of(self, table)}"
        )
        return rows[0][0] if rows else None

    def _echo(self, texts: list[str], native: str) -> list[str]:
        query = f"SELECT format('%%s', t::{native.replace('%', '%%')}) FROM unnest(%s::text[]) t"
        with self.connection() as connection:
            self.execute("BEGIN", connection)
            try:
                return [printed for (printed,) in connection.execute(query, [texts])]
            except psycopg.DataError as error:
                raise Misfit(str(error.diag.message_primary)) from None
            except psycopg.errors.UndefinedObject:  # A preoperator's type, not yet committed.
                return texts


def _lock_key(table: TableName) -> int:
    return int(digest("ferry", table.schema, table.name, length=15), 16)
