"""The main operators against a real account, if one is given, and else against the local server.

To use an account, set FERRY_TEST_TD_ENDPOINT and FERRY_TEST_TD_API_KEY. The tests keep to a
database and a saved query of their own, and look at results through Treasure Data's own client.
"""

import json
import os
import sqlite3
from contextlib import ExitStack, closing, contextmanager, suppress
from uuid import uuid4

import pytest
import tdclient
from tdclient.errors import NotFoundError

from airflow_ferry.core.errors import FerryError
from airflow_ferry.core.treasure_data import waits
from airflow_ferry.operators.mover import DataMoverOperator
from airflow_ferry.operators.treasure_data import (
    TreasureDataDdlOperator,
    TreasureDataLoadOperator,
    TreasureDataQueryOperator,
    TreasureDataSavedQueryOperator,
)
from airflow_ferry.sensors.treasure_data import (
    TreasureDataJobSensor,
    TreasureDataQuerySensor,
    TreasureDataTableSensor,
)
from airflow_ferry.testing.treasure_data import TreasureDataServer
from airflow_ferry.triggers.treasure_data_watchers import (
    TreasureDataSavedQueryTrigger,
    TreasureDataTableTrigger,
)
from tests.support.programs import wait_until
from tests.support.watchers import Watching
from tests.treasure_data.driver import Killed, Task, die_after

ENDPOINT, API_KEY = "FERRY_TEST_TD_ENDPOINT", "FERRY_TEST_TD_API_KEY"
MARCH_1, DAY = 1772323200, 86400
PATIENCE = 3000  # Jobs may queue, and a table's count lags behind.

pytestmark = pytest.mark.timeout(PATIENCE + 600)


class Account:
    """`name` is that of the database, and of the one saved query that a test may make."""

    def __init__(self, client, pause):
        self.client, self.pause = client, pause
        self.name = f"ferry_test_{uuid4().hex}"

    def rows(self, sql):
        job = self.client.query(self.name, sql, type="presto")
        self.wait(job.finished)
        assert job.success(), job.debug
        return list(job.result())

    def tables(self):
        return {table.name for table in self.client.tables(self.name)}

    def wait(self, condition):
        return wait_until(condition, timeout=PATIENCE, interval=self.pause)

    def delete_imports(self):
        for session in self.client.api.list_bulk_imports():
            if session["database"] == self.name:
                self.client.delete_bulk_import(session["name"])

    def delete_saved_query(self):
        with suppress(NotFoundError):
            self.client.delete_schedule(self.name)


@contextmanager
def own_database(environment):
    """Yield an `Account`, which the default connection points to."""
    __tracebackhide__ = True  # pytest would show the key among the arguments.
    endpoint, key = environment.get(ENDPOINT), environment.get(API_KEY)
    if bool(endpoint) != bool(key) or (endpoint and "://" not in endpoint):
        pytest.fail(f"Set both {ENDPOINT}, as a URL, and {API_KEY}, or neither.", pytrace=False)
    with ExitStack() as stack:
        patch, pause = stack.enter_context(pytest.MonkeyPatch.context()), 2
        connection = {"conn_type": "treasure_data", "host": endpoint, "password": key}
        if not endpoint:
            server = stack.enter_context(TreasureDataServer())
            connection = server.connection(requests_per_second=1000)
            patch.setattr(waits, "_SHORTEST_PAUSE", pause := 0.02)
        address = f"{connection['host'].rstrip('/')}/"
        client = stack.enter_context(tdclient.Client(connection["password"], endpoint=address))
        account = Account(client, pause)
        client.create_database(account.name)
        stack.callback(client.delete_database, account.name)
        stack.callback(account.delete_imports)
        stack.callback(account.delete_saved_query)
        connection["schema"] = account.name
        patch.setenv("AIRFLOW_CONN_TREASURE_DATA_DEFAULT", json.dumps(connection))
        yield account


@pytest.fixture(scope="module")
def account():
    with own_database(os.environ) as account:
        yield account


def load(table, rows, strategy="append", **arguments):
    ends = {"source": [rows], "destination_table": table}
    return Task(TreasureDataLoadOperator, strategy=strategy, **ends, **arguments)


def query(sql, **arguments):
    return Task(TreasureDataQueryOperator, sql=sql, **arguments)


def test_values_go_in_and_come_out_unchanged(account, tmp_path):
    rows = [
        {"time": MARCH_1, "n": 2**63 - 1, "x": 0.1, "s": "Zoë's \n東京"},
        {"time": MARCH_1 + 1, "n": -(2**63), "x": None, "s": ""},
    ]
    assert load("kinds", rows).run()["rows_written"] == 2
    sql, values = "SELECT time, n, x, s FROM kinds ORDER BY time", [[*r.values()] for r in rows]
    assert account.rows(sql) == query(sql, return_rows=True).run() == values

    job_id = query("SELECT n, x, s FROM kinds").run()
    ends = {"source_conn_id": "treasure_data_default", "destination_table": "kinds"}
    uri = f"sqlite:///{tmp_path}/db"
    Task(DataMoverOperator, job_id=job_id, destination_uri=uri, strategy="replace", **ends).run()
    with closing(sqlite3.connect(tmp_path / "db")) as copy:
        copied = copy.execute("SELECT n, x, s FROM kinds ORDER BY n DESC").fetchall()
    assert copied == [(row["n"], row["x"], row["s"]) for row in rows]


def test_an_append_adds_columns_and_a_replace_keeps_them(account):
    load("loads", [{"n": 1}]).run()
    load("loads", [{"n": 2, "s": "b"}]).run()
    assert account.rows("SELECT n, s FROM loads ORDER BY n") == [[1, None], [2, "b"]]
    load("loads", [{"n": 3}], "replace").run()
    assert account.rows("SELECT n, s FROM loads") == [[3, None]]
    assert not [name for name in account.tables() if name.startswith("ferry_stage")]


def test_a_day_is_replaced_even_across_a_kill(account, monkeypatch):
    load("days", [{"time": MARCH_1 + n * DAY, "n": n} for n in (-1, 0, 1)]).run()
    bounds = {"interval_start": "2026-03-01", "interval_end": "2026-03-02"}
    task = load("days", [{"time": MARCH_1, "n": 7}], "delete+insert", **bounds)
    die_after(monkeypatch, "/bulk_import/commit")
    with pytest.raises(Killed):
        task.run()
    task.retry().run()
    assert account.rows("SELECT n FROM days ORDER BY time") == [[-1], [7], [1]]


def test_a_query_stores_its_rows_once_although_its_worker_dies(account, monkeypatch):
    query("SELECT 1 AS n", create_table="made").run()
    query("SELECT 2 AS n", create_table="made").run()
    task = query("SELECT 3 AS n", insert_into="made")
    die_after(monkeypatch, "/job/issue")
    with pytest.raises(Killed):
        task.run()
    task.retry().run()
    assert account.rows("SELECT n FROM made ORDER BY n") == [[2], [3]]


@pytest.mark.parametrize("engine", ["trino", "hive"])
def test_a_query_gets_its_parameters_and_its_time(account, engine):
    text = "it's; \\ 100%"
    arguments = {"parameters": [text], "scheduled_time": MARCH_1, "return_rows": True}
    task = query("SELECT %s AS s, TD_SCHEDULED_TIME() AS t", engine=engine, **arguments)
    assert task.run() == [[text, MARCH_1]]


def test_a_failed_query_says_why(account):
    with pytest.raises(FerryError, match="no_such_table"):
        query("SELECT * FROM no_such_table").run()


def test_tables_are_made_renamed_and_dropped(account):
    Task(TreasureDataDdlOperator, create_tables=["one", "two"]).run()
    Task(TreasureDataDdlOperator, drop_tables=["two"], rename_tables={"one": "three"}).run()
    assert account.tables() & {"one", "two", "three"} == {"three"}


def test_the_sensors(account):
    load("awaited", [{"n": 1}, {"n": 2}]).run()
    patience = {"timeout": PATIENCE, "poke_interval": 5}
    Task(TreasureDataTableSensor, table="awaited", rows=2, **patience).run()
    Task(TreasureDataQuerySensor, sql="SELECT sum(n) = 3 FROM awaited", **patience).run()
    job = account.client.query(account.name, "SELECT sum(n) FROM awaited", type="presto")
    assert Task(TreasureDataJobSensor, job_id=job.job_id, return_rows=True).run() == [[3]]


def test_a_saved_query_runs_and_its_watcher_fires(account):
    saved = {"type": "presto", "database": account.name, "query": "SELECT 7", "cron": ""}
    account.client.create_schedule(account.name, saved)
    watching = Watching(lambda: TreasureDataSavedQueryTrigger(query_name=account.name))
    assert watching.poll() == []
    for _ in range(2):
        task = Task(TreasureDataSavedQueryOperator, query_name=account.name, return_rows=True)
        assert task.run() == [[7]]
        assert [event["job_id"] for event in account.wait(watching.poll)] == [task.xcom["job_id"]]
    newest, _ = account.client.api.history(account.name)
    assert str(newest[1]) == task.xcom["job_id"]


def test_a_tables_watcher_fires_for_an_append_and_for_a_replace(account):
    watching = Watching(lambda: TreasureDataTableTrigger(table="watched"))
    assert watching.poll() == []
    for strategy, count in (("append", 3), ("append", 1), ("replace", 2)):
        load("watched", [{"n": n} for n in range(count)], strategy).run()
        assert [event["new_rows"] for event in account.wait(watching.poll)] == [count]


def test_the_suite_uses_the_account_that_it_is_given_and_leaves_it_as_it_was(td_server):
    given = {ENDPOINT: td_server.url, API_KEY: td_server.api_key}
    with suppress(Killed), own_database(given) as account:
        assert account.name in td_server.warehouse.databases()
        account.client.create_log_table(account.name, "left")
        account.client.create_bulk_import("left", account.name, "left")
        saved = {"database": account.name, "query": "SELECT 1", "cron": ""}
        account.client.create_schedule(account.name, saved)
        raise Killed
    assert (td_server.warehouse.databases(), td_server.bulk_imports) == (["sample_datasets"], [])
    assert td_server._job_routes.saved_queries == {}
    with pytest.raises(pytest.fail.Exception, match="Set both"), own_database({API_KEY: "1/a"}):
        pass
