"""A table that is reloaded while a run waits for its snapshot ends with the new rows."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.cdc.test_position import at
from tests.cdc.test_schema import PARTITIONED
from tests.support.programs import wait_until

PLAIN = "CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t VALUES (1, '1'), (2, '2')"
RELOADS = {
    "truncate": (PLAIN, "TRUNCATE t; INSERT INTO t VALUES (3, 'new')"),
    "retype": (PLAIN, "ALTER TABLE t ALTER v TYPE bigint USING id * 7"),
    "drop": (PLAIN, "ALTER TABLE t DROP v"),
    "swap": (
        PLAIN,
        """CREATE TABLE new (id bigint PRIMARY KEY, w text); INSERT INTO new VALUES (3, 'new');
        ALTER TABLE t RENAME TO old; ALTER TABLE new RENAME TO t""",
    ),
    "partition": (PARTITIONED, "TRUNCATE low; INSERT INTO t VALUES (3, 'new')"),
    "partition swap": (
        PARTITIONED,
        """ALTER TABLE t DETACH PARTITION low; CREATE TABLE new (LIKE low);
        INSERT INTO new VALUES (3, 'new');
        ALTER TABLE t ATTACH PARTITION new FOR VALUES FROM (0) TO (10)""",
    ),
}


def run_behind(pipe, reload, tables):
    waiting = """
        SELECT 1 FROM pg_stat_activity WHERE wait_event_type = 'Lock'
            AND datname = current_database()"""
    with ThreadPoolExecutor() as pool, pipe.source.connect(autocommit=False) as application:
        application.execute(reload)
        run = pool.submit(pipe.run, tables)
        wait_until(lambda: run.done() or pipe.source.run(waiting), "the run to wait")
    run.result()


@pytest.mark.parametrize("name", RELOADS)
def test_a_reload_that_is_open_when_the_run_starts(pipe, name):
    table, reload = RELOADS[name]
    pipe.source.run(table)
    run_behind(pipe, reload, "t")
    pipe.check()


@pytest.mark.parametrize("name", RELOADS)
def test_a_reload_just_after_the_snapshot_is_taken(pipe, name):
    table, reload = RELOADS[name]
    pipe.source.run(table)
    pipe.run(on_progress=at("snapshot", lambda: pipe.source.run(reload)))
    pipe.check()


@pytest.mark.parametrize("name", ["truncate", "swap", "partition", "partition swap"])
def test_a_reload_while_another_table_waits_for_its_snapshot(pipe, name):
    table, reload = RELOADS[name]
    pipe.source.run(f"{table}; CREATE TABLE u (id int PRIMARY KEY)")
    pipe.run("t")
    run_behind(pipe, reload, ["t", "u"])
    pipe.check("id")
