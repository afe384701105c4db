"""Gives a destination column the new type of its source, when all its rows are being replaced."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from airflow_ferry.core.sql.database import Database
from airflow_ferry.core.tables.names import TableName
from airflow_ferry.core.tables.schema import Column, Schema
from airflow_ferry.core.values.types import TEXT


def can_retype(db: Database, column: Column) -> bool:
    """Otherwise the column is at most widened, and each value must fit it as in any load."""
    if db.system == "mysql":  # Its ALTER commits, so readers see the old rows in the new type.
        return bool(column.type == TEXT)
    return db.system in ("postgres", "sqlite", "duckdb")


def needs_new_table(db: Database, existing: Schema, retyped: Iterable[Column]) -> bool:
    """The embedded databases cannot alter a key."""
    is_key = any(column.name in existing.primary_key for column in retyped)
    return is_key and db.system in ("sqlite", "duckdb")


def retype(db: Database, table: TableName, column: Column, *, keeps_rows: bool) -> None:
    name, target = db.dialect.quote(column.name), db.dialect.qualified(table)
    if db.system == "postgres":
        db.execute(f"UPDATE {target} SET {name} = NULL" if keeps_rows else f"DELETE FROM {target}")
        db.widen(table, replace(column, native="text"))  # Every type has a cast to and from text.
        db.widen(table, column)
    elif db.system == "duckdb":
        db.execute(f"ALTER TABLE {target} ALTER {name} TYPE {column.native} USING NULL")
    elif db.system == "sqlite":
        db.execute(f"ALTER TABLE {target} DROP {name}")
        db.add_column(table, column)
    else:
        db.widen(table, column)
