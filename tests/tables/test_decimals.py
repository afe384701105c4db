"""Numbers whose type has no precision, or more than the destination's decimals."""

import sqlite3
from decimal import Decimal

import pyarrow as pa
import pytest

from airflow_ferry.core.connectors.dbapi import DbApi
from airflow_ferry.core.errors import FerryError
from airflow_ferry.core.tables.schema import Column, Schema
from airflow_ferry.core.tables.source import TableSource

SIZED = [
    "sqlite",
    "duckdb",
    *(pytest.param(name, marks=pytest.mark.servers) for name in ("mariadb", "mysql")),
]
GREATEST = {"sqlite": "decimal_text(76,", "duckdb": "decimal(38,"}
sized = pytest.mark.parametrize("system", SIZED)


def type_of(db, system, column="v"):
    if system in GREATEST:
        return {r[1]: r[2] for r in db.run("PRAGMA table_info(t)")}[column].lower()
    return {r[0]: r[1] for r in db.run("SHOW COLUMNS FROM t")}[column]


def greatest(system, scale):
    return f"{GREATEST.get(system, 'decimal(65,')}{scale})"


def numbers(db):
    return [v and Decimal(str(v)) for (v,) in db.run("SELECT v FROM t ORDER BY id")]


def fill(postgres, *values, type_="numeric"):
    postgres.run(f"CREATE TABLE IF NOT EXISTS t (id serial PRIMARY KEY, v {type_})")
    for value in values:
        postgres.run("INSERT INTO t (v) VALUES (%s::numeric)", [value])


@sized
def test_a_sum_and_an_average_are_decimals(postgres, db, system, load):
    fill(postgres, "99.80", "221.55", "0.01", type_="numeric(5,2)")
    sql = "SELECT id % 2 AS id, sum(v) AS v, avg(v / 3) AS mean FROM t GROUP BY 1"
    load(postgres, db, sql=sql)
    assert type_of(db, system) == greatest(system, 2)
    assert type_of(db, system, "mean").startswith("decimal")
    stored = [tuple(map(Decimal, row)) for row in db.run("SELECT * FROM t ORDER BY id")]
    assert stored == postgres.run(f"{sql} ORDER BY 1")


@sized
@pytest.mark.parametrize("strategy", ["merge", "replace"])
def test_the_scale_widens_when_a_later_load_needs_it(postgres, db, system, load, strategy):
    fill(postgres, None)
    expected = [None]
    for value, scale in [(None, 0), ("12", 0), ("-0.125", 3), ("1.5", 3), ("1e-20", 20)]:
        fill(postgres, value)
        expected.append(value and Decimal(value))
        load(postgres, db, strategy=strategy)
        assert (type_of(db, system), numbers(db)) == (greatest(system, scale), expected)


@sized
@pytest.mark.parametrize("value", ["NaN", "Infinity", "1" * 80, "0." + "1" * 80])
def test_numbers_that_no_decimal_holds_are_text(postgres, db, load, value):
    fill(postgres, "1.50", value)
    load(postgres, db)
    assert db.run("SELECT v FROM t ORDER BY id") == [("1.50",), (value,)]


@sized
def test_an_existing_text_column_keeps_the_spelling(postgres, db, load):
    fill(postgres, "1.5", "2.250")
    db.run("CREATE TABLE t (id int, v text)")
    load(postgres, db, strategy="append")
    assert db.run("SELECT v FROM t ORDER BY id") == [("1.5",), ("2.250",)]


@sized
@pytest.mark.parametrize("later", ["NaN", "0." + "1" * 60])
def test_a_later_number_that_cannot_fit_is_refused_until_text_is_asked_for(
    postgres, db, load, later
):
    fill(postgres, "1" * 30)
    load(postgres, db)
    postgres.run("DELETE FROM t")
    fill(postgres, later)
    with pytest.raises(FerryError, match=r'column_types=\{"v": "text"\}'):
        load(postgres, db, strategy="append")
    assert numbers(db) == [Decimal("1" * 30)]
    load(postgres, db, strategy="append", column_types={"v": "text"})
    assert db.run("SELECT v FROM t ORDER BY id") == [("1" * 30,), (later,)]


@pytest.mark.parametrize("system", SIZED[1:])
@pytest.mark.parametrize("type_", ["numeric(70,2)", "numeric(200,2)"])
def test_a_precision_beyond_the_destination_goes_by_the_values(postgres, db, system, load, type_):
    fill(postgres, "99.8", "221.55", type_=type_)
    for _ in range(2):
        load(postgres, db, strategy="replace")
        assert type_of(db, system) == greatest(system, 2)
        assert db.run("SELECT max(v) FROM t") == [(Decimal("221.55"),)]


def test_a_frozen_column_is_not_widened(postgres, new_database, load):
    fill(postgres, "1.5")
    load(postgres, db := new_database("duckdb"))
    fill(postgres, "1.55")
    with pytest.raises(FerryError, match="frozen"):
        load(postgres, db, strategy="merge", schema_contract="freeze")


def test_numbers_that_change_between_readings_still_fit(new_database, load):
    """Each reading gives one more digit, up to three."""

    class Growing(TableSource):
        name, readings = "growing", 0

        def describe(self):
            return Schema((Column("v", pa.string(), unbounded=True),))

        def read(self, columns):
            self.readings += 1
            yield pa.record_batch({"v": ["0." + "1" * min(self.readings, 3)]})

    load(Growing(), db := new_database("duckdb"))
    assert db.run("SELECT v FROM t") == [(Decimal("0.111"),)]


def test_postgres_keeps_numeric_and_widens_to_it(postgres, new_database, load):
    fill(postgres, "1.5", "2.250", "NaN")
    new, old = new_database("postgres"), new_database("postgres")
    old.run("CREATE TABLE t (id int, v integer)")
    for db in (new, old):
        load(postgres, db, strategy="append")
        assert db.run("SELECT v::text, pg_typeof(v)::text FROM t ORDER BY id") == [
            (value, "numeric") for value in ("1.5", "2.250", "NaN")
        ]


@pytest.mark.parametrize("system", ["duckdb", pytest.param("postgres", marks=pytest.mark.servers)])
def test_numeric_of_sqlite_is_a_decimal(new_database, db, load):
    source = new_database("sqlite")
    source.run("""
        CREATE TABLE t (id INTEGER, v NUMERIC);
        INSERT INTO t VALUES (1, 0.1), (2, 9007199254740993), (3, 1e-7)""")
    load(source, db)
    assert db.run("SELECT sum(v) FROM t") == [(Decimal("9007199254740993.1000001"),)]


def test_numeric_of_sqlite_takes_what_a_float_keeps(postgres, new_database, load):
    fill(postgres, "99.80", "9007199254740993")
    (db := new_database("sqlite")).run("CREATE TABLE t (id INTEGER PRIMARY KEY, v NUMERIC)")
    load(postgres, db, strategy="merge")
    assert db.run("SELECT v FROM t ORDER BY id") == [(99.8,), (9007199254740993,)]
    fill(postgres, "0.12345678901234567891")
    with pytest.raises(FerryError, match="would be stored as another number"):
        load(postgres, db, strategy="merge")


def test_a_key_of_sqlite_still_matches_once_it_is_widened(postgres, new_database, load):
    postgres.run("CREATE TABLE t (id numeric PRIMARY KEY, v int); INSERT INTO t VALUES (1, 1)")
    load(postgres, db := new_database("sqlite"))
    postgres.run("UPDATE t SET v = 2; INSERT INTO t VALUES (1.5, 3)")
    load(postgres, db, strategy="merge")
    assert db.run("SELECT * FROM t ORDER BY v") == [("1.0", 2), ("1.5", 3)]


@pytest.mark.parametrize("strategy", ["merge", "delete+insert"])
def test_it_is_an_incremental_key(postgres, db, load, strategy):
    options = {"strategy": strategy, "incremental_key": "v"}
    fill(postgres, "2", "9.5")
    load(postgres, db, **options)
    fill(postgres, "10.25", "12345678901234567890.5", "12345678901234567890.75")
    assert load(postgres, db, **options).rows_read == 4
    assert load(postgres, db, **options).rows_read == 1
    assert numbers(db) == numbers(postgres)


@pytest.mark.parametrize("system", ["sqlite", "postgres", "mariadb"])
def test_the_generic_connector_makes_a_decimal_with_room(postgres, db, system, load):
    def generic():
        if system == "sqlite":
            return DbApi(lambda: sqlite3.connect(db.path), "db", dialect=system, placeholder="?")
        return DbApi(lambda: db.connect(autocommit=False), "db", dialect=system)

    for values in (["99.80", "221.55"], ["3.125"]):
        fill(postgres, *values)
        load(postgres, generic(), destination_table="t", strategy="replace")
        assert numbers(db) == numbers(postgres)
        assert Decimal(str(db.run("SELECT max(v) FROM t")[0][0])) == Decimal("221.55")


def test_postgres_loads_into_the_generic_connector_on_psycopg2(postgres, new_database, load):
    psycopg2 = pytest.importorskip("psycopg2")
    postgres.run("""
        CREATE TABLE t (id int PRIMARY KEY, v numeric, at timestamptz, tags text[], doc jsonb);
        INSERT INTO t VALUES (1, 1.50, now(), '{a,b}', '{"a": 1}'), (2, 'NaN', null, null, null)""")
    db = new_database("postgres")
    for _ in range(2):
        generic = DbApi(lambda: psycopg2.connect(db.uri), "db", dialect="postgres")
        load(postgres, generic, destination_table="t", strategy="merge")
        rows = "SELECT id, v::text, at, tags::text, doc::text FROM t ORDER BY id"
        assert db.run(rows) == postgres.run(rows)


def test_sqlite_loads_into_the_generic_connector_on_sqlite3(new_database, load):
    source, db = new_database("sqlite"), new_database("sqlite")
    source.run("CREATE TABLE t (id INTEGER, v TEXT); INSERT INTO t VALUES (1, 'a')")
    generic = DbApi(lambda: sqlite3.connect(db.path), "db", dialect="sqlite", placeholder="?")
    load(source, generic, destination_table="t")
    assert db.run("SELECT * FROM t") == [(1, "a")]
