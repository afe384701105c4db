import asyncio
from datetime import UTC, datetime, timedelta

import pytest
from airflow.sdk.exceptions import (
    AirflowRescheduleException,
    AirflowSensorTimeout,
    AirflowSkipException,
)

from airflow_ferry.core.errors import ConfigError
from airflow_ferry.core.treasure_data.errors import JobFailed, ResultGone, TreasureDataError
from airflow_ferry.sensors.treasure_data import (
    TreasureDataJobSensor,
    TreasureDataQuerySensor,
    TreasureDataTableSensor,
)
from tests.treasure_data.driver import Task, fire


@pytest.fixture
def running(td, query):
    td.hold()
    return query(wait_for_completion=False).run()


def rescheduling(sensor_class, started=None, **arguments):
    task = Task(sensor_class, deferrable=False, **arguments)
    task.context["ti"].get_first_reschedule_date = lambda context: started
    return task


def test_waits_and_calls_back(td, running):
    seen = []
    task = Task(TreasureDataJobSensor, job_id=running, callback=seen.extend, results=True)
    trigger = task.defer()
    assert task.xcom["job_url"].endswith(running)
    td.release()
    assert task.run(fire(trigger)) == running
    assert seen == [[3]]


def test_a_finished_job_needs_no_deferral(query):
    job_id = query().run()
    assert Task(TreasureDataJobSensor, job_id=int(job_id), return_rows=True).leg() == [[3]]


def test_reschedule_mode(td, running):
    task = rescheduling(TreasureDataJobSensor, job_id=running, reschedule_time=7, return_rows=True)
    assert (task.operator().mode, task.operator().poke_interval) == ("reschedule", 7)
    with pytest.raises(AirflowRescheduleException):
        task.leg()
    td.release()
    Task(TreasureDataJobSensor, job_id=running).run()
    assert task.leg() == [[3]]


def test_a_failed_job_fails_even_under_soft_fail(td, running):
    task = Task(TreasureDataJobSensor, job_id=running, soft_fail=True)
    trigger = task.defer()
    td.fail("visits", "Query exceeded its memory")
    td.release()
    with pytest.raises(JobFailed, match="exceeded its memory"):
        task.run(fire(trigger))
    with pytest.raises(JobFailed, match="exceeded its memory"):
        rescheduling(TreasureDataJobSensor, job_id=running, soft_fail=True).leg()


def test_a_refusal_in_the_trigger_fails_even_under_soft_fail(td, running):
    td.inject("/job/status", status=403)
    with pytest.raises(TreasureDataError, match="403"):
        Task(TreasureDataJobSensor, job_id=running, soft_fail=True).run()


@pytest.mark.parametrize(
    ("soft_fail", "ending"), [(False, AirflowSensorTimeout), (True, AirflowSkipException)]
)
def test_never_kills_a_job_that_it_only_watches(td, running, soft_fail, ending):
    task = Task(TreasureDataJobSensor, job_id=running, timeout=0.2, soft_fail=soft_fail)
    asyncio.run(task.defer().on_kill())
    with pytest.raises(ending):
        task.run()
    assert td.jobs[0].status == "running"


def test_a_template_that_found_nothing(td):
    with pytest.raises(ConfigError, match="job_id is 'None'"):
        Task(TreasureDataJobSensor, job_id="None").run()


@pytest.mark.parametrize(
    ("sql_type", "rows"),
    [
        ("boolean", []),
        ("boolean", [[None]]),
        ("boolean", [[False]]),
        ("bigint", [[0]]),
        ("decimal(38,2)", [["0.00"]]),
    ],
)
def test_an_answer_that_is_not_true(td, sql_type, rows):
    td.answer("ready", {"ok": sql_type}, rows)
    task = Task(TreasureDataQuerySensor, database="web", sql="SELECT 'ready'")
    trigger = task.defer_past_job()
    assert trigger.wait.kind == "time"


def test_a_query_is_run_again_until_it_is_true(td):
    td.answer("ready", {"ok": "boolean"}, [[False]], times=1)
    task = Task(TreasureDataQuerySensor, database="web", sql="SELECT 'ready'", poke_interval=1)
    task.run()
    assert len(td.jobs) == 2
    assert td.jobs[1].created_at >= td.jobs[0].ended_at + 1
    assert "time" in [trigger.wait.kind for trigger in task.triggers]


def test_an_answer_that_expired_unread_is_asked_for_again(td):
    td.hold()
    task = Task(TreasureDataQuerySensor, database="web", sql="SELECT 1")
    trigger = task.defer()
    td.release()
    event = fire(trigger)
    td.jobs[0].result.path.unlink()
    with pytest.raises(ResultGone):
        task.run(event)
    task.retry().run()
    assert len(td.jobs) == 2


def test_a_query_sensor_kills_its_own_query_at_the_timeout(td):
    td.hold()
    arguments = {"database": "web", "sql": "SELECT 1", "timeout": 0.2}
    long_ago = datetime.now(UTC) - timedelta(hours=1)
    for task in (
        Task(TreasureDataQuerySensor, **arguments),
        rescheduling(TreasureDataQuerySensor, long_ago, **arguments),
    ):
        with pytest.raises(AirflowSensorTimeout):
            task.run()
    assert [job.status for job in td.jobs] == ["killed", "killed"]


def test_a_table_is_awaited_without_a_query(td):
    task = Task(TreasureDataTableSensor, table="later.events")
    trigger = task.defer()
    td.inject("/table/show", status=404, times=2)
    td.seed("later.events")
    task.run(fire(trigger))
    assert td.jobs == []


@pytest.mark.parametrize("engine", ["trino", "hive"])
def test_a_table_is_awaited_until_it_has_rows(td, engine):
    task = Task(TreasureDataTableSensor, table="web.visits", rows=4, engine=engine, poke_interval=1)
    trigger = task.defer_past_job()
    td.seed("web.visits", [{"path": "/new"}])
    task.run(fire(trigger))
    assert len(td.jobs) == 2
