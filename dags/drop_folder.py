"""Loads each CSV file that arrives in a folder into `dropped_orders` in `warehouse`, once.

The variable FERRY_DROP_FOLDER names the folder, which the triggerer and the workers must both see.
Up to 100 bad rows of a run go to `dropped_orders_rejects`.
"""

import os

from airflow.sdk import DAG, Asset, AssetWatcher

from airflow_ferry.operators.mover import DataMoverOperator
from airflow_ferry.triggers.files import NewFilesTrigger

FILES = f"csv://{os.environ.get('FERRY_DROP_FOLDER', '/data/drop')}/*.csv"

order_files = Asset(
    "order_files",
    watchers=[AssetWatcher("new_files", NewFilesTrigger(uri=FILES, poll_interval=30))],
)

with DAG("drop_folder", schedule=order_files, max_active_runs=1, tags=["ferry"]):
    orders = DataMoverOperator(
        task_id="orders",
        source_uri=FILES,
        destination_conn_id="warehouse",
        destination_table="dropped_orders",
        strategy="append",
        new_files_only=True,
        filename_column="source_file",
        max_bad_rows=100,
        retries=3,
    )
