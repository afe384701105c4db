import errno
import json
from datetime import date
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from airflow_ferry.core.connectors.files.folder.disk import LocalDisk
from airflow_ferry.core.connectors.files.location import Location
from airflow_ferry.core.errors import ConfigError, FerryError
from airflow_ferry.core.tables.copy import copy_table
from airflow_ferry.core.tables.options import LoadOptions
from tests.files.drops import DATABASES, Drop, ids, store_of
from tests.files.support import table_of
from tests.support.embedded import DuckDbFile, SqliteFile

NUMBER = {"column_types": {"n": "integer"}}


@pytest.fixture
def drop(tmp_path):
    return Drop(tmp_path)


@pytest.fixture
def db(tmp_path):
    return SqliteFile(tmp_path / "shop.db")


@pytest.fixture
def store(system, request, tmp_path):
    return store_of(system, request, tmp_path)


def rejects(db, columns="line, column_name"):
    return [tuple(row) for row in db.run(f"SELECT {columns} FROM t_rejects ORDER BY file, line")]


@pytest.mark.parametrize("system", DATABASES)
def test_bad_rows_are_committed_with_the_good_ones_or_not_at_all(drop, store):
    store.run("CREATE TABLE t (id integer PRIMARY KEY, n integer, v varchar(9) NOT NULL)")
    file = drop.put("a.csv", b"id,n,v\n1,1,a\n2,n/a,b\n3,3,\n4,4,d,\0\xff\n5,5,e\n")
    with pytest.raises(FerryError, match="more bad rows than max_bad_rows=2"):
        drop.load(store, max_bad_rows=2)
    assert ids(store) == []
    stats = drop.load(store, max_bad_rows=3)
    assert (stats.rows_written, stats.rows_rejected) == (2, 3)
    expected = [
        (str(file), 3, "n", '{"id": "2", "n": "n/a", "v": "b"}'),
        (str(file), 4, "v", '{"id": "3", "n": "3", "v": null}'),
        (str(file), 5, None, "4,4,d,\\x00\\xff"),
    ]
    assert rejects(store, "file, line, column_name, content") == expected
    with pytest.raises(FerryError):  # The keys are there.
        drop.load(store, max_bad_rows=3)
    assert (ids(store), len(rejects(store))) == ([1, 5], 3)
    drop.load(store, max_bad_rows=3, preoperator="DELETE FROM t")
    assert (ids(store), len(rejects(store))) == ([1, 5], 6)


@pytest.mark.parametrize("block", [4 << 20, 64])
@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_lines_are_those_of_the_file(drop, db, end, block, monkeypatch):
    monkeypatch.setattr(Location.blocks, "__defaults__", (block,))
    lines = ["# Orders", "", "id,n,v", '1,1,"two', 'lines"', "", "2,x,a", '3,3,"open', "4,4,b"]
    lines += ['5,5,"say "hi""', '6,6,"c"', "id,n,v", '7,y,"two', 'lines"', "8,8", "9,9,d"]
    drop.put("a.csv", end.join(lines))
    drop.load(db, max_bad_rows=6, **NUMBER)
    assert ids(db) == [1, 4, 6, 9]
    assert rejects(db) == [(7, "n"), (8, None), (10, None), (12, None), (13, "n"), (15, None)]


def test_the_rest_of_a_broken_value_is_never_taken_for_a_row(drop, db):
    drop.put("a.csv", 'id,v\n1,a\n2,"one\nsaid "hi", twice"\n3,c\n')
    with pytest.raises(FerryError, match=r"line 3 of .* quote"):
        drop.load(db, max_bad_rows=9)


def test_json_and_parquet(drop, db):
    drop.put("a.jsonl", '{"id":1,"n":1}\n\n{"id":2,\n{"id":3,"n":"n/a"}\n{"id":4,"id":4}\n7\n')
    drop.put("b.json", '[\n{"id":5,\n"n":1},\nnull,\n{"id":6,"n":NaN},{"id":7,"n":1.5}]')
    table = pa.table({"id": [8, 9, 10], "n": ["1", "2", "x"]})
    pq.write_table(table, drop.path / "c.parquet", row_group_size=2)
    for suffix in ("jsonl", "json", "parquet"):
        drop.load(db, f"*.{suffix}", max_bad_rows=4, **NUMBER)
    assert ids(db) == [1, 5, 8, 9]
    assert rejects(db) == [
        *((3, None), (4, "n"), (5, "id"), (6, None)),
        *((2, None), (3, None), (4, "n")),
        (3, "n"),
    ]


def test_a_load_that_starts_over_counts_each_once_and_widens_for_good_rows_only(drop, tmp_path):
    db = DuckDbFile(tmp_path / "shop.duckdb")
    db.run("CREATE TABLE t (id integer, n integer)")
    drop.put("a.csv", "id,n\n1,1\n2,x\n3\n5000000000,4\n")
    stats = drop.load(db, max_bad_rows=2, column_types={"n": "bigint"})
    assert (ids(db), stats.rows_rejected) == ([1, 5_000_000_000], 2)
    assert rejects(db) == [(3, "n"), (4, None)]
    assert [type_ for _, type_, *_ in db.run("DESCRIBE t")] == ["BIGINT", "INTEGER"]


def test_numbers_and_dates_among_words_are_read_as_without_them(drop, tmp_path):
    db = DuckDbFile(tmp_path / "shop.duckdb")
    db.run("CREATE TABLE t (id integer, n decimal(9,3), day date)")
    drop.put("a.csv", "id;n;day\n1;1.234;25.12.2024\n2;5,60;01.02.2024\n3;n/a;\n4;1;soon\n")
    drop.load(db, max_bad_rows=2)
    assert db.run("SELECT n, day FROM t ORDER BY id") == [
        (Decimal(1234), date(2024, 12, 25)),
        (Decimal("5.6"), date(2024, 2, 1)),
    ]
    drop.put("a.csv", "id;n\n5;1.234\n6;2\n7;n/a\n")
    with pytest.raises(FerryError, match="ambiguous"):
        drop.load(db, max_bad_rows=9)


def test_a_row_that_fits_is_loaded_and_no_rejects_table_is_made(drop, db):
    drop.put("a.csv", "id,n\n1,1\n2,2\n3,n/a\n")
    assert drop.load(db, max_bad_rows=9).rows_rejected == 0
    assert db.run("SELECT name FROM sqlite_master") == [("t",)]


def test_a_watermark_and_an_interval_pass_over_a_bad_key(drop, db):
    db.run("CREATE TABLE t (id integer PRIMARY KEY, n integer, v text NOT NULL)")
    drop.put("a.csv", "id,n,v\n1,1,\n2,2,b\n3,x,c\n")
    options = {"strategy": "merge", "incremental_key": "n", "max_bad_rows": 2, **NUMBER}
    assert drop.load(db, interval_start=2, **options).rows_rejected == 1
    assert drop.load(db, **options).rows_rejected == 2
    assert ids(db) == [2]


def test_a_stored_twin_never_goes_in_silence(drop, db, caplog):
    drop.put("a.csv", "id,n\n1,1\n2,2\n")
    drop.load(db, primary_key="id")
    drop.put("a.csv", "id,n\n1,5\n2,x\n")
    drop.load(db, strategy="merge", max_bad_rows=9)
    assert db.run("SELECT * FROM t ORDER BY id") == [(1, 5), (2, 2)]
    for strategy, key in (("delete+insert", "id"), ("mirror", None), ("scd2", None)):
        with pytest.raises(ConfigError, match="one that the source has deleted"):
            drop.load(db, strategy=strategy, incremental_key=key, max_bad_rows=9)
    drop.load(db, strategy="replace", max_bad_rows=9, **NUMBER)
    assert "no earlier version stays" in caplog.text
    drop.put("a.csv", "id,n\n1,x\n")
    with pytest.raises(FerryError, match="Every row is bad"):
        drop.load(db, strategy="replace", max_bad_rows=9, **NUMBER)
    assert ids(db) == [1]


@pytest.mark.parametrize(
    ("options", "content"),
    [
        ({"exclude_columns": "ssn"}, '{"id": "2", "n": "x"}'),
        ({"include_columns": ["id", "n"]}, '{"id": "2", "n": "x"}'),
        ({"masks": {"ssn": "sha256"}}, None),
        ({"masks": {"ssn": "round:10"}}, None),
    ],
)
def test_hidden_values_never_reach_the_rejects(drop, db, options, content, caplog):
    drop.put("a.csv", "id,n,ssn\n1,1,987001\n2,x,987002\n3,3,987003,\n")
    drop.load(db, max_bad_rows=2, **NUMBER, **options)
    assert rejects(db, "content") == [(content,), (None,)]
    assert "98700" not in f"{rejects(db, 'reason, content')}{caplog.text}"


def test_a_later_mask_clears_earlier_rejects(drop, db, tmp_path):
    file = f"csv://{tmp_path}/t.csv"
    drop.put("a.csv", "id,ssn\n1,secret\n2,secret,\n")
    for uri in (db.uri, file):
        copy_table(drop.uri(), uri, LoadOptions(destination_table="t", max_bad_rows=1))
    [kept] = tmp_path.glob("_rejects/*")
    assert "secret" in kept.read_text()
    drop.put("a.csv", "id,ssn\n1,secret\n")
    masked = LoadOptions(destination_table="t", strategy="replace", masks={"ssn": "sha256"})
    for uri in (db.uri, file):
        copy_table(drop.uri(), uri, masked)
    assert rejects(db, "line, content") == [(3, None)]
    assert json.loads(kept.read_text())["content"] is None


def test_a_name_too_long_for_rejects_matters_only_if_they_are_asked_for(drop, postgres):
    drop.put("a.csv", "id,ssn\n1,secret\n")
    options = {"destination_table": "t" * 60, "strategy": "replace", "masks": {"ssn": "sha256"}}
    copy_table(drop.uri(), postgres.uri, LoadOptions(**options))
    with pytest.raises(ConfigError, match="_rejects"):
        copy_table(drop.uri(), postgres.uri, LoadOptions(max_bad_rows=1, **options))


def test_a_transform_gets_only_the_lines_that_parse(drop, db):
    drop.put("a.csv", "id,n\n1,1\n2\n3,3\n")
    drop.load(db, max_bad_rows=1, transform=lambda rows: [{"id": row["id"]} for row in rows])
    assert (ids(db), rejects(db, "line, content")) == ([1, 3], [(3, None)])


def test_a_retry_reports_the_same_count(drop, db):
    drop.put("a.csv", "id,n\n1,1\n2\n3,3\n")
    for _ in range(2):
        assert drop.load(db, max_bad_rows=1, load_id="once").rows_rejected == 1
    assert len(rejects(db)) == 1


@pytest.mark.parametrize(("end", "place"), [("t.parquet", "_rejects"), ("t/", "t/_rejects")])
def test_a_file_or_a_folder_gets_a_file_of_rejects(drop, tmp_path, end, place):
    file, uri = drop.put("a.csv", "id,n\n1,1\n2,x\n"), f"parquet://{tmp_path}/{end}"
    for _ in range(2):
        stats = copy_table(
            drop.uri(), uri, LoadOptions(strategy="replace", max_bad_rows=1, **NUMBER)
        )
    assert stats.rows_rejected == 1
    assert pq.read_table(tmp_path / end).to_pylist() == [{"id": 1, "n": 1}]
    [kept] = (tmp_path / place).iterdir()
    row = json.loads(kept.read_text())
    assert (row["file"], row["line"], row["column_name"]) == (str(file), 3, "n")


@pytest.mark.parametrize(("end", "place"), [("t.parquet", "_rejects"), ("t/", "t/_rejects")])
def test_other_bad_rows_on_the_same_line_do_not_overwrite_the_first(drop, tmp_path, end, place):
    options = LoadOptions(strategy="append", max_bad_rows=1, **NUMBER)
    for value in "xy":
        drop.put("a.csv", f"id,n\n1,1\n2,{value}\n")
        copy_table(drop.uri(), f"parquet://{tmp_path}/{end}", options)
    rows = (json.loads(file.read_text()) for file in (tmp_path / place).iterdir())
    assert sorted(json.loads(row["content"])["n"] for row in rows) == ["x", "y"]


def test_a_folder_gets_no_rejects_without_their_commit(drop, tmp_path, monkeypatch):
    def full(disk, path, content):
        raise OSError(errno.ENOSPC, "No space left on device")

    lake = store_of("folder", None, tmp_path)
    drop.put("a.csv", "id,n\n1,1\n2\n")
    with monkeypatch.context() as patch:
        patch.setattr(LocalDisk, "claim", full)
        with pytest.raises(FerryError, match="No space"):
            drop.load_new(lake, max_bad_rows=9)
    drop.put("b.csv", "id,n\n3,3\n4\n")
    drop.load_new(lake, max_bad_rows=9)
    [kept] = lake.path.glob("t/_rejects/*")
    assert [json.loads(line)["content"] for line in kept.read_text().splitlines()] == ["2", "4"]


def test_bad_rows_do_not_vanish_for_want_of_a_table(drop, db):
    drop.put("a.jsonl", "{bad\n")
    with pytest.raises(FerryError, match=r"Every row is bad.*line 1 of"):
        drop.load(db, "*.jsonl", max_bad_rows=9)
    db.run("CREATE TABLE t (id integer)")
    assert drop.load(db, "*.jsonl", max_bad_rows=9).rows_rejected == len(rejects(db)) == 1


def test_no_place_for_rejects_is_refused(drop, db):
    drop.put("a.csv", "id,n\n1,1\n")
    with pytest.raises(ConfigError, match="max_bad_rows has no effect"):
        table_of(drop.uri(), max_bad_rows=1)
    db.run("CREATE TABLE t_rejects (mine integer)")
    with pytest.raises(ConfigError, match="has other columns"):
        drop.load(db, max_bad_rows=1)
