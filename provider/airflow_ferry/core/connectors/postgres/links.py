"""PostgreSQL's foreign keys are deferred, or else dropped and added again in the transaction.

Only a superuser could switch their triggers off, and nothing would check the rows afterwards. For
a role that can do neither, a parent is deleted only once its children have been loaded.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from uuid import uuid4

import psycopg

from airflow_ferry.core.connectors.postgres.database import PostgresDatabase
from airflow_ferry.core.sql.foreign_key import ForeignKey
from airflow_ferry.core.sql.links import Links, orphaned
from airflow_ferry.core.tables.names import TableName

_NAMES = """ARRAY(
    SELECT ARRAY[relname, nspname]::text[]
    FROM unnest(ARRAY[{0}, coalesce(pg_partition_root({0}), {0})]) WITH ORDINALITY own(oid, place)
    JOIN pg_class c USING (oid) JOIN pg_namespace n ON n.oid = relnamespace ORDER BY place)"""
_COLUMNS = """ARRAY(
    SELECT attname::text FROM pg_attribute WHERE attrelid = {0} AND attnum = ANY({1})
    ORDER BY array_position({1}, attnum))"""
_KEYS = f"""
    SELECT conname, {_NAMES.format("conrelid")}, {_NAMES.format("confrelid")},
        {_COLUMNS.format("conrelid", "conkey")}, {_COLUMNS.format("confrelid", "confkey")},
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
    def __init__(self, db: PostgresDatabase) -> None:
        super().__init__(db)
        self._in_force: list[ForeignKey] = []
        self._last_deletes: dict[TableName, list[str]] = {}

    def keys(self, tables: Collection[TableName]) -> list[ForeignKey]:
        def member(names: Sequence[Sequence[str]]) -> TableName:
            own, whole = (TableName(*name) for name in names)
            return own if own in tables else whole

        found: list[ForeignKey] = []
        for name, children, parents, columns, referred, *rest in self.db.execute(_KEYS):
            has_no_action, is_deferrable, is_valid, is_own, definition, comment = rest
            child, parent = member(children), member(parents)
            if child in tables or parent in tables:
                key = _Key(
                    name=name,
                    child=child,
                    parent=parent,
                    columns=tuple(columns),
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
        self._in_force = [key for key in in_the_way if not (key.can_loosen or key.can_wait)]
        self._last_deletes = {}
        for key in self._loosened:
            db.execute(f"{self._altering(key)} DROP CONSTRAINT {db.dialect.quote(key.name)}")
        if in_the_way:
            db.execute("SET CONSTRAINTS ALL DEFERRED")

    def hold_back(self, table: TableName, where: str = "", staying: str = "") -> str:
        """Put off the deletion of the rows that still have children, until those are loaded.

        Returns the condition for these rows, which is empty if every key gives way.

        :param where: the rows to delete.
        :param staying: a query for rows that come back at once.
        """
        dialect, held = self.db.dialect, []
        target = dialect.qualified(table)

        def equal(rows: str, columns: Sequence[str], key: ForeignKey) -> str:
            pairs = zip(map(dialect.quote, columns), map(dialect.quote, key.referred), strict=True)
            same = " AND ".join(f"ferry_other.{its} = {target}.{own}" for its, own in pairs)
            return f"EXISTS (SELECT FROM {rows} ferry_other WHERE {same})"

        for key in (key for key in self._in_force if key.parent == table):
            conditions = [where or "true", equal(dialect.qualified(key.child), key.columns, key)]
            conditions += [f"NOT {equal(f'({staying})', key.referred, key)}"] * bool(staying)
            name, columns = (
                f"_ferry_held_{uuid4().hex}",
                ", ".join(map(dialect.quote, key.referred)),
            )
            self.db.execute(
                f"CREATE TEMPORARY TABLE {name} ON COMMIT DROP AS SELECT {columns} FROM {target}"
                f" WHERE ({') AND ('.join(conditions)}); ANALYZE {name}"
            )
            held.append(equal(name, key.referred, key))
        if held:
            self._last_deletes.setdefault(table, []).extend(held)
        return " OR ".join(held)

    def check(self, in_the_way: Sequence[ForeignKey]) -> None:
        deletes = [
            f"gone_{number} AS (DELETE FROM {self.db.dialect.qualified(table)}"
            f" WHERE {' OR '.join(held)})"
            for number, (table, held) in enumerate(self._last_deletes.items())
        ]
        self._in_force, self._last_deletes = [], {}
        if deletes:  # In one statement, since they may refer to each other.
            self.db.execute(f"WITH {', '.join(deletes)} SELECT")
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
