"""Schedules a DAG on a table that Ferry loads."""

from __future__ import annotations

from airflow.sdk import Asset

from airflow_ferry.core.tables.names import TableName
from airflow_ferry.reporting.datasets import escape


def table_asset(conn_id: str, table: str) -> Asset:
    """Stands for a destination table, as in `schedule=table_asset("warehouse", "public.orders")`.

    It looks nothing up. Each load of that table through that connection gives it an event.
    """
    return Asset(f"ferry:{escape(conn_id)}/{escape(str(TableName.parse(table)))}")
