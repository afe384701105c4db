"""Keeps a current copy of two PostgreSQL tables, without the customers' email addresses.

Needs the connections `shop`, with `wal_level = logical`, and `warehouse`. The first run makes a
replication slot, for which `shop` keeps its log while this DAG is paused: see docs/cdc.md.
"""

from datetime import timedelta

from airflow.sdk import DAG

from airflow_ferry.operators.cdc import CdcOperator

with DAG(
    "cdc_shop",
    schedule=timedelta(minutes=5),
    max_active_runs=1,
    params={"full_refresh": False},
    tags=["ferry"],
):
    CdcOperator(
        task_id="capture",
        source_conn_id="shop",
        tables=["public.customers", "public.orders"],
        exclude_columns={"public.customers": ["email"]},
        destination_conn_id="warehouse",
        destination_schema="live",  # A capture's copies are its own: no other load may write them.
        full_refresh="{{ params.full_refresh }}",
        retries=2,
    )
