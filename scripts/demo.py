"""Runs dags/flights.py on a real scheduler and triggerer, and prints what it did."""

import sys
from pathlib import Path

import duckdb

from scripts.local_airflow import example_airflow
from tests.support.airflow import DagRun
from tests.support.programs import ROOT, wait_until

MOVES = ("csv_to_sqlite", "sqlite_to_duckdb", "duckdb_to_td", "td_to_duckdb")


def follow(run: DagRun) -> bool:
    """Print each task's changes of state, and return whether the run succeeded."""
    shown: dict[str, str] = {}

    def has_ended() -> bool:
        ended = run.api("GET")["state"] in ("success", "failed")
        for task, state in run.states().items():
            if state in ("running", "deferred", "success", "failed") and shown.get(task) != state:
                shown[task] = state
                print(f"  {task:<18}{state}", flush=True)
        return ended

    wait_until(has_ended, "the DAG to end", timeout=900, interval=0.5)
    return run.wait() == "success"


def main(home: Path) -> None:
    print(f"Starting Airflow in {home}", flush=True)
    with example_airflow(home) as airflow:
        run = airflow.start().trigger("flights")
        if not follow(run):
            sys.exit(f"The DAG failed. Its logs are in {home / 'logs'}")
        print()
        for move in MOVES:
            stats = run.xcom(move)
            rows, seconds, rate = stats["rows_written"], stats["duration"], stats["rows_per_second"]
            print(f"  {move:<18}{rows:>8,} rows {seconds:5.1f} s {rate:>9,.0f} rows/s")
    print("\nThe carriers that arrived latest, on average:")
    with duckdb.connect(home / "flights.duckdb") as answers:
        print(answers.sql("FROM worst_delays"))


if __name__ == "__main__":
    main(ROOT / ".demo" / "demo")
