"""The real ingestr under a real scheduler and API server, which all these tests share."""

import hashlib
import json
import shutil
import sqlite3
from contextlib import closing, suppress
from datetime import UTC, datetime
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from tests.ingestr.logins import MASK_KEY, PASSWORD, USER, create_login, shows_a_secret
from tests.support.mongodb import running_mongodb
from tests.support.programs import ROOT, require, wait_until

DAGS = """
from airflow.sdk import DAG
from airflow_ferry.operators.ingestr import IngestrOperator

with DAG("cdc"):
    for source, table in dict(postgres="public.items", mariadb="items", mongo="shop.items").items():
        IngestrOperator(task_id=source, source_conn_id=source, table=table, cdc=True,
                        destination_conn_id="warehouse", destination_table=f"public.{source}")

with DAG("several"):
    IngestrOperator.partial(task_id="copy", source_conn_id="postgres", strategy="replace",
                            destination_conn_id="warehouse").expand(table=["public.a", "public.b"])

with DAG("secrets"):
    common = dict(destination_conn_id="warehouse", destination_table="slow", strategy="replace")
    IngestrOperator(task_id="slow", source_conn_id="postgres", masks={"v": "hmac"},
                    mask_key_conn_id="key", sql="SELECT 'slow' v FROM pg_sleep(600)",
                    extra_args=["--debug"], **common)
    IngestrOperator(task_id="unknown", source_conn_id="nowhere", table="t", **common)
    IngestrOperator(task_id="templated", source_uri="{{ var.value.uri }}", table="t", **common)
    IngestrOperator.partial(task_id="mapped", source_uri="{{ var.value.uri }}", **common).expand(
        table=["t"])
"""
ITEMS = """
    CREATE TABLE items (id int PRIMARY KEY, name text, sold {} NULL);
    INSERT INTO items VALUES (1, 'kept', NULL), (2, 'old', NULL), (3, 'doomed', NULL)
"""
CHANGES = """
    INSERT INTO items VALUES (4, 'added', '2026-02-03 04:05:06');
    UPDATE items SET name = 'new' WHERE id = 2;
    DELETE FROM items WHERE id = 3
"""
SOLD = datetime(2026, 2, 3, 4, 5, 6, tzinfo=UTC)


@pytest.fixture(scope="module")
def world(make_airflow, postgres_server, mariadb_server):
    require("ingestr")
    databases = {
        "postgres": postgres_server.create_database(),
        "warehouse": postgres_server.create_database(),
        "mariadb": mariadb_server.create_database(),
    }
    with running_mongodb() as mongo:
        airflow = make_airflow({"AIRFLOW_VAR_URI": "mysql://ann:p%40ss@127.0.0.1:1/shop"})
        for conn_id, database in databases.items():
            airflow.add_connection(conn_id, create_login(database))
        mongo.client.shop.command("createUser", USER, pwd=PASSWORD, roles=["read"])
        login = {"login": USER, "password": PASSWORD, "schema": "shop"}
        address = {"host": "127.0.0.1", "port": mongo.port}
        airflow.add_connection("mongo", {"conn_type": "mongo", **address, **login})
        airflow.add_connection("key", {"conn_type": "generic", "password": MASK_KEY})
        (airflow.dags / "ingestr_dags.py").write_text(DAGS)
        shutil.copy(ROOT / "dags" / "ingestr_customers.py", airflow.dags)
        airflow.start(["api-server", "scheduler"])
        yield SimpleNamespace(airflow=airflow, items=mongo.client.shop.items, **databases)


def all_that_airflow_keeps(run):
    with closing(sqlite3.connect(run.airflow.home / "airflow.db", timeout=60)) as db:
        return "\n".join([*db.iterdump(), run.log()])


def test_cdc_over_two_dag_runs(world):
    def sync():
        run = world.airflow.trigger("cdc")
        assert run.wait() == "success", run.log()
        return run

    def copies():
        for table, key in ("postgres", "id"), ("mariadb", "id"), ("mongo", "_id"):
            yield world.warehouse.run(f"SELECT {key}, name, _cdc_deleted FROM {table} ORDER BY 1")

    world.postgres.run(ITEMS.format("timestamptz"))
    world.mariadb.run(ITEMS.format("timestamp"))
    names = ["kept", "old", "doomed"]
    world.items.insert_many({"_id": i, "name": name} for i, name in enumerate(names, 1))
    run = sync()
    assert list(copies()) == 3 * [[(1, "kept", False), (2, "old", False), (3, "doomed", False)]]
    assert run.xcom("postgres")["rows"] == 3
    assert run.xcom("postgres")["duration"] > 0

    world.postgres.run(CHANGES)
    world.mariadb.run(CHANGES)
    world.items.insert_one({"_id": 4, "name": "added"})
    world.items.update_one({"_id": 2}, {"$set": {"name": "new"}})
    world.items.delete_one({"_id": 3})
    run = sync()
    expected = [(1, "kept", False), (2, "new", False), (3, "doomed", True), (4, "added", False)]
    assert list(copies()) == 3 * [expected]
    for table in "postgres", "mariadb":
        assert world.warehouse.run(f"SELECT sold FROM {table} WHERE id = 4") == [(SOLD,)]
    assert "ingestion completed" in run.log("mongo")
    assert not shows_a_secret(all_that_airflow_keeps(run))


def test_no_secret_shows_and_a_kill_leaves_no_process(world):
    run = world.airflow.trigger("secrets")
    sleeping = "SELECT 1 FROM pg_stat_activity WHERE wait_event = 'PgSleep' AND datname = %s"
    wait_until(lambda: world.postgres.run(sleeping, [world.postgres.name]), "the query to start")
    for task in "unknown", "templated", "mapped[0]":
        run.wait_for(task, "failed")
    scheduler = psutil.Process(world.airflow.processes["scheduler"].pid)
    commands = {}
    for process in scheduler.children(recursive=True):
        with suppress(psutil.NoSuchProcess):  # The tasks that have just failed are still exiting.
            commands[process] = json.dumps(process.cmdline())
    group = [p for p, line in commands.items() if "pg_sleep" in line or "ferry-watchdog" in line]
    assert len(group) == 2
    assert not shows_a_secret(str(commands))
    wait_until(lambda: "0 rows after" in run.log("slow"), "progress in the log")

    run.mark("slow", "failed")
    wait_until(lambda: not any(p.is_running() for p in group), "ingestr to end")
    wait_until(lambda: not world.postgres.run(sleeping, [world.postgres.name]), "the query to end")
    assert run.wait() == "failed"
    for task in "templated", "mapped":
        assert "source_uri holds a password" in run.log(task)
    assert "source connection 'nowhere' was not found" in run.log("unknown")
    assert "pg_sleep" in run.api("GET", "/taskInstances/slow")["rendered_fields"]["sql"]
    assert not shows_a_secret(all_that_airflow_keeps(run))


def test_several_tables(world):
    world.postgres.run("CREATE TABLE a AS SELECT 1 AS v; CREATE TABLE b AS SELECT 2 AS v")
    run = world.airflow.trigger("several")
    assert run.wait() == "success", run.log()
    assert world.warehouse.run("SELECT a.v, b.v FROM a, b") == [(1, 2)]


def test_the_example_dag(world):
    run = world.airflow.trigger("ingestr_customers")
    assert run.wait() == "success", run.log()
    folder = Path(run.xcom("export"))
    with closing(sqlite3.connect(folder / "warehouse.db")) as db:
        first = db.execute("SELECT id, name, email FROM customers ORDER BY id").fetchone()
    shutil.rmtree(folder)
    assert first == (1, "Ada", hashlib.sha256(b"ada@example.com").hexdigest())
