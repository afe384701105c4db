"""What is done only where the copy is in PostgreSQL too."""

from __future__ import annotations

from collections.abc import Iterable

from airflow_ferry.core.cdc.catalogue import SourceTable
from airflow_ferry.core.cdc.server import Server
from airflow_ferry.core.connectors.postgres import Postgres
from airflow_ferry.core.connectors.postgres.catalogue import oid_of
from airflow_ferry.core.tables.sql.database import Database
from airflow_ferry.core.tables.sql.staged import StagedRows
from airflow_ferry.core.tables.sql.strategies import Target


def prepare_session(db: Database, server: Server, tables: Iterable[SourceTable]) -> None:
    # Each stage is small beside its table, which should be reached through its index.
    # A rough ANALYZE is enough for that, and a full one takes longer than applying the stage.
    db.execute("SET random_page_cost = 1; SET jit = off; SET default_statistics_target = 3")
    # A commit that a crash could undo must not be confirmed to the source.
    if db.execute("SHOW synchronous_commit") == [("off",)]:
        db.execute("SET synchronous_commit = local")
    natives = {column.native for table in tables for column in table.schema.columns}
    if natives & {"money", "money[]"}:  # The log spells amounts in the source's locale.
        locale = server.value("current_setting('lc_monetary')")
        db.execute(f"SET lc_monetary = {db.literal(locale)}")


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
    stored, staged = (db.name_list(others, of) for of in ("stored", "excluded"))
    db.execute(f"""
        INSERT INTO {target.sql} AS stored ({db.name_list(rows.columns)})
        OVERRIDING SYSTEM VALUE {rows.select}
        ON CONFLICT ({db.name_list(rows.key)})
        DO UPDATE SET ({db.name_list(others)}) = ROW({staged})
        WHERE ROW({stored})::record *<> ROW({staged})::record""")
