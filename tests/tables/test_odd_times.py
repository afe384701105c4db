"""Times that Arrow can carry, but would print or hand to Python as others."""

from datetime import time

import duckdb
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from airflow_ferry.core.values.misfit import Misfit
from airflow_ferry.testing.conformance import Collector

AS_TEXT = {"column_types": {"v": "text"}}


def batches(values):
    return [pa.record_batch({"v": values})]


@pytest.mark.parametrize("unit", ["us", "ns"])
def test_the_end_of_the_day_in_parquet(load, tmp_path, unit):
    spans = pa.array([86_400, None, 3_723], pa.duration("s")).cast(pa.duration(unit))
    pq.write_table(pa.table({"v": spans.view(pa.time64(unit))}), tmp_path / "t.parquet")
    uri = f"parquet://{tmp_path}/t.parquet"
    with pytest.raises(Misfit, match="column 'v': a time is 24:00:00"):
        load(uri, Collector())
    load(uri, found := Collector(), **AS_TEXT)
    assert [row["v"] for row in found.rows] == ["24:00:00", None, "01:02:03"]
    load(uri, f"csv://{tmp_path}/t.csv")
    assert (tmp_path / "t.csv").read_text() == '"v"\n24:00:00\n\n01:02:03\n'


@pytest.mark.parametrize("nested", ["[{}]", "{{'a': [{}]}}", "MAP {{'a': {}}}"])
@pytest.mark.parametrize("value", ["TIME '24:00:00'", "TIMESTAMP_NS 'infinity'"])
def test_a_nested_one_is_refused(new_database, load, nested, value):
    for destination in (Collector(), new_database("sqlite")):
        source = new_database("duckdb")
        source.run(f"CREATE TABLE t AS SELECT {nested.format(value)} AS v")
        with pytest.raises(Misfit, match=r"column 'v'.* Cast the column to text"):
            load(source, destination)


def test_only_the_rows_of_a_slice_count(load):
    times = pa.array([[("a", 86_400)], [("a", 60)]], pa.map_(pa.string(), pa.time32("s")))
    load(batches(times[1:]), found := Collector())
    assert found.rows == [{"v": [("a", time(0, 1))]}]


@pytest.mark.parametrize("type_", ["TIMESTAMP_NS", "TIMESTAMP_MS", "TIMESTAMP_S"])
@pytest.mark.parametrize("value", ["infinity", "-infinity"])
def test_duckdbs_infinity_is_no_date(new_database, load, type_, value):
    source = new_database("duckdb")
    source.run(f"CREATE TABLE t AS SELECT {type_} '{value}' AS v")
    with pytest.raises(Misfit, match="column 'v'"):
        load(source, Collector())
    load(source, found := Collector(), **AS_TEXT)
    assert found.rows == [{"v": value}]


def test_the_last_nanosecond_does_not_become_infinity(new_database, load):
    db, rows = new_database("duckdb"), [[{"v": pd.Timestamp.max}]]
    with pytest.raises(Misfit, match="column 'v': a timestamp would become infinity"):
        load(rows, db)
    load(rows, db, **AS_TEXT)
    assert db.run("FROM t") == [("2262-04-11 23:47:16.854775807",)]


def test_a_timestamp_beyond_microseconds_names_its_column(new_database, load):
    with pytest.raises(Misfit, match="column 'v'"):
        load(batches(pa.array([2**62], pa.timestamp("s"))), new_database("sqlite"))


def test_a_time_does_not_lose_its_nanoseconds_in_python(load):
    rows = batches(pa.array([1], pa.time64("ns")))
    with pytest.raises(Misfit, match=r"column 'v'.* nanoseconds"):
        load(rows, Collector())
    load(rows, found := Collector(), **AS_TEXT)
    assert found.rows == [{"v": "00:00:00.000000001"}]


@pytest.mark.parametrize("as_arrow", [False, True])
def test_a_duration_keeps_its_nanoseconds(new_database, load, as_arrow):
    rows = [{"v": pd.Timedelta(-1_000_000_001), "inside": [pd.Timedelta(1)]}]
    span = pa.duration("ns")
    schema = pa.schema({"v": span, "inside": pa.list_(span)})
    load(pa.Table.from_pylist(rows, schema) if as_arrow else [rows], db := new_database("sqlite"))
    assert db.run("SELECT * FROM t") == [("-00:00:01.000000001", '["00:00:00.000000001"]')]


FAR = {
    "DATE '10000-01-01'": "10000-01-01",
    "DATE '5000000-02-29'": "5000000-02-29",
    "DATE '0002-03-04 (BC)'": "-0001-03-04",
    "DATE 'infinity'": "infinity",
    "TIMESTAMP '12345-06-07 08:09:10.000011'": "12345-06-07 08:09:10.000011",
    "TIMESTAMPTZ '12345-06-07 08:09:10Z'": "12345-06-07 08:09:10+00:00",
    "TIMESTAMP '-infinity'": "-infinity",
}


@pytest.mark.parametrize("value", FAR)
def test_a_far_date_is_refused_and_then_kept_as_text(new_database, load, tmp_path, value):
    path, db = tmp_path / "t.parquet", new_database("sqlite")
    duckdb.connect().execute(f"COPY (SELECT unnest([{value}, NULL]) AS v) TO '{path}'")
    with pytest.raises(Misfit, match=r'column_types=\{"v": "text"}'):
        load(f"parquet://{path}", db)
    load(f"parquet://{path}", db, **AS_TEXT)
    assert db.run("SELECT v FROM t") == [(FAR[value],), (None,)]


def test_a_far_date_in_a_struct_is_kept_as_text(new_database, load):
    source, db = new_database("duckdb"), new_database("sqlite")
    source.run("""
        CREATE TABLE t AS SELECT {'days': [DATE '10000-01-01', DATE '2024-01-02', NULL],
            'at': MAP {'a': TIMESTAMP '10000-01-01 02:03:04'}} AS v UNION ALL SELECT NULL""")
    text = '{"days":["10000-01-01","2024-01-02",null],"at":[["a","10000-01-01T02:03:04"]]}'
    with pytest.raises(Misfit, match=r'column_types=\{"v": "text"}'):
        load(source, Collector())
    load(source, found := Collector(), **AS_TEXT)
    assert found.rows == [{"v": text}, {"v": None}]
    load(source, db)
    assert db.run("SELECT v FROM t") == [(text,), (None,)]


def test_text_is_not_offered_for_what_has_none(new_database, load):
    with pytest.raises(Misfit, match=r"column 'v'.* Cast the column to text at the source"):
        load(batches(pa.array([[float("nan")]])), new_database("sqlite"))
