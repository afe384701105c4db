"""Schedules a DAG on a table that Ferry loads."""

from __future__ import annotations

from airflow.sdk import AssetAlias

from airflow_ferry.core.tables.names import TableName
from airflow_ferry.reporting.datasets import escape


def table_asset(conn_id: str, table: str) -> AssetAlias:
    """Stands for a destination table, as in `schedule=table_asset("warehouse", "public.orders")`.

    It looks nothing up. Each load of that table points it at the asset with the table's real URI.
    """
    return AssetAlias(f"ferry:{escape(conn_id)}/{escape(str(TableName.parse(table)))}")
