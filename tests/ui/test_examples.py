"""The examples and the forms, as a new user meets them under `make ui`."""

import json
import sqlite3
from contextlib import closing

import pytest

from scripts.local_airflow import example_databases
from scripts.ui import airflow_with_login
from tests.support.airflow import DagRun
from tests.support.programs import wait_until
from tests.ui.conftest import PASSWORD, login

pytestmark = pytest.mark.servers


@pytest.fixture(scope="module")
def databases():
    return {}


@pytest.fixture(scope="module")
def airflow(tmp_path_factory, databases):
    home = tmp_path_factory.mktemp("examples")
    with (
        airflow_with_login(home, {"admin": "admin"}, PASSWORD) as airflow,
        example_databases(airflow) as uris,
    ):
        databases.update(uris or pytest.skip("PostgreSQL is missing: run `make servers`"))
        # So that one parse starts the watchers. `make ui` has a DAG processor for that.
        airflow.parse_dags()
        metadata(airflow, "UPDATE dag SET is_paused = 0 WHERE dag_id = 'td_on_event'")
        airflow.start()
        airflow.client.headers.update(login(airflow, "admin"))
        yield airflow


@pytest.fixture
def sql(airflow, databases):
    def run(database, statement):
        with pytest.importorskip("psycopg").connect(databases[database]) as connection:
            return connection.execute(statement).fetchall()

    return run


def metadata(airflow, statement):
    with closing(sqlite3.connect(airflow.home / "airflow.db", timeout=60)) as database, database:
        return database.execute(statement).fetchall()


def runs(airflow, dag_id):
    listed = airflow.api("GET", f"/dags/{dag_id}/dagRuns")["dag_runs"]
    return [DagRun(airflow, dag_id, run["dag_run_id"]) for run in listed]


def succeeds(run):
    assert run.wait() == "success", run.log()[-4000:]


def choose(page, field, option):
    field.click()
    page.keyboard.type(option)
    page.get_by_role("option", name=option, exact=True).click()


def test_the_examples_that_share_a_warehouse_run_after_each_other(airflow, sql):
    succeeds(airflow.trigger("large_table"))
    airflow.unpause("cdc_shop")
    succeeds(*wait_until(lambda: runs(airflow, "cdc_shop"), "the scheduled run", interval=1))
    count = "SELECT count(*) FROM orders UNION ALL SELECT count(*) FROM live.orders"
    assert sql("warehouse", count) == [(200_000,), (200_000,)]


def test_the_trigger_form_offers_choices_and_its_list_is_trimmed(airflow, page, sql):
    page.goto("/dags/copy-tables")
    page.get_by_role("button", name="Trigger").first.click()
    page.locator("#element_tables").fill(" customers \n\norders\n")
    page.locator("#element_allow_empty").click()
    assert page.get_by_role("option").all_inner_texts() == ["yes", "no"]
    page.get_by_role("option", name="no", exact=True).click()
    page.get_by_role("dialog").get_by_role("button", name="Trigger", exact=True).click()

    (run,) = wait_until(lambda: runs(airflow, "copy-tables"), "the run", interval=1)
    assert run.api("GET")["conf"]["allow_empty"] == "no"
    succeeds(run)
    assert run.xcom("report")["total_rows"] == 201_000

    sql("shop", "DELETE FROM orders WHERE id = 1 RETURNING id")
    succeeds(airflow.trigger("cdc_shop"))
    assert sql("warehouse", "SELECT min(id) FROM live.orders") == [(2,)]


def test_the_connection_form_saves_no_negative_rate_and_nothing_of_another_type(airflow, page):
    def add(conn_id, *types, rate=None):
        page.goto("/connections")
        page.get_by_role("button", name="Add Connection").click()
        form = page.get_by_role("dialog")
        form.locator("[name=connection_id]").fill(conn_id)
        for name in types:
            choose(page, form.get_by_role("combobox").first, name)
        if rate:
            form.get_by_role("button", name="Extra Fields", exact=True).click()
            form.get_by_role("spinbutton").first.fill(rate)
        return save(conn_id)

    def save(conn_id):
        page.get_by_role("dialog").get_by_role("button", name="Save").click()
        page.get_by_role("dialog").wait_for(state="hidden")
        return json.loads(airflow.api("GET", f"/connections/{conn_id}")["extra"] or "{}")

    assert add("hasty", "Treasure Data", rate="-5")["requests_per_second"] > 0
    assert add("undecided", "Treasure Data", "Sqlite") == {}

    add("converted", "Treasure Data")
    page.get_by_role("row", name="converted").get_by_role("button", name="Edit").click()
    choose(page, page.get_by_role("dialog").get_by_role("combobox").first, "Sqlite")
    assert set(save("converted").values()) <= {None}


def test_treasure_data_starts_a_dag(airflow):
    positions = "SELECT key FROM asset_state_store"
    wait_until(lambda: len(metadata(airflow, positions)) == 2, "the first polls", interval=1)
    maker = airflow.trigger("td_make_events")
    succeeds(maker)

    def printed():
        return "".join(run.log() for run in runs(airflow, "td_on_event"))

    ending = f"ferry_example_signups ended as job {maker.xcom('count', 'job_id')}"
    wait_until(lambda: ending in printed(), "the saved query's event", interval=1)
    assert printed().count("ferry_example.signups gained 2 rows") == 1
