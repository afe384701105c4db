"""PostgreSQL's foreign keys are deferred, or else dropped and added again in the transaction.

Only a superuser could switch their triggers off, and nothing would check the rows afterwards.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import psycopg

from airflow_ferry.core.connectors.postgres.database import PostgresDatabase
from airflow_ferry.core.sql.foreign_key import ForeignKey
from airflow_ferry.core.sql.links import Links, orphaned
from airflow_ferry.core.tables.names import TableName

_NAMES = """ARRAY(
    SELECT ARRAY[relname, nspname]::text[]
    FROM unnest(ARRAY[{0}, coalesce(pg_partition_root({0}), {0})]) WITH ORDINALITY own(oid, place)
    JOIN pg_class c USING (oid) JOIN pg_namespace n ON n.oid = relnamespace ORDER BY place)"""
_KEYS = f"""
    SELECT conname, {_NAMES.format("conrelid")}, {_NAMES.format("confrelid")},
        ARRAY(SELECT attname::text FROM pg_attribute
            WHERE attrelid = confrelid AND attnum = ANY(confkey) ORDER BY attnum),
        confdeltype = 'a', condeferrable, convalidated, (
            SELECT pg_has_role(relowner, 'USAGE') AND has_schema_privilege(relnamespace, 'USAGE')
            FROM pg_class WHERE oid = conrelid)
            AND has_table_privilege(confrelid, 'REFERENCES')
            AND NOT EXISTS (SELECT FROM pg_inherits WHERE inhrelid = conrelid
                AND inhparent = confrelid AND pg_partition_root(conrelid) IS NULL),
        pg_get_constraintdef(k.oid), obj_description(k.oid, 'pg_constraint')
    FROM pg_constraint k WHERE contype = 'f' AND conparentid = 0 ORDER BY conrelid, conname"""


@dataclass(frozen=True, kw_only=True)
class _Key(ForeignKey):
    holder: TableName
    """The child, or the partition of it that has the key."""
    definition: str
    comment: str | None


class PostgresLinks(Links[PostgresDatabase]):
    def keys(self, tables: Collection[TableName]) -> list[ForeignKey]:
        def member(names: Sequence[Sequence[str]]) -> TableName:
            own, whole = (TableName(*name) for name in names)
            return own if own in tables else whole

        found: list[ForeignKey] = []
        for name, children, parents, referred, *rest in self.db.execute(_KEYS):
            has_no_action, is_deferrable, is_valid, is_own, definition, comment = rest
            child, parent = member(children), member(parents)
            if child in tables or parent in tables:
                key = _Key(
                    name=name,
                    child=child,
                    parent=parent,
                    referred=tuple(referred),
                    lets_rows_return=has_no_action,
                    can_wait=has_no_action and is_deferrable,
                    # Added again as NOT VALID, it would let another table's rows lose their parent.
                    can_loosen=is_own and (is_valid or child in tables),
                    holder=TableName(*children[0]),
                    definition=definition,
                    comment=comment,
                )
                found.append(key)
        return found

    def to_loosen(
        self, in_the_way: Sequence[ForeignKey], keys: Sequence[ForeignKey]
    ) -> Sequence[ForeignKey]:
        return [key for key in in_the_way if key.can_loosen and not key.can_wait]

    def loosen(self, in_the_way: Sequence[ForeignKey]) -> None:
        db = self.db
        for key in self._loosened:
            db.execute(f"{self._altering(key)} DROP CONSTRAINT {db.dialect.quote(key.name)}")
        if in_the_way:
            db.execute("SET CONSTRAINTS ALL DEFERRED")

    def check(self, in_the_way: Sequence[ForeignKey]) -> None:
        if in_the_way:  # A table whose checks are pending could not be altered.
            self.db.execute("SET CONSTRAINTS ALL IMMEDIATE")

    def restore(self) -> None:
        db, dialect = self.db, self.db.dialect
        for key in self._loosened:
            name = dialect.quote(key.name)
            try:
                db.execute(f"{self._altering(key)} ADD CONSTRAINT {name} {key.definition}")
            except psycopg.errors.ForeignKeyViolation:
                raise orphaned(key) from None
            if key.comment is not None:
                what = f"CONSTRAINT {name} ON {dialect.qualified(key.holder)}"
                db.execute(f"COMMENT ON {what} IS {dialect.literal(key.comment)}")

    @property
    def _loosened(self) -> list[_Key]:
        return [key for key in self.db.loosened if isinstance(key, _Key)]

    def _altering(self, key: _Key) -> str:
        return f"ALTER TABLE {self.db.dialect.qualified(key.holder)}"
