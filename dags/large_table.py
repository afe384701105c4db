"""Replaces `orders` in the connection `warehouse` with that of `shop`, in ranges.

Each connection is PostgreSQL, MySQL or MariaDB. The ranges spread over however many workers there
are, and one whose worker dies is retried alone.
"""

from datetime import timedelta

from airflow.sdk import DAG

from airflow_ferry.operators.ranges import copy_in_ranges

with DAG("large_table", schedule=None, max_active_runs=1, tags=["ferry"]):
    copy_in_ranges(
        "orders",
        source_conn_id="shop",
        table="orders",
        destination_conn_id="warehouse",
        strategy="replace",
        split_key="id",
        ranges=4,
        retries=3,
        retry_delay=timedelta(seconds=5),
    )
