"""The mover under a real scheduler."""

import sqlite3
from contextlib import closing
from urllib.parse import quote

import pytest

from tests.support.programs import wait_until

PASSWORD = "p@ss w+rd/#?%:"
DAGS = """
from datetime import timedelta
from airflow.sdk import DAG
from airflow_ferry.operators.mover import DataMoverOperator
from airflow_ferry.operators.tables import copy_tables

ENDS = {"source_conn_id": "shop", "destination_conn_id": "warehouse"}

def die_on_the_first_try(context, result):
    if context["ti"].try_number == 1:
        raise RuntimeError("lost after the commit")

with DAG("moves", params={"least": 2}):
    DataMoverOperator(task_id="file", sql="some.sql", destination_table="from_file",
                      strategy="replace", full_refresh="{{ false }}", **ENDS)
    DataMoverOperator.partial(task_id="mapped", table="a", strategy="replace", **ENDS).expand(
        destination_table=["m0", "m1"])
    DataMoverOperator(task_id="once", table="a", destination_table="once", strategy="append",
                      retries=1, retry_delay=timedelta(0),
                      post_execute=die_on_the_first_try, **ENDS)
    copy_tables("all", schema="public", destination_schema="raw", exclude_tables=["secret"],
                overrides={"b": {"exclude_columns": ["mail"]}}, strategy="replace", **ENDS)

with DAG("failures"):
    slow = {"sql": "SELECT 9 AS id FROM pg_sleep(600)", "destination_table": "kept", **ENDS}
    DataMoverOperator(task_id="killed", strategy="replace", **slow)
    DataMoverOperator(task_id="late", strategy="replace",
                      execution_timeout=timedelta(seconds=5), **slow)
    DataMoverOperator(task_id="locked_out", source_conn_id="wrong", table="a",
                      destination_conn_id="warehouse", strategy="replace")
"""


@pytest.fixture(scope="module")
def cluster(make_airflow, postgres_server):
    shop, warehouse = postgres_server.create_database(), postgres_server.create_database()
    shop.run(f"""
        CREATE ROLE mover SUPERUSER LOGIN PASSWORD '{PASSWORD}';
        CREATE TABLE a AS SELECT generate_series(1, 3) AS id; CREATE TABLE "C c" AS TABLE a;
        CREATE TABLE b AS SELECT 1 AS id, 'x' AS mail; CREATE TABLE secret AS TABLE a""")
    warehouse.run("CREATE TABLE kept AS SELECT 1 AS id")
    airflow = make_airflow()
    login = {"conn_type": "postgres", "host": "127.0.0.1", "port": shop.port, "password": PASSWORD}
    airflow.add_connection("shop", {**login, "login": "mover", "schema": shop.name})
    airflow.add_connection("warehouse", {**login, "login": "mover", "schema": warehouse.name})
    airflow.add_connection("wrong", {**login, "login": "nobody"})
    (airflow.dags / "dags.py").write_text(DAGS)
    (airflow.dags / "some.sql").write_text("SELECT * FROM a WHERE id >= {{ params.least }};\n")
    return airflow.start(["api-server", "scheduler"]), shop, warehouse


def test_templates_mapping_retries_and_whole_schemas(cluster):
    airflow, _, warehouse = cluster
    run = airflow.trigger("moves")
    assert run.wait() == "success", run.log()
    assert warehouse.run("TABLE from_file") == [(2,), (3,)]
    assert run.xcom("file")["rows_written"] == 2
    for table in ("m0", "m1", "once", "raw.a", 'raw."C c"'):
        assert len(warehouse.run(f"TABLE {table}")) == 3
    assert warehouse.run("TABLE raw.b") == [(1,)]
    assert warehouse.run("SELECT to_regclass('raw.secret')") == [(None,)]

    run.clear("once")
    wait_until(lambda: len(warehouse.run("TABLE once")) == 6, "the cleared task to append again")


def test_a_kill_and_a_timeout_end_the_query_and_no_secret_shows(cluster):
    airflow, shop, warehouse = cluster
    sleepers = "SELECT 1 FROM pg_stat_activity WHERE wait_event = 'PgSleep'"
    run = airflow.trigger("failures")
    run.wait_for("late", "failed")
    wait_until(lambda: len(shop.run(sleepers)) == 1, "only the other query to run")
    run.mark("killed", "failed")
    wait_until(lambda: not shop.run(sleepers), "the query to end")
    assert run.wait() == "failed"
    assert warehouse.run("TABLE kept") == [(1,)]
    assert "password authentication failed" in run.log("locked_out")

    with closing(sqlite3.connect(airflow.home / "airflow.db")) as metadata:
        everything = run.log() + "\n".join(metadata.iterdump())
    assert PASSWORD not in everything
    assert quote(PASSWORD, safe="") not in everything
