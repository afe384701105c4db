"""Requests under a real scheduler. All runs start together, as Airflow is slow to start."""

import shutil
from pathlib import Path

import pytest

from tests.jobs.fixtures.journal_jobs import entries, journal
from tests.support.programs import wait_until

RUNS = {
    "rolling": ("rolling", {"hosts": ["a", "b", "c"], "fail": "start a"}),
    "rolling fails": ("rolling", {"hosts": ["a", "b"], "fail": "start a,start a"}),
    "fan-out": ("fan-out", {"hosts": ["a", "b", "c"]}),
    "empty": ("fan-out", {"hosts": []}),
    "retried": ("retried", {"fail": "apply,apply"}),
    "group": ("by-hand", {}),
    "skipped group": ("by-hand", {"kind": "skip"}),
    "after mapped": ("after-mapped", {}),
    "broken": ("broken-spec.bad_yaml", {}),
}


@pytest.fixture(scope="module")
def airflow(make_airflow, tmp_path_factory):
    airflow = make_airflow({"JOURNALS": tmp_path_factory.mktemp("journals")})
    shutil.copytree(Path(__file__).parent / "fixtures", airflow.dags, dirs_exist_ok=True)
    (airflow.dags / "specs/bad.yaml").write_text("sequences:\n\tnightly:\n")
    return airflow.start(["api-server", "scheduler"])


@pytest.fixture(scope="module")
def runs(airflow):
    return {name: airflow.trigger(dag_id, conf) for name, (dag_id, conf) in RUNS.items()}


def events(run):
    return entries(journal(run.airflow.env["JOURNALS"], run.dag_id, run.run_id))


def ran(run, state="success"):
    assert run.wait() == state, run.log()[-4000:]
    return [event["run"] for event in events(run) if "run" in event]


def test_parallel_1_keeps_the_next_host_up_even_while_a_retry_waits(runs):
    assert ran(runs["rolling"]) == [
        *("stop a", "start a", "stop a", "start a"),
        *("stop b", "start b", "stop c", "start c", "after"),
    ]


def test_a_failed_copy_holds_back_the_later_ones(runs):
    run = runs["rolling fails"]
    assert ran(run, "failed") == ["stop a", "start a", "stop a", "start a"]
    assert "copy 0 in an earlier batch failed" in run.log("restart")


def test_fan_out_with_a_conditional_under_each(runs):
    run = runs["fan-out"]
    first, *middle, last = ran(run)
    assert (first, last) == ("first", "after")
    assert {host: [title for title in middle if title.endswith(host)] for host in "abc"} == {
        "a": ["find a", "agree a"],
        "b": ["find b", "refuse b"],
        "c": ["find c"],
    }
    data = {"first": True, "find": "c", "agree": "a", "refuse": "b", "last": "find c"}
    assert events(run)[-1]["data"] == data
    assert run.api("GET", "/taskInstances/visit/1")["rendered_map_index"] == "b"


def test_an_empty_list_is_a_no_op(runs):
    assert ran(runs["empty"]) == ["first", "after"]
    assert events(runs["empty"])[-1]["data"] == {"first": True, "last": "first"}


def test_a_sequence_retry_starts_over_without_creating_again(runs):
    run = runs["retried"]
    assert ran(run) == ["prepare", "apply", "apply", "prepare", "apply"]
    assert [event["create"] for event in events(run) if "create" in event] == ["prepare", "apply"]


def test_a_group_takes_args_from_a_task_and_its_unchosen_arm_skips_nothing_else(runs):
    run = runs["group"]
    assert ran(run) == ["agree fixed", "report yes"]
    assert run.states()["branching.choose.say-no.refuse"] == "skipped"
    assert run.xcom("report") == {"agree": "fixed", "report": "yes", "last": "report yes"}


def test_a_mapped_tasks_output_is_a_list(runs):
    assert ran(runs["after mapped"]) == [
        *("stop a", "start a", "stop b", "start b", "after"),
        "all ['a', 'b']",
    ]


def test_a_skip_passes_through_a_group(runs):
    assert ran(runs["skipped group"]) == []
    assert set(runs["skipped group"].states().values()) == {"skipped"}


def test_the_ui_gets_the_error_of_a_broken_file_and_the_other_dags(airflow, runs):
    dags = {dag["dag_id"]: dag for dag in airflow.api("GET", "/dags")["dags"]}
    assert {"rolling", "fan-out", "retried", "branching", "by-hand"} < set(dags)
    assert not any(dag["has_import_errors"] for dag in dags.values())
    cause = "bad.yaml:2: error: This is not valid YAML"
    assert cause in dags["broken-spec.bad_yaml"]["description"]
    assert ran(runs["broken"], "failed") == []
    assert cause in runs["broken"].log()


def test_the_trigger_form_gets_descriptions_and_insists_on_required_args(airflow):
    params = airflow.api("GET", "/dags/rolling/details")["params"]
    assert params["hosts"]["description"] == "The hosts to restart, in order."
    refused = airflow.client.post("/dags/rolling/dagRuns", json={"logical_date": None})
    assert refused.status_code == 400
    assert "hosts" in refused.text


def test_status_reaches_the_log_and_a_kill_calls_stop(airflow):
    run = airflow.trigger("killed")
    wait_until(lambda: "wait: waiting for a stop" in run.log(), "the status", timeout=300)
    run.mark("wait", "failed")
    wait_until(lambda: {"stop": "wait"} in events(run), "the stop", timeout=300)
