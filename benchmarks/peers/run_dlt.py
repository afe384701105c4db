"""dlt, with the fastest settings found for each path. It runs in the peers' own environment."""

import os
import sys

source, table, destination, strategy = sys.argv[1:]
to_postgres = destination.startswith("postgresql")
# Parquet reaches PostgreSQL through ADBC, but MariaDB's rows go as CSV.
as_csv = to_postgres and source.startswith("mysql")
os.environ |= {
    "LOAD__WORKERS": "2",
    "DATA_WRITER__FILE_MAX_ITEMS": "100000" if as_csv else "250000",
    "DATA_WRITER__DISABLE_COMPRESSION": "true",
}

import dlt  # noqa: E402

if source.startswith("csv"):
    from pyarrow import csv

    options = (
        csv.ReadOptions(block_size=32 << 20),
        None,
        csv.ConvertOptions(strings_can_be_null=True),
    )
    rows = dlt.resource(iter(csv.open_csv(source.removeprefix("csv://"), *options)), name="bench")
else:
    from dlt.sources.sql_database import sql_table

    rows = sql_table(
        credentials=source.replace("mysql:", "mysql+pymysql:").replace(
            "postgresql:", "postgresql+psycopg2:"
        ),
        table=table,
        backend="connectorx",
        backend_kwargs={"return_type": "arrow_stream", "conn": source},
        chunk_size=100_000,
        reflection_level="full" if to_postgres and not as_csv else "full_with_precision",
    )
    if to_postgres and not as_csv:
        rows.apply_hints(columns={"doc": {"data_type": "text"}})

path = destination.partition("://")[2]
if to_postgres:
    target = dlt.destinations.postgres(destination)
elif destination.startswith("duckdb"):
    target = dlt.destinations.duckdb(path[1:])
else:
    target = dlt.destinations.filesystem(os.path.dirname(path))  # noqa: PTH120
# Its state stays in this trial's folder, or one trial would resume another's.
dlt.pipeline("ferry_peer", pipelines_dir="state", destination=target, dataset_name="public").run(
    rows,
    table_name="bench",
    write_disposition=strategy,
    primary_key="id" if strategy == "merge" else None,
    loader_file_format="csv" if as_csv else "parquet",
)
