"""Loads that run again and again, into Treasure Data and out of it: no row twice, none stale."""

import sqlite3
from contextlib import closing
from datetime import date, datetime

import pytest

from airflow_ferry.core.errors import FerryError
from airflow_ferry.operators.mover import DataMoverOperator
from tests.treasure_data.driver import Task
from tests.treasure_data.test_load import load


@pytest.fixture
def shop(tmp_path):
    """Runs SQL on a SQLite file whose table `users` has a row for each of the keys 1 and 2."""

    def run(sql):
        with closing(sqlite3.connect(tmp_path / "shop.db")) as db, db:
            return db.execute(sql).fetchall()

    run("CREATE TABLE users (id INTEGER PRIMARY KEY, email TEXT, at INTEGER)")
    run("INSERT INTO users VALUES (1, 'ann@example.com', 1), (2, 'bob@example.com', 2)")
    return run


@pytest.fixture
def send(td, shop, tmp_path):
    """Loads `users` into TD, by default as the append of the interval that holds one key."""

    def run(at=None, **arguments):
        interval = at and {"incremental_key": "at", "interval_start": at, "interval_end": at + 1}
        ends = {"source_uri": f"sqlite:///{tmp_path}/shop.db", "destination_table": "web.users"}
        load(table="users", **ends, **{**(interval or {}), **arguments}).run()

    return run


@pytest.fixture
def fetch(query, shop, tmp_path):
    """Moves a query's result into the table `copy`. Each call is another DAG run."""

    def run(sql, **arguments):
        task = query(sql)
        task.context["ti"].run_id = f"run {id(task)} {arguments}"
        ends = {"source_conn_id": "treasure_data_default", "destination_table": "copy"}
        uri = f"sqlite:///{tmp_path}/shop.db"
        Task(DataMoverOperator, job_id=task.run(), destination_uri=uri, **ends, **arguments).run()

    return run


def ids(td):
    return [id_ for (id_,) in td.query("SELECT id FROM web.users ORDER BY 1")]


@pytest.mark.parametrize("names", [{}, {"at": "time"}])
def test_a_row_whose_key_has_changed_is_not_appended_again(td, shop, send, names):
    send(1, rename_columns=names)
    send(2, rename_columns=names)
    shop("UPDATE users SET at = 3 WHERE id = 1")
    with pytest.raises(FerryError, match=r"second time.*replace.*immutable_key=True"):
        send(3, rename_columns=names)
    assert (ids(td), td.bulk_imports) == ([1, 2], [])
    send(strategy="replace", rename_columns=names)
    shop("INSERT INTO users VALUES (3, NULL, 4)")
    send(4, rename_columns=names)
    assert ids(td) == [1, 2, 3]


@pytest.mark.parametrize("remedy", [{"immutable_key": True}, {"incremental_key": "id"}])
def test_a_key_that_cannot_change_lets_the_source_delete_old_rows(td, shop, send, remedy):
    send(1)
    shop("DELETE FROM users WHERE id = 1")
    send(2, **remedy)
    assert ids(td) == [1, 2]


def test_an_interval_is_not_appended_twice(td, query, send):
    send(2)
    send(1)
    with pytest.raises(FerryError, match="rows of this interval already"):
        send(1)
    query('DELETE FROM users WHERE "at" = 1').run()
    send(1)
    assert ids(td) == [1, 2]


@pytest.mark.parametrize("time_column", [None, "day"])
def test_times_are_compared_as_the_table_holds_them(td, tmp_path, time_column):
    (tmp_path / "a.csv").write_text("id,day\n1,2026-01-01 08:00:00.5\n2,2026-01-02 09:00:00\n")

    def append(day):
        interval = {
            "interval_start": datetime(2026, 1, day),
            "interval_end": datetime(2026, 1, day + 1),
        }
        ends = {"source_uri": f"csv://{tmp_path}/a.csv", "destination_table": "web.users"}
        load(**ends, incremental_key="day", **interval, time_column=time_column).run()

    append(1)
    append(2)
    with pytest.raises(FerryError, match="already"):
        append(1)
    assert ids(td) == [1, 2]


def test_rows_with_a_null_key_are_not_appended_by_every_interval(td):
    rows = [{"day": date(2026, 1, 1), "ms": 1}, {"day": None, "ms": 2}]
    interval = {"incremental_key": "day", "interval_start": "2026-01-01"}
    with pytest.raises(FerryError, match=r"'day'.*every interval.*transform"):
        load(rows, **interval).run()
    assert td.query("SELECT count(*) FROM web.visits") == [(3,)]

    load(rows, **interval, transform=lambda rows: [row for row in rows if row["day"]]).run()
    load(rows, transform=lambda rows: [row for row in rows if not row["day"]]).run()
    assert td.query("SELECT ms FROM web.visits WHERE ms < 10 ORDER BY 1") == [(1,), (2,)]


@pytest.mark.parametrize(
    "choice", [{"exclude_columns": "email"}, {"include_columns": ["id", "at"]}]
)
def test_a_column_that_is_newly_left_out_keeps_its_values_only_if_asked(td, shop, send, choice):
    send(1)
    with pytest.raises(FerryError, match=r"'email'.*excluded_values.*replace"):
        send(2, **choice)
    send(2, **choice, excluded_values="keep")
    assert td.query("SELECT id FROM web.users WHERE email IS NOT NULL") == [(1,)]
    send(strategy="replace", **choice)
    assert td.query("SELECT count(*), count(email) FROM web.users") == [(2, 0)]


def test_a_column_that_is_newly_left_out_of_a_result_is_cleared_if_asked(shop, fetch):
    sql, merge = "SELECT ms, path FROM visits", {"strategy": "merge", "primary_key": "ms"}
    fetch(sql, **merge)
    with pytest.raises(FerryError, match=r"'path'.*excluded_values"):
        fetch(sql, **merge, exclude_columns="path")
    fetch(sql, **merge, exclude_columns="path", excluded_values="clear")
    assert shop("SELECT count(*), count(path) FROM copy") == [(3, 0)]


def test_a_row_of_a_result_whose_key_has_changed_is_not_inserted_again(query, shop, fetch):
    sql = "SELECT time AS id, ms FROM visits"
    renew = {"strategy": "delete+insert", "incremental_key": "ms"}
    fetch(sql, **renew)
    query("UPDATE visits SET ms = 40 WHERE ms = 10").run()
    with pytest.raises(FerryError, match="primary_key"):
        fetch(sql, **renew)
    fetch(sql, **renew, primary_key="id")
    assert shop("SELECT ms FROM copy ORDER BY 1") == [(20,), (30,), (40,)]


def test_no_row_of_a_result_is_skipped_for_being_old(td, shop, fetch):
    merge = {"strategy": "merge", "primary_key": "ms", "incremental_key": "ms"}
    fetch("SELECT ms FROM visits", **merge)
    td.seed("web.visits", [{"ms": 1}])
    fetch("SELECT ms FROM visits", **merge)
    assert shop("SELECT count(*) FROM copy") == [(4,)]
