"""dlt, from PostgreSQL into a lake table. It runs in the peers' own environment."""

import os
import signal
import sys

source, table, folder, table_format, strategy, most_seconds = sys.argv[1:]
os.environ |= {"LOAD__WORKERS": "2", "DATA_WRITER__FILE_MAX_ITEMS": "250000"}


def give_up(*_):
    print("UNFINISHED", flush=True)
    os._exit(0)


signal.signal(signal.SIGALRM, give_up)
signal.alarm(int(most_seconds))

import dlt  # noqa: E402
from dlt.sources.sql_database import sql_table  # noqa: E402

rows = sql_table(
    credentials=source.replace("postgresql:", "postgresql+psycopg2:"),
    table=table,
    backend="connectorx",
    backend_kwargs={"return_type": "arrow_stream", "conn": source},
    chunk_size=100_000,
    reflection_level="full_with_precision",
)
target = dlt.destinations.filesystem(folder)
dlt.pipeline("ferry_peer", pipelines_dir="state", destination=target, dataset_name="default").run(
    rows,
    table_name="bench",
    write_disposition={"disposition": "merge", "strategy": "upsert"}
    if strategy == "merge"
    else strategy,
    primary_key="id",
    loader_file_format="parquet",
    table_format=table_format,
)
