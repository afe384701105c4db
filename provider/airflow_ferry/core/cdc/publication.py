"""The publication, which says whose changes the server sends."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from airflow_ferry.core.cdc.catalogue import SourceTable
from airflow_ferry.core.cdc.server import Server
from airflow_ferry.core.errors import ConfigError
from airflow_ferry.core.tables.names import TableName

MARK = "Kept by Ferry for the replication slot "


class Publication:
    """One that Ferry made for this slot follows the list of tables. Any other is never altered."""

    def __init__(self, server: Server, name: str, slot: str) -> None:
        self.server, self.name = server, name
        self._sql = server.quote(name)
        self._is_named = f"pubname = {server.literal(name)}"
        self._mark = server.literal(MARK + slot)

    @property
    def oid(self) -> int | None:
        return self._about("oid")

    def prepare(self, tables: Sequence[SourceTable]) -> None:
        names = [table.name for table in tables]
        if self.oid is None:
            create = f"CREATE PUBLICATION {self._sql} FOR TABLE {self._list(names)}"
            create += " WITH (publish_via_partition_root = true);"
            self._check_rights(tables, create, creates=True)
            self.server.execute(f"{create} COMMENT ON PUBLICATION {self._sql} IS {self._mark}")
        elif self._is_own():
            listed = self._listed()
            if added := [table for table in tables if table.name not in listed]:
                self._check_rights(added, self._adding(added), creates=False)
                self.server.execute(self._adding(added))
            if gone := [name for name in listed if name not in names]:
                self.server.execute(f"ALTER PUBLICATION {self._sql} DROP TABLE {self._list(gone)}")
        self._check(tables)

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
        if not self._about("pubinsert AND pubupdate AND pubdelete AND pubtruncate"):
            raise ConfigError(
                f"{what} leaves out some kinds of change."
                f" Run {alter} SET (publish = 'insert, update, delete, truncate');"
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
            if facts.get("rowfilter") or not set(wanted) <= set(facts.get("attnames", wanted)):
                raise ConfigError(
                    f"{what} leaves out rows or captured columns of {table.name}. Run"
                    f" {alter} DROP TABLE {self._list([table.name])}; {self._adding([table])}"
                )

    def _check_rights(self, tables: Sequence[SourceTable], statement: str, creates: bool) -> None:
        server = self.server
        instead = f"have an administrator run {statement} and pass publication={self.name!r}."
        for table in tables:
            [(owns, owner)] = server.execute(
                "SELECT pg_has_role(relowner, 'USAGE'), relowner::regrole::text"
                f" FROM pg_class WHERE oid = {table.oid}"
            )
            if not owns:
                raise ConfigError(
                    f"Only its owner may publish {table.name}."
                    f" Run GRANT {owner} TO {server.role}; or {instead}"
                )
        if creates and not server.value("has_database_privilege(current_database(), 'CREATE')"):
            database = server.quote(server.value("current_database()"))
            raise ConfigError(
                f"{server.role} may not create a publication."
                f" Run GRANT CREATE ON DATABASE {database} TO {server.role}; or {instead}"
            )

    def _listed(self) -> list[TableName]:
        rows = self.server.execute(f"""
            SELECT relname, nspname FROM pg_publication_rel
            JOIN pg_class c ON c.oid = prrelid JOIN pg_namespace n ON n.oid = relnamespace
            WHERE prpubid = {self.oid}""")
        return [TableName(*row) for row in rows]

    def _adding(self, tables: Sequence[SourceTable]) -> str:
        return f"ALTER PUBLICATION {self._sql} ADD TABLE {self._list(t.name for t in tables)};"

    def _list(self, names: Iterable[TableName]) -> str:
        return ", ".join(map(self.server.qualified, names))

    def _is_own(self) -> bool:
        return bool(self._about(f"obj_description(oid, 'pg_publication') = {self._mark}"))

    def _about(self, expression: str) -> int | None:
        select = f"SELECT {expression} FROM pg_publication p WHERE {self._is_named}"
        return next((value for (value,) in self.server.execute(select)), None)
