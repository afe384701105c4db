"""A seeded random workload, captured by processes that are killed at random moments."""

import multiprocessing
import random
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.cdc import doomed
from tests.support.programs import wait_until

TABLES = ["checking", "savings", "notes"]
SETUP = """
    CREATE TABLE checking (id int PRIMARY KEY, balance int);
    CREATE TABLE savings (LIKE checking INCLUDING ALL);
    INSERT INTO checking SELECT g, 100 FROM generate_series(0, 9) g;
    INSERT INTO savings SELECT * FROM checking;
    CREATE TABLE notes (id int PRIMARY KEY, n int, body text);
    ALTER TABLE notes ALTER body SET STORAGE EXTERNAL"""
TOTAL = "SELECT (SELECT sum(balance) FROM checking) + (SELECT sum(balance) FROM savings)"
KILLS = 10
KEYS = 40


def transaction(rng, connection):
    run, amount = connection.execute, rng.randrange(1, 50)
    run(f"UPDATE checking SET balance = balance - {amount} WHERE id = {rng.randrange(10)}")
    for _ in range(rng.randrange(5)):
        key, other, n = rng.randrange(KEYS), rng.randrange(KEYS), rng.randrange(10**6)
        body = rng.choice(["NULL", f"'{n}'", f"repeat('{n} ', 1500)", f"repeat('{n}.', 1500)"])
        is_free = f"NOT EXISTS (SELECT FROM notes WHERE id = {other})"
        statements = {
            f"INSERT INTO notes VALUES ({key}, {n}, {body}) ON CONFLICT DO NOTHING": 40,
            f"UPDATE notes SET n = {n} WHERE id = {key}": 25,
            f"UPDATE notes SET body = {body} WHERE id = {key}": 8,
            f"UPDATE notes SET id = {other} WHERE id = {key} AND {is_free}": 25,
            f"DELETE FROM notes WHERE id = {key}": 10,
            "SAVEPOINT s; DELETE FROM notes; ROLLBACK TO s": 2,
            "COPY": 3,
            "TRUNCATE notes": 0.4,
        }
        [statement] = rng.choices(list(statements), statements.values())
        if statement == "COPY":
            run(f"DELETE FROM notes WHERE id >= {KEYS}")
            with connection.cursor().copy("COPY notes FROM STDIN") as copy:
                copy.write("".join(f"{KEYS + i}\t{n}\tcopied\n" for i in range(20)))
        else:
            run(statement)
    run(f"UPDATE savings SET balance = balance + {amount} WHERE id = {rng.randrange(10)}")
    (connection.rollback if rng.random() < 0.1 else connection.commit)()


def work(source, seed, done):
    rng = random.Random(seed)
    with source.connect(autocommit=False) as connection:
        while not done.wait(0.01):
            transaction(rng, connection)


@pytest.fixture(scope="module")
def processes():
    """Forks from a server that has the imports done, so that each kill falls inside a run."""
    context = multiprocessing.get_context("forkserver")
    connectors = ("postgres", "mysql", "sqlite")
    context.set_forkserver_preload(
        [
            *(f"airflow_ferry.core.connectors.{name}.connector" for name in connectors),
            "airflow_ferry.core.cdc.run",
            "tests.cdc.doomed",
        ]
    )
    return context


@pytest.mark.parametrize(
    ("source", "system"),
    [
        *(("postgres", system) for system in ("postgres", "mariadb", "sqlite", "duckdb")),
        ("postgres13", "mysql"),
        ("postgres18", "pgbouncer"),
    ],
    indirect=["source"],
)
def test_the_copy_is_always_a_state_that_the_source_had(make_pipe, system, processes):
    pipe, seed = make_pipe(system), f"workload {system}"
    pipe.source.run(SETUP)
    rng, done = random.Random(seed), threading.Event()

    def run(fatal_step=0):
        """Return how many steps the run took, or None if it was killed."""
        steps = processes.RawValue("i")
        arguments = pipe.source.uri, pipe.copy.uri, TABLES, steps, fatal_step, rng.random() / 500
        process = processes.Process(target=doomed.run, args=arguments)
        process.start()
        process.join()
        assert process.exitcode in (0, -signal.SIGKILL)
        return None if process.exitcode else steps.value

    with ThreadPoolExecutor() as pool:
        workload = pool.submit(work, pipe.source, seed, done)
        try:
            # In the first snapshot, and then on either side of its commit.
            assert run(rng.randrange(1, 100)) is None
            assert run(doomed.BEFORE_COMMIT) is None
            assert run(doomed.AFTER_COMMIT) is None
            assert pipe.copy.run(TOTAL) == [(2000,)]
            steps = run()
            fatal_steps = [rng.randrange(steps // 3, steps) for _ in range(KILLS)]
            kills = 0
            for number, step in enumerate(
                [*fatal_steps, doomed.BEFORE_COMMIT, doomed.AFTER_COMMIT]
            ):
                if number == KILLS // 2:
                    pipe.source.run("ALTER TABLE savings ADD rate int DEFAULT 7")
                kills += run(step) is None
                assert pipe.copy.run(TOTAL) == [(2000,)]
            assert kills > 2
        finally:
            done.set()
        workload.result()

    last = pipe.run(TABLES)
    assert last.snapshots == []
    for table in TABLES:
        pipe.check(table=table)
    wait_until(lambda: pipe.slots() == [last.slot], "the killed runs' slots to go")
