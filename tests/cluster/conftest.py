from collections import defaultdict
from uuid import uuid4

import pytest

from airflow_ferry.operators.ranges import (
    CopyRangeOperator,
    PlanRangesOperator,
    PublishRangesOperator,
)
from tests.support.context import task_context

SYSTEMS = [pytest.param(name, marks=pytest.mark.servers) for name in ("postgres", "mariadb")]


@pytest.fixture(params=SYSTEMS)
def server(request):
    return request.getfixturevalue(f"{request.param}_server")


@pytest.fixture
def shop(server):
    """Has the table `t`, with the ids 1 to 100."""
    shop = server.create_database()
    shop.run("CREATE TABLE t (id bigint PRIMARY KEY, v varchar(20), at int)")
    shop.run("INSERT INTO t VALUES " + ", ".join(f"({n}, 'v{n}', {n})" for n in range(1, 101)))
    return shop


@pytest.fixture
def warehouse(server):
    return server.create_database()


@pytest.fixture
def new_run(monkeypatch):
    """Makes a run of the task group between two test databases."""
    running = set()

    def make(source, destination, **arguments):
        for role, db in (("source", source), ("destination", destination)):
            arguments[f"{role}_conn_id"] = conn_id = f"c{uuid4().hex}"
            monkeypatch.setenv(f"AIRFLOW_CONN_{conn_id.upper()}", db.uri)
        table = {} if "sql" in arguments else {"table": "t"}
        defaults = {**table, "destination_table": "t", "strategy": "replace", "ranges": 4}
        return Run(running, {**defaults, **arguments})

    return make


class Run:
    """Calls the operators as Airflow would. Calling a task again is a retry."""

    def __init__(self, running, arguments):
        self.id, self.running, self.arguments = uuid4().hex, running, arguments
        own = ("ranges", "split_key", "keep_staging")
        self.planning = {name: arguments.pop(name) for name in own if name in arguments}
        self.contexts = defaultdict(self._context)

    def plan(self):
        self.ranges = self._execute(PlanRangesOperator, "plan", **self.planning)
        return self

    def copy(self, index):
        return self._execute(CopyRangeOperator, index, key_range=self.ranges[index])["rows_written"]

    def copy_all(self):
        return [self.copy(index) for index in range(len(self.ranges))]

    def stage(self):
        self.plan().copy_all()
        return self

    def publish(self):
        return self._execute(PublishRangesOperator, "publish", plan=self.ranges)["rows_written"]

    def clear(self, *tasks):
        for task in tasks or self.contexts:
            self.contexts[task]["ti"].max_tries += 1

    def die_before_recording(self, task):
        """As if the task's worker had died just after its commit."""
        self.contexts[task]["task_state_store"]["ferry_attempt"]["done"] = False

    def _execute(self, operator, task, **own):
        return operator(task_id=str(task), **own, **self.arguments).execute(self.contexts[task])

    def _context(self):
        context = task_context()
        context["ti"].run_id = self.id
        context["ti"].get_dr_count = lambda dag_id, run_ids, states: len(self.running & {*run_ids})
        return context
