"""An Airflow on loopback, in its own home, with the example DAGs and a local Treasure Data."""

import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from airflow_ferry.testing.treasure_data import TreasureDataServer
from tests.support.airflow import Airflow
from tests.support.programs import ROOT


@contextmanager
def example_airflow(home: Path, env: dict[str, str] | None = None) -> Iterator[Airflow]:
    """Yield an Airflow that is ready to `start`. Whatever `home` held is deleted."""
    shutil.rmtree(home, ignore_errors=True)
    settings = {
        "AIRFLOW__CORE__DAGS_FOLDER": str(ROOT / "dags"),
        "AIRFLOW__API_AUTH__JWT_SECRET": secrets.token_hex(64),
    }
    airflow = Airflow(home, {**settings, **(env or {})})
    for system in ("sqlite", "duckdb"):
        connection = {"conn_type": system, "host": str(home / f"flights.{system}")}
        airflow.add_connection(f"flights_{system}", connection)
    # Jobs take a few seconds, so that tasks defer as they would for the real service.
    with TreasureDataServer(job_seconds=3) as td:
        airflow.add_connection("treasure_data_default", td.connection())
        try:
            airflow.cli("db", "migrate")
            yield airflow
        finally:
            airflow.stop()
