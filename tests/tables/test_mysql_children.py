"""A load into MySQL or MariaDB leaves the tables that refer to its own as they were."""

import pytest

from airflow_ferry.core.errors import FerryError
from tests.tables.mysql_users import BOTH, WRITER, login

pytestmark = BOTH

OLD = [(1, "a", 1), (2, "b", 2), (3, "c", 3)]
DELETES = [{"strategy": "replace"}, {"strategy": "delete+insert", "incremental_key": "n"}]


def rows(*values):
    return [[dict(zip(("id", "code", "n"), row, strict=True)) for row in values]]


@pytest.fixture(autouse=True)
def parent(db):
    db.run("CREATE TABLE t (id int unsigned PRIMARY KEY, code varchar(5) UNIQUE, n int)")
    db.run(f"INSERT INTO t VALUES {', '.join(map(str, OLD))}")


def add_child(db, rule, name="child"):
    db.run(f"""
        CREATE TABLE {name} (id int unsigned, FOREIGN KEY (id) REFERENCES {db.name}.t (id) {rule});
        INSERT INTO {name} VALUES (2)""")


@pytest.mark.parametrize("options", DELETES)
def test_few_rights_are_enough_where_there_is_no_child(db, load, options):
    new = [(1, "z", 1), (4, "d", 9)]
    load(rows(*new), login(db, WRITER), **options)
    assert db.run("SELECT * FROM t ORDER BY id") == new


@pytest.mark.parametrize("rule", ["ON DELETE CASCADE", "ON DELETE SET NULL", ""])
def test_a_hidden_child_survives_a_replace_that_keeps_its_parent(db, load, rule):
    add_child(db, rule)
    new = [(2, "b", 20), (4, "d", 40)]
    load(rows(*new), login(db, WRITER), strategy="replace")
    assert db.run("SELECT * FROM t ORDER BY id") == new
    assert db.run("SELECT * FROM child") == [(2,)]


@pytest.mark.parametrize("options", DELETES)
@pytest.mark.parametrize("rule", ["ON DELETE CASCADE", "ON DELETE SET NULL", "ON UPDATE CASCADE"])
def test_the_parent_of_a_hidden_child_is_not_deleted(db, new_database, system, load, rule, options):
    child = f"{new_database(system).name}.child"
    add_child(db, rule, child)
    new, writer = rows((7, "x", 0), (8, "y", 9)), login(db, WRITER)
    with pytest.raises(FerryError, match=r"refers to.* merge"):
        load(new, writer, **options)
    assert db.run("SELECT * FROM t ORDER BY id") == OLD
    load(new, writer, strategy="merge")
    assert db.run(f"SELECT * FROM {child}") == [(2,)]


@pytest.mark.parametrize("first", ["{}", "CONCAT('k', {})", "DATE '2024-01-01' + INTERVAL {} DAY"])
def test_a_hidden_child_is_found_among_many_keys_of_two_columns(db, load, first):
    db.run(f"""DROP TABLE t;
        CREATE TABLE t (PRIMARY KEY (a, b)) WITH RECURSIVE n (i) AS
            (SELECT 0 UNION SELECT i + 1 FROM n WHERE i < 199)
            SELECT {first.format("i")} a, 1 b FROM n;
        CREATE TABLE child SELECT * FROM t ORDER BY a LIMIT 190, 1;
        ALTER TABLE child ADD FOREIGN KEY (a, b) REFERENCES t (a, b) ON DELETE CASCADE""")
    writer = login(db, WRITER)
    with pytest.raises(FerryError, match="refers to"):
        load([], writer, strategy="replace")
    db.run("DELETE FROM child")
    load([], writer, strategy="replace")
    assert db.run("SELECT * FROM t") == []


@pytest.mark.parametrize("options", DELETES)
def test_a_hidden_child_that_cascades_everything_keeps_its_rows(db, load, options):
    add_child(db, "ON DELETE CASCADE ON UPDATE CASCADE")
    load(rows((7, "x", 0), (8, "y", 9)), login(db, WRITER), **options)
    assert db.run("SELECT * FROM child") == [(2,)]


def test_a_child_that_can_only_be_read_is_named(db, new_database, system, load):
    child = f"{new_database(system).name}.child"
    add_child(db, "ON DELETE CASCADE ON UPDATE CASCADE", child)
    with pytest.raises(FerryError, match=child):
        load(rows((7, "x", 0)), login(db, WRITER, f"SELECT ON {child}"), strategy="replace")


def test_new_rows_must_still_have_their_own_parents(db, load):
    db.run("""CREATE TABLE up (n int PRIMARY KEY); INSERT INTO up VALUES (1), (2), (3);
        ALTER TABLE t ADD FOREIGN KEY (n) REFERENCES up (n)""")
    with pytest.raises(FerryError, match="foreign key"):
        load(rows((1, "a", 99)), login(db, WRITER), strategy="replace")


def test_a_table_that_refers_to_itself_is_replaced(db, load):
    db.run("""ALTER TABLE t MODIFY n int unsigned; UPDATE t SET n = 1;
        ALTER TABLE t ADD FOREIGN KEY (n) REFERENCES t (id) ON DELETE CASCADE""")
    load(rows((7, "x", 7)), login(db, WRITER), strategy="replace")
    assert db.run("SELECT * FROM t") == [(7, "x", 7)]


@pytest.mark.parametrize("rule", ["CASCADE", "SET NULL"])
def test_a_merge_does_not_change_a_child(db, load, rule):
    db.run(f"""
        CREATE TABLE child (code varchar(5),
            FOREIGN KEY (code) REFERENCES t (code) ON UPDATE {rule});
        INSERT INTO child VALUES ('b')""")
    for code in ("z", "B"):
        with pytest.raises(FerryError, match=r"'code'.*child.*exclude_columns"):
            load(rows((2, code, 5)), db, strategy="merge")
    load(rows((2, "z", 4)), db, strategy="merge", exclude_columns=["code"])
    load(rows((1, "free", 5), (2, "b", 5)), db, strategy="merge")
    assert db.run("SELECT * FROM t WHERE id < 3 ORDER BY id") == [(1, "free", 5), (2, "b", 5)]
    assert db.run("SELECT * FROM child") == [("b",)]
