"""Gives a destination column the new type of its source, when all its rows are being replaced."""

from __future__ import annotations

from dataclasses import replace

from airflow_ferry.core.tables.names import TableName
from airflow_ferry.core.tables.schema import Column
from airflow_ferry.core.tables.sql.database import Database
from airflow_ferry.core.values.types import TEXT


def can_retype(db: Database, column: Column, *, is_key: bool) -> bool:
    """Otherwise the column is at most widened, and each value must fit it as in any load."""
    if db.system in ("sqlite", "duckdb"):
        return not is_key
    # Where ALTER commits by itself, readers see the old rows in the new type.
    return db.system == "postgres" or (db.system == "mysql" and column.type == TEXT)


def retype(db: Database, table: TableName, column: Column) -> None:
    name, target = db.quote(column.name), db.qualified(table)
    if db.system == "postgres":
        db.execute(f"DELETE FROM {target}")
        db.widen(table, replace(column, native="text"))  # Every type has a cast to and from text.
        db.widen(table, column)
    elif db.system == "duckdb":
        db.execute(f"ALTER TABLE {target} ALTER {name} TYPE {column.native} USING NULL")
    elif db.system == "sqlite":
        db.execute(f"ALTER TABLE {target} DROP {name}")
        db.add_column(table, column)
    else:
        db.widen(table, column)
