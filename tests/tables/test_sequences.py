"""After a load into an embedded database, the next insert gets a key of its own."""

import duckdb
import pytest

# Before version 2, DuckDB can move a sequence only step by step.
FAR = 10**6 if duckdb.__version__.startswith("1.") else 10**12


def next_id(db, table="t"):
    db.run(f"INSERT INTO {table} (v) VALUES ('next')")
    return db.run(f"SELECT id FROM {table} WHERE v = 'next' ORDER BY abs(id) DESC")[0][0]


def rows(*ids):
    return [[{"id": id_, "v": "loaded"} for id_ in ids]]


TABLES = {
    "sqlite": "CREATE TABLE t (id INTEGER PRIMARY KEY AUTOINCREMENT, v TEXT)",
    "duckdb": "CREATE SEQUENCE s; CREATE TABLE t (id bigint DEFAULT nextval('s'), v text)",
}


@pytest.mark.parametrize("system", TABLES)
def test_it_is_past_the_highest_value_and_never_moves_back(db, system, load):
    db.run(TABLES[system])
    load(rows(1), db, strategy="append")
    assert next_id(db) == 2
    load(rows(5, FAR), db, strategy="append")
    assert next_id(db) == FAR + 1
    load(rows(1), db, strategy="replace")
    assert next_id(db) == FAR + 2


@pytest.mark.parametrize("version", sorted({"1.5.0", duckdb.__version__}))
@pytest.mark.parametrize("name", ['"A b"', 'shop."A b"', 'test.shop."A b"'])
def test_duckdbs_moves_in_its_own_steps(new_database, load, monkeypatch, name, version):
    monkeypatch.setattr("duckdb.__version__", version)
    (db := new_database("duckdb")).run(f"""
        CREATE SEQUENCE "A b"; CREATE SCHEMA shop; CREATE SEQUENCE shop."A b" INCREMENT BY -10;
        CREATE TABLE shop.t (id int DEFAULT nextval('{name}'), v text)""")
    load(rows(-5, -25), db, destination_table="shop.t", strategy="append")
    assert next_id(db, "shop.t") == -31
    assert db.run("""SELECT nextval('main."A b"')""") == [(1,)]
