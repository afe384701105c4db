import datetime
import logging
import pickle
import signal
import sys
import threading
from textwrap import dedent
from types import SimpleNamespace

import pytest
from airflow.sdk.exceptions import AirflowTaskTimeout

from airflow_ferry.core.errors import ConfigError, FerryError
from airflow_ferry.core.jobs import Job, JobId, JobRegistry, UnknownJobType
from airflow_ferry.core.jobs.runner import JobStopped
from airflow_ferry.operators.job import JobOperator
from tests.support.programs import wait_until


@pytest.fixture
def registry(monkeypatch):
    registry = JobRegistry()
    monkeypatch.setitem(sys.modules, "jobs", SimpleNamespace(Factory=registry))
    return registry


@pytest.fixture
def operator_for(registry):
    def make(job_class, **kwargs):
        registry.register("a/job")(job_class)
        return JobOperator(task_id="task", job_type="a/job", **kwargs)

    return make


class Add(Job):
    def run(self, data):
        data["sum"] = data.get("sum", 0) + self.args["n"]


def test_a_simple_job_writes_only_run(operator_for, context):
    operator = operator_for(Add, job_args={"n": 2}, job_data={"sum": 5})
    assert operator.execute(context) == {"sum": 7}
    assert operator.job_data == {"sum": 5}


def test_the_life_cycle_uses_two_objects(operator_for, context):
    calls = []

    class Whole(Job):
        def create(self, args):
            calls.append(("create", self, args))

        def serialize(self):
            return b"\x00\xff"

        def deserialize(self, state):
            calls.append(("deserialize", self, state))

        def run(self, data):
            calls.append(("run", self, self.id))

    operator_for(Whole, job_args={"n": 1}).execute(context)
    assert [(name, value) for name, _, value in calls] == [
        ("create", {"n": 1}),
        ("deserialize", b"\x00\xff"),
        ("run", JobId("a/job", "task", "task", "dag/run")),
    ]
    assert calls[0][1] is not calls[1][1] is calls[2][1]


def test_public_attributes_set_in_create_reach_run(operator_for, context):
    class Remembers(Job):
        def create(self, args):
            self.port, self._lock = 3306, threading.Lock()

        def run(self, data):
            data.update(port=self.port, args=self.args, lock=hasattr(self, "_lock"))

    result = operator_for(Remembers, job_args={"a": "b"}).execute(context)
    assert result == {"port": 3306, "args": {"a": "b"}, "lock": False}


@pytest.mark.parametrize("value", [(1, 2), {1: "a"}, float("nan"), {"a"}, b"x"])
@pytest.mark.parametrize("where", ["attribute 'kept'", "job data 'kept'"])
def test_a_value_that_json_would_change_is_refused(operator_for, context, value, where):
    class Keeps(Job):
        def create(self, args):
            self.kept = value if "attribute" in where else None

        def run(self, data):
            data["kept"] = value

    with pytest.raises(ConfigError, match=f"{where} .* cannot be stored as JSON"):
        operator_for(Keeps).execute(context)


def test_an_unknown_type_suggests_the_nearest(registry):
    for name in ("mysql/start", "dns/update"):
        registry.register(name)(Add)
    with pytest.raises(UnknownJobType) as caught:
        registry.make(JobId("mysql/strat"))
    message = "There is no job type 'mysql/strat'. Did you mean 'mysql/start'?"
    assert str(caught.value) == str(pickle.loads(pickle.dumps(caught.value))) == message


def test_the_registry_refuses_mistakes(registry):
    registry.register("taken")(Add)
    with pytest.raises(ConfigError, match="'taken' is already"):
        registry.register("taken")(Add)
    with pytest.raises(ConfigError, match="subclass of Job"):
        registry.register("x")(dict)
    with pytest.raises(ConfigError, match="must have a method run"):
        registry.register("x")(type("NoRun", (Job,), {}))
    with pytest.raises(ConfigError, match="takes the type's name"):
        registry.register(Add)


def package_making(expression):
    return dedent(f"""
        from types import SimpleNamespace
        from airflow_ferry.core.jobs import Job, JobId
        class Fine(Job):
            def run(self, data): pass
        class Text(Fine):
            def serialize(self): return "text"
        class Async(Job):
            async def run(self, data): pass
        class AsyncCreate(Fine):
            async def create(self, args): pass
        class AsyncYield(Job):
            async def run(self, data): yield
        class Sets(Fine):
            def create(self, args): setattr(self, self.name, "mine")
        def setting(name, job_id):
            return type("Setting", (Sets,), {{"name": name}})(job_id)
        Factory = SimpleNamespace(make=lambda job_id: {expression})
    """)


@pytest.mark.parametrize(
    ("source", "requirement"),
    [
        (None, "'team_jobs' was not found. It must be importable"),
        ("import not_installed", "must import without an error.*not_installed"),
        ("factory = 1", "must have a variable named Factory"),
        ("Factory = {}", r"must be an object with a method make\(job_id\)"),
        ("from airflow_ferry.core.jobs import JobRegistry as Factory", "must be an object"),
        (package_making("None"), "must return an instance of Job .* returned None"),
        (package_making("Fine"), "must return an instance of Job"),
        (package_making("Fine(JobId('other'))"), "must keep the id"),
        (package_making("Text(job_id)"), "serialize must return bytes"),
        (package_making("Async(job_id)"), "run must be a plain method"),
        (package_making("AsyncYield(job_id)"), "run must be a plain method"),
        (package_making("AsyncCreate(job_id)"), "create must be a plain method"),
        (package_making("setting('id', job_id)"), "must keep the `id`"),
        (package_making("setting('stopped', job_id)"), "must keep the `stopped`"),
        (package_making("setting('status', job_id)"), "must keep the `status`"),
        ("import json\njson.loads('')", r"JSONDecodeError.*team_jobs.py:2\)"),
    ],
    ids=range(16),
)
def test_a_broken_package_names_the_requirement(
    source, requirement, tmp_path, monkeypatch, context
):
    if source:
        (tmp_path / "team_jobs.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "team_jobs", raising=False)
    with pytest.raises(ConfigError, match=requirement):
        JobOperator(task_id="t", job_type="x", jobs="team_jobs").execute(context)


@pytest.mark.parametrize("path", ["dags/jobs", "./jobs", "jobs.py"])
def test_a_path_is_no_package_name(path, context):
    with pytest.raises(ConfigError, match="is a path"):
        JobOperator(task_id="t", job_type="x", jobs=path).execute(context)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"job_args": "{'n': 1}"}, "job_args must be a dict, but it is str"),
        ({"job_data": [1]}, "job_data must be a dict, but it is list"),
        ({"job_args": {"day": datetime.date(2026, 1, 1)}}, "The arg 'day' of the job 'a/job'"),
    ],
)
def test_a_wrong_field_is_named(operator_for, context, fields, cause):
    with pytest.raises(ConfigError, match=cause):
        operator_for(Add, **fields).execute(context)


@pytest.mark.parametrize(
    ("end", "cause"),
    [
        (lambda: False, "returned False. Raise to fail"),
        (lambda: {"rows": 3}, "returned a dict, which would be lost"),
        (lambda: (row for row in "ab"), "never done"),
        (lambda: sys.exit(2), r"called sys.exit\(2\)"),
    ],
)
def test_a_wrong_way_to_end_run_fails(operator_for, context, end, cause):
    class Ends(Job):
        def run(self, data):
            return end()

    with pytest.raises(FerryError, match=cause):
        operator_for(Ends).execute(context)


def test_run_may_return_its_data(operator_for, context):
    class Returns(Add):
        def run(self, data):
            super().run(data)
            return data

    assert operator_for(Returns, job_args={"n": 1}).execute(context) == {"sum": 1}


def test_a_stopped_try_does_not_stop_the_next(operator_for, context):
    operator = operator_for(Add, job_args={"n": 1})
    operator.prepare_for_execution().on_kill()
    assert operator.prepare_for_execution().execute(context) == {"sum": 1}


def test_a_kill_calls_stop_and_fails_the_task(operator_for, context):
    lock = threading.Lock()

    class Waits(Job):
        def run(self, data):
            with lock:  # a stop called from the signal handler would wait for this for ever
                signal.raise_signal(signal.SIGUSR1)
            assert self.stopped.wait(60)
            ended.append(True)

        def stop(self):
            with lock:
                super().stop()

    ended = []
    operator = operator_for(Waits)
    previous = signal.signal(signal.SIGUSR1, lambda *_: operator.on_kill())
    try:
        with pytest.raises(JobStopped):
            operator.execute(context)
    finally:
        signal.signal(signal.SIGUSR1, previous)
    assert ended


def test_a_kill_during_create_keeps_the_job_from_running(operator_for, context):
    class Killed(Job):
        def create(self, args):
            operator.on_kill()

        def run(self, data):
            pytest.fail("The job ran.")

    operator = operator_for(Killed)
    with pytest.raises(JobStopped):
        operator.execute(context)


def test_a_timeout_calls_stop(operator_for, context):
    stops = []

    class Slow(Job):
        def run(self, data):
            raise AirflowTaskTimeout

        def stop(self):
            stops.append(self.id.type)

    with pytest.raises(AirflowTaskTimeout):
        operator_for(Slow).execute(context)
    assert stops == ["a/job"]


def test_status_is_logged_while_the_job_runs_and_cannot_fail_it(operator_for, context, caplog):
    class Reports(Job):
        def run(self, data):
            wait_until(lambda: "task: no status (AttributeError" in caplog.text, "the status")
            self.progress = "half way"
            wait_until(lambda: "task: half way" in caplog.text, "the status")
            self.progress = "done"

        def status(self):
            return self.progress

    with caplog.at_level(logging.INFO, "airflow_ferry"):
        operator_for(Reports).execute(context)
    statuses = [message for message in caplog.messages if message.startswith("task: ")]
    assert statuses[1:] == ["task: half way", "task: done"]
