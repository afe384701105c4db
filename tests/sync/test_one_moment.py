"""All tables are of one moment, whatever the source's writers do and whenever the sync dies."""

import itertools
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import pytest

from airflow_ferry.core.errors import ConfigError
from airflow_ferry.core.mover import MoveStopped, StopSignal
from airflow_ferry.core.tables.registry import connector_for
from tests.support.programs import wait_until
from tests.sync.doomed import run_until
from tests.sync.support import contents, meanwhile, rows, sync
from tests.tables.conftest import family
from tests.tables.mysql_users import login

BOOKS = ("debit", "credit", "journal")
SERVERS = [pytest.param(name, marks=pytest.mark.servers) for name in ("postgres", "mariadb")]
MORE = [pytest.param(name, marks=pytest.mark.servers) for name in ("mysql", "pgbouncer")]


def open_books(db, system, padding=0):
    """Three tables whose totals are equal."""
    digits = "(" + " UNION ALL ".join(f"SELECT {n} AS n" for n in range(11)) + ")"
    for name in BOOKS:
        db.run(f"CREATE TABLE {name} (id integer PRIMARY KEY, amount integer)")
        db.run(f"INSERT INTO {name} VALUES (0, 1)")
        if padding:  # Enough for MySQL to give it a reader of its own.
            db.run(f"""INSERT INTO {name} SELECT -1 - (a.n + 11 * b.n + 121 * c.n + 1331 * d.n), 0
                FROM {digits} a, {digits} b, {digits} c, {digits} d""")
            db.run(f"ANALYZE TABLE {name}")
    if system == "sqlite":
        db.run("PRAGMA journal_mode = WAL")


def book(cursor, number):
    cursor.execute("BEGIN")
    for name in BOOKS[:: -1 if number % 2 else 1]:
        cursor.execute(f"INSERT INTO {name} VALUES ({number}, {number})")
    cursor.execute("COMMIT")


@contextmanager
def writing(db):
    """Fails if the writer ever does."""
    done = threading.Event()

    def write():
        with closing(db.connect()) as connection:
            for number in itertools.count(1):
                book(connection.cursor(), number)
                if done.wait(0.002):
                    return

    with ThreadPoolExecutor() as pool:
        writer = pool.submit(write)
        try:
            yield
        finally:
            done.set()
        writer.result()


def total(db):
    """That of all three."""
    [totals] = db.run("SELECT " + ", ".join(f"(SELECT sum(amount) FROM {t})" for t in BOOKS))
    assert len(set(totals)) == 1, totals
    return totals[0]


@pytest.mark.parametrize("system", ["sqlite", *SERVERS, *MORE])
def test_the_copy_balances_under_a_writer(db, system, new_database):
    open_books(db, system, padding=family(system) == "mariadb")
    copy, totals = new_database("sqlite"), set()
    overrides = {
        "credit": {"strategy": "mirror"},
        "journal": {"strategy": "append", "incremental_key": "id"},
    }
    with writing(db):
        for _ in range(4):
            sync(db, copy, strategy="replace", overrides=overrides)
            totals.add(total(copy))
    assert len(totals) > 1


@pytest.mark.timeout(120)  # A second reader that is missing is waited for.
@pytest.mark.parametrize("system", [*SERVERS, MORE[0]])
def test_several_readers_see_one_moment(db, system):
    open_books(db, system, padding=system != "postgres")
    with writing(db), closing(connector_for(db.uri).snapshot()) as snapshot:
        names = [relation.name for relation in snapshot.relations()]
        snapshot.take(names, 3)
        first, second, third = map(snapshot.source, names)
        with first.reading() as a, second.reading() as b, third.reading() as c:
            totals = set()
            for source, connection in ((first, a), (second, b), (third, c)):
                time.sleep(0.02)
                select = f"SELECT sum(amount) FROM {source.relation}"
                totals.update(source.db.execute(select, connection))
            assert (len({id(a), id(b), id(c)}), len(totals)) == (3, 1)


def test_the_copy_balances_after_kills_and_each_append_happens_once(db, new_database):
    source = new_database("sqlite")
    open_books(source, "sqlite")
    source.run("CREATE TABLE runs AS SELECT 1 AS n")
    overrides = {"credit": {"strategy": "mirror"}, "runs": {"strategy": "append"}}
    options = {"strategy": "replace", "overrides": overrides}
    sync(source, db, **options)
    with writing(source):
        step = 2
        while run_until(step, source.uri, db.uri, {**options, "load_id": "one"}):
            assert (total(db) > 1) == (len(rows(db, "runs")) == 2)
            step += 3 + step // 2
    assert (step > 6, total(db) > 1, len(rows(db, "runs"))) == (True, True, 2)


@pytest.mark.parametrize("system", SERVERS)
@pytest.mark.parametrize("ddl", ["TRUNCATE TABLE journal", "ALTER TABLE journal DROP amount"])
def test_ddl_after_the_snapshot_waits_for_the_reads(db, system, new_database, ddl):
    open_books(db, system)
    copy, waits = new_database("sqlite"), "SELECT 1 FROM information_schema.processlist"
    waits += " WHERE state LIKE '%metadata lock'"

    def start_ddl():
        pool.submit(db.run, ddl)
        wait_until(db.has_waiter if system == "postgres" else lambda: db.run(waits), timeout=20)

    with ThreadPoolExecutor() as pool:
        sync(db, copy, overrides={"credit": meanwhile(start_ddl)}, lock_timeout=20)
    assert total(copy) == 1


def test_a_reload_that_began_before_the_snapshot_is_waited_for(postgres, new_database):
    open_books(postgres, "postgres")
    copy = new_database("sqlite")
    with postgres.connect(autocommit=False) as reload, ThreadPoolExecutor() as pool:
        reload.execute("TRUNCATE journal; INSERT INTO journal VALUES (0, 1)")
        reload.execute("ALTER TABLE debit ADD note text")
        syncing = pool.submit(sync, postgres, copy)
        wait_until(postgres.has_waiter, timeout=20)
        reload.commit()
        syncing.result()
    assert (total(copy), rows(copy, "debit")) == (1, [(0, 1, None)])


def test_a_partition_that_is_attached_after_the_snapshot_starts_it_over(postgres, new_database):
    postgres.run("""
        CREATE TABLE a AS SELECT 1 AS id; CREATE TABLE log (id int) PARTITION BY LIST (id);
        CREATE SCHEMA work; CREATE TABLE work.part AS SELECT 2 AS id""")
    attach = "UPDATE a SET id = 2; ALTER TABLE log ATTACH PARTITION work.part FOR VALUES IN (2)"
    copy, overrides = new_database("sqlite"), {"a": meanwhile(lambda: postgres.run(attach))}
    sync(postgres, copy, tables="public.*", overrides=overrides)
    assert contents(copy, "a", "log") == {"a": [(2,)], "log": [(2,)]}


@pytest.mark.parametrize("system", SERVERS)
def test_a_low_key_that_commits_after_the_snapshot_is_not_lost(db, system, new_database):
    open_books(db, system)
    copy = new_database("sqlite")
    with closing(db.connect()) as slow:
        slow.cursor().execute("BEGIN")
        slow.cursor().execute("INSERT INTO journal VALUES (1, 1)")
        db.run("INSERT INTO journal VALUES (2, 2)")
        overrides = {
            "credit": meanwhile(lambda: slow.cursor().execute("COMMIT")),
            "journal": {"strategy": "append", "incremental_key": "id"},
        }
        sync(db, copy, strategy="replace", overrides=overrides)
    assert rows(copy, "journal", "id") == [(0,), (2,)]
    sync(db, copy, strategy="replace", overrides=overrides)
    assert rows(copy, "journal", "id") == [(0,), (1,), (2,)]


def test_a_reader_with_an_older_snapshot_of_the_copy_finds_it_balanced(postgres, new_database):
    source = new_database("sqlite")
    open_books(source, "sqlite")
    options = {"strategy": "replace", "overrides": {"credit": {"strategy": "merge"}}}
    sync(source, postgres, **options)
    with closing(source.connect()) as connection:
        book(connection, 5)
    with postgres.connect() as reader:
        reader.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
        sync(source, postgres, **options)
        seen = {reader.execute(f"SELECT sum(amount) FROM {name}").fetchone() for name in BOOKS}
    assert (len(seen), total(postgres)) == (1, 6)


def test_a_postgres_role_with_few_rights(postgres, new_database):
    open_books(postgres, "postgres")
    reader = postgres.role("GRANT SELECT ON debit TO {role}; GRANT SELECT (id) ON credit TO {role}")
    copy, overrides = new_database("sqlite"), {"credit": {"include_columns": "id"}}
    with pytest.raises(ConfigError, match=r'exclude_tables=\["public.journal"\]'):
        sync(reader, copy, overrides=overrides)
    sync(reader, copy, overrides=overrides, exclude_tables="journal")
    assert contents(copy, "debit", "credit") == {"debit": [(0, 1)], "credit": [(0,)]}


def test_a_mysql_user_who_may_only_select(mariadb, new_database):
    open_books(mariadb, "mariadb", padding=True)
    copy, reader = new_database("sqlite"), login(mariadb, f"SELECT ON {mariadb.name}.*")
    with writing(mariadb):
        sync(reader, copy)
    assert total(copy)
    mariadb.run("CREATE TABLE words ENGINE = MyISAM AS SELECT 1 AS id")
    with pytest.raises(ConfigError, match="words has no transactions"):
        sync(reader, copy)
    assert len(sync(reader, copy, tables=["*", "words"]).tables) == 4


def test_a_large_table_is_divided_among_the_readers(postgres, new_database):
    postgres.run("CREATE TABLE t AS SELECT generate_series(1, 50000) AS id")
    copy = new_database("duckdb")
    sync(postgres, copy, overrides={"t": {"source_parallelism": 3}})
    assert copy.run("SELECT count(*), count(DISTINCT id) FROM t") == [(50000, 50000)]


def test_tables_with_transforms_are_read_side_by_side(new_database):
    source, both = new_database("duckdb"), threading.Barrier(2, timeout=20)
    source.run("CREATE TABLE a AS SELECT 1 AS id; CREATE TABLE b AS SELECT 2 AS id")
    overrides = {name: meanwhile(both.wait) for name in "ab"}
    assert sync(source, new_database("sqlite"), overrides=overrides).rows_written == 2


def test_a_stop_leaves_the_copy_as_it_was(shop, new_database):
    copy, stop = new_database("sqlite"), StopSignal()
    sync(shop, copy)
    shop.run("DELETE FROM customers")
    with pytest.raises(MoveStopped):
        sync(shop, copy, stop, overrides={"orders": meanwhile(stop.set)})
    assert len(rows(copy, "customers")) == 2
