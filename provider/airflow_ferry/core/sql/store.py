"""An SQL database as a store: every change is one transaction."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from typing import Any

from airflow_ferry.core.errors import ConfigError, Option
from airflow_ferry.core.sql.change import SqlChange
from airflow_ferry.core.sql.database import Database
from airflow_ferry.core.sql.source import SqlSource
from airflow_ferry.core.sql.stage import Stage
from airflow_ferry.core.sql.staging import Staging
from airflow_ferry.core.sql.state import State
from airflow_ferry.core.sql.table import SqlTable
from airflow_ferry.core.sql.writer import SqlWriter
from airflow_ferry.core.tables.names import TableName
from airflow_ferry.core.tables.options import LoadOptions
from airflow_ferry.core.tables.rows import Rows
from airflow_ferry.core.tables.shared_stages import SharedStages
from airflow_ferry.core.tables.source import TableSource
from airflow_ferry.core.tables.store import Capabilities, Change, Conflict, TableStore
from airflow_ferry.core.tables.types import TypeSystem


class SqlStore(TableStore[Stage]):
    """:param has_schemas: a load may create the schema that its source's table is in."""

    types: TypeSystem

    def __init__(
        self,
        writer: SqlWriter[Any],
        types: TypeSystem,
        capabilities: Capabilities | None = None,
        *,
        has_schemas: bool = True,
        shared_stages: SharedStages[Stage] | None = None,
    ) -> None:
        self.writer, self.types = writer, types
        self.db: Database = writer.db
        self.name, self.location = self.db.name, self.db.location
        self.capabilities = replace(capabilities or Capabilities(), runs_sql=True)
        self.shared_stages = shared_stages
        self.staging = Staging(writer)
        self._has_schemas = has_schemas
        self._locked: set[TableName] = set()
        self._has_run_sql = False

    def name_for(self, table: str | None, source: TableSource | None) -> TableName:
        name = super().name_for(table, source)
        if table or self._has_schemas or not (source and name.schema):
            return name
        # Dropping any other schema could send two tables of one name to the same place.
        is_default = name.schema == source.default_schema()
        return TableName(name.name) if is_default else super().name_for(None, None)

    def table(self, name: TableName) -> SqlTable:
        return SqlTable(self.writer, self.db.resolve(name))

    def check(self, table: TableName, options: LoadOptions, source: TableSource | None) -> None:
        if not isinstance(source, SqlSource) or source.db.location != self.location:
            return
        if source.table and source.db.resolve(source.table) == table:
            raise ConfigError(
                f"The source and the destination are both {table} in {self.name}. Give ",
                (Option("destination_table"), "."),
            )

    @contextmanager
    def session(self, action: str) -> Iterator[None]:
        try:
            with self.db.reporting(action), closing(self.db):
                yield
        finally:
            self._locked, self._has_run_sql = set(), False
            self.staging.drop()

    def prepare(self, table: TableName) -> None:
        self.writer.prepare_schema(table)

    def prepare_state(self, table: TableName, *, is_needed: bool = True) -> bool:
        state = State(self.writer, table)
        if not is_needed:
            return state.is_writable(self.types)
        state.prepare(self.types)
        return True

    def lock(self, tables: Sequence[TableName]) -> None:
        if missing := [table for table in tables if table not in self._locked]:
            self.writer.begin(missing)
            self._locked.update(missing)

    def run_sql(self, script: str) -> None:
        self._has_run_sql = True
        self.writer.run_script(script)

    def stage(self, table: TableName, rows: Rows) -> Stage:
        return self.staging.stage(table, rows)

    def publish(self, changes: Sequence[Change[Stage]]) -> None:
        # Other connections could not see what the user's SQL has made.
        may_share = self.shared_stages is not None and not self._has_run_sql
        parts = [SqlChange(SqlTable(self.writer, c.table), c, self.staging) for c in changes]
        for part in parts:
            self._alter_apart(part)
            part.stage(may_share)
        self.lock([change.table for change in changes])
        if any(change.is_durable for change in changes):
            self.writer.follow_log()
        for part in parts:
            part.check()
        with ExitStack() as creating:
            for part in parts:  # All before any row, since ALTER may commit.
                creating.enter_context(part.altering())
            for part in parts:
                part.apply()
            for part in parts:
                part.save_state()
            for guard in (guard for change in changes for guard in change.guards):
                guard()
        self.db.commit()
        self._locked.clear()

    def interrupt(self) -> None:
        self.db.interrupt()

    def _alter_apart(self, part: SqlChange) -> None:
        """Where ALTER would commit what the user's SQL did, that is undone and done again after."""
        plan = part.change.plan
        if self._has_run_sql and self.writer.ddl_commits and plan and plan.alters:
            self.db.execute("ROLLBACK")
            with part.altering():
                raise Conflict(f"{part.change.table} has its new columns.")
