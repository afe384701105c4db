"""Runs Airflow on loopback with the example DAGs and the servers that they use, until Ctrl-C."""

import json
import secrets
import shutil
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path

from scripts.local_airflow import example_airflow, example_databases
from tests.support.airflow import Airflow
from tests.support.programs import ROOT


@contextmanager
def airflow_with_login(home: Path, roles: dict[str, str], password: str) -> Iterator[Airflow]:
    """Yield an Airflow that is ready to `start`, for users who share a password."""
    settings = {
        # Loopback is open to every account on the machine, and an admin can run code.
        "AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_ALL_ADMINS": "False",
        "AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_USERS": ",".join(map(":".join, roles.items())),
    }
    with example_airflow(home, settings) as airflow:
        home.chmod(0o700)
        passwords = home / "simple_auth_manager_passwords.json.generated"
        passwords.write_text(json.dumps(dict.fromkeys(roles, password)))
        yield airflow


def main(home: Path) -> None:
    # Airflow's processes are in sessions of their own, so only this one can end them.
    for ending in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, lambda *_: sys.exit())
    print(f"Starting Airflow in {home}", flush=True)
    password = secrets.token_hex(8)
    with (
        airflow_with_login(home, {"admin": "admin"}, password) as airflow,
        example_databases(airflow) as databases,
    ):
        airflow.start()
        airflow.start_component("dag-processor", ["dag-processor"])
        print(f"\n  {airflow.url}/dags/flights\n  user admin, password {password}\n")
        for name, uri in databases.items():
            print(f"  {name:<10} psql {uri}")
        print(f"  drop_folder loads the CSV files that you put in {home / 'drop'}")
        if not databases:
            print("  The examples that load `warehouse` need PostgreSQL: run `make servers`.")
        if not shutil.which("ingestr", path=airflow.env["PATH"]):
            print("  ingestr_customers needs ingestr: run `.venv/bin/pip install ingestr`.")
        if not find_spec("deltalake"):
            print("  cdc_lake needs Delta Lake: run `.venv/bin/pip install deltalake`.")
        print(
            "\nTrigger the DAG, open its run, and choose the Ferry tab. Ctrl-C stops.", flush=True
        )
        signal.pause()


if __name__ == "__main__":
    with suppress(KeyboardInterrupt):
        main(ROOT / ".demo" / "ui")
