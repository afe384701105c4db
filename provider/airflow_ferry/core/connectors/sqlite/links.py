"""SQLite's foreign keys are switched off for the session, so that none cascades, and checked."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from itertools import groupby

from airflow_ferry.core.sql.database import Database
from airflow_ferry.core.sql.foreign_key import ForeignKey
from airflow_ferry.core.sql.links import Links, orphaned
from airflow_ferry.core.tables.names import TableName

_KEYS = """
    SELECT child.name, k.id, parent.name, k.on_delete, coalesce(k."to", part.name)
    FROM sqlite_master child, pragma_foreign_key_list(child.name) k
    JOIN sqlite_master parent ON parent.name = k."table" COLLATE NOCASE AND parent.type = 'table'
    LEFT JOIN pragma_table_info(k."table") part ON part.pk = k.seq + 1
    WHERE child.type = 'table' ORDER BY 1, 2, k.seq"""


class SqliteLinks(Links[Database]):
    def keys(self, tables: Collection[TableName]) -> list[ForeignKey]:
        found = []
        for (child, id_, parent, action), parts in groupby(self.db.execute(_KEYS), lambda r: r[:4]):
            is_passive = action in ("NO ACTION", "RESTRICT")  # Every load defers these.
            key = ForeignKey(
                name=str(id_),
                child=TableName(child),
                parent=TableName(parent),
                referred=tuple(part[4] for part in parts),
                lets_rows_return=is_passive,
                can_wait=is_passive,
                can_loosen=not self.db.session.in_transaction,  # In one, the switch does nothing.
            )
            if key.child in tables or key.parent in tables:
                found.append(key)
        return found

    def prepare(self) -> None:
        if self.db.loosened:
            self.db.execute("PRAGMA foreign_keys = OFF")

    def check(self, in_the_way: Sequence[ForeignKey]) -> None:
        for key in self.db.loosened:
            broken = f"pragma_foreign_key_check({self.db.dialect.literal(key.child.name)})"
            if self.db.first(f"SELECT 1 FROM {broken} WHERE fkid = {key.name}"):
                raise orphaned(key)
