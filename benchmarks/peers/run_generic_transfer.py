"""Airflow's GenericTransfer on the first rows. It prints how long the copy alone took."""

import os
import sys
import time

source, destination, rows = sys.argv[1:]
os.environ |= {"AIRFLOW_CONN_SOURCE": source, "AIRFLOW_CONN_DESTINATION": destination}

from airflow.providers.common.sql.operators.generic_transfer import GenericTransfer  # noqa: E402

transfer = GenericTransfer(
    task_id="copy",
    source_conn_id="source",
    destination_conn_id="destination",
    sql=f"SELECT * FROM bench WHERE id <= {rows}",
    destination_table="bench",
    insert_args={"executemany": True, "commit_every": 10_000},
)
transfer.source_hook.get_first("SELECT 1")  # Its imports are not counted.
start, cpu_start = time.perf_counter(), time.process_time()
transfer.execute({})
print("copied in", time.perf_counter() - start, time.process_time() - cpu_start)
