"""A real Airflow in a home of its own.

Only its paths, its address, its login and its example DAGs differ from Airflow's defaults, because
any other setting could hide what users will meet.
"""

import json
import os
import signal
import subprocess
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import httpx

from tests.support.programs import BIN, free_port, wait_until

COMPONENTS = {
    "api-server": ["api-server"],
    # The log servers would listen on every interface.
    "scheduler": ["scheduler", "--skip-serve-logs"],
    "triggerer": ["triggerer", "--skip-serve-logs"],
}


class Airflow:
    """Put DAG files in `dags`, then call `test_dag`, or `start` for the real components."""

    def __init__(self, home, env=None):
        self.home = Path(home)
        self.dags = self.home / "dags"
        self.dags.mkdir(parents=True, exist_ok=True)
        port = free_port()
        self.url = f"http://127.0.0.1:{port}"
        self.env = {
            **{name: value for name, value in os.environ.items() if not name.startswith("AIRFLOW")},
            "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}",
            "AIRFLOW_HOME": str(self.home),
            "AIRFLOW__API__HOST": "127.0.0.1",
            "AIRFLOW__API__PORT": str(port),
            "AIRFLOW__API__BASE_URL": self.url,
            "AIRFLOW__API_AUTH__JWT_SECRET": "for tests only " * 5,
            "AIRFLOW__CORE__LOAD_EXAMPLES": "False",
            "AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_ALL_ADMINS": "True",
            **{name: str(value) for name, value in (env or {}).items()},
        }
        self.processes = {}
        self.client = httpx.Client(base_url=f"{self.url}/api/v2", timeout=120, trust_env=False)

    def add_connection(self, conn_id, connection):
        """Define a connection, as a URI or a dict, for the processes started from now on."""
        value = connection if isinstance(connection, str) else json.dumps(connection)
        self.env[f"AIRFLOW_CONN_{conn_id.upper()}"] = value

    def cli(self, *args, check=True):
        done = subprocess.run(
            [BIN / "airflow", *args],
            env=self.env,
            cwd=self.home,
            text=True,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
        assert not (check and done.returncode), done.stdout[-8000:]
        return done

    def test_dag(self, dag_id, *args, check=True):
        """Run a DAG with `airflow dags test`, which needs no running component."""
        return self.cli("dags", "test", dag_id, *args, check=check)

    def parse_dags(self):
        """Stands in for the DAG processor, which would keep a core busy."""
        self.cli("dags", "reserialize")

    def start(self, components=tuple(COMPONENTS)):
        self.parse_dags()
        for name in components:
            self.start_component(name)
        wait_until(self._answers, "Airflow's API server", timeout=300, interval=0.5)
        return self

    def start_component(self, name, args=None):
        with (self.home / f"{name}.log").open("a") as log:
            self.processes[name] = subprocess.Popen(
                [BIN / "airflow", *(args or COMPONENTS[name])],
                env=self.env,
                cwd=self.home,
                stdout=log,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )

    def stop_component(self, name, how=signal.SIGKILL):
        process = self.processes.pop(name)
        with suppress(ProcessLookupError):
            os.killpg(process.pid, how)
        process.wait()

    def stop(self):
        for name in list(self.processes):
            self.stop_component(name)

    def api(self, method, path, **options):
        response = self.client.request(method, path, **options)
        assert response.is_success, f"{method} {path}: {response.status_code} {response.text}"
        return response.json() if response.content else None

    def unpause(self, *dag_ids):
        for dag_id in dag_ids:
            self.api("PATCH", f"/dags/{dag_id}", json={"is_paused": False})

    def trigger(self, dag_id, conf=None, logical_date=None):
        """Unpause a DAG and run it, as the UI's trigger form does."""
        self.unpause(dag_id)
        body = {"logical_date": logical_date, "conf": conf or {}}
        run_id = self.api("POST", f"/dags/{dag_id}/dagRuns", json=body)["dag_run_id"]
        return DagRun(self, dag_id, run_id)

    def _answers(self):
        with suppress(httpx.TransportError):
            # The tasks' API is built on its first request, which can outlast a task's patience.
            paths = ("/monitor/health", f"{self.url}/execution/health")
            return all(self.client.get(path).is_success for path in paths)


@dataclass
class DagRun:
    airflow: Airflow
    dag_id: str
    run_id: str

    def api(self, method, path="", **options):
        return self.airflow.api(
            method, f"/dags/{self.dag_id}/dagRuns/{self.run_id}{path}", **options
        )

    def wait(self, timeout=300):
        """Return "success" or "failed" once the run has ended."""

        def final_state():
            state = self.api("GET")["state"]
            return state in ("success", "failed") and state

        return wait_until(final_state, f"{self.dag_id} to end", timeout, interval=1)

    def states(self):
        """Each task's state, by its id; a mapped task's id ends in `[index]`."""
        return {
            ti["task_id"] + (f"[{ti['map_index']}]" if ti["map_index"] >= 0 else ""): ti["state"]
            for ti in self.api("GET", "/taskInstances?limit=100")["task_instances"]
        }

    def wait_for(self, task_id, *states, timeout=300):
        what = f"{task_id} to be {' or '.join(states)}"
        wait_until(lambda: self.states().get(task_id) in states, what, timeout, interval=1)

    def xcom(self, task_id, key="return_value", map_index=-1):
        path = f"/taskInstances/{task_id}/xcomEntries/{key}?map_index={map_index}"
        return self.api("GET", path)["value"]

    def log(self, task_id="*"):
        """The log files of every try of a task, or of all tasks, as they are on disk."""
        folder = self.airflow.home / "logs" / f"dag_id={self.dag_id}" / f"run_id={self.run_id}"
        return "".join(p.read_text() for p in sorted(folder.glob(f"task_id={task_id}/**/*.log")))

    def mark(self, task_id, state):
        self.api("PATCH", f"/taskInstances/{task_id}", json={"new_state": state})

    def clear(self, task_id):
        body = {"dry_run": False, "only_failed": False, "dag_run_id": self.run_id}
        path = f"/dags/{self.dag_id}/clearTaskInstances"
        self.airflow.api("POST", path, json={**body, "task_ids": [task_id]})
