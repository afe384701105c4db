"""Makes an Airflow DAG of each request in specs/. Their jobs are in the package jobs/."""

from pathlib import Path

from airflow_ferry.dag_factory import load_requests

load_requests(Path(__file__).parent / "specs", tags=["ferry", "example"])
