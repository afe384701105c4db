"""The advisory locks by which loads take turns."""

from __future__ import annotations

from airflow_ferry.core.tables.names import TableName, digest


def lock_key(table: TableName) -> int:
    """With an empty name, it is the lock for making the schema, or a type in it."""
    return int(digest("ferry", table.schema, table.name, length=15), 16)
