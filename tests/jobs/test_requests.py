"""Which jobs a request runs, in what order, and with which args and data."""

from datetime import UTC, datetime, timedelta

import pytest
from airflow.sdk import DAG
from airflow.sdk.exceptions import (
    AirflowFailException,
    AirflowRescheduleException,
    AirflowSkipException,
)

from airflow_ferry.core.errors import FerryError
from airflow_ferry.core.jobs.runner import JobStopped
from airflow_ferry.dag_factory import load_requests, request_group
from tests.jobs.fixtures import journal_jobs

JOBS = journal_jobs.__name__
NOTE = "category: job, type: note"
FAIL = "args: [{expected: fail}]"


@pytest.fixture
def dags(specs):
    return load_requests(specs, jobs=JOBS)


@pytest.fixture(params=["as tasks", "in one task"])
def run_nodes(request, specs, write_spec, run_dag):
    """Runs nodes both ways that they can be run, which must make no difference."""

    def run(*nodes, sequences="", **args):
        args = {"fail": "", **args}
        declared = f"args: {{required: [{', '.join(f'{{name: {name}}}' for name in args)}]}}"
        passed = ", ".join(f"{{expected: {name}}}" for name in args)
        write_spec(
            f"inner: {{request: true, {declared}, nodes: {{{', '.join(nodes)}}}}}\n"
            f"outer: {{request: true, args: {{required: [{{name: once}}, {declared[18:]}, nodes: "
            f"{{all: {{category: sequence, type: inner, each: ['once:_'], args: [{passed}]}}}}}}\n"
            + sequences
        )
        dag = load_requests(specs, jobs=JOBS)["inner" if request.param == "as tasks" else "outer"]
        assert "broken-spec" not in dag.tags, dag.doc_md
        return run_dag(dag, once=[0], **args)

    return run


def test_every_job_is_created_before_any_runs(dags, run_dag):
    run = run_dag(dags["fan-out"], hosts=["a", "b", "c"])
    order = ["first", "find a", "agree a", "find b", "refuse b", "find c", "after"]
    assert run.created == run.ran == order
    events = [next(iter(entry)) for entry in journal_jobs.entries(run.journal)]
    assert events == ["create"] * 7 + ["run"] * 7


def test_defaults_fill_in_and_a_static_arg_cannot_be_changed(dags, run_dag):
    assert run_dag(dags["branching"], kind=None, host="mine").ran == ["refuse fixed"]
    assert run_dag(dags["branching"], kind="yes").ran == ["agree fixed"]
    assert run_dag(dags["branching"], kind="other").ran == []


def test_a_misspelt_optional_arg_runs_nothing(specs, dags, run_dag):
    run = run_dag(dags["branching"], kind="no", knid="yes")
    assert run.ran == []
    assert "has no arg 'knid'. Did you mean 'kind'" in str(run.errors[0])
    assert run_dag(dags["branching"], kind="yes", kinds="for a plugin").ran == ["agree fixed"]
    with_own_param = load_requests(specs, jobs=JOBS, params={"kinds": ""})["branching"]
    assert run_dag(with_own_param, kinds="").ran == ["refuse fixed"]


def test_a_job_that_exits_gets_its_tries(run_nodes):
    assert run_nodes("n: {category: job, type: exit, retry: 2}").ran == ["n"] * 3


def test_a_node_that_lost_its_each_does_not_run_only_its_first_copy(dags, run_dag):
    run = run_dag(dags["rolling"], hosts=["a", "b"])
    with pytest.raises(AirflowFailException, match="lost the `each` of 'restart'"):
        dags["rolling"].get_task("restart").unmap({"copy": 0}).execute(run.context("restart"))


def test_a_job_sees_only_its_args_under_the_names_it_expects(run_nodes):
    run = run_nodes(
        "find: {category: job, type: host/find, args: [{expected: host, given: cluster}],"
        " sets: [{arg: kind, as: sort}]}",
        f"use: {{{NOTE}, args: [{{expected: size, given: sort}}], deps: [find]}}",
        cluster="x",
    )
    assert run.seen_by("use")["args"] == {"size": "175"}


def test_each_nests_and_the_last_copy_sets(run_nodes):
    run = run_nodes(
        "all: {category: sequence, type: cluster, each: ['clusters:host'], sets: [{arg: kind}]}",
        f"after: {{{NOTE}, args: [{{expected: host, given: kind}}], deps: [all]}}",
        sequences="cluster: {args: {required: [{name: host}]}, nodes: {"
        "find: {category: job, type: host/find, args: [{expected: host}],"
        " sets: [{arg: hosts}, {arg: kind}]},"
        f"touch: {{{NOTE}, each: ['hosts:host'], deps: [find]}}}}}}",
        clusters=["a", "b"],
    )
    assert run.ran == [
        *("find a", "touch a1", "touch a2"),
        *("find b", "touch b1", "touch b2"),
        "after no",
    ]


def test_lists_are_zipped_and_a_conditional_can_test_an_element(run_nodes):
    run = run_nodes(
        "n: {category: conditional, each: ['hosts:host', 'kinds:kind'], if: kind,"
        " eq: {yes: say-yes, default: say-no}}",
        hosts=["a", "b"],
        kinds=["maybe", "yes"],
    )
    assert run.ran == ["refuse a", "agree b"]


@pytest.mark.parametrize(
    ("node", "value", "cause"),
    [
        (f"{NOTE}, each: ['x:a']", "a,b", "needs a list, but 'x' is str"),
        (f"{NOTE}, each: ['x:a', 'two:b']", [1], "x has 1, two has 2"),
        (f"{NOTE}, sets: [{{arg: y}}]", "", "did not set 'y'"),
        ("category: conditional, if: x, eq: {a: noop}", "b", "'x' is 'b', and `eq` has only a"),
        ("category: conditional, if: x, eq: {default: noop}", 1, "compares text"),
        ("category: job, type: os.system", "", "no job type 'os.system'"),
        ("category: job, type: host/find", "", "'host'"),
    ],
)
def test_a_fault_in_planning_rejects_the_whole_request(run_nodes, node, value, cause):
    run = run_nodes(f"first: {{{NOTE}}}", f"bad: {{{node}, deps: [first]}}", x=value, two=[1, 2])
    assert run.ran == []
    assert cause in str(run.errors[0])
    assert "While planning 'bad' at " in run.errors[0].__notes__[0]


def test_a_missing_arg_and_a_list_too_long_to_map_are_refused_in_the_plan(
    dags, run_dag, monkeypatch
):
    assert "requires the arg 'hosts'" in str(run_dag(dags["fan-out"]).errors[0])
    monkeypatch.setenv("AIRFLOW__CORE__MAX_MAP_LENGTH", "2")
    run = run_dag(dags["fan-out"], hosts=["a", "b", "c"])
    assert run.ran == []
    assert "raise [core] max_map_length" in str(run.errors[0])


def test_job_data_reaches_descendants_only_and_the_newer_value_wins(run_nodes):
    run = run_nodes(
        f"first: {{{NOTE}}}",
        f"aside: {{{NOTE}}}",
        f"left: {{{NOTE}, deps: [first]}}",
        "right: {category: job, type: quiet, deps: [first]}",
        f"none: {{{NOTE}, each: ['empty:x'], deps: [left, right]}}",
        "skip: {category: conditional, if: host, eq: {x: say-no, y: noop}, deps: [none],"
        " args: [{expected: host}]}",
        "built-in: {category: job, type: noop, deps: [skip]}",
        f"join: {{{NOTE}, deps: [built-in]}}",
        "forget: {category: job, type: forget, deps: [join]}",
        f"end: {{{NOTE}, deps: [forget]}}",
        empty=[],
        host="y",
    )
    assert run.seen_by("join")["data"] == {"first": True, "left": True, "last": "left"}
    assert run.seen_by("end")["data"] == {"left": True, "join": True, "last": "join"}


def test_a_failure_holds_back_only_what_depends_on_it(run_nodes):
    run = run_nodes(
        f"bad: {{{NOTE}, {FAIL}, retry: 1}}",
        f"held: {{{NOTE}, deps: [bad]}}",
        f"free: {{{NOTE}}}",
        f"also: {{{NOTE}, deps: [free]}}",
        fail="bad,bad",
    )
    assert sorted(run.ran) == ["also", "bad", "bad", "free"]
    assert "bad was told to fail" in str(run.errors[-1])


def test_parallel_runs_in_batches(run_nodes):
    node = f"n: {{{NOTE}, {FAIL}, each: ['hosts:host'], parallel: 2}}"
    run = run_nodes(node, hosts=list("abcde"), fail="n c")
    assert run.ran == ["n a", "n b", "n c", "n d"]
    assert [run.seen_by(title)["data"].get("n") for title in run.ran] == [None, None, "b", "b"]


@pytest.mark.parametrize(("failures", "tries"), [(1, 2), (2, 3), (3, 4), (9, 4)])
def test_a_sequence_retry_starts_over_with_fresh_job_tries(run_nodes, failures, tries):
    node = f"n: {{category: sequence, type: flaky, {FAIL}, retry: 1, retryWait: 1ms}}"
    run = run_nodes(node, f"after: {{{NOTE}, deps: [n]}}", fail="apply," * failures)
    all_tries = ["prepare", "apply", "apply"] * 2
    assert run.ran == all_tries[: tries + 1 + (tries > 2)] + ["after"] * (failures < 4)
    assert run.created == ["prepare", "apply", "after"]


def test_only_the_innermost_sequence_is_retried(run_nodes):
    run = run_nodes(
        f"n: {{category: sequence, type: middle, {FAIL}, retry: 5}}",
        sequences="middle: {args: {required: [{name: fail}]}, nodes: {"
        f"first: {{{NOTE}}}, n: {{category: sequence, type: flaky, {FAIL}, deps: [first]}}}}}}",
        fail="apply,apply",
    )
    assert run.ran == ["first", "prepare", "apply", "apply"]
    assert len(run.errors) == 1


@pytest.mark.parametrize("state", [None, "running", "up_for_retry"])
def test_a_copy_gives_up_its_slot_until_the_batch_before_is_done(dags, run_dag, state):
    run = run_dag(dags["rolling"], hosts=["a", "b"])
    run.states["restart", 0] = state
    second = dags["rolling"].get_task("restart").unmap({"copy": 1})
    started = datetime.now(UTC)
    with pytest.raises(AirflowRescheduleException) as waiting:
        second.execute(run.context("restart", 1))
    # Airflow fails a task that is queued again before its worker's next heartbeat.
    assert waiting.value.reschedule_date - started >= timedelta(seconds=10)


def test_a_kill_runs_no_further_job_and_no_retry(dags, run_dag, monkeypatch):
    run = run_dag(dags["retried"])
    task = dags["retried"].get_task("once")
    started = []
    monkeypatch.setattr(
        journal_jobs.Note, "run", lambda job, data: (started.append(job.title), task.on_kill())
    )
    with pytest.raises(JobStopped):
        task.execute(run.context("once"))
    assert started == ["prepare"]


def test_a_kill_ends_the_wait_before_a_retry(write_spec, run_dag, monkeypatch):
    folder = write_spec(f"""
        a: {{request: true, nodes: {{n: {{category: sequence, type: b, retry: 1}}}}}}
        b: {{nodes: {{n: {{{NOTE}, retry: 1, retryWait: 1h}}}}}}
    """)
    dag = load_requests(folder, jobs=JOBS)["a"]
    run, task, started = run_dag(dag), dag.get_task("n"), []
    monkeypatch.setattr(journal_jobs.Note, "run", lambda job, data: started.append(job) or 1 / 0)
    monkeypatch.setattr("airflow_ferry.core.mover.stop.time.sleep", lambda _: task.on_kill())
    with pytest.raises(JobStopped):
        task.execute(run.context("n"))
    assert len(started) == 1


def test_two_groups_of_one_request_stay_apart(specs, run_dag):
    with DAG("mine") as dag:
        one = request_group(specs, "branching", args={"kind": "yes"}, jobs=JOBS)
        one >> request_group(specs, "branching", group_id="two", jobs=JOBS)
    run = run_dag(dag, kind="not for the group")
    assert run.ran == ["agree fixed", "refuse fixed"]
    assert run.xcom["two.end", -1, "return_value"] == {"refuse": "fixed", "last": "refuse fixed"}
    assert dag.get_task("two.plan").upstream_task_ids == {"branching.end"}


@pytest.mark.parametrize(
    ("state", "outcome"), [("skipped", AirflowSkipException), ("success", AirflowFailException)]
)
def test_without_a_plan_a_task_skips_only_if_the_plan_did(dags, run_dag, state, outcome):
    run = run_dag(dags["retried"])
    run.xcom.clear()
    run.states["plan", -1] = state
    with pytest.raises(outcome):
        dags["retried"].get_task("once").execute(run.context("once"))


STORED_PLAN = {
    "version": 1,
    "request_id": "rolling/run0/plan",
    "order": ["restart", "after"],
    "tasks": {
        "restart": {
            "name": "restart",
            "deps": [],
            "retry": 1,
            "retry_wait": 3.0,
            "parallel": 1,
            "copies": [{"label": "a", "sequence": "stop-then-start", "steps": []}],
        },
        "after": {
            "name": "after",
            "deps": ["restart"],
            "retry": 0,
            "retry_wait": 0,
            "parallel": None,
            "copies": [
                {"label": "", "type": "note", "id": "3", "state": "eyJ0aXRsZSI6ICJvbGQifQ=="}
            ],
        },
    },
}
STORED_CHANGES = {"version": 1, "copy": 0, "changes": {"position": "[4, 1.0]", "gone": None}}


def test_stored_values_open_and_other_plans_are_refused(dags, run_dag):
    run = run_dag(dags["rolling"], hosts=[])
    run.xcom["restart", 0, "ferry_job_data"] = STORED_CHANGES

    def run_after(plan):
        run.xcom["plan", -1, "return_value"] = plan
        return dags["rolling"].get_task("after").execute(run.context("after"))

    assert run_after(STORED_PLAN) == {"position": [4, 1.0], "after": True, "last": "old"}
    with pytest.raises(FerryError, match="newer Ferry"):
        run_after(STORED_PLAN | {"version": 2})
    with pytest.raises(AirflowFailException, match="The spec gained 'after'"):
        run_after(STORED_PLAN | {"tasks": {}})


def test_a_typed_list_is_trimmed_and_one_of_blank_lines_is_missing(dags, run_dag):
    run = run_dag(dags["rolling"], hosts=["", " a ", "\t", "b\r", ""])
    assert run.ran == ["stop a", "start a", "stop b", "start b", "after"]
    assert "requires the arg 'hosts'" in str(run_dag(dags["rolling"], hosts=["", " "]).errors[0])


def test_blank_lines_keep_paired_lists_in_step(write_spec, run_dag):
    folder = write_spec(
        "pairs: {request: true, args: {required: [{name: a}, {name: b}]},"
        f" nodes: {{visit: {{{NOTE}, each: ['a:host', 'b:port']}}}}}}"
    )
    dag = load_requests(folder, jobs=JOBS)["pairs"]
    run = run_dag(dag, a=["x", "", "z", ""], b=["", "2", "3"])
    copies = run.xcom["plan", -1, "return_value"]["tasks"]["visit"]["copies"]
    assert [copy["label"] for copy in copies] == ["x, ", ", 2", "z, 3"]


def test_choices_are_offered_and_nothing_else_is_taken(write_spec, run_dag):
    spec = (
        "pick: {request: true, args: {required: [{name: hosts, choices: [a, b]}],"
        " optional: [{name: wet, default: no, choices: [yes, no]}]},"
        f" nodes: {{visit: {{{NOTE}, each: ['hosts:host']}}}}}}"
    )
    dag = load_requests(write_spec(spec), jobs=JOBS)["pick"]
    assert dag.params.get_param("wet").schema["enum"] == ["yes", "no"]
    assert dag.params.get_param("hosts").schema["examples"] == ["a", "b"]
    assert run_dag(dag, hosts=["b"], wet="yes").ran == ["visit b"]
    for args in ({"hosts": ["a", "c"]}, {"hosts": ["a"], "wet": "maybe"}):
        run = run_dag(dag, **args)
        assert "Give one of" in str(run.errors[0])
        assert run.ran == []
    broken = load_requests(write_spec(spec.replace("default: no", "default: nay")))["pick"]
    assert "'nay' is not among `choices`" in broken.description
