"""`DatabaseSyncOperator`, the manual's examples, and what `copy_tables` does in its place."""

import json
import os
import runpy
import subprocess

import pytest
from airflow.sdk import DAG
from airflow.sdk.execution_time.context import OutletEventAccessors

from airflow_ferry.assets import table_asset
from airflow_ferry.core.errors import ConfigError, FerryError
from airflow_ferry.operators.sync import DatabaseSyncOperator
from airflow_ferry.operators.tables import copy_tables
from tests.support.embedded import DuckDbFile
from tests.support.manual import blocks
from tests.support.programs import BIN, ROOT
from tests.sync.support import rows

ENDS = {"source_conn_id": "shop", "destination_conn_id": "warehouse"}
TABLES = ("customers", "events", "orders")


@pytest.fixture
def warehouse(shop, new_database, monkeypatch):
    warehouse = new_database("duckdb")
    for name, type_, db in (("SHOP", "sqlite", shop), ("WAREHOUSE", "duckdb", warehouse)):
        connection = json.dumps({"conn_type": type_, "host": str(db.path)})
        monkeypatch.setenv(f"AIRFLOW_CONN_{name}", connection)
    return warehouse


def test_a_retry_appends_nothing_and_a_clear_does(warehouse, context):
    task = DatabaseSyncOperator(task_id="t", strategy="append", **ENDS)
    warehouse.run("CREATE TABLE events (id bigint, what text)")
    task.tables = "events"
    counts = []
    for is_cleared in (False, False, True):
        context["ti"].max_tries += is_cleared
        task.execute(context)
        counts.append(len(rows(warehouse, "events")))
    assert counts == [1, 1, 2]


@pytest.mark.pinned
def test_the_manuals_task_reports_each_table(warehouse, context):
    with DAG("page") as dag:
        exec(*blocks("docs/sync.md"), {})
    task, context["outlet_events"] = dag.get_task("shop"), OutletEventAccessors()
    result = json.loads(json.dumps(task.execute(context)))
    assert result["tables"]["main.orders"]["destination_table"] == "main.orders"
    assert (result["rows_written"], len(rows(warehouse, "customers", "email")[0][0])) == (5, 64)
    parts = context["task_state_store"]["ferry_report_0"]["parts"]
    assert [part["rows"] for part in parts] == [2, 1, 2]
    lineage = task.get_openlineage_facets_on_complete(None)
    for datasets in (lineage.inputs, lineage.outputs):
        assert sorted(each.name.rpartition(".")[2] for each in datasets) == list(TABLES)
    events = context["outlet_events"]
    assert [events[table_asset("warehouse", t)].extra["row_count"] for t in TABLES] == [2, 1, 2]


def test_the_manuals_command(shop, tmp_path):
    shop.run(f"VACUUM INTO '{tmp_path}/shop.db'")
    env = {**os.environ, "PATH": f"{BIN}:{os.environ['PATH']}"}
    subprocess.run(["sh", "-ec", *blocks("docs/sync.md", "sh")], cwd=tmp_path, env=env, check=True)
    assert rows(DuckDbFile(tmp_path / "shop.duckdb"), "orders") == rows(shop, "orders")


def test_the_example_dag(warehouse, context, monkeypatch):
    dags = []
    monkeypatch.setattr("airflow.sdk.DAG", lambda *a, **k: dags.append(DAG(*a, **k)) or dags[0])
    runpy.run_path(str(ROOT / "dags/sync_shop.py"))
    task = dags[0].get_task("sync")
    task.render_template_fields({"params": {"dry_run": False}})
    task.execute(context)
    assert rows(warehouse, "raw.customers") == [(1,), (2,)]


def test_overrides_are_checked_when_the_dag_is_parsed_or_once_they_are_rendered(warehouse, context):
    with pytest.raises(ConfigError, match="no strategy 'upsert'"):
        DatabaseSyncOperator(
            task_id="t", strategy="merge", overrides={"a": {"strategy": "upsert"}}, **ENDS
        )
    with DAG("dag"):
        overrides = {"orders": {"min_rows": "{{ 1 + 2 }}", "transform": lambda batch: batch}}
        task = DatabaseSyncOperator(task_id="t", strategy="merge", overrides=overrides, **ENDS)
    task.render_template_fields({})
    with pytest.raises(FerryError, match=r"orders.*min_rows"):
        task.execute(context)


def test_copy_tables_lists_parents_first_and_names_the_views(
    postgres, context, caplog, monkeypatch
):
    postgres.run("""
        CREATE TABLE z (id int PRIMARY KEY); CREATE TABLE a (z int REFERENCES z);
        CREATE VIEW v AS TABLE z; CREATE MATERIALIZED VIEW m AS TABLE z;
        CREATE VIEW own AS TABLE z""")
    monkeypatch.setenv("AIRFLOW_CONN_SHOP", postgres.uri.replace("postgresql", "postgres"))
    with DAG("dag") as dag:
        copy_tables("all", schema="public", overrides={"own": {}}, strategy="replace", **ENDS)
    listed = dag.get_task("all.list_tables").execute(context)
    assert listed == [{"table": "public.z"}, {"table": "public.a"}]
    assert "These views are not copied: m, v." in caplog.text


@pytest.mark.parametrize("has_parent_task", [True, False])
def test_a_copy_that_a_foreign_key_refuses_waits_for_the_others(
    shop, new_database, context, has_parent_task
):
    copy = new_database("sqlite")
    copy.run("""
        CREATE TABLE customers (id INTEGER PRIMARY KEY, email TEXT);
        CREATE TABLE orders (id INTEGER PRIMARY KEY, customer_id INTEGER REFERENCES customers)""")
    ends = {"source_uri": shop.uri, "destination_uri": copy.uri, "strategy": "merge"}
    with DAG("dag") as dag:
        copy_tables("all", tables=["orders", "customers"], **ends)
    parent = iter(["running", "running"] * has_parent_task)

    def states(dag_id, task_group_id, run_ids):
        state = next(parent, "success")
        if state == "success" and has_parent_task:
            copy.run("INSERT OR IGNORE INTO customers (id) VALUES (1), (2)")
        return {"run": {"task": "running", f"{task_group_id}.customers": state}}

    context["ti"].get_task_states = states
    if has_parent_task:
        dag.get_task("all.orders").execute(context)
        assert len(rows(copy, "orders")) == 2
    else:
        with pytest.raises(FerryError, match="belong in one DatabaseSyncOperator"):
            dag.get_task("all.orders").execute(context)
