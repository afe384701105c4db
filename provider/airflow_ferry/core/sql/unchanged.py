"""Gives staged changes the values that their log left out, because they had not changed."""

from __future__ import annotations

from collections.abc import Collection

from airflow_ferry.core.sql.dialect import ROW
from airflow_ferry.core.sql.staged import StagedRows
from airflow_ferry.core.sql.table import SqlTable
from airflow_ferry.core.tables.names import TableName
from airflow_ferry.core.tables.refusals import MissingRow
from airflow_ferry.core.tables.strategies import ApplyChanges


def fetch_unchanged(rows: StagedRows, table: SqlTable, places: Collection[int]) -> None:
    db, quote, stage = table.db, table.db.dialect.quote, rows.stage
    stored, lacks = f"{table.sql} {ROW}", f"{stage.sql}.{quote(ApplyChanges.UNCHANGED)}"
    is_origin = " AND ".join(
        f"{ROW}.{quote(column.name)} = {stage.sql}.{quote(ApplyChanges.origin(number))}"
        for number, column in enumerate(rows.key)
    )
    if db.first(
        f"SELECT 1 FROM {stage.sql} WHERE {lacks} IS NOT NULL"
        f" AND NOT EXISTS (SELECT 1 FROM {stored} WHERE {is_origin})"
    ):
        raise MissingRow(table.name)
    # A temporary table is not in the target's schema.
    is_beside = stage.sql == db.dialect.qualified(stage.name)
    name = stage.name if is_beside else TableName(stage.name.name)
    for place in sorted(places):
        on = f"{is_origin} AND {lacks} LIKE '%,{place},%'"
        table.writer.update(name, [rows.columns[place]], stored, on)
