"""Merges a CSV file into SQLite with ingestr, and masks a column. Needs `pip install ingestr`."""

import tempfile
from pathlib import Path

from airflow.sdk import DAG, task

from airflow_ferry.operators.ingestr import IngestrOperator

with DAG("ingestr_customers", schedule=None, tags=["ferry"]):

    @task
    def export() -> str:
        folder = Path(tempfile.mkdtemp(prefix="ferry-example-"))
        (folder / "customers.csv").write_text(
            "id,name,email\n1,Ada,ada@example.com\n2,Grace,grace@example.com\n"
        )
        return str(folder)

    export() >> IngestrOperator(
        task_id="load",
        source_uri="csv://{{ ti.xcom_pull('export') }}/customers.csv",
        destination_uri="sqlite:///{{ ti.xcom_pull('export') }}/warehouse.db",
        strategy="merge",
        primary_key="id",
        column_types={"id": "bigint"},
        masks={"email": "sha256"},
    )
