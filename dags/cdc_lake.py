"""Keeps a current copy of a PostgreSQL table as a Delta table, which any lake engine can query.

Needs the extra `delta`, and two connections: `shop`, with `wal_level = logical`, and `lake`, of
the type `ingestr` with a URI such as `delta:///data/lake`. With an Iceberg connection there, the
copy is an Iceberg table. The first run makes a replication slot, for which `shop` keeps its log
while this DAG is paused: see docs/cdc.md.
"""

from datetime import timedelta

from airflow.sdk import DAG

from airflow_ferry.operators.cdc import CdcOperator

with DAG("cdc_lake", schedule=timedelta(minutes=15), max_active_runs=1, tags=["ferry"]):
    CdcOperator(
        task_id="capture",
        source_conn_id="shop",
        tables=["public.orders"],
        destination_conn_id="lake",
        destination_schema="live",
        retries=2,
    )
