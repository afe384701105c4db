"""Loads start their consumers and tell OpenLineage, on a real scheduler."""

import json
import re

import pytest

from tests.support.airflow import DagRun
from tests.support.postgres import PASSWORD
from tests.support.programs import ROOT, wait_until

MORE_DAGS = """
import os, time
from pathlib import Path
from airflow.providers.standard.operators.empty import EmptyOperator
from airflow.sdk import Asset, AssetAlias
from airflow_ferry.core.tables.copy import copy_table
from airflow_ferry.core.tables.options import LoadOptions
from airflow_ferry.hooks.connections import for_connection
from airflow_ferry.operators.tables import copy_tables

with DAG("by_uri", schedule=Asset({uri!r})):
    EmptyOperator(task_id="nothing")

with DAG("schema"):
    copy_tables("all", source_conn_id="shop", schema="more", destination_conn_id="warehouse",
                strategy="replace")

with DAG("after_mapped", schedule=table_asset("warehouse", "more.refunds")):
    EmptyOperator(task_id="nothing")

def together(context):
    # It gives its rows only once all three tasks have come.
    folder = Path(os.environ["AIRFLOW_HOME"])
    (folder / f"came-{{context['ti'].task_id}}").touch()
    while len(list(folder.glob("came-*"))) < 3:
        time.sleep(0.01)
    return [[{{"id": 1}}]]

with DAG("at_once"):
    for name in "ab":
        DataMoverOperator(task_id=name, source=together, destination_conn_id="warehouse",
                          destination_table="{{{{ 'shared' }}}}", strategy="append",
                          outlets=[AssetAlias("loaded")])

    @task
    def c(**context):
        options = LoadOptions(destination_table="own", strategy="append")
        copy_table(together(context), for_connection("warehouse"), options)

    c()

with DAG("after_task", schedule=table_asset("warehouse", "own")):
    EmptyOperator(task_id="nothing")

with DAG("after_alias", schedule=AssetAlias("loaded")):
    EmptyOperator(task_id="nothing")
"""
CONSUMERS = ["report_on_orders", "by_uri", "after_mapped", "after_task", "after_alias"]


@pytest.fixture(scope="module")
def databases(postgres_server):
    shop, warehouse = postgres_server.create_database(), postgres_server.create_database()
    shop.run("""CREATE TABLE orders (id integer PRIMARY KEY, total numeric(9,2));
        INSERT INTO orders VALUES (1, 9.99), (2, 5), (3, NULL);
        CREATE SCHEMA more; CREATE TABLE more.refunds AS SELECT 1 AS id""")
    return shop, warehouse


@pytest.fixture(scope="module")
def orders_uri(databases):
    return f"postgres://127.0.0.1:{databases[1].port}/{databases[1].name}/public/orders"


@pytest.fixture(scope="module")
def airflow(make_airflow, databases, orders_uri):
    airflow = make_airflow()
    transport = {"type": "file", "log_file_path": f"{airflow.home}/lineage", "append": True}
    airflow.env["AIRFLOW__OPENLINEAGE__TRANSPORT"] = json.dumps(transport)
    for conn_id, database in zip(("shop", "warehouse"), databases, strict=True):
        airflow.add_connection(conn_id, database.uri)
    example = re.search(r"```python\n(.*?)```", (ROOT / "docs/lineage.md").read_text(), re.DOTALL)
    (airflow.dags / "dags.py").write_text(example[1] + MORE_DAGS.format(uri=orders_uri))
    airflow.start(["api-server", "scheduler"])
    airflow.unpause(*CONSUMERS)
    for run in [airflow.trigger(dag_id) for dag_id in ("load_orders", "schema", "at_once")]:
        assert run.wait() == "success", run.log()
    return airflow


@pytest.mark.parametrize("dag_id", CONSUMERS)
def test_a_load_starts_its_consumer(airflow, dag_id):
    run, *others = wait_until(
        lambda: airflow.api("GET", f"/dags/{dag_id}/dagRuns")["dag_runs"], dag_id, interval=1
    )
    assert not others or dag_id == "after_alias"  # Two tasks send that one events.
    assert run["run_type"] == "asset_triggered"
    run = DagRun(airflow, dag_id, run["dag_run_id"])
    assert run.wait() == "success"
    if dag_id == "report_on_orders":
        assert "3 rows were loaded" in run.log()


def test_the_event_has_the_tables_uri_and_the_row_count(airflow, orders_uri):
    events = airflow.api("GET", "/assets/events?source_dag_id=load_orders")["asset_events"]
    names = (orders_uri, "ferry:warehouse/public.orders")
    assert {e["uri"]: e["extra"]["row_count"] for e in events} == dict.fromkeys(names, 3)


def test_tasks_that_write_a_new_table_at_once_share_one_asset(airflow, orders_uri):
    shared = orders_uri.replace("orders", "shared")
    names = [each["name"] for each in airflow.api("GET", "/assets")["assets"]]
    assert [name for name in names if "shared" in name] == [shared]
    assert [name for name in names if name.endswith("own")] == ["ferry:warehouse/own"]
    events = airflow.api("GET", "/assets/events?source_dag_id=at_once")["asset_events"]
    assert sorted((e["source_task_id"], e["uri"], e["extra"]["row_count"]) for e in events) == [
        ("a", shared, 1),
        ("b", shared, 1),
        ("c", "ferry:warehouse/own", 1),
    ]
    log = (airflow.home / "api-server.log").read_text()
    assert "inactive" not in log
    assert "cannot create asset event" not in log


def test_openlineage_gets_inputs_outputs_schema_and_row_count(airflow, databases):
    def completed():
        lines = (airflow.home / "lineage").read_text().split("\n")[:-1]
        for event in map(json.loads, lines):
            if (event["eventType"], event["job"]["name"]) == ("COMPLETE", "load_orders.orders"):
                return event
        return None

    event = wait_until(completed, "the task's last event", interval=1)
    for (dataset,), database in zip((event["inputs"], event["outputs"]), databases, strict=True):
        assert dataset["namespace"] == f"postgres://127.0.0.1:{database.port}"
        assert dataset["name"] == f"{database.name}.public.orders"
        columns = [(each["name"], each["type"]) for each in dataset["facets"]["schema"]["fields"]]
        assert columns == [("id", "integer"), ("total", "numeric(9,2)")]
    assert event["outputs"][0]["outputFacets"]["outputStatistics"]["rowCount"] == 3


def test_no_password_is_in_lineage_or_in_airflows_database(airflow):
    for file in [airflow.home / "lineage", *airflow.home.glob("airflow.db*")]:
        assert PASSWORD.encode() not in file.read_bytes(), file
