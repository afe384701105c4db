"""The publication, which says whose changes the server sends."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Sequence

from airflow_ferry.core.connectors.postgres.log.catalogue import (
    HAS_VIRTUAL_COLUMN,
    SourceTable,
    family,
)
from airflow_ferry.core.connectors.postgres.log.server import Server
from airflow_ferry.core.errors import ConfigError, Message, Option
from airflow_ferry.core.tables.names import TableName

log = logging.getLogger(__name__)

MARK = "Kept by Ferry for the replication slot "
# Without it, PostgreSQL 18 refuses the updates of a table whose identity has such a column.
_GENERATED = "publish_generated_columns = stored"
# PostgreSQL refuses the updates and deletes of such a table or partition while it is published.
_IS_UNFIT = f"""c.relkind = 'r' AND CASE c.relreplident
    WHEN 'n' THEN true WHEN 'f' THEN {HAS_VIRTUAL_COLUMN}
    ELSE NOT EXISTS (SELECT FROM pg_index WHERE indrelid = c.oid AND indimmediate AND indisvalid
        AND CASE c.relreplident WHEN 'i' THEN indisreplident ELSE indisprimary END) END"""


class Publication:
    """One that Ferry made for this slot follows the list of tables. Any other is never altered."""

    def __init__(self, server: Server, name: str, slot: str) -> None:
        self.server, self.name = server, name
        self._sql = server.dialect.quote(name)
        self._is_named = f"pubname = {server.dialect.literal(name)}"
        self._mark = server.dialect.literal(MARK + slot)

    @property
    def oid(self) -> int | None:
        return self._about("oid")

    def prepare(self, tables: Sequence[SourceTable]) -> None:
        names = [table.name for table in tables]
        if self.oid is None:
            create = self._creating(self.name, tables)
            self._check_rights(tables, create, creates=True)
            self.server.execute(f"{create} COMMENT ON PUBLICATION {self._sql} IS {self._mark}")
        elif self._is_own():
            listed = self._listed()
            if added := [table for table in tables if table.name not in listed]:
                self._check_rights(added, self._adding(added), creates=False)
                self.server.execute(self._adding(added))
            if gone := [name for name in listed if name not in names]:
                self.server.execute(self._dropping(gone))
        self._check(tables)

    def spare_the_application(self) -> None:
        """Where a migration has left Ferry's own publication in the way of writes, give way."""
        if not self._is_own():
            return
        if self._lacks_generated():
            self.server.execute(f"ALTER PUBLICATION {self._sql} SET ({_GENERATED})")
        is_unfit = f"EXISTS (SELECT FROM pg_class c WHERE {family('prrelid')} AND {_IS_UNFIT})"
        for name in self._listed(is_unfit):
            log.warning("Unpublishing %s, since PostgreSQL was refusing its updates.", name)
            self.server.execute(self._dropping([name]))

    def membership(self, table: SourceTable) -> str:
        """Changes if the table may have gone unpublished for a while."""
        entry = (
            f"SELECT oid FROM pg_publication_rel WHERE prpubid = p.oid AND prrelid = {table.oid}"
        )
        # Without an entry of its own, it can also be made unlogged or leave a published schema.
        # A schema's entry is found in pg_depend, since its catalogue came with PostgreSQL 15.
        standing = f"""
            SELECT concat_ws(' ', relfilenode,
                ARRAY(SELECT d.xmin FROM pg_depend d WHERE (classid, objid, refobjid)
                    = (c.tableoid, c.oid, relnamespace)),
                ARRAY(SELECT objid FROM pg_depend WHERE refobjid IN (p.oid, relnamespace)
                    AND classid = to_regclass('pg_publication_namespace')
                    GROUP BY objid HAVING count(*) = 2))
            FROM pg_class c WHERE c.oid = {table.oid}"""
        return str(self._about(f"concat(xmin, ' ', coalesce(({entry})::text, ({standing})))"))

    def drop(self) -> bool:
        """Drop it if it is Ferry's own, and return whether it was."""
        if is_own := self._is_own():
            self.server.execute(f"DROP PUBLICATION {self._sql}")
        return is_own

    def _check(self, tables: Sequence[SourceTable]) -> None:
        alter, what = f"ALTER PUBLICATION {self._sql}", f"The publication {self.name!r}"
        if self._lacks_generated() and any(map(self._needs_generated, tables)):
            raise ConfigError(
                f"{what} leaves out generated columns. Run {alter} SET ({_GENERATED});"
            )
        if any(table.is_partitioned for table in tables) and not self._about("pubviaroot"):
            raise ConfigError(
                f"{what} sends changes under the names of partitions."
                f" Run {alter} SET (publish_via_partition_root = true);"
            )
        # As JSON, because filters and column lists came with PostgreSQL 15.
        rows = self.server.execute(f"""
            SELECT tablename, schemaname, to_jsonb(t) FROM pg_publication_tables t
            WHERE {self._is_named}""")
        published = {TableName(name, schema): facts for name, schema, facts in rows}
        for table in tables:
            if table.name not in published:
                raise ConfigError(
                    f"{what} does not send {table.name} under that name. Run"
                    f" {self._adding([table])} or, if it is a partition, capture its parent alone."
                )
            facts, wanted = published[table.name], table.schema.names
            is_partial = not set(wanted) <= set(facts.get("attnames", wanted))
            # Ferry's own lists no columns, so it lacks one only if that has just been dropped.
            if facts.get("rowfilter") or (is_partial and not self._is_own()):
                raise ConfigError(
                    f"{what} leaves out rows or captured columns of {table.name}. Run"
                    f" {self._dropping([table.name])} {self._adding([table])}"
                )
        if not self._about("pubinsert AND pubupdate AND pubdelete AND pubtruncate"):
            remedy: Message = f"{alter} SET (publish = 'insert, update, delete, truncate');"
            # Its other tables may have no identity, and their updates would then be refused.
            if len(published) > len(tables) or self._about("puballtables"):
                other = f"{self.name[:59]}_all"
                remedy = self._creating(other, tables), _passing(other)
            raise ConfigError(f"{what} leaves out some kinds of change. Run ", remedy)

    def _lacks_generated(self) -> bool:
        return self.server.logs_generated_columns and not self._about("pubgencols = 's'")

    def _needs_generated(self, table: SourceTable) -> bool:
        """For a captured column, or for an identity that is made of all columns."""
        is_full = (
            f"EXISTS (SELECT FROM pg_class c WHERE {family(table.oid)} AND relreplident = 'f')"
        )
        is_captured = any(column.generated for column in table.schema.columns)
        has_any = any(column.generated for column in table.whole.columns)
        return bool(is_captured or (has_any and self.server.value(is_full)))

    def _check_rights(self, tables: Sequence[SourceTable], statement: str, creates: bool) -> None:
        server = self.server
        instead = f"have an administrator run {statement}", _passing(self.name)
        for table in tables:
            [(owns, owner)] = server.execute(
                "SELECT pg_has_role(relowner, 'USAGE'), relowner::regrole::text"
                f" FROM pg_class WHERE oid = {table.oid}"
            )
            if not owns:
                raise ConfigError(
                    f"Only its owner may publish {table.name}."
                    f" Run GRANT {owner} TO {server.role}; or ",
                    instead,
                )
        if creates and not server.value("has_database_privilege(current_database(), 'CREATE')"):
            database = server.dialect.quote(server.value("current_database()"))
            raise ConfigError(
                f"{server.role} may not create a publication."
                f" Run GRANT CREATE ON DATABASE {database} TO {server.role}; or ",
                instead,
            )

    def _listed(self, where: str = "true") -> list[TableName]:
        rows = self.server.execute(f"""
            SELECT relname, nspname FROM pg_publication_rel
            JOIN pg_class c ON c.oid = prrelid JOIN pg_namespace n ON n.oid = relnamespace
            WHERE prpubid = {self.oid} AND {where}""")
        return [TableName(*row) for row in rows]

    def _creating(self, name: str, tables: Sequence[SourceTable]) -> str:
        options = "publish_via_partition_root = true"
        if self.server.logs_generated_columns:
            options += f", {_GENERATED}"
        listed = self._list(table.name for table in tables)
        quoted = self.server.dialect.quote(name)
        return f"CREATE PUBLICATION {quoted} FOR TABLE {listed} WITH ({options});"

    def _dropping(self, names: Iterable[TableName]) -> str:
        return f"ALTER PUBLICATION {self._sql} DROP TABLE {self._list(names)};"

    def _adding(self, tables: Sequence[SourceTable]) -> str:
        return f"ALTER PUBLICATION {self._sql} ADD TABLE {self._list(t.name for t in tables)};"

    def _list(self, names: Iterable[TableName]) -> str:
        """Without their heirs, which may have no identity. Partitions still come along."""
        return ", ".join(f"ONLY {self.server.dialect.qualified(name)}" for name in names)

    def _is_own(self) -> bool:
        return bool(self._about(f"obj_description(oid, 'pg_publication') = {self._mark}"))

    def _about(self, expression: str) -> int | None:
        select = f"SELECT {expression} FROM pg_publication p WHERE {self._is_named}"
        return next((value for (value,) in self.server.execute(select)), None)


def _passing(name: str) -> Message:
    return " and pass ", Option("publication", name), "."
