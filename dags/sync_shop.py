"""Mirrors a whole database every night, as it was at one moment, without its email addresses.

Needs the connections `shop`, which has a table `customers`, and `warehouse`. See docs/sync.md.
"""

from airflow.sdk import DAG

from airflow_ferry.operators.sync import DatabaseSyncOperator

with DAG(
    "sync_shop",
    schedule="@daily",
    max_active_runs=1,
    params={"dry_run": False},
    tags=["ferry"],
):
    DatabaseSyncOperator(
        task_id="sync",
        source_conn_id="shop",
        destination_conn_id="warehouse",
        destination_schema="raw",
        exclude_tables=["*_tmp"],
        strategy="mirror",
        overrides={"customers": {"exclude_columns": ["email"]}},
        dry_run="{{ params.dry_run }}",
        retries=2,
    )
