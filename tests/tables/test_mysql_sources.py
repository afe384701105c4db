"""MySQL and MariaDB as sources that others are writing, or that hold odd things."""

import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from decimal import Decimal

import pytest

from airflow_ferry.core.errors import FerryError
from airflow_ferry.core.mover import Destination
from airflow_ferry.testing.conformance import Collector
from tests.support.programs import wait_until
from tests.tables.mysql_users import BOTH, login

pytestmark = BOTH
KEYS = {
    "id": "SELECT {0}, NULL",
    "at": "SELECT {0}, TIMESTAMP '2024-01-01 00:00:00' + INTERVAL {0} DAY",
}


class Nowhere(Destination):
    def persist(self, batch):
        pass


@pytest.fixture
def copy(new_database):
    return new_database("sqlite")


def ids(db):
    return [id_ for (id_,) in db.run("SELECT id FROM t ORDER BY id")]


@pytest.mark.parametrize("key", KEYS)
@pytest.mark.parametrize("rows", [{"table": "t"}, {"table": "v"}, {"sql": "SELECT * FROM t"}])
def test_a_row_that_commits_late_arrives_with_the_next_run(db, copy, load, key, rows):
    db.run("CREATE TABLE t (id int PRIMARY KEY, at datetime); CREATE VIEW v AS SELECT * FROM t")
    reader, insert = login(db, "SELECT ON t", "SELECT ON v"), f"INSERT INTO t {KEYS[key]}".format
    options = {"strategy": "merge", "primary_key": "id", "incremental_key": key, **rows}
    db.run(insert(1))
    with closing(db.connect(autocommit=False)) as late:
        late.query(insert(2))
        for newer in (3, 4):
            db.run(insert(newer))
            load(reader, copy, destination_table="t", **options)
        assert ids(copy) == [1, 3, 4]
        late.commit()
    load(reader, copy, destination_table="t", **options)
    assert ids(copy) == [1, 2, 3, 4]
    assert load(reader, copy, destination_table="t", **options).rows_read == 1


@pytest.mark.parametrize("kind", ["timestamp NULL", "varchar(19)"])
def test_a_late_update_arrives_though_its_time_is_another_rows_too(db, copy, load, kind):
    db.run(f"""CREATE TABLE t (id int PRIMARY KEY, at {kind}, v int); INSERT INTO t VALUES
        (1, '2024-01-01 00:00:00', 0), (2, '2024-01-02 00:00:00', 0),
        (3, '2024-01-09 00:00:00', 0)""")
    options = {"strategy": "merge", "incremental_key": "at"}
    if kind.startswith("varchar"):
        options["column_types"] = {"at": "timestamp"}
    with closing(db.connect(autocommit=False)) as late:
        late.query("UPDATE t SET at = '2024-01-02 00:00:00', v = 1 WHERE id = 1")
        load(db, copy, **options)
        late.commit()
    assert load(db, copy, **options).rows_read == 3
    assert copy.run("SELECT v FROM t WHERE id = 1") == [(1,)]


def test_an_insert_that_waits_for_its_parent_row_arrives(db, copy, load):
    db.run("""CREATE TABLE up (id int PRIMARY KEY); INSERT INTO up VALUES (1), (2);
        CREATE TABLE t (id int AUTO_INCREMENT PRIMARY KEY, up int,
            FOREIGN KEY (up) REFERENCES up (id))""")
    options = {"strategy": "append", "incremental_key": "id"}
    sees_all = "SET SESSION TRANSACTION ISOLATION LEVEL READ UNCOMMITTED"
    with ThreadPoolExecutor() as pool, closing(db.connect(autocommit=False)) as other:
        other.query("SELECT 1 FROM up WHERE id = 1 FOR UPDATE")
        waiting = pool.submit(db.run, "INSERT INTO t (up) VALUES (1)")
        with closing(db.connect(init_command=sees_all)) as dirty:
            wait_until(lambda: dirty.cursor().execute("SELECT 1 FROM t WHERE id = 1"))
        db.run("INSERT INTO t (up) VALUES (2)")
        load(db, copy, **options)
    waiting.result()
    load(db, copy, **options)
    assert ids(copy) == [1, 2]


def test_the_last_change_of_a_row_may_have_the_older_stamp(db, copy, load):
    db.run("CREATE TABLE t (id int PRIMARY KEY, at date); INSERT INTO t VALUES (1, '2024-01-09')")
    with closing(db.connect(autocommit=False)) as late:
        late.query("UPDATE t SET at = '2024-01-02'")
        load(db, copy, strategy="merge", incremental_key="at")
        late.commit()
    db.run("INSERT INTO t VALUES (2, '2024-01-10')")
    load(db, copy, strategy="merge", incremental_key="at")
    assert copy.run("SELECT at FROM t WHERE id = 1") == [("2024-01-02",)]


def test_a_wrong_password_is_named(db, copy, load):
    with pytest.raises(FerryError, match="Check its user and password"):
        load(login(db).uri.replace("few-rights", "wrong"), copy, table="t")


def test_a_sum_is_a_decimal_in_a_system_with_fewer_digits(db, new_database, load):
    db.run("CREATE TABLE t (v decimal(30,2)); INSERT INTO t VALUES (99.80), (121.75)")
    load(db, duck := new_database("duckdb"), sql="SELECT sum(v) v FROM t")
    assert duck.run("SELECT v FROM t") == [(Decimal("221.55"),)]


def test_a_replica_is_trusted_only_after_an_hour(db, copy, load, monkeypatch):
    db.run("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1), (3)")
    options, now = {"strategy": "merge", "incremental_key": "id"}, time.time
    db.run("SET GLOBAL read_only = 1")
    try:
        load(db, copy, **options)
        db.run("INSERT INTO t VALUES (2)")  # As replication would, with no sign beforehand.
        load(db, copy, **options)
        assert ids(copy) == [1, 2, 3]
        monkeypatch.setattr(time, "time", lambda: now() + 3700)
        assert [load(db, copy, **options).rows_read for _ in range(2)] == [3, 1]
    finally:
        db.run("SET GLOBAL read_only = 0")


def test_a_replica_is_not_read_from_the_start_again_for_a_key_that_is_a_time(db, copy, load):
    db.run("""CREATE TABLE t (id int PRIMARY KEY, at datetime); SET GLOBAL read_only = 1;
        INSERT INTO t VALUES (1, '2024-01-01'), (3, '2024-01-02 12:00')""")
    options = {"strategy": "merge", "incremental_key": "at", "lookback": "0s"}
    try:
        load(db, copy, **options)
        db.run("INSERT INTO t VALUES (2, '2024-01-02 11:30')")
        assert load(db, copy, **options).rows_read == 2
    finally:
        db.run("SET GLOBAL read_only = 0")


@pytest.mark.parametrize("rows", [{"table": "t"}, {"sql": "SELECT * FROM t"}])
@pytest.mark.parametrize(
    "change",
    [
        "ALTER TABLE t MODIFY x double, ADD y int DEFAULT 7; UPDATE t SET x = 0.1",
        "CREATE TABLE n SELECT 1 id, 0.1e0 x, 7 y; RENAME TABLE t TO old, n TO t",
    ],
)
def test_a_source_that_changes_while_the_load_waits(db, new_database, system, load, change, rows):
    copy = new_database(system)
    db.run("CREATE TABLE t (id int, x float); INSERT INTO t VALUES (1, 5)")
    copy.run("CREATE TABLE t (id int, x double)")
    waiting = f"SELECT 1 FROM information_schema.processlist WHERE db = '{copy.name}'"
    with ThreadPoolExecutor() as pool, closing(copy.connect()) as other:
        other.query("LOCK TABLES t WRITE")
        loading = pool.submit(load, db, copy, strategy="replace", **rows)
        wait_until(lambda: db.run(f"{waiting} AND state LIKE '%metadata lock'"))
        db.run(change)
    loading.result()
    assert copy.run("SELECT * FROM t") == [(1, 0.1, 7)]


def test_a_copy_that_waits_behind_a_reload_gets_the_new_rows(db, copy, load):
    db.run("CREATE TABLE t (id int); INSERT INTO t VALUES (1)")
    waiting = f"SELECT 1 FROM information_schema.processlist WHERE db = '{db.name}'"
    with ThreadPoolExecutor() as pool, closing(db.connect()) as other:
        other.query("LOCK TABLES t WRITE")
        other.query("TRUNCATE t")
        loading = pool.submit(load, db, copy, strategy="replace")
        wait_until(lambda: db.run(f"{waiting} AND state LIKE '%metadata lock'"))
        other.query("INSERT INTO t VALUES (2)")
    loading.result()
    assert ids(copy) == [2]


def test_the_servers_defaults_change_no_rows(db, load):
    db.run("CREATE TABLE t (id int); INSERT INTO t VALUES (1), (2), (3)")
    collector, query = Collector(), "SELECT GROUP_CONCAT(REPEAT('x', 400000) SEPARATOR '') v FROM t"
    load(db, collector, sql=query)
    assert len(collector.rows[0]["v"]) == 1_200_000
    with closing(db.connect(autocommit=False)) as other:
        other.query("INSERT INTO t VALUES (4)")
        other.query("SET GLOBAL TRANSACTION ISOLATION LEVEL READ UNCOMMITTED")
        other.query("SET GLOBAL sql_select_limit = 2")
        try:
            assert load(db, Collector()).rows_read == 3
        finally:
            other.query("SET GLOBAL TRANSACTION ISOLATION LEVEL REPEATABLE READ")
            other.query("SET GLOBAL sql_select_limit = DEFAULT")


@pytest.mark.parametrize("rows", [{"table": "t"}, {"sql": "SELECT * FROM t"}])
@pytest.mark.parametrize(
    ("charset", "value"), [("sjis", "8740"), ("cp1251", "D098"), ("ucs2", "D800")]
)
def test_bytes_that_are_no_characters_are_refused(
    db, new_database, system, load, charset, value, rows
):
    db.run(f"CREATE TABLE t (s varchar(9) CHARSET {charset}); INSERT INTO t VALUES (x'{value}')")
    for copy in (new_database("sqlite"), new_database(system)):
        with pytest.raises(FerryError, match=r"column 's'.*'0x.*CAST\(`s` AS BINARY\)"):
            load(db, copy, **rows)
        load(db, copy, sql="SELECT CAST(`s` AS BINARY) s FROM t")
        assert copy.run("SELECT * FROM t") == [(bytes.fromhex(value),)]


def test_text_in_older_character_sets_is_read(db, new_database, system, load):
    db.run("""CREATE TABLE t (a text CHARSET sjis, b char(9) CHARSET cp1251, c text CHARSET utf16,
            d enum('表?') CHARSET cp932, e text CHARSET cp932);
        INSERT INTO t VALUES ('表?', 'я?', '😀?', 1, x'3F8790'), (NULL, '', NULL, NULL, NULL)""")
    collector, twin = Collector(), new_database(system)
    load(db, collector)
    assert [tuple(row.values()) for row in collector.rows] == [
        ("表?", "я?", "😀?", "表?", "?≒"),
        (None, "", None, None, None),
    ]
    with pytest.raises(FerryError, match="column 'e'"):  # It would come back as x'81E0'.
        load(db, twin)
    load(db, twin, exclude_columns=["e"])
    assert twin.run("SELECT * FROM t") == db.run("SELECT a, b, c, d FROM t")


def test_columns_that_the_reader_may_not_see_are_not_dropped_in_silence(db, copy, load):
    db.run("CREATE TABLE t (id int, secret int); INSERT INTO t VALUES (1, 2)")
    reader = login(db, "SELECT (id) ON t")
    with pytest.raises(FerryError, match=r'Grant SELECT.*include_columns=\["id"\]'):
        load(reader, copy)
    with pytest.raises(FerryError, match=r"column 'secret'.*SELECT") as caught:
        load(reader, copy, sql="SELECT id, secret FROM t")
    assert "_ferry_state" not in str(caught.value)
    load(reader, copy, include_columns=["id"])
    assert ids(copy) == [1]


def test_large_rows_after_tiny_ones_take_little_memory(db, load):
    db.run("""CREATE TABLE t (id int PRIMARY KEY, v longtext);
        INSERT INTO t WITH RECURSIVE n (i) AS (SELECT 0 UNION SELECT i + 1 FROM n WHERE i < 99)
        SELECT a.i * 100 + b.i, REPEAT('x', IF(a.i < 29, 1, 600000))
        FROM n a, n b WHERE a.i < 30""")
    tracemalloc.start()
    try:
        assert load(db, Nowhere()).rows_written == 3000
        assert tracemalloc.get_traced_memory()[1] < 40e6
    finally:
        tracemalloc.stop()
