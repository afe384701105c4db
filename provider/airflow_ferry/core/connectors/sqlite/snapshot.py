"""Many tables at one moment of SQLite: one transaction, since none can be shared."""

from __future__ import annotations

import sqlite3
from collections.abc import Iterator, Sequence

from airflow_ferry.core.sql.snapshot import SqlSnapshot
from airflow_ferry.core.tables.names import TableName
from airflow_ferry.core.tables.patterns import Kind, Relation

_KINDS = {"view": Kind.VIEW, "shadow": Kind.INTERNAL}


class SqliteSnapshot(SqlSnapshot):
    def list_relations(self) -> Iterator[Relation]:
        # Only the pragma tells the tables in which a virtual one keeps its rows.
        has_pragma = sqlite3.sqlite_version_info >= (3, 37)
        listed = (
            "pragma_table_list WHERE schema = 'main'" if has_pragma else "sqlite_master WHERE 1"
        )
        for name, type_ in self.db.execute(
            f"SELECT name, type FROM {listed} AND type NOT IN ('index', 'trigger')"
            " AND name NOT GLOB 'sqlite_*'"
        ):
            yield Relation(TableName(name, "main"), _KINDS.get(type_, Kind.TABLE))

    def begin(self, tables: Sequence[TableName], readers: int) -> None:
        self.db.execute("BEGIN")
        self.db.execute("SELECT count(*) FROM sqlite_master")  # The first read fixes the moment.
        self.check_sources(tables)
        self.pool([self.db.session])
