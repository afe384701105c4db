"""Appends of intervals put each row into a file once."""

import csv
import json
import sqlite3
from contextlib import closing
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from uuid import UUID

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from airflow_ferry.core.errors import ConfigError
from airflow_ferry.core.tables.copy import copy_table
from airflow_ferry.core.tables.options import LoadOptions
from tests.files.support import FORMATS

KEYS = pytest.mark.parametrize("key", ["", "PRIMARY KEY"])


class Export:
    """The table `t` of a SQLite database, and the file that it is appended to."""

    def __init__(self, folder, format_):
        self.database, self.file = folder / "shop.db", folder / f"t.{format_}"
        self.format = format_

    def run(self, script):
        with closing(sqlite3.connect(self.database)) as db:
            db.executescript(script)

    def create(self, key):
        self.run(
            f"CREATE TABLE t (id INTEGER {key}, day INTEGER, v TEXT);"
            "INSERT INTO t VALUES (1, 1, 'a'), (2, 2, 'b'), (3, NULL, 'c'), (4, 3, 'd')"
        )

    def load(self, day=None, **options):
        if day:
            options |= {"incremental_key": "day", "interval_start": day, "interval_end": day + 1}
        options = LoadOptions(table="t", **{"strategy": "append", **options})
        copy_table(f"sqlite:///{self.database}", f"{self.format}://{self.file}", options)

    def column(self, name):
        if self.format == "parquet":
            rows = pq.read_table(self.file).to_pylist()
        else:
            lines = self.file.read_text().splitlines()
            rows = csv.DictReader(lines) if self.format == "csv" else map(json.loads, lines)
        return "".join(sorted(str(row.get(name) or "-") for row in rows))


@pytest.fixture(params=FORMATS)
def export(request, folder):
    return Export(folder, request.param)


@KEYS
@pytest.mark.parametrize("options", [{}, {"immutable_key": True}])
def test_rows_with_a_null_key_arrive_once(export, key, options):
    export.create(key)
    for day in (1, 2, 2):
        export.load(day, **options)
    export.run("INSERT INTO t VALUES (5, NULL, 'e')")
    export.load(3, destination_parallelism=2, **options)
    assert export.column("id") == "12345"


def test_equal_rows_are_counted(export):
    export.create("")
    export.run("INSERT INTO t VALUES (3, NULL, 'c')")
    export.load(1)
    export.run("INSERT INTO t VALUES (3, NULL, 'c')")
    export.load(2)
    assert export.column("id") == "12333"


@pytest.mark.parametrize("format_", FORMATS)
def test_a_row_is_known_again_whatever_its_types(folder, format_):
    columns = {
        "at": pa.array([None, None], pa.timestamp("us")),
        "real": pa.array([0.1, 3e10], pa.float32()),
        "double": [1e-300, 2.0],
        "round": [100.0, 0.5],
        "money": [Decimal("1.50"), Decimal("100.00")],
        "figures": ["1.50", "7"],
        "text": ["", ' "x",\n'],
        "flag": [True, None],
        "bytes": [b"\0\xff", b""],
        "day": [date(2024, 1, 2), None],
        "midnight": [datetime(2024, 1, 2)] * 2,
        "zoned": [datetime(2024, 1, 2, 3, 4, 5, 600, UTC), datetime(2024, 1, 2, tzinfo=UTC)],
        "time": [time(1, 2, 3, 400), time(0)],
        "span": [timedelta(days=-2), None],
        "list": [[1, None], []],
        "struct": [{"a": "é"}, None],
        "doc": pa.array(['{"n":\n 1.10}', "[]"], pa.json_()),
        "word": pa.array(['"a\\nb"', None], pa.json_()),
        "number": pa.array(["1.10", "2"], pa.json_()),
        "id": pa.array([UUID(int=5).bytes, None], pa.uuid()),
    }
    pq.write_table(pa.table(columns), folder / "in.parquet")
    for day in (1, 2):
        bounds = {"interval_start": f"2024-01-0{day}", "interval_end": f"2024-01-0{day + 1}"}
        folder.load("in.parquet", f"out.{format_}", "append", incremental_key="at", **bounds)
    assert len(folder.table(f"out.{format_}")) == 2


@KEYS
@pytest.mark.parametrize(
    ("change", "versions"),
    [("day = 2 WHERE id = 1", "1123"), ("day = 2 WHERE id = 3", "1233"), ("v = 'new'", "123")],
)
def test_a_row_that_has_changed_is_not_added_unasked(export, key, change, versions):
    export.create(key)
    export.load(1)
    export.run(f"UPDATE t SET {change}")
    with pytest.raises(ConfigError, match=r'primary_key=\["id", "day"\]' if key else "primary_key"):
        export.load(2)
    assert export.column("id") == "13"
    export.load(2, primary_key=["id", "day"])
    assert export.column("id") == versions


def test_a_row_of_another_table_is_not_taken_for_a_known_one(export):
    export.create("PRIMARY KEY")
    export.load(1)
    export.run("UPDATE t SET v = 'other' WHERE id = 1")
    with pytest.raises(ConfigError, match="a file of their own"):
        export.load(1)


def test_a_primary_key_that_repeats_loses_no_row(export):
    export.create("")
    export.load(1)
    export.run("INSERT INTO t VALUES (3, NULL, 'twin')")
    with pytest.raises(ConfigError, match="columns that tell them apart"):
        export.load(2, primary_key=["id", "day"])
    export.load(2, primary_key=["id", "day", "v"])
    assert export.column("id") == "1233"


@pytest.mark.parametrize("id_", [1, 3])
@pytest.mark.parametrize("remedy", [{"immutable_key": True}, {"primary_key": "id"}])
def test_a_deleted_row_needs_a_key_or_a_promise(export, id_, remedy):
    export.create("")
    export.load(1)
    export.run(f"DELETE FROM t WHERE id = {id_}")
    with pytest.raises(ConfigError, match=r"primary_key.*immutable_key=True"):
        export.load(2)
    export.load(2, **remedy)
    assert export.column("id") == "123"


@pytest.mark.parametrize(("choice", "values"), [("clear", "---"), ("keep", "-ac")])
def test_a_newly_excluded_column_is_cleared_or_kept_when_asked(export, choice, values):
    export.create("PRIMARY KEY")
    export.load(1)
    for left_out in ({"exclude_columns": "v"}, {"include_columns": ["id", "day"]}):
        with pytest.raises(ConfigError, match=f"'v'.*excluded_values=\"{choice}\""):
            export.load(2, **left_out)
    export.load(2, exclude_columns="v", excluded_values=choice)
    assert (export.column("id"), export.column("v")) == ("123", values)


def test_a_column_that_the_source_has_lost_or_gained(export):
    export.create("")
    export.load(1)
    export.run("ALTER TABLE t RENAME v TO w")
    export.load(2)
    assert [export.column(name) for name in ("id", "v", "w")] == ["123", "-ac", "--b"]


@pytest.mark.parametrize("strategy", ["replace", "merge", "delete+insert"])
def test_each_other_strategy_points_to_append(export, strategy):
    export.create("")
    with pytest.raises(ConfigError, match=r"Use append (for a file|with an interval)"):
        export.load(1, strategy=strategy)
    export.load(1, strategy="append")
    assert export.column("id") == "13"
