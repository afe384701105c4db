"""Many tables at one moment of DuckDB, whose file has no writer while it is open for reading."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack

from airflow_ferry.core.connectors.duckdb.database import DuckDbDatabase
from airflow_ferry.core.sql.snapshot import SqlSnapshot
from airflow_ferry.core.tables.names import TableName
from airflow_ferry.core.tables.patterns import Kind, Relation


class DuckDbSnapshot(SqlSnapshot):
    db: DuckDbDatabase

    def list_relations(self) -> Iterator[Relation]:
        own = "WHERE database_name = current_database() AND NOT internal"
        for name, schema, rows in self.db.execute(
            f"SELECT table_name, schema_name, estimated_size FROM duckdb_tables() {own}"
            f" UNION ALL SELECT view_name, schema_name, NULL FROM duckdb_views() {own}"
        ):
            yield Relation(
                TableName(name, schema),
                Kind.VIEW if rows is None else Kind.TABLE,
                is_visible=schema == "main",
                is_at_home=schema == "main",
                rows=rows or None,
            )

    def begin(self, tables: Sequence[TableName], readers: int) -> None:
        db = self.db
        with ExitStack() as opened:
            # Open for writing, it may have other writers in this process.
            count = 1 if db.is_both_ends else readers
            connections = [opened.enter_context(db.connection()) for _ in range(count)]
            for connection in connections:
                db.execute("BEGIN; SELECT count(*) FROM duckdb_tables()", connection)
            self.keep(opened)
        self.check_sources(tables)
        self.pool(connections)
