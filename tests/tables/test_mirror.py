"""`mirror` and `scd2`, beyond what the conformance suite asks of every store."""

import math
import random

import pytest

from airflow_ferry.core.errors import ConfigError, FerryError
from airflow_ferry.testing.changes import counts
from tests.tables.conftest import OTHER_SERVERS, SYSTEMS, family

ROWS = "SELECT id, v FROM t ORDER BY id, v"
TEXTS = ["'a'", "'A'", "'a '", "' a'", "''", "NULL", "'NULL'", "'á'", "'-'", "'a,b'"]
FLOATS = [*(f"{x!r}e0" for x in (0.1, math.nextafter(0.1, 1), 1.0, 0.0)), "NULL"]


def on_servers(*pairs):
    return [pytest.param(*pair, marks=pytest.mark.servers) for pair in pairs]


def batch(*values):
    return [[dict(zip(("id", "v", "n"), row, strict=False)) for row in values]]


@pytest.mark.parametrize(
    ("origin", "system"),
    [
        ("sqlite", "duckdb"),
        *on_servers(("postgres", "postgres"), ("mariadb", "mariadb"), ("postgres", "sqlite")),
        *on_servers(("postgres13", "mysql"), ("mysql", "postgres18"), ("postgres18", "pgbouncer")),
    ],
)
def test_random_changes(origin, system, new_database, load):
    """What is expected comes from plain SELECTs at the source."""
    rng, source, db = (
        random.Random(f"{origin} {system}"),
        new_database(origin),
        new_database(system),
    )
    source.run(
        "CREATE TABLE t (a int, b varchar(5), v varchar(9), x double precision, PRIMARY KEY (a, b))"
    )

    def table(end, name, where=""):
        found = end.run(f"SELECT a, b, v, x FROM {name} {where}")
        assert len({row[:2] for row in found}) == len(found)
        return {row[:2]: row[2:] for row in found}

    def change():
        a, b = rng.randrange(6), rng.choice(["'p'", "'q'"])
        v, x, where = rng.choice(TEXTS), rng.choice(FLOATS), f"WHERE a = {a} AND b = {b}"
        put = f"DELETE FROM t {where}; INSERT INTO t VALUES ({a}, {b}, {v}, {x})"
        edits = [f"UPDATE t SET {each} {where}" for each in (f"v = {v}", f"x = {x}", "v = v")]
        return rng.choice([put, put, f"DELETE FROM t {where}", *edits])

    targets = {
        "plain": ({"strategy": "mirror"}, ""),
        "soft": ({"strategy": "mirror", "soft_delete": True}, "WHERE NOT _cdc_deleted"),
        "history": ({"strategy": "scd2"}, "WHERE _scd_is_current"),
    }
    old, ever, versions = {}, {}, 0
    for round_ in range(4):
        source.run("; ".join(change() for _ in range(12 if round_ else 30)))
        new = table(source, "t")
        updated = sum(key in old and old[key] != values for key, values in new.items())
        expected = len(new.keys() - old.keys()), updated, len(old.keys() - new.keys())
        for name, (options, live) in targets.items():
            stats = load(source, db, destination_table=name, **options)
            assert (table(db, name, live), counts(stats)) == (new, expected), (round_, name)
            if family(origin) == "mariadb":
                assert stats.rows_read == sum(expected[:2])
        old, ever, versions = new, ever | new, versions + sum(expected[:2])
        assert table(db, "soft") == ever
        assert db.run("SELECT count(*) FROM history") == [(versions,)]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"strategy": "mirror"}, "mirror needs a primary key"),
        ({"strategy": "scd2"}, "scd2 needs a primary key"),
        ({"strategy": "mirror", "incremental_key": "id"}, "would delete the others"),
        ({"strategy": "merge", "soft_delete": True}, "soft_delete needs"),
        ({"loaded_at_column": "v"}, "already have a column 'v'"),
        ({"min_rows": -1}, "min_rows must be"),
        *(({"max_deleted": bad}, "a share such as 10%") for bad in (-1, "101%", "0.1", "x", True)),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(new_database, load, options, message):
    db = new_database("sqlite")
    with pytest.raises(ConfigError, match=message):
        load(batch((1, "a")), db, **options)
    assert db.run("SELECT name FROM sqlite_master") == []


def test_a_table_without_a_key_loses_its_repeated_and_null_keys(db, load):
    db.run("CREATE TABLE t (id int, v varchar(5))")
    db.run("INSERT INTO t VALUES (1, 'a'), (1, 'a'), (NULL, 'b'), (2, 'c')")
    load(batch((1, "a"), (2, "c")), db, strategy="mirror", primary_key="id")
    assert db.run(ROWS) == [(1, "a"), (2, "c")]
    with pytest.raises(FerryError, match="Several rows have the key id=2"):
        load(batch((2, "a"), (2, "c")), db, strategy="mirror", primary_key="id")


@pytest.mark.parametrize("system", [*SYSTEMS, *OTHER_SERVERS[-1:]])
def test_a_collation_hides_no_change(db, system, load):
    text = {"sqlite": "text COLLATE NOCASE", "duckdb": "text COLLATE NOCASE", "postgres": "citext"}
    type_ = text.get(family(system), "varchar(5)")
    if system == "postgres":
        db.run("CREATE EXTENSION citext")
    db.run(f"CREATE TABLE t (id {type_} PRIMARY KEY, v {type_})")
    db.run("INSERT INTO t VALUES ('a', 'x'), ('b', 'x'), ('c', 'x')")
    new = [("A", "x"), ("b", "X"), ("c", "x")]
    assert counts(load(batch(*new), db, strategy="mirror")) == (0, 2, 0)
    assert db.run(ROWS) == new
    with pytest.raises(FerryError, match="binary collation"):
        load(batch(*new, ("a", "x")), db, strategy="mirror")


def test_a_mirror_keeps_other_columns_and_empties_those_that_the_source_drops(new_database, load):
    source, db = new_database("sqlite"), new_database("sqlite")
    source.run("CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t VALUES (1, 'a')")
    load(source, db, strategy="mirror")
    db.run("ALTER TABLE t ADD note text; UPDATE t SET note = 'mine'")
    source.run("ALTER TABLE t DROP v")
    load(source, db, strategy="mirror")
    assert db.run("SELECT * FROM t") == [(1, None, "mine")]


def test_soft_deletes_can_start_late_and_end_only_by_a_refresh(new_database, load):
    db, options = new_database("duckdb"), {"strategy": "mirror", "primary_key": "id"}
    load(batch((1, "a"), (2, "b")), db, **options)
    for full_refresh in (False, True):
        load(batch((1, "a")), db, soft_delete=True, full_refresh=full_refresh, **options)
        assert db.run("SELECT id, _cdc_deleted FROM t ORDER BY id") == [(1, False), (2, True)]
    with pytest.raises(ConfigError, match="keeps deleted rows"):
        load([], db, **options)
    for full_refresh in (True, False):
        load(batch((1, "a")), db, full_refresh=full_refresh, **options)
    assert db.run(ROWS) == [(1, "a")]


def test_scd2_with_an_incremental_key_closes_only_what_it_reads(db, new_database, load):
    source, options = new_database("sqlite"), {"strategy": "scd2", "incremental_key": "n"}
    source.run("""
        CREATE TABLE t (id int PRIMARY KEY, v text, n int);
        INSERT INTO t VALUES (1, 'a', 1), (2, 'a', 2), (3, 'a', 3)""")
    load(source, db, **options)
    source.run("DELETE FROM t WHERE id = 1; UPDATE t SET v = 'b', n = 4 WHERE id = 2")
    stats = load(source, db, **options)
    assert (stats.rows_read, counts(stats), stats.watermark) == (2, (0, 1, 0), "4")
    assert counts(load(batch((2, "older", 0)), db, primary_key="id", **options)) == (0, 0, 0)
    assert counts(load(source, db, full_refresh=True, **options)) == (0, 0, 1)
    closed = "SELECT id, v FROM t WHERE NOT _scd_is_current ORDER BY id"
    assert db.run(closed) == [(1, "a"), (2, "a")]
    assert db.run(ROWS) == [(1, "a"), (2, "a"), (2, "b"), (3, "a")]


def test_history_and_plain_tables_are_not_taken_for_each_other(new_database, load):
    db = new_database("sqlite")
    for name, made, other, message in (
        ("plain", "mirror", "scd2", "not made for scd2"),
        ("history", "scd2", "mirror", "keeps old versions"),
    ):
        load(batch((1, "a")), db, destination_table=name, strategy=made, primary_key="id")
        with pytest.raises(ConfigError, match=message):
            load(batch((2, "a")), db, destination_table=name, strategy=other, primary_key="id")


def test_a_version_never_ends_before_it_began(new_database, load):
    db, options = new_database("sqlite"), {"strategy": "scd2", "primary_key": "id"}
    load(batch((1, "a")), db, **options)
    db.run("""
        UPDATE t SET _scd_valid_from = '2999-01-01 00:00:00+00:00';
        UPDATE _ferry_state SET entry = json_set(entry, '$.at', '2999-01-01T00:00:00+00:00')""")
    load(batch((1, "b")), db, **options)
    assert db.run("SELECT v FROM t WHERE _scd_valid_from < _scd_valid_to") == [("a",)]
