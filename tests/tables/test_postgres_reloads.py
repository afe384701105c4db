"""A copy that waits behind a reload of its source gets the new rows."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.programs import wait_until

FILL = "INSERT INTO {} SELECT n, 2 FROM generate_series(1, 50) n"
RELOADS = {
    "truncate": f"TRUNCATE t; {FILL.format('t')}",
    "retype": "ALTER TABLE t ALTER v TYPE real USING v + 1",
    "swap": f"""CREATE TABLE new (LIKE t INCLUDING ALL); {FILL.format("new")};
        ALTER TABLE t RENAME TO old; ALTER TABLE new RENAME TO t""",
    "partition": "UPDATE high SET v = 2; TRUNCATE low;"
    " INSERT INTO low SELECT n, 2 FROM generate_series(1, 24) n",
}
READERS = {
    "table": {"table": "t"},
    "parallel": {"table": "t", "source_parallelism": 3},
    "query": {"sql": "SELECT * FROM t"},
}


@pytest.fixture
def source(postgres):
    postgres.run("""
        CREATE TABLE t (id int PRIMARY KEY, v int) PARTITION BY RANGE (id);
        CREATE TABLE low PARTITION OF t FOR VALUES FROM (MINVALUE) TO (25);
        CREATE TABLE high PARTITION OF t FOR VALUES FROM (25) TO (MAXVALUE);
        INSERT INTO t SELECT n, 1 FROM generate_series(1, 50) n""")
    return postgres


@pytest.mark.parametrize("reload", RELOADS)
@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize("system", ["postgres", "sqlite"])
def test_a_copy_that_waits_behind_a_reload(source, db, load, reader, reload):
    load(source, db)
    with ThreadPoolExecutor() as pool, source.connect() as writer:
        writer.execute(f"BEGIN; {RELOADS[reload]}")
        copying = pool.submit(load, source, db, strategy="replace", **READERS[reader])
        wait_until(source.has_waiter)
        writer.execute("COMMIT")
        copying.result()
    assert db.run("SELECT id, v FROM t ORDER BY id") == [(n, 2) for n in range(1, 51)]


def test_a_column_that_is_retyped_after_the_load_has_planned(source, postgres_server, load):
    """An integer and a real have the same width, so the bytes of one would pass for the other."""
    copy = postgres_server.create_database()
    load(source, copy)
    with ThreadPoolExecutor() as pool, copy.connect() as brake:
        brake.execute("SELECT pg_advisory_lock(1)")
        options = {"strategy": "replace", "preoperator": "SELECT pg_advisory_xact_lock(1)"}
        copying = pool.submit(load, source, copy, **options)
        wait_until(copy.has_waiter)
        source.run(RELOADS["retype"])
        brake.execute("SELECT pg_advisory_unlock(1)")
        copying.result()
    assert copy.run("SELECT DISTINCT v FROM t") == [(2,)]


def test_parallel_readers_finish_while_a_reload_waits_for_them(source, new_database, load):
    copy, reloads = new_database("sqlite"), []
    with ThreadPoolExecutor() as pool:

        def start_a_reload(batch):
            if not reloads:
                reloads.append(pool.submit(source.run, RELOADS["truncate"]))
                wait_until(source.has_waiter)
            return batch

        load(source, copy, source_parallelism=2, transform=start_a_reload, lock_timeout=20)
    assert copy.run("SELECT id, v FROM t ORDER BY id") == [(n, 1) for n in range(1, 51)]
