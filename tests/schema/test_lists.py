from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow.parquet as pq
import pytest

from airflow_ferry.core.cdc.capture import capture_changes, remove_capture
from airflow_ferry.core.cdc.options import CdcOptions
from airflow_ferry.core.diff.options import DiffOptions
from airflow_ferry.core.diff.run import diff_tables
from airflow_ferry.core.values.misfit import Misfit

WORDS = ["a b", "NULL", None, "", 'q"\\', "{,}", "é\n"]
CASES = {
    "integer[]": ("{1,NULL,-3}", [1, None, -3]),
    "smallint[]": ("{{1,2},{3,NULL}}", [[1, 2], [3, None]]),
    "text[]": ('{"a b","NULL",NULL,"","q\\"\\\\","{,}","é\n"}', WORDS),
    "boolean[]": ("{t,f}", [True, False]),
    "real[]": ("{0.5,Infinity}", [0.5, float("inf")]),
    "numeric(5,2)[]": ("{1.50}", [Decimal("1.5")]),
    "numeric[]": ("{1.125,20}", [Decimal("1.125"), 20]),
    "date[]": ("{2024-02-29}", [date(2024, 2, 29)]),
    "timestamp[]": ('{"2024-01-01 10:00:00.5"}', [datetime(2024, 1, 1, 10, 0, 0, 500_000)]),
    "bytea[]": ('{"\\\\x00ff"}', [b"\x00\xff"]),
    "mood[]": ("{sad}", ["sad"]),
    "year[]": ("{2001}", [2001]),
    "bigint[]": ("[0:1]={1,2}", "[0:1]={1,2}"),
    "date[][]": ("{infinity}", "{infinity}"),
    "numeric[][]": ("{NaN}", "{NaN}"),
    "box[]": ("{(1,1),(0,0);(2,2),(1,1)}", "{(1,1),(0,0);(2,2),(1,1)}"),
}


@pytest.fixture(params=["duckdb", "file", "folder"])
def copy(request, new_database, tmp_path):
    """Its URI, and a function for its rows."""
    if request.param == "duckdb":
        db = new_database("duckdb")
        return db.uri, lambda: db.run("FROM t ORDER BY 1")
    path = tmp_path / "t.parquet" if request.param == "file" else f"{tmp_path}/t/"

    def rows():
        return sorted((tuple(r.values()) for r in pq.read_table(path).to_pylist()), key=repr)

    return f"parquet://{path}", rows


def is_equal(source, uri):
    return diff_tables(source.uri, uri, DiffOptions(table="t")).is_equal


def test_an_array_is_a_list_if_every_value_fits_one(postgres, copy, load):
    uri, rows = copy
    columns = ", ".join(f"c{number} {type_}" for number, type_ in enumerate(CASES))
    postgres.run(f"""CREATE TYPE mood AS ENUM ('sad'); CREATE DOMAIN year AS int;
        CREATE TABLE t (id int PRIMARY KEY, {columns}); INSERT INTO t (id) VALUES (3)""")
    insert = f"INSERT INTO t VALUES (%s{', %s' * len(CASES)})"
    postgres.run(insert, [2, *["{}"] * len(CASES)])
    postgres.run(insert, [1, *(text for text, _ in CASES.values())])
    values = [value for _, value in CASES.values()]
    empty = ["{}" if isinstance(value, str) else [] for value in values]
    for strategy in (None, "replace"):
        load(postgres, uri, strategy=strategy)
        assert rows() == [(1, *values), (2, *empty), (3, *[None] * len(CASES))]
    assert is_equal(postgres, uri)
    postgres.run("UPDATE t SET c0 = '{1,NULL,3}' WHERE id = 1")
    assert not is_equal(postgres, uri)


def test_zones_and_floats_keep_their_meaning(postgres, load, tmp_path):
    postgres.run(f"""ALTER DATABASE {postgres.name} SET timezone = 'Asia/Kolkata';
        CREATE TABLE t AS
        SELECT '{{2024-01-01 00:00+00}}'::timestamptz[] AS at, '{{0.1,NaN}}'::real[] AS r""")
    load(postgres, uri := f"parquet://{tmp_path}/t.parquet")
    assert pq.read_table(tmp_path / "t.parquet")["at"].to_pylist() == [
        [datetime(2024, 1, 1, tzinfo=UTC)]
    ]
    assert is_equal(postgres, uri)


def test_a_later_value_that_does_not_fit_is_refused_or_makes_it_text(postgres, copy, load):
    uri, rows = copy
    postgres.run("CREATE TABLE t AS SELECT 1 AS id, '{1}'::int[] AS a")
    load(postgres, uri)
    postgres.run("UPDATE t SET id = 2, a = '{2}'")
    load(postgres, uri, strategy="append")
    postgres.run("INSERT INTO t VALUES (3, '{{3}}')")
    with pytest.raises(Misfit, match=r"column 'a': the value '\{\{3\}\}' does not fit a list"):
        load(postgres, uri, strategy="append")
    assert rows() == [(1, [1]), (2, [2])]
    load(postgres, uri, strategy="replace")
    assert rows() == [(2, "{2}"), (3, "{{3}}")]

    postgres.run("TRUNCATE t; INSERT INTO t VALUES (4, '{4}')")
    load(postgres, uri, strategy="append")
    assert rows()[-1] == (4, "{4}")


def test_a_list_follows_its_items_type_and_becomes_text_if_asked(postgres, new_database, load):
    db, options = new_database("duckdb"), {"strategy": "merge"}
    postgres.run("CREATE TABLE t (id int PRIMARY KEY, a int[]); INSERT INTO t VALUES (1, '{1}')")
    load(postgres, db, **options)
    postgres.run("ALTER TABLE t ALTER a TYPE bigint[]; INSERT INTO t VALUES (2, '{9999999999}')")
    load(postgres, db, **options)
    assert db.run("SELECT a FROM t ORDER BY id") == [([1],), ([9999999999],)]
    postgres.run("INSERT INTO t VALUES (3, '[0:0]={3}')")
    with pytest.raises(Misfit, match=r'does not start at 1.*column_types=\{"a": "text"\}'):
        load(postgres, db, **options)
    load(postgres, db, column_types={"a": "text"}, **options)
    assert db.run("SELECT a FROM t ORDER BY id") == postgres.run(
        "SELECT a::text FROM t ORDER BY id"
    )


def test_a_capture_fills_lists(postgres, new_database):
    db, options = new_database("duckdb"), CdcOptions(tables="t")
    postgres.run("""CREATE TABLE t (id int PRIMARY KEY, a text[], odd int[]);
        INSERT INTO t VALUES (1, '{a}', '[0:0]={1}'), (2, NULL, NULL)""")
    try:
        capture_changes(postgres.uri, db.uri, options)
        postgres.run("DELETE FROM t WHERE id = 2")
        postgres.run("INSERT INTO t VALUES (3, %s, '{3}')", [WORDS])
        assert capture_changes(postgres.uri, db.uri, options).snapshots == []
        assert db.run("FROM t ORDER BY id") == [(1, ["a"], "[0:0]={1}"), (3, WORDS, "{3}")]

        postgres.run("UPDATE t SET a = '{{b}}' WHERE id = 3")
        with pytest.raises(Misfit, match="column_types"):
            capture_changes(postgres.uri, db.uri, options)
        as_text = CdcOptions(tables="t", column_types={"t": {"a": "text"}})
        capture_changes(postgres.uri, db.uri, as_text)
        assert db.run("SELECT a FROM t ORDER BY id") == [("{a}",), ("{{b}}",)]
    finally:
        remove_capture(postgres.uri, db.uri, options)
