from datetime import datetime

import pytest

from airflow_ferry.core.errors import ConfigError, FerryError
from tests.tables.conftest import OTHER_SERVERS, SYSTEMS, family

ROWS = "SELECT id, v, n FROM t ORDER BY id, v"


def rows(*values):
    return [[dict(zip(("id", "v", "n"), row, strict=True)) for row in values]]


@pytest.fixture(params=[*SYSTEMS, *OTHER_SERVERS])
def system(request):
    return request.param


@pytest.fixture
def db(db):
    db.run("CREATE TABLE t (id int PRIMARY KEY, v varchar(10) NOT NULL, n int)")
    db.run("INSERT INTO t VALUES (1, 'old', 10), (2, 'old', 20), (3, 'old', 30)")
    return db


OLD = [(1, "old", 10), (2, "old", 20), (3, "old", 30)]


@pytest.mark.parametrize("writers", [1, 3])
def test_merge_never_replaces_a_row_with_an_older_one(db, load, writers):
    new = rows((1, "older", 9), (2, "same", 20), (3, "newer", 31), (4, "new", 1))
    load(new, db, strategy="merge", incremental_key="n", destination_parallelism=writers)
    assert db.run(ROWS) == [(1, "old", 10), (2, "same", 20), (3, "newer", 31), (4, "new", 1)]


def test_repeated_keys_resolve_by_the_incremental_key(db, load):
    new = rows((1, "b", 12), (1, "none", None), (1, "a", 11), (5, "twin", 1), (5, "twin", 1))
    load(new, db, strategy="merge", incremental_key="n")
    assert db.run(ROWS) == [(1, "b", 12), *OLD[1:], (5, "twin", 1)]


@pytest.mark.parametrize(
    ("new", "options", "message"),
    [
        (rows((7, "a", 1), (7, "b", 2)), {}, "key id=7. Pass incremental_key"),
        (rows((7, "a", 1), (7, "A", 1)), {"incremental_key": "n"}, "key id=7. They differ"),
        (rows((None, "a", 1), (8, "a", 1)), {}, "'id'"),
        (rows((7, "a", None), (8, "a", 1)), {"primary_key": "n"}, "no value in 'n'"),
    ],
)
def test_keys_that_name_no_single_row_fail(db, load, new, options, message):
    with pytest.raises(FerryError, match=message):
        load(new, db, strategy="merge", **options)
    assert db.run(ROWS) == OLD


def test_a_null_key_is_never_given_a_number(db, load):
    with pytest.raises(FerryError, match="'id'"):
        load(rows((None, "a", 1), (8, "a", 1)), db, strategy="append")
    assert db.run(ROWS) == OLD


def test_merge_takes_the_sources_key_and_needs_one(db, system, new_database, load):
    other = new_database(system)
    other.run("CREATE TABLE t (id int, v varchar(10), n int); INSERT INTO t VALUES (1, 'x', 0)")
    load(db, other, strategy="merge")
    assert other.run(ROWS) == OLD
    with pytest.raises(ConfigError, match="Pass primary_key"):
        load(rows((1, "a", 1)), other, strategy="merge")


def test_delete_insert_replaces_the_range_of_its_rows(db, load):
    load(rows((7, "new", 15), (8, "new", 20)), db, strategy="delete+insert", incremental_key="n")
    assert db.run(ROWS) == [OLD[0], OLD[2], (7, "new", 15), (8, "new", 20)]


def test_delete_insert_replaces_a_half_open_interval_even_with_no_rows(db, load):
    interval = {"incremental_key": "n", "interval_start": 10, "interval_end": 30}
    load([], db, strategy="delete+insert", **interval)
    assert db.run(ROWS) == [OLD[2]]


def test_delete_insert_with_no_rows_and_no_interval_deletes_nothing(db, load):
    load([], db, strategy="delete+insert", incremental_key="n")
    assert db.run(ROWS) == OLD


def test_delete_insert_moves_a_row_that_came_from_outside_the_range(db, load):
    load(rows((1, "moved", 40)), db, strategy="delete+insert", incremental_key="n")
    assert db.run(ROWS) == [(1, "moved", 40), *OLD[1:]]


def test_a_replace_that_breaks_not_null_keeps_the_old_rows(db, system, new_database, load):
    source = new_database(system)
    source.run("CREATE TABLE t (id int, v varchar(10), n int); INSERT INTO t VALUES (9, NULL, 1)")
    for new in (source, rows((9, None, 1))):
        with pytest.raises(FerryError, match=r"(?i)null"):
            load(new, db, strategy="replace")
        assert db.run(ROWS) == OLD


def test_replace_keeps_views_and_indexes_and_can_empty_the_table(db, system, new_database, load):
    db.run("CREATE VIEW names AS SELECT v FROM t; CREATE UNIQUE INDEX one_n ON t (n)")
    load(rows((9, "new", 1)), db, strategy="replace")
    assert db.run("SELECT * FROM names") == [("new",)]
    with pytest.raises(FerryError, match=r"(?i)unique|duplicate"):
        load(rows((1, "a", 1), (2, "b", 1)), db, strategy="replace")
    empty = new_database(system)
    empty.run("CREATE TABLE t (id int, v varchar(10), n int)")
    load(empty, db, strategy="replace")
    assert db.run("SELECT * FROM names") == []


def test_a_table_can_be_replaced_by_a_query_on_itself(db, load):
    load(db, db, sql="SELECT * FROM t WHERE id > 1; -- the rest\n", strategy="replace")
    assert db.run(ROWS) == OLD[1:]
    with pytest.raises(ConfigError, match="both"):
        load(db, db, strategy="append")


@pytest.mark.parametrize("options", [{}, {"strategy": "delete+insert", "incremental_key": "n"}])
def test_a_delete_that_would_cascade_is_refused(db, system, load, options):
    rule = "" if system == "duckdb" else "ON DELETE CASCADE"  # It has none, and refuses by itself.
    db.run(f"CREATE TABLE child (id int, FOREIGN KEY (id) REFERENCES t (id) {rule})")
    db.run("INSERT INTO child VALUES (1)")
    with pytest.raises(FerryError, match=r"child|foreign key"):
        load(rows((9, "new", 10)), db, **{"strategy": "replace", **options})
    assert (db.run(ROWS), db.run("SELECT * FROM child")) == (OLD, [(1,)])


@pytest.mark.parametrize("system", ["sqlite", pytest.param("postgres", marks=pytest.mark.servers)])
def test_a_referenced_table_is_replaced_if_its_keys_come_back(system, db, load):
    db.run("CREATE TABLE child (id int REFERENCES t (id)); INSERT INTO child VALUES (1)")
    with pytest.raises(FerryError, match=r"(?i)foreign key"):
        load(rows((2, "new", 1)), db, strategy="replace")
    load(rows((1, "new", 1)), db, strategy="replace")
    assert db.run(ROWS) == [(1, "new", 1)]


def test_a_skipped_batch_never_ends_in_a_replace(db, load):
    new = [*rows((7, "fine", 1)), *rows((8, None, 1))]
    with pytest.raises(FerryError, match="skipped a batch"):
        load(new, db, strategy="replace", destination_error_handler=lambda error: True)
    assert db.run(ROWS) == OLD
    stats = load(new, db, strategy="append", destination_error_handler=lambda error: True)
    assert (stats.rows_written, stats.rows_skipped, stats.destination_errors) == (1, 1, 1)
    assert db.run(ROWS) == [*OLD, (7, "fine", 1)]


def test_a_preoperator_is_part_of_the_load(db, load):
    options = {"strategy": "append", "preoperator": "DELETE FROM t WHERE id > 1; -- a;b"}
    with pytest.raises(FerryError):
        load(rows((1, "clash", 1)), db, **options)
    assert db.run(ROWS) == OLD
    for _ in range(2):  # A retry must not delete the rows that it then leaves out.
        assert load(rows((2, "new", 1)), db, load_id="x", **options).rows_written == 1
        assert db.run(ROWS) == [OLD[0], (2, "new", 1)]


def test_a_preoperator_can_create_the_table(db, load):
    create = ["CREATE TABLE made (id int, v text, n int, extra int DEFAULT 5)"]
    load(rows((1, "a", 2)), db, destination_table="made", strategy="append", preoperator=create)
    assert db.run("SELECT * FROM made") == [(1, "a", 2, 5)]


def test_keys_that_a_collation_confuses_are_refused(db, system, load):
    types = {"sqlite": "text COLLATE NOCASE", "duckdb": "text COLLATE NOCASE", "mariadb": "char(5)"}
    db.run(f"CREATE TABLE c (k {types.get(family(system), 'text')}, v int)")
    db.run("INSERT INTO c VALUES ('a', 1)")
    options = {"strategy": "merge", "primary_key": "k"}
    if family(system) != "postgres":
        with pytest.raises(FerryError, match="cannot tell the keys 'A' and 'a' apart"):
            load([[{"k": "A", "v": 2}]], db, destination_table="c", **options)
    for key in ("a", "A", "a "):
        load([[{"k": key, "v": 2}]], db, destination_table="new", **options)
    assert db.run("SELECT count(*) FROM new") == [(3,)]


def test_rows_are_matched_by_the_tables_own_key_when_all_of_it_comes(db, load):
    db.run("CREATE TABLE shops (shop varchar(2), id int, v text, PRIMARY KEY (shop, id))")
    db.run("INSERT INTO shops VALUES ('eu', 1, 'theirs')")
    options = {"destination_table": "shops", "strategy": "merge", "exclude_columns": "n"}
    with pytest.raises(ConfigError, match="the rows lack part of it"):
        load(db, db, **options)
    load(db, db, transform=lambda batch: [{**row, "shop": "us"} for row in batch], **options)
    assert db.run("SELECT shop, v FROM shops WHERE id = 1 ORDER BY 1") == [
        ("eu", "theirs"),
        ("us", "old"),
    ]


def test_incoming_keys_that_a_collation_confuses_are_refused(mariadb, load):
    mariadb.run("CREATE TABLE t (k varchar(5) PRIMARY KEY, n int)")
    with pytest.raises(FerryError, match="cannot tell several keys"):
        load(
            [[{"k": "e", "n": 1}, {"k": "é", "n": 2}]],
            mariadb,
            strategy="merge",
            incremental_key="n",
        )


def test_a_time_key_that_sqlite_holds_in_another_spelling_is_not_doubled(new_database, load):
    db, new = new_database("sqlite"), [[{"at": datetime(2024, 1, 1)}]]
    db.run("CREATE TABLE t (at DATETIME PRIMARY KEY); INSERT INTO t VALUES ('2024-01-01T00:00')")
    with pytest.raises(FerryError, match="full_refresh"):
        load(new, db, strategy="merge")
    for full_refresh in (True, False):
        load(new, db, strategy="merge", full_refresh=full_refresh)
    assert db.run("SELECT * FROM t") == [("2024-01-01 00:00:00",)]


@pytest.mark.parametrize(
    "script",
    [
        "DELETE FROM t",
        "DELETE FROM t; COMMIT;",
        "DELETE FROM t; END;",
        "DELETE FROM t; /* done */ commit; BEGIN",
    ],
)
def test_nothing_commits_a_preoperator_early(db, load, script):
    twice = [[{"id": 1, "v": "a", "new_column": 1}] * 2]
    with pytest.raises(FerryError):
        load(twice, db, strategy="append", preoperator=script)
    assert db.run(ROWS) == OLD


def test_delete_insert_refuses_rows_that_it_could_never_delete_again(db, load):
    with pytest.raises(ConfigError, match="moved out of the interval"):
        for _ in range(2):
            load(
                db,
                db,
                sql="SELECT n FROM t",
                destination_table="u",
                strategy="delete+insert",
                incremental_key="n",
                interval_start=10,
                interval_end=20,
                transform=lambda batch: [{"n": row["n"] + 100} for row in batch],
            )
