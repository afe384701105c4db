import json
import shutil
from graphlib import TopologicalSorter
from pathlib import Path
from textwrap import dedent, indent
from types import SimpleNamespace

import pytest

from tests.jobs.fixtures.journal_jobs import entries, journal

FIXTURES = Path(__file__).parent / "fixtures"


@pytest.fixture
def write_spec(tmp_path):
    """Writes sequences to a file of a specs folder, and returns the folder."""
    folder = tmp_path / "specs"
    folder.mkdir()

    def write(sequences, name="spec.yaml"):
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text("sequences:\n" + indent(dedent(sequences).lstrip("\n"), "  "))
        return folder

    return write


@pytest.fixture
def specs(write_spec, tmp_path):
    """The specs folder, with the fixtures' specs in it."""
    return shutil.copytree(FIXTURES / "specs", tmp_path / "specs", dirs_exist_ok=True)


@pytest.fixture
def run_dag(tmp_path, monkeypatch):
    monkeypatch.setenv("JOURNALS", str(tmp_path))
    runs = iter(range(1000))

    def run(dag, /, **params):
        return Run(dag, params, tmp_path, f"run{next(runs)}").finish()

    return run


class Run:
    """Runs a DAG's real operators in turn, with a dict for XCom. Real Airflow has its own tests."""

    def __init__(self, dag, params, folder, run_id):
        self.dag, self.params, self.run_id = dag, params, run_id
        self.journal = journal(folder, dag.dag_id, run_id)
        self.xcom, self.states, self.errors = {}, {}, []

    @property
    def ran(self):
        return [entry["run"] for entry in entries(self.journal) if "run" in entry]

    @property
    def created(self):
        return [entry["create"] for entry in entries(self.journal) if "create" in entry]

    def seen_by(self, title):
        return [entry for entry in entries(self.journal) if entry.get("run") == title][-1]

    def finish(self):
        graph = {task.task_id: sorted(task.upstream_task_ids) for task in self.dag.tasks}
        for task_id in TopologicalSorter(graph).static_order():
            task = self.dag.get_task(task_id)
            before = {state for (id_, _), state in self.states.items() if id_ in graph[task_id]}
            if before & {"failed", "upstream_failed"}:
                self.states[task_id, -1] = "upstream_failed"
            elif not task.is_mapped:
                self.execute(task, -1)
            elif copies := self.xcom.get((graph[task_id][0], -1, "return_value")):
                for index in copies:
                    self.execute(task.unmap({"copy": index}), index)
            else:
                self.states[task_id, -1] = "skipped"
        return self

    def execute(self, task, index):
        from airflow.sdk.exceptions import AirflowFailException, AirflowSkipException

        context = self.context(task.task_id, index)
        for _ in range(task.retries + 1):
            try:
                context["ti"].xcom_push("return_value", task.execute(context))
            except AirflowSkipException:
                state = "skipped"
            except Exception as error:
                state = "failed"
                self.errors.append(error)
                if not isinstance(error, AirflowFailException):
                    continue
            else:
                state = "success"
            break
        self.states[task.task_id, index] = state

    def context(self, task_id, index=-1):
        def push(key, value):
            # Sorted, as PostgreSQL does not keep the order of keys either.
            self.xcom[task_id, index, key] = json.loads(json.dumps(value, sort_keys=True))

        def pull(task_ids, key="return_value", map_indexes=None):
            if isinstance(task_ids, str):
                return self.xcom.get((task_ids, map_indexes, key))
            return [v for (id_, _, k), v in self.xcom.items() if [id_] == task_ids and k == key]

        def states(**_):
            keyed = {t if i < 0 else f"{t}_{i}": state for (t, i), state in self.states.items()}
            return {self.run_id: keyed}

        ti = SimpleNamespace(dag_id=self.dag.dag_id, run_id=self.run_id, map_index=index)
        ti.xcom_push, ti.xcom_pull, ti.get_task_states = push, pull, states
        return {"ti": ti, "params": self.params}
