"""Never a second job while the first lives, and no job left running for nobody."""

import asyncio
import threading
import time
from datetime import timedelta
from types import SimpleNamespace

import pytest
from airflow.sdk.exceptions import AirflowTaskTimeout, TaskDeferralTimeout, TaskDeferred
from airflow.sdk.execution_time.task_runner import RuntimeTaskInstance

from airflow_ferry.core.errors import FerryError
from airflow_ferry.core.treasure_data.errors import JobFailed, ResultGone, TreasureDataError
from airflow_ferry.hooks.treasure_data import TreasureDataHook
from airflow_ferry.triggers.treasure_data import TreasureDataJobTrigger
from tests.support.programs import wait_until
from tests.treasure_data.driver import Killed, die_after, fire


def statuses(td):
    return [job.status for job in td.jobs]


@pytest.mark.parametrize("fault", [{"drop": "reply"}, {"drop": "request"}, {"twice": True}])
def test_a_submit_that_goes_astray_makes_one_job(td, query, fault):
    injected = td.inject("/job/issue", **fault)
    query(insert_into="counts").run()
    assert injected.times == 0
    assert statuses(td) == ["success"]
    assert td.query("SELECT n FROM web.counts") == [(3,)]


def test_a_worker_killed_before_it_saved_the_id(td, query, monkeypatch):
    td.hold()
    task = query()
    die_after(monkeypatch, "/job/issue")
    with pytest.raises(Killed):
        task.run()
    trigger = task.retry().defer()
    td.release()
    assert task.run(fire(trigger)) == td.jobs[0].id
    assert statuses(td) == ["success"]


def test_a_retry_after_the_callback_failed_reuses_the_job(td, query):
    task = query(callback=lambda: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        task.run()
    task.arguments |= {"callback": None, "sql": "SELECT 'rendered another way'"}
    task.retry().run()
    assert statuses(td) == ["success"]


@pytest.mark.parametrize("keeps_key", [True, False])
def test_a_retry_after_a_failed_job_submits_a_new_one(td, query, keeps_key):
    td.quirks.failed_jobs_keep_keys = keeps_key
    td.fail("visits", "Out of memory", times=1)
    task = query()
    with pytest.raises(JobFailed, match="Out of memory"):
        task.run()
    task.retry().run()
    assert statuses(td) == ["error", "success"]


def test_a_job_that_failed_while_nobody_watched_does_not_cost_the_retry(td, query):
    td.fail("visits", "Out of memory", times=1)
    td.hold()
    task = query()
    trigger = task.defer()
    td.release()
    fire(trigger)
    task.retry().run()
    assert statuses(td) == ["error", "success"]


def test_clearing_a_success_submits_a_new_job(td, query):
    task = query()
    first = task.run()
    assert task.retry().run() == first
    assert task.clear().run() != first
    assert statuses(td) == ["success", "success"]


@pytest.mark.parametrize("wait_for_completion", [True, False])
def test_a_clear_kills_a_living_job_before_it_submits(td, query, wait_for_completion):
    td.hold("visits")
    task = query(wait_for_completion=wait_for_completion)
    task.defer() if wait_for_completion else task.leg()
    task.clear(sql="SELECT 2", wait_for_completion=True).run()
    assert statuses(td) == ["killed", "success"]
    assert td.jobs[0].ended_at <= td.jobs[1].created_at


@pytest.mark.parametrize(("change", "jobs"), [({}, 1), ({"sql": "SELECT 2"}, 2)])
def test_a_clear_adopts_an_unused_success_unless_the_query_changed(td, query, change, jobs):
    td.hold()
    task = query()
    trigger = task.defer()
    td.release()
    fire(trigger)
    task.clear(**change).run()
    assert statuses(td) == ["success"] * jobs


def test_an_expired_result_is_an_error_and_the_retry_asks_again(td, query):
    task = query(callback=lambda: 1 / 0, return_rows=True)
    with pytest.raises(ZeroDivisionError):
        task.run()
    td.jobs[0].result.path.unlink()
    task.arguments["callback"] = None
    with pytest.raises(ResultGone):
        task.retry().run()
    assert task.retry().run() == [[3]]


def test_create_table_survives_a_death_after_the_rename(td, query, monkeypatch):
    task = query(create_table="counts")
    die_after(monkeypatch, "/table/rename")
    with pytest.raises(Killed):
        task.run()
    task.retry().run()
    assert statuses(td) == ["success"]
    assert td.query("SELECT n FROM web.counts") == [(3,)]


@pytest.mark.parametrize("deferrable", [True, False])
def test_a_timeout_kills_the_job_and_the_retry_submits_anew(td, query, deferrable):
    td.hold()
    task = query(execution_timeout=timedelta(seconds=0.3), deferrable=deferrable)
    with pytest.raises(AirflowTaskTimeout):
        task.run()
    assert statuses(td) == ["killed"]
    td.release()
    task.arguments["execution_timeout"] = None
    task.retry().run()
    assert statuses(td) == ["killed", "success"]


def test_a_timeout_kills_a_job_whose_id_never_arrived(td, query):
    td.hold()
    td.inject("/job/issue", drop="reply", times=10**6)
    with pytest.raises(TreasureDataError, match="Out of time"):
        query(execution_timeout=timedelta(seconds=0.3)).run()
    assert statuses(td) == ["killed"]


def test_a_timeout_with_no_triggerer_kills_the_job(td, query):
    td.hold()
    task = query(execution_timeout=timedelta(hours=1))
    task.defer()
    with pytest.raises(TaskDeferralTimeout):
        task.operator().resume_execution("__fail__", {"error": "Trigger timeout"}, task.context)
    assert statuses(td) == ["killed"]


def test_the_deadline_spans_deferrals(td, query):
    td.hold()
    task = query(execution_timeout=timedelta(hours=1))
    first = task.defer()
    assert first.deadline == pytest.approx(time.time() + 3600, abs=600)
    assert task.defer({"status": "ready", "deadline": first.deadline}).deadline == first.deadline


def test_a_signal_to_a_waiting_worker_kills_the_job(td, query):
    td.hold()
    task = query(deferrable=False)
    operator = task.operator()
    threading.Thread(target=lambda: wait_until(lambda: td.jobs) and operator.on_kill()).start()
    with pytest.raises(TreasureDataError, match="stopped"):
        operator.execute(task.context)
    assert statuses(td) == ["killed"]


@pytest.mark.parametrize(
    ("state", "is_killed"), [("failed", True), ("running", True), (None, True), ("deferred", False)]
)
def test_on_kill_spares_a_job_that_another_triggerer_took_over(
    td, query, monkeypatch, state, is_killed
):
    td.hold()
    trigger = query().defer()
    trigger.task_instance = SimpleNamespace(dag_id="d", task_id="t", run_id="r", map_index=2)
    states = {"r": {"t_2": state}}
    monkeypatch.setattr(RuntimeTaskInstance, "get_task_states", lambda *_, **__: states)
    asyncio.run(trigger.on_kill())
    assert td.jobs[0].is_finished == is_killed


def test_on_kill_outlasts_airflows_repeated_cancelling(td, query):
    td.hold()
    trigger = query().defer()
    td.inject("/job/kill", status=503, times=2)

    async def cancel_until_done():
        killing = asyncio.create_task(trigger.on_kill())
        while not killing.done():
            await asyncio.sleep(0.005)
            killing.cancel()

    asyncio.run(cancel_until_done())
    assert statuses(td) == ["killed"]


def test_opens_stored_state_of_format_1(td, query):
    job_id = query().run()
    attempt_id = "3f2b8c1e-0000-4000-8000-000000000001"
    job = {"n": 0, "domain_key": "k", "attempt_id": attempt_id, "try_number": 1, "max_tries": 0}
    job |= {"fingerprint": "f", "job_id": job_id, "abandoned": False, "spent_until": None}
    task = query()
    store = task.context["task_state_store"]
    store["ferry_attempt"] = {"version": 1, "id": attempt_id, "max_tries": 0, "done": False}
    store["ferry_treasure_data"] = {"version": 1, "attempt_id": attempt_id, "job": job, "notes": {}}
    assert task.retry().run() == job_id

    store["ferry_treasure_data"]["version"] = 3
    with pytest.raises(FerryError, match="newer Ferry"):
        task.retry().run()


def test_a_trigger_is_told_how_long_its_own_worker_needs(td, query, monkeypatch):
    monkeypatch.setenv("AIRFLOW__WORKERS__MIN_HEARTBEAT_INTERVAL", "90")
    td.hold()
    with pytest.raises(TaskDeferred) as deferred:
        query(execution_timeout=timedelta(seconds=5)).leg()
    handover = deferred.value.trigger.serialize()[1]["handover"]
    assert 90 < handover < deferred.value.timeout.total_seconds()


def test_opens_a_stored_trigger_of_format_1(td, query):
    job_id = query().run()
    stored = {"version": 1, "td_conn_id": "treasure_data_default", "job_id": job_id}
    stored |= {"reschedule_time": 300, "deadline": None, "kill_job": True}
    trigger = TreasureDataJobTrigger(**stored)
    assert trigger.serialize()[1] == {**stored, "version": 2, "handover": None}
    assert fire(trigger) == {"version": 2, "job_id": job_id, "deadline": None, "status": "ready"}


@pytest.mark.parametrize(
    "arguments",
    [
        {"insert_into": "counts"},
        {"sql": "/* select */ insert into counts SELECT 3 AS n; -- done"},
        {"sql": "WITH c AS (SELECT 3 AS n) INSERT INTO TABLE counts FROM c", "engine": "hive"},
    ],
)
def test_a_write_whose_result_is_404_has_no_rows_and_is_not_repeated(td, query, arguments):
    td.answer("counts", {"rows": "bigint"}, [[1]])  # As Trino describes an INSERT.
    td.inject("/job/result", status=404, times=10)
    task = query(return_rows=True, **arguments)
    assert task.run() == task.retry().run() == []
    assert statuses(td) == ["success"]


def test_another_jobs_expired_result_in_a_callback_does_not_repeat_a_write(td, query):
    other = query().run()
    td.jobs[0].result.path.unlink()
    task = query(insert_into="counts", callback=lambda: list(TreasureDataHook().result_rows(other)))
    for _ in range(2):
        with pytest.raises(ResultGone):
            task.retry().run()
    assert td.query("SELECT n FROM web.counts") == [(3,)]


def test_a_staging_table_that_was_lost_does_not_pass_for_published(td, query):
    td.inject("/table/rename", status=403)
    task = query(create_table="counts")
    with pytest.raises(TreasureDataError, match="403"):
        task.run()
    td.warehouse.drop_table("web", td.warehouse.tables("web")[0])
    with pytest.raises(TreasureDataError, match=r"ferry_stage_.*does not exist"):
        task.retry().run()
    task.retry().run()
    assert td.query("SELECT n FROM web.counts") == [(3,)]


def test_a_word_in_a_select_does_not_make_its_expired_result_empty(td, query):
    job_id = query("SELECT 'a; INSERT INTO b' AS \"delete\" -- ; DROP TABLE c").run()
    td.jobs[0].result.path.unlink()
    with pytest.raises(ResultGone):
        list(TreasureDataHook().result_rows(job_id))


@pytest.mark.parametrize(
    ("url", "queries"), [("mysql://u:rotated@db/shop/t", 1), ("mysql://u:hunter22@db/shop/new", 2)]
)
def test_a_clear_exports_again_to_a_new_place_but_not_for_a_new_password(td, query, url, queries):
    task = query(result_url="mysql://u:hunter22@db/shop/t", callback=lambda: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        task.run()
    task.clear(result_url=url, callback=None).run()
    assert [job.type for job in td.jobs].count("trino") == queries


def test_a_clear_that_only_changes_the_queue_does_not_insert_again(td, query):
    task = query(insert_into="counts", callback=lambda: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        task.run()
    task.clear(callback=None, priority=2, pool_name="night", retry_limit=3).run()
    assert td.query("SELECT n FROM web.counts") == [(3,)]
