"""What is done only where the copy is in PostgreSQL too."""

from __future__ import annotations

from collections.abc import Iterable

from airflow_ferry.core.cdc.catalogue import SourceTable
from airflow_ferry.core.cdc.server import Server
from airflow_ferry.core.connectors.postgres import Postgres
from airflow_ferry.core.connectors.postgres.catalogue import oid_of
from airflow_ferry.core.sql.database import Database
from airflow_ferry.core.sql.staged import StagedRows
from airflow_ferry.core.sql.strategies import Target


def is_the_source(db: Database, server: Server) -> bool:
    """One database can have several addresses, such as its pooler's."""
    which = "SELECT current_database(), extract(epoch FROM pg_postmaster_start_time())"
    return isinstance(db, Postgres) and db.execute(which) == server.execute(which)


def prepare_staging(db: Database, server: Server, tables: Iterable[SourceTable]) -> None:
    """The log spells amounts in the source's locale."""
    natives = {column.native for table in tables for column in table.schema.columns}
    if isinstance(db, Postgres) and natives & {"money", "money[]"}:
        locale = server.value("current_setting('lc_monetary')")
        db.join_transaction()
        db.execute(f"SET LOCAL lc_monetary = {db.dialect.literal(locale)}")


def prepare_commit(db: Database) -> None:
    """Inside the transaction, since a pooler hands the session on."""
    if db.system != "postgres":
        return
    # Each stage is small beside its table, which should be reached through its index.
    db.execute("SET LOCAL random_page_cost = 1; SET LOCAL jit = off")
    # A commit that a crash could undo must not be confirmed to the source.
    if db.execute("SHOW synchronous_commit") == [("off",)]:
        db.execute("SET LOCAL synchronous_commit = local")


def can_upsert(target: Target, column_count: int) -> bool:
    """Whether the copy has nothing, such as a trigger, that tells an upsert from a merge."""
    db = target.db
    if not isinstance(db, Postgres):
        return False
    is_plain = f"""
        SELECT FROM pg_class c WHERE oid = {oid_of(db, target.table)}
            AND NOT (relhastriggers OR relhasrules OR relrowsecurity OR relhassubclass)
            AND (SELECT bool_and(indisprimary AND indimmediate) FROM pg_index
                WHERE indrelid = c.oid AND (indisunique OR indisexclusion))
            AND {column_count} = (SELECT count(*) FROM pg_attribute
                WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped)"""
    return bool(db.execute(f"SELECT EXISTS ({is_plain})")[0][0])


def upsert(rows: StagedRows, target: Target) -> None:
    """Visits each row once, where a merge does twice, and leaves no join to be planned."""
    db, others = target.db, [column for column in rows.columns if column not in rows.key]
    stored, staged = (db.dialect.name_list(others, of) for of in ("stored", "excluded"))
    db.execute(f"""
        INSERT INTO {target.sql} AS stored ({db.dialect.name_list(rows.columns)})
        OVERRIDING SYSTEM VALUE {rows.select}
        ON CONFLICT ({db.dialect.name_list(rows.key)})
        DO UPDATE SET ({db.dialect.name_list(others)}) = ROW({staged})
        WHERE ROW({stored})::record *<> ROW({staged})::record""")
