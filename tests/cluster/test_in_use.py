"""The source changes while its ranges are read, and the copy still has each row once."""

import random
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from tests.cluster.support import is_postgres, read_by_itself, rows, staged
from tests.support.programs import wait_until

KEYLESS = """CREATE TABLE u (id bigint, v varchar(20), at int);
    INSERT INTO u SELECT * FROM t; INSERT INTO u SELECT * FROM t WHERE id % 10 = 0;
    DROP TABLE t; ALTER TABLE u RENAME TO t"""
MOVES = "UPDATE t SET {0} = {0} + 1000 WHERE v = 'v10'; UPDATE t SET {0} = -{0} WHERE v = 'v90'"


def stage_around(run, change):
    """Copy half of the ranges before the change, and half after it."""
    run.plan()
    for index in range(len(run.ranges)):
        if index == len(run.ranges) // 2:
            change()
        run.copy(index)
    return run


@pytest.mark.parametrize(
    ("has_key", "split_key", "options"),
    [
        (True, "id", {"strategy": "replace"}),
        (True, "at", {"strategy": "append"}),
        (True, "at", {"strategy": "merge"}),
        (True, "id", {"strategy": "merge", "incremental_key": "at"}),
        (True, "id", {"strategy": "append", "incremental_key": "at"}),
        (False, "id", {"strategy": "replace"}),
        (False, "at", {"strategy": "append", "preoperator": "DELETE FROM t"}),
        (False, "id", {"strategy": "delete+insert", "incremental_key": "at"}),
        (False, "id", {"strategy": "replace", "sql": "SELECT * FROM t"}),
    ],
    ids=str,
)
def test_a_row_whose_split_key_moves_is_there_once(
    shop, warehouse, new_run, caplog, has_key, split_key, options
):
    if not has_key:
        shop.run(KEYLESS)
    warehouse.run("CREATE TABLE t (id bigint, v varchar(20), at int)")
    run = new_run(shop, warehouse, split_key=split_key, **options)
    written = stage_around(run, lambda: shop.run(MOVES.format(split_key))).publish()
    assert rows(warehouse) == rows(shop)
    assert written == len(rows(shop))
    assert not read_by_itself(caplog)
    assert staged(warehouse) == []


@pytest.mark.parametrize(
    "change",
    [
        "UPDATE t SET id = -id; UPDATE t SET id = 101 + id",
        "TRUNCATE t; INSERT INTO t VALUES (1, 'new', 1), (100, 'new', 100)",
        "CREATE TABLE u AS SELECT * FROM t; UPDATE u SET v = 'new';"
        " ALTER TABLE t RENAME TO old; ALTER TABLE u RENAME TO t",
        "UPDATE t SET v = NULL WHERE id = 1; UPDATE t SET v = 'V2' WHERE id = 2;"
        " UPDATE t SET v = 'v3 ' WHERE id = 3",
    ],
    ids=["keys exchanged", "reloaded", "swapped", "values that look alike"],
)
def test_the_copy_is_never_half_old_and_half_new(shop, warehouse, new_run, change):
    stage_around(new_run(shop, warehouse), lambda: shop.run(change)).publish()
    select = "SELECT id, v, at FROM t ORDER BY id"
    assert warehouse.run(select) == shop.run(select)


@pytest.mark.parametrize(
    ("source", "destination"),
    [
        ("postgres", "mysql"),
        ("mysql", "postgres"),
        ("postgres13", "pgbouncer"),
        ("pgbouncer", "postgres18"),
    ],
)
@pytest.mark.servers
def test_a_busy_table_is_copied_as_of_one_moment(request, new_run, caplog, source, destination):
    shop, warehouse = map(request.getfixturevalue, (source, destination))
    shop.run("CREATE TABLE t (id bigint PRIMARY KEY, name int, money int)")
    shop.run("INSERT INTO t VALUES " + ", ".join(f"({n * 1001}, {n}, 10)" for n in range(200)))
    done = threading.Event()

    def work():
        """Each transaction gives a row a new key, and moves money to it from the row named 0."""
        draw = random.Random(0).randrange
        with closing(shop.connect()) as connection, closing(connection.cursor()) as cursor:
            while not done.wait(0.002):
                name, money = draw(1, 200), draw(9)
                cursor.execute("BEGIN")
                cursor.execute(f"SELECT money FROM t WHERE name = {name}")
                row = draw(200) * 1000 + name, name, cursor.fetchone()[0] + money
                cursor.execute(f"DELETE FROM t WHERE name = {name}")
                cursor.execute(f"INSERT INTO t VALUES {row}")
                cursor.execute(f"UPDATE t SET money = money - {money} WHERE name = 0")
                cursor.execute("COMMIT")

    totals = "SELECT count(*), count(DISTINCT name), sum(money) FROM t"
    with ThreadPoolExecutor(1) as pool:
        worker = pool.submit(work)
        try:
            for _ in range(2):
                new_run(shop, warehouse).stage().publish()
                assert warehouse.run(totals) == [(200, 200, 2000)]
        finally:
            done.set()
        worker.result()
    assert not read_by_itself(caplog)


def test_only_the_rows_that_changed_are_read_again(shop, warehouse, new_run, caplog):
    caplog.set_level("INFO", "airflow_ferry")
    options = {
        "exclude_columns": "at",
        "rename_columns": {"v": "w"},
        "column_types": {"id": "text"},
    }
    run = new_run(shop, warehouse, **options).stage()
    shop.run("""UPDATE t SET at = 0; UPDATE t SET v = 'new' WHERE id = 7;
        DELETE FROM t WHERE id > 97; INSERT INTO t VALUES (0, 'new', 0)""")
    assert run.publish() == 98
    assert "4 staged rows were out of date, and 2 rows were read again" in caplog.text
    assert {(int(id_), v) for id_, v in rows(warehouse)} == {row[:2] for row in rows(shop)}


@pytest.mark.parametrize("column_types", [None, {"at": "decimal(9,2)"}])
def test_rows_outside_the_interval_stay_out(shop, warehouse, new_run, caplog, column_types):
    window = {"incremental_key": "at", "interval_start": 21, "interval_end": 81}
    run = new_run(shop, warehouse, strategy="merge", column_types=column_types, **window)
    change = "UPDATE t SET at = 1 WHERE id = 30; UPDATE t SET at = 50, v = 'new' WHERE id = 1"
    stage_around(run, lambda: shop.run(change)).publish()
    inside = shop.run("SELECT * FROM t WHERE at >= 21 AND at < 81 ORDER BY id")
    assert warehouse.run("SELECT * FROM t ORDER BY id") == inside
    assert not read_by_itself(caplog)


def test_a_query_that_gives_other_rows_each_time_is_read_once(shop, warehouse, new_run):
    draw = "random()" if is_postgres(shop) else "RAND()"
    sql = f"SELECT * FROM t ORDER BY {draw} LIMIT 50"
    new_run(shop, warehouse, sql=sql, split_key="id").stage().publish()
    assert len(rows(warehouse)) == len(set(rows(warehouse)) & set(rows(shop))) == 50


@pytest.mark.parametrize(("most", "by_itself"), [(50, False), (49, True)])
def test_past_a_number_of_changes_the_table_is_read_anew(
    shop, warehouse, new_run, caplog, monkeypatch, most, by_itself
):
    monkeypatch.setattr("airflow_ferry.core.ranges.catching_up.MOST_CHANGES", most)
    monkeypatch.setattr("airflow_ferry.core.tables.fingerprints._ROWS_IN_A_PILE", 10)
    run = new_run(shop, warehouse).stage()
    shop.run("UPDATE t SET v = 'new' WHERE id % 2 = 0")
    run.publish()
    assert rows(warehouse) == rows(shop)
    assert read_by_itself(caplog) == by_itself


@pytest.mark.parametrize("step", ["range", "publish"])
def test_a_step_that_waits_behind_a_reload_gets_the_new_rows(postgres_server, new_run, step):
    shop, warehouse = postgres_server.create_database(), postgres_server.create_database()
    shop.run("CREATE TABLE t (id int PRIMARY KEY, v text)")
    shop.run("INSERT INTO t SELECT n, 'old' FROM generate_series(1, 100) n")
    run = new_run(shop, warehouse).stage()
    run.clear(0)
    with shop.connect() as writer, ThreadPoolExecutor(1) as pool:
        writer.execute("BEGIN; TRUNCATE t; INSERT INTO t VALUES (1, 'new'), (100, 'new')")
        waiting = pool.submit(run.publish if step == "publish" else lambda: run.copy(0))
        wait_until(lambda: shop.run("SELECT 1 FROM pg_locks WHERE NOT granted"), "the step")
        writer.execute("COMMIT")
        assert waiting.result() == (2 if step == "publish" else 1)
    run.publish()
    assert rows(warehouse) == rows(shop)


def test_a_column_whose_type_changed_meanwhile_keeps_its_new_values(shop, warehouse, new_run):
    retype = "ALTER at TYPE decimal(9,2)" if is_postgres(shop) else "MODIFY at decimal(9,2)"
    change = f"ALTER TABLE t {retype}; UPDATE t SET at = at + 0.25"
    stage_around(new_run(shop, warehouse), lambda: shop.run(change)).publish()
    assert rows(warehouse) == rows(shop)


def test_a_row_that_commits_late_arrives_with_the_next_run(shop, warehouse, new_run):
    options = {"strategy": "merge", "incremental_key": "id"}
    new_run(shop, warehouse, **options).stage().publish()
    with closing(shop.connect()) as late, closing(late.cursor()) as cursor:
        cursor.execute("BEGIN")
        cursor.execute("INSERT INTO t VALUES (101, 'late', 101)")
        shop.run("INSERT INTO t VALUES (102, 'prompt', 102)")
        new_run(shop, warehouse, **options).stage().publish()
        cursor.execute("COMMIT")
    new_run(shop, warehouse, **options).stage().publish()
    assert rows(warehouse) == rows(shop)


def test_a_reload_with_lower_keys_leaves_no_watermark_above_them(shop, warehouse, new_run):
    options = {"strategy": "merge", "incremental_key": "id"}
    run = new_run(shop, warehouse, **options).stage()
    shop.run("TRUNCATE t; INSERT INTO t VALUES (1, 'new', 1)")
    run.publish()
    shop.run("INSERT INTO t VALUES (2, 'new', 2), (101, 'new', 101)")
    new_run(shop, warehouse, **options).stage().publish()
    assert rows(warehouse) == rows(shop)
