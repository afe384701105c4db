"""A load that stops filling a column, and one that has no key to know a changed row by."""

import pytest

from airflow_ferry.core.errors import FerryError

ROWS = "SELECT id, email FROM t ORDER BY id"
MERGES = [
    "--table t --strategy merge --incremental-key n",
    "--table t --strategy merge",
    "--table t --strategy delete+insert --incremental-key n --interval-start 0",
]


@pytest.fixture
def source(new_database):
    source = new_database("sqlite")
    source.run("""
        CREATE TABLE t (id int PRIMARY KEY, n int, email text);
        INSERT INTO t VALUES (1, 1, 'a'), (2, 2, 'b')""")
    return source


@pytest.mark.parametrize("load", MERGES)
@pytest.mark.parametrize(("choice", "left"), [("clear", [None, None]), ("keep", ["a", "b"])])
def test_a_column_that_is_newly_excluded(source, db, ferry_copy, load, choice, left):
    assert not ferry_copy(source, db, load)
    load += " --exclude-column email"
    assert f"--excluded-values {choice} to" in ferry_copy(source, db, load)
    assert db.run(ROWS) == [(1, "a"), (2, "b")]
    assert not ferry_copy(source, db, f"{load} --excluded-values {choice}")
    assert not ferry_copy(source, db, load)
    assert db.run(ROWS) == list(enumerate(left, 1))


def test_a_column_that_is_included_again_is_filled_again(source, new_database, ferry_copy):
    db = new_database("sqlite")
    for more in ("", "--include-column id --include-column n --excluded-values clear", ""):
        assert not ferry_copy(source, db, f"{MERGES[0]} {more}")
    assert db.run(ROWS) == [(1, "a"), (2, "b")]


def test_a_column_that_has_gone_is_null_in_each_row_that_is_written(source, db, load):
    db.run("CREATE TABLE t (id int PRIMARY KEY, n int, email varchar(9) DEFAULT '?', note int)")
    source.run("INSERT INTO t VALUES (3, 3, 'c')")
    options = {"strategy": "merge", "incremental_key": "n"}
    load(source, db, **options)
    db.run("UPDATE t SET note = 7")
    source.run("ALTER TABLE t DROP email")
    for change in ("INSERT INTO t VALUES (4, 4)", "UPDATE t SET n = 5 WHERE id = 2"):
        source.run(change)
        load(source, db, **options)
    found = db.run("SELECT email, note FROM t ORDER BY id")
    assert found == [("a", 7), (None, 7), (None, 7), (None, None)]


def test_a_renamed_column_leaves_no_stale_twin(source, db, load):
    load(source, db, strategy="merge", incremental_key="n")
    source.run("ALTER TABLE t RENAME email TO mail; UPDATE t SET mail = 'new', n = 3 WHERE id = 1")
    load(source, db, strategy="merge", incremental_key="n")
    assert db.run("SELECT email, mail FROM t ORDER BY id") == [(None, "new"), (None, "b")]


def test_a_column_that_another_load_fills_is_left_alone(source, db, load):
    for sql in ["SELECT id, email FROM t", "SELECT id, n FROM t"] * 2:
        load(source, db, sql=sql, strategy="merge", primary_key="id")
    assert db.run("SELECT email, n FROM t ORDER BY id") == [("a", 1), ("b", 2)]


def test_a_column_that_has_gone_cannot_stay_not_null(source, postgres, load):
    postgres.run("CREATE TABLE t (id int PRIMARY KEY, n int, email text NOT NULL)")
    load(source, postgres, strategy="merge")
    source.run("ALTER TABLE t DROP email")
    with pytest.raises(FerryError, match=r"'email'.* Let it hold nulls"):
        load(source, postgres, strategy="merge")
    postgres.run("ALTER TABLE t ALTER email DROP NOT NULL")
    load(source, postgres, strategy="merge")
    assert postgres.run(ROWS) == [(1, None), (2, None)]


KEYLESS = "--sql 'SELECT * FROM t' --destination-table t --strategy delete+insert"
KEYLESS += " --incremental-key n"


@pytest.mark.parametrize(
    ("first", "second"), [("", ""), ("--interval-end 3", "--interval-start 3")]
)
@pytest.mark.parametrize("changed", [1, 2])
def test_a_changed_row_is_not_loaded_beside_its_old_self(
    source, db, ferry_copy, first, second, changed
):
    assert not ferry_copy(source, db, f"{KEYLESS} {first}")
    source.run(f"UPDATE t SET n = 3, email = 'new' WHERE id = {changed}")
    assert "Pass --primary-key to" in ferry_copy(source, db, f"{KEYLESS} {second}")
    assert db.run(ROWS) == [(1, "a"), (2, "b")]
    assert not ferry_copy(source, db, f"{KEYLESS} {second} --primary-key id")
    assert db.run(ROWS) == source.run(ROWS)


def test_rows_that_never_change_need_no_key(source, db, ferry_copy):
    for change in ("", "INSERT INTO t VALUES (3, 2, 'c'), (4, 3, 'd')"):
        source.run(change)
        assert not ferry_copy(source, db, KEYLESS)
    expected = [*source.run(ROWS), (5, "e")]
    source.run("DELETE FROM t WHERE n = 1; INSERT INTO t VALUES (5, 4, 'e')")
    assert "pass --immutable-key." in ferry_copy(source, db, KEYLESS)
    assert not ferry_copy(source, db, f"{KEYLESS} --immutable-key")
    assert db.run(ROWS) == expected


@pytest.mark.parametrize("old", ["NULL", "'2024-01-01 10:00:00.5'", "'2024-03-01 10:00:00.5'"])
def test_a_time_that_moves_from_either_end_or_from_null(new_database, db, ferry_copy, old):
    source = new_database("duckdb")
    source.run(f"""CREATE TABLE t (id int, n timestamptz);
        INSERT INTO t VALUES (1, {old}), (2, '2024-02-01')""")
    assert not ferry_copy(source, db, f"{KEYLESS} --interval-start 2020-01-01")
    source.run("UPDATE t SET n = '2024-01-15' WHERE id = 1")
    interval = "--interval-start 2024-01-10 --interval-end 2024-01-20"
    assert "Pass --primary-key to" in ferry_copy(source, db, f"{KEYLESS} {interval}")


@pytest.mark.parametrize("first", ["--table t", f"{KEYLESS} --sql 'SELECT * FROM t WHERE n > 0'"])
def test_a_changed_row_that_another_load_brought(source, db, ferry_copy, first):
    source.run("CREATE TABLE u AS SELECT * FROM t; DROP TABLE t; ALTER TABLE u RENAME TO t")
    assert not ferry_copy(source, db, first)
    source.run("UPDATE t SET n = 3, email = 'new' WHERE id = 1")
    second = f"{KEYLESS} --sql 'SELECT * FROM t WHERE n > 1'"
    assert "with the 'id' of a new one" in ferry_copy(source, db, second)
    assert db.run(ROWS) == [(1, "a"), (2, "b")]
    assert not ferry_copy(source, db, f"{second} --primary-key id")
    assert db.run(ROWS) == source.run(ROWS)


def test_a_file_for_each_day_needs_no_key(db, tmp_path, load):
    for day in (1, 2, 1):
        (tmp_path / f"{day}.csv").write_text(f"id,email\n{day},x\n")
        load(f"csv://{tmp_path}/{day}.csv", db, strategy="delete+insert", incremental_key="id")
    assert db.run(ROWS) == [(1, "x"), (2, "x")]
