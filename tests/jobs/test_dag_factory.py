"""The DAGs that specs become."""

from datetime import timedelta

import pytest
from airflow.sdk import DAG, task_group
from airflow.serialization.serialized_objects import DagSerialization

from airflow_ferry.core.errors import ConfigError
from airflow_ferry.dag_factory import load_requests, request_group
from tests.jobs.fixtures import journal_jobs

JOB = "{category: job, type: note}"


def edges(dag):
    return {task.task_id: sorted(task.upstream_task_ids) for task in dag.tasks}


def test_plain_nodes_are_tasks_and_groups_and_the_rest_one_task(specs, write_spec):
    write_spec(f"""
        all:
          request: true
          args: {{required: [{{name: host}}, {{name: fail}}, {{name: hosts}}]}}
          nodes:
            first: {JOB}
            plain:
              category: sequence
              type: stop-then-start
              args: [{{expected: host}}, {{expected: fail}}]
              deps: [first]
            choose:
              category: conditional
              if: host
              eq: {{a: say-yes, b: say-no, c: say-no, default: noop}}
              args: [{{expected: host}}]
              deps: [plain]
            nothing: {{category: sequence, type: noop, deps: [choose]}}
            again: {{category: sequence, type: flaky, args: [{{expected: fail}}], retry: 2}}
            many: {{category: sequence, type: visit, each: ["hosts:host"], deps: [nothing, again]}}
    """)
    assert edges(load_requests(specs)["all"]) == {
        "plan": [],
        "first": ["plan"],
        "plain.stop": ["first"],
        "plain.start": ["plain.stop"],
        "choose.say-yes.agree": ["plain.start"],
        "choose.say-no.refuse": ["plain.start"],
        "again": ["plan"],
        "many-each": ["again", "choose.say-no.refuse", "choose.say-yes.agree"],
        "many": ["many-each"],
    }


def test_retries_and_parallel_come_from_the_spec_alone(specs):
    dag = load_requests(specs, default_args={"retries": 9, "owner": "dba"})["rolling"]
    restart, after = dag.get_task("restart"), dag.get_task("after")
    assert (restart.retries, restart.retry_delay) == (1, timedelta(seconds=3))
    assert restart.max_active_tis_per_dagrun == 1
    assert (after.retries, after.owner) == (0, "dba")


def test_args_become_params_and_static_ones_do_not(specs):
    dags = load_requests(specs)
    params = dags["rolling"].params
    hosts, fail = params.get_param("hosts"), params.get_param("fail")
    assert (hosts.description, hosts.schema) == (
        "The hosts to restart, in order.",
        {"type": "array"},
    )
    assert not hosts.has_value
    assert (fail.description, fail.value) == ("Which jobs fail.", "")
    assert dict(dags["branching"].params) == {"kind": "no"}


def test_the_form_is_not_asked_to_turn_typed_text_into_numbers(write_spec):
    args = "{required: [{name: version}]}"
    dag = load_requests(write_spec(f"a: {{request: true, args: {args}, nodes: {{n: {JOB}}}}}"))["a"]
    assert dag.params.get_param("version").schema == {"type": ["string", "array", "object"]}


def test_a_request_may_have_a_schedule(specs, write_spec):
    write_spec(f"nightly: {{request: true, schedule: 30 2 * * *, nodes: {{one: {JOB}}}}}")
    dags = load_requests(specs)
    assert (dags["nightly"].schedule, dags["nightly"].catchup) == ("30 2 * * *", False)
    assert dags["rolling"].schedule is None


def test_free_form_names_get_distinct_ids(write_spec):
    nodes = ", ".join(f"{name}: {JOB}" for name in ("a/b", "a.b", "a_b", "plan"))
    dags = load_requests(write_spec(f"db/stop now: {{request: true, nodes: {{{nodes}}}}}"))
    assert set(dags["db_stop_now"].task_ids) == {"plan-2", "a_b-2", "a_b-3", "a_b", "plan"}


def test_a_broken_file_takes_no_other_dag_away(specs, write_spec, run_dag):
    healthy = {dag_id: edges(dag) for dag_id, dag in load_requests(specs).items()}
    write_spec("helper: [", "team/bad one.yaml")
    write_spec("unused: {}", "unused.yaml")
    write_spec(f"""
        caller:
          request: true
          schedule: "@daily"
          nodes: {{n: {{category: sequence, type: helper}}}}
        guarded: {{request: true, acl: [{{role: dba, admin: true}}], nodes: {{n: {JOB}}}}}
        neighbour: {{request: true, colour: red, nodes: {{n: {JOB}}}}}
    """)
    dags = load_requests(specs, tags=["ops"])
    assert {dag_id: edges(dags[dag_id]) for dag_id in healthy} == healthy
    assert dags["neighbour"].task_ids == ["plan", "n"]
    assert "'colour' is unknown" in dags["neighbour"].doc_md
    assert dags["caller"].schedule == "@daily"

    causes = {
        "broken-spec.team_bad_one_yaml": "bad one.yaml:3: error: This is not valid YAML",
        "broken-spec.unused_yaml": "unused.yaml:2: error: unused: The sequence has no nodes",
        "caller": "spec.yaml:5: error: caller: n: There is no sequence 'helper'",
        "guarded": "spec.yaml:6: error: guarded: `acl` is not supported",
    }
    assert {dag_id for dag_id, dag in dags.items() if "broken-spec" in dag.tags} == set(causes)
    for dag_id, cause in causes.items():
        assert cause in dags[dag_id].description
        assert cause in dags[dag_id].doc_md
        assert cause in str(run_dag(dags[dag_id]).errors[0])


def test_parsing_makes_no_job_and_is_repeatable(specs, monkeypatch):
    monkeypatch.setattr(journal_jobs.Factory, "make", lambda _: pytest.fail("A job was made."))
    first, second = (
        [DagSerialization.to_dict(dag) for dag in dags.values()]
        for dags in [load_requests(specs, jobs=journal_jobs.__name__) for _ in range(2)]
    )
    assert len(first) == 4
    assert first == second


def test_a_worker_builds_only_its_own_dag(specs, monkeypatch):
    monkeypatch.setenv("_AIRFLOW_PARSING_CONTEXT_DAG_ID", "rolling")
    assert list(load_requests(specs)) == ["rolling"]


@pytest.mark.parametrize(
    ("request_name", "args", "message"),
    [
        ("roling", {}, "no request 'roling'.*Did you mean 'rolling'"),
        ("visit", {}, "needs `request: true`"),
        ("rolling", {}, "requires 'hosts'"),
        ("rolling", {"host": []}, "Did you mean 'hosts'"),
        ("branching", {"host": "x"}, "no required or optional arg 'host'"),
    ],
)
def test_a_group_refuses_a_wrong_call(specs, request_name, args, message):
    with DAG("mine"), pytest.raises(ConfigError, match=message):
        request_group(specs, request_name, args=args)


def test_a_group_cannot_be_mapped(specs):
    @task_group
    def per_kind(kind):
        request_group(specs, "branching", args={"kind": kind})

    with DAG("mine"), pytest.raises(ConfigError, match="repeat with `each`"):
        per_kind.expand(kind=["yes", "no"])


def test_a_schedule_for_all_requests_is_refused_rather_than_dropped(specs):
    with pytest.raises(ConfigError, match="takes no schedule"):
        load_requests(specs, schedule="@daily")


def test_a_group_of_a_broken_spec_keeps_its_dag(write_spec, run_dag):
    with DAG("mine") as dag:
        request_group(write_spec("lost: ["), "lost")
    assert dag.task_ids == ["lost.broken-spec"]
    assert "not valid YAML" in str(run_dag(dag).errors[0])
