"""What SQLite would change beside the rows that a load names."""

import pytest

from airflow_ferry.core.errors import FerryError


@pytest.fixture
def system():
    return "sqlite"


def family(db, rule):
    db.run(f"""
        CREATE TABLE t (id INTEGER PRIMARY KEY, code TEXT UNIQUE);
        CREATE TABLE child (code TEXT REFERENCES t (code) ON UPDATE {rule});
        INSERT INTO t VALUES (1, 'a'), (2, 'b'); INSERT INTO child VALUES ('a')""")


@pytest.mark.parametrize("rule", ["SET NULL", "SET DEFAULT"])
def test_a_merge_takes_no_child_from_its_parent(db, load, rule):
    family(db, rule)
    load([[{"id": 1, "code": "a"}, {"id": 2, "code": "c"}]], db, strategy="merge")
    with pytest.raises(FerryError, match=f"would also change child.*ON UPDATE {rule}"):
        load([[{"id": 1, "code": "z"}]], db, strategy="merge")
    load([[{"id": 1, "code": "z"}]], db, strategy="merge", exclude_columns=["code"])
    assert db.run("SELECT id, code FROM child JOIN t USING (code)") == [(1, "a")]


def test_a_child_that_cascades_stays_with_its_parent(db, load):
    family(db, "CASCADE")
    load([[{"id": 1, "code": "z"}]], db, strategy="merge")
    assert db.run("SELECT id, code FROM child JOIN t USING (code)") == [(1, "z")]


@pytest.mark.parametrize("rule", ["REPLACE", "IGNORE"])
def test_a_tables_own_conflict_rule_drops_no_row_and_no_update(db, load, rule):
    db.run(f"""
        CREATE TABLE t (id INTEGER PRIMARY KEY, code TEXT UNIQUE ON CONFLICT {rule});
        INSERT INTO t VALUES (1, 'a'), (2, 'b')""")
    with pytest.raises(FerryError, match="UNIQUE"):
        load([[{"id": 1, "code": "b"}]], db, strategy="merge")
    assert db.run("SELECT * FROM t ORDER BY id") == [(1, "a"), (2, "b")]
