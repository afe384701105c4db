"""What the watchers fire for. Every poll is by a new trigger, as after a restart."""

import asyncio
import json
from contextlib import aclosing

import pytest
import tdclient

from airflow_ferry.core.errors import ConfigError
from airflow_ferry.operators.treasure_data import TreasureDataLoadOperator
from airflow_ferry.triggers.treasure_data_watchers import (
    TreasureDataSavedQueryTrigger,
    TreasureDataTableTrigger,
)
from tests.support.context import StateStore
from tests.support.manual import blocks
from tests.support.programs import wait_until
from tests.support.watchers import Watching
from tests.treasure_data.driver import Task


def table(name="web.visits", **arguments):
    return Watching(lambda: TreasureDataTableTrigger(table=name, **arguments))


def saved(**arguments):
    return Watching(lambda: TreasureDataSavedQueryTrigger(query_name="daily", **arguments))


def gains(watching, **how):
    return [payload["new_rows"] for payload in watching.poll(**how)]


def endings(watching, **how):
    return [(payload["job_id"], payload["status"]) for payload in watching.poll(**how)]


@pytest.fixture
def run_saved(td):
    """Runs the saved query `daily`, and returns the job's id once it has ended or is held."""
    td.save_query("daily", "web", "SELECT count(*) FROM visits")

    def run(waits=True):
        job_id = str(client.run_schedule("daily", 86400, 1)[0].job_id)
        wait_until(lambda: not waits or td.jobs[-1].is_finished, interval=0.005)
        return job_id

    with tdclient.Client(td.api_key, endpoint=f"{td.url}/") as client:
        yield run


def test_only_rows_that_come_after_the_first_poll_fire(td):
    visits = table()
    assert visits.poll() == []
    td.seed("web.visits", [{"path": "/a"}, {"path": "/b"}])
    td.seed("web.other", [{"path": "/a"}])
    assert visits.poll() == [{"table": "web.visits", "rows": 5, "new_rows": 2}]
    assert visits.poll() == []

    td.query("DELETE FROM web.visits WHERE ms IS NOT NULL")
    assert visits.poll() == []
    td.seed("web.visits", [{"path": "/c"}])
    assert gains(visits) == [1]


def test_a_table_that_appears_or_is_replaced_has_only_new_rows(td, query):
    pages = table("new.pages")
    assert pages.poll() == []
    td.seed("new.pages", [{"n": 1}, {"n": 2}, {"n": 3}])
    assert gains(pages) == [3]
    rows = {"source": [[{"n": 1}, {"n": 2}]], "destination_table": "new.pages"}
    Task(TreasureDataLoadOperator, strategy="replace", **rows).run()
    assert gains(pages) == [2]
    query("DROP TABLE new.pages; CREATE TABLE new.pages AS SELECT 1 AS n").run()
    assert gains(pages) == [1]


def test_a_table_that_was_out_of_sight_has_no_new_rows(td):
    visits = table()
    visits.poll()
    td.inject("/table/list", status=404)
    assert visits.poll() == visits.poll() == []


def test_what_is_not_there_yet_is_warned_of_once(td, capsys):
    trigger = saved().trigger()
    for _ in range(2):
        assert asyncio.run(trigger.look()) == []
    assert capsys.readouterr().out.count("There is no saved query") == 1


def test_an_event_that_airflow_never_stored_comes_again(td):
    visits = table()
    visits.poll()
    td.seed("web.visits", [{"path": "/a"}])
    assert gains(visits, is_stored=False) == [1]
    td.seed("web.visits", [{"path": "/b"}])
    assert gains(visits) == [2]
    assert visits.poll() == []


def test_one_trigger_outlasts_faults_and_uses_the_connections_database(td, monkeypatch, caplog):
    monkeypatch.setenv("AIRFLOW_CONN_WEB", json.dumps(td.connection("web")))
    visits = table("visits", td_conn_id="web", poll_interval=0.01)
    visits.poll()
    td.inject("/table/list", status=401)
    td.inject("/table/list", status=503)

    async def watch():
        async with aclosing(visits.trigger().run()) as events:
            for count in (1, 2):
                asyncio.get_running_loop().call_later(0.4, td.seed, "web.visits", [{}] * count)
                assert (await asyncio.wait_for(anext(events), 60)).payload["new_rows"] == count

    asyncio.run(watch())
    assert "Check the API key" in caplog.text


def test_each_job_fires_once_in_whatever_order_they_end(td, run_saved):
    run_saved()
    td.hold()
    slow, daily = run_saved(waits=False), saved()
    assert daily.poll() == []
    td.jobs[-1].query += " -- slow"
    td.hold("slow")
    td.release("")
    quick = run_saved()
    assert daily.poll() == [
        {
            "query_name": "daily",
            "job_id": quick,
            "job_url": f"{td.url}/app/jobs/{quick}",
            "status": "success",
            "num_records": 1,
            "scheduled_at": "1970-01-02 00:00:00 UTC",
        }
    ]
    assert daily.poll() == []
    td.release()
    wait_until(lambda: all(job.is_finished for job in td.jobs))
    assert endings(daily) == [(slow, "success")]
    assert daily.poll() == []


def test_a_failed_job_fires_only_if_asked(td, run_saved):
    usual, anxious = saved(), saved(statuses=["error", "killed"])
    assert usual.poll() == anxious.poll() == []
    td.fail("visits", "Out of memory", times=1)
    bad, good = run_saved(), run_saved()
    assert endings(usual) == [(good, "success")]
    assert endings(anxious) == [(bad, "error")]
    assert usual.poll() == anxious.poll() == []


def test_a_long_outage_loses_no_job_and_a_kill_among_its_events_repeats_none(run_saved):
    daily = saved()
    daily.poll()
    jobs = [(run_saved(), "success") for _ in range(45)]
    assert endings(daily, is_stored=False) == jobs
    ((key, position),) = daily.state.items()
    daily.state[f"{key}_last_event"] = list(position["after"])[9]
    assert endings(daily) == jobs[10:]
    assert daily.poll() == []


def test_a_job_whose_result_goes_elsewhere_ends_with_its_export(td, run_saved):
    daily = saved()
    daily.poll()
    td.hold()
    job_id = run_saved(waits=False)
    td.jobs[0].params["result"] = "td://@/web/copy"
    td.hold("result_export")
    td.release("")
    wait_until(lambda: td.jobs[0].is_finished)
    assert daily.poll() == []
    td.release()
    wait_until(lambda: td.jobs[1].is_finished)
    assert endings(daily) == [(job_id, "success")]


@pytest.mark.parametrize(
    ("watching", "message"),
    [
        (table("Web.visits"), "cannot be a Treasure Data database"),
        (table(poll_interval=0), "poll_interval is 0"),
        (saved(statuses="failed"), "success, error and killed"),
    ],
)
def test_wrong_arguments_fail_when_the_dag_is_parsed(watching, message):
    with pytest.raises(ConfigError, match=message):
        watching.make_trigger()


def test_the_manuals_watchers(td, run_saved):
    names = {}
    exec(blocks("docs/treasure-data-events.md")[0], names)
    visits, daily = (Watching(lambda n=n: names[n].watchers[0].trigger) for n in ("rows", "daily"))
    assert visits.poll() == daily.poll() == []
    td.seed("web.visits", [{"path": "/a"}])
    assert gains(visits) == [1]
    assert [(run_saved(), "success")] == endings(daily)


def test_an_asset_whose_dags_were_paused_does_not_take_its_twin_back(td):
    visits = table()
    visits.poll()
    paused = StateStore(visits.state)
    td.seed("web.visits", [{"path": "/a"}])
    assert gains(visits) == [1]
    visits.twins = {"paused": paused}
    assert visits.poll() == []


def test_a_fault_of_any_kind_waits_for_the_next_poll(td, monkeypatch, caplog):
    visits, faults = table(), [OSError("The disk is gone.")]
    visits.poll()
    td.seed("web.visits", [{"path": "/a"}])

    async def look(trigger, look=TreasureDataTableTrigger.look):
        if faults:
            raise faults.pop()
        return await look(trigger)

    monkeypatch.setattr(TreasureDataTableTrigger, "look", look)
    visits.make_trigger = table(poll_interval=0.01).make_trigger
    assert gains(visits) == [1]
    assert "will try again. The disk is gone." in caplog.text
