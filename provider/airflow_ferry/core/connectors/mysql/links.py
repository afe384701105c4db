"""MySQL's foreign keys are switched off for the session, which takes no right, and then checked."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from itertools import groupby

from airflow_ferry.core.connectors.mysql import catalogue
from airflow_ferry.core.sql.database import Database
from airflow_ferry.core.sql.foreign_key import ForeignKey
from airflow_ferry.core.sql.links import Links, orphaned
from airflow_ferry.core.tables.names import TableName


class MySqlLinks(Links[Database]):
    def keys(self, tables: Collection[TableName]) -> list[ForeignKey]:
        return [key for key in _all_keys(self.db) if key.child in tables or key.parent in tables]

    def loosen(self, in_the_way: Sequence[ForeignKey]) -> None:
        if self.db.loosened:
            self.db.execute("SET foreign_key_checks = 0")

    def check(self, in_the_way: Sequence[ForeignKey]) -> None:
        """The reads lock, so as to see what others have committed since this transaction began."""
        db, quote, qualified = self.db, self.db.dialect.quote, self.db.dialect.qualified
        for key in db.loosened:
            pairs = list(zip(map(quote, key.columns), map(quote, key.referred), strict=True))
            refers = " AND ".join(f"child.{own} = parent.{its}" for own, its in pairs)
            is_whole = " AND ".join(f"child.{own} IS NOT NULL" for own, _ in pairs)
            if db.execute(
                f"SELECT 1 FROM {qualified(key.child)} child"
                f" LEFT JOIN {qualified(key.parent)} parent ON {refers}"
                f" WHERE {is_whole} AND parent.{pairs[0][1]} IS NULL LIMIT 1 LOCK IN SHARE MODE"
            ):
                raise orphaned(key)
        if db.loosened:
            db.execute("SET foreign_key_checks = 1")


def references(db: Database, table: TableName) -> list[catalogue.Reference]:
    """To find a table's, the server opens every table, so a sync first asks which have any."""
    if db.recall.is_on:
        parents = db.recall.once(references, lambda: {key.parent for key in _all_keys(db)})
        if table not in parents:
            return []
    return catalogue.references(db, table)


def _all_keys(db: Database) -> list[ForeignKey]:
    """Those that this user can see, in any database."""
    rows = db.execute("""
        SELECT table_name, table_schema, constraint_name, referenced_table_name,
            referenced_table_schema, ordinal_position, column_name, referenced_column_name
        FROM information_schema.key_column_usage WHERE referenced_table_name IS NOT NULL""")
    keys = []
    for (child, schema, name, *parent), parts in groupby(sorted(rows), lambda row: row[:5]):
        columns, referred = zip(*(part[6:] for part in parts), strict=True)
        key = ForeignKey(
            name=name,
            child=TableName(child, schema),
            parent=TableName(*parent),
            columns=columns,
            referred=referred,
        )
        keys.append(key)
    return keys
