"""Folders as sources and destinations, and the columns that their names give."""

import os
from datetime import date
from functools import partial

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from airflow_ferry.core.errors import ConfigError, FerryError
from airflow_ferry.core.tables.copy import copy_table
from airflow_ferry.core.tables.options import LoadOptions
from tests.files.support import FORMATS, table_of


def put(folder, name, **row):
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    if ".csv" in name:
        folder.put(name, f"{','.join(row)}\n{','.join(map(str, row.values()))}\n")
    elif ".jsonl" in name:
        folder.put(name, str(row).replace("'", '"'))
    else:
        pq.write_table(pa.Table.from_pylist([row]), folder / name)


def rows(folder, path, format_="parquet", **options):
    return table_of(f"{format_}://{folder.path}/{path}", **options).to_pylist()


def write(folder, path, strategy, format_="parquet"):
    copy_table([[{"n": 1}]], f"{format_}://{folder.path}/{path}", LoadOptions(strategy=strategy))


@pytest.mark.parametrize("format_", FORMATS)
@pytest.mark.parametrize("path", ["sales/**/*.{}", "sales/*/*/*", "sales/", "sales"])
def test_folder_names_are_columns(folder, format_, path):
    put(folder, f"sales/year=2024/region=eu/0.{format_}", n=1)
    put(folder, f"sales/year=2025/region=us/0.{format_}", n=2)
    folder.put("sales/_SUCCESS", "")
    put(folder, f"sales/_temporary/0/1.{format_}", n=3)
    assert rows(folder, path.format(format_), format_) == [
        {"n": 1, "year": 2024, "region": "eu"},
        {"n": 2, "year": 2025, "region": "us"},
    ]


def test_what_arrow_partitions_reads_back(folder):
    table = pa.table(
        {
            "n": [1, 2],
            "day": [date(2024, 1, 2), None],
            "zip": ["01234", "12345"],
            "name": ["a/b=c 100%", "é+"],
            "flag": [True, False],
        }
    )
    pq.write_to_dataset(table, folder / "t", partition_cols=table.column_names[1:])
    assert rows(folder, "t/**/*.parquet") == table.to_pylist()


def test_a_folders_column_is_like_any_other(folder):
    put(folder, "t/month=01/a.parquet", n=1)
    put(folder, "t/month=02/a.parquet", n=2)
    options = {"include_columns": "month", "column_types": {"month": "integer"}}
    options |= {"incremental_key": "month", "interval_start": 2, "interval_end": 3}
    assert rows(folder, "t/", **options) == [{"month": 2}]


def test_a_file_may_hold_its_folders_column_but_not_contradict_it(folder):
    put(folder, "t/month=01/a.parquet", n=1, month=1)
    put(folder, "t/month=02/a.parquet", n=2)
    assert [row["month"] for row in rows(folder, "t/")] == [1, 2]
    put(folder, "t/month=02/a.parquet", n=2, month=3)
    with pytest.raises(FerryError, match=r"'month'.*folder says '02'.*partitions=false"):
        rows(folder, "t/")
    assert [row["month"] for row in rows(folder, "t/?partitions=false")] == [1, 3]


def test_a_linked_folder_is_read_once(folder):
    put(folder, "t/k=1/a.parquet", n=1)
    put(folder, "archive/a.parquet", n=2)
    (folder / "t/k=2").symlink_to(folder / "archive")
    (folder / "t/current").symlink_to("k=1")
    (folder / "t/k=1/up").symlink_to("..")
    for path in ("t/", "t/**/*.parquet", "t/*/*.parquet"):
        assert rows(folder, path) == [{"n": 1, "k": 1}, {"n": 2, "k": 2}]


@pytest.mark.parametrize("path", ["t/", "t/*/*.parquet"])
def test_a_folder_that_may_not_be_read_is_not_passed_over(folder, monkeypatch, path):
    put(folder, "t/k=1/a.parquet", n=1)
    put(folder, "t/k=2/a.parquet", n=2)

    def locked(list_, name):  # Root reads a folder whatever its mode.
        if str(name).endswith("k=2"):
            raise PermissionError(13, "Permission denied", name)
        return list_(name)

    for function in ("listdir", "scandir"):
        monkeypatch.setattr(os, function, partial(locked, getattr(os, function)))
    with pytest.raises(FerryError, match="Permission denied"):
        rows(folder, path)


@pytest.mark.parametrize("path", ["t/", "t/**/*.parquet"])
@pytest.mark.parametrize("log", ["_delta_log/0.json", ".hoodie/x", "metadata/v1.metadata.json"])
def test_the_files_of_a_table_with_a_log_are_not_its_rows(folder, path, log):
    put(folder, "t/a.parquet", n=1)
    (folder / "t" / log).parent.mkdir()
    folder.put(f"t/{log}", "{}")
    with pytest.raises(ConfigError, match="changed or deleted"):
        rows(folder, path)


@pytest.mark.parametrize("format_", FORMATS)
def test_a_slash_makes_the_destination_a_folder(folder, format_):
    for strategy, count in [(None, 1), ("append", 2), ("replace", 1)]:
        write(folder, "rental/", strategy, format_)
        assert len(list((folder / "rental").glob(f"*.{format_}"))) == count
        assert len(rows(folder, "rental/", format_)) == count
    if format_ == "parquet":
        assert pq.read_table(folder / "rental").to_pylist() == [{"n": 1}]


def test_a_folder_with_other_rows_is_left_alone(folder):
    put(folder, "rental/k=1/a.parquet", n=5)
    with pytest.raises(ConfigError, match=r"holds .*a\.parquet"):
        write(folder, "rental/", "replace")
    assert rows(folder, "rental/") == [{"n": 5, "k": 1}]


def test_a_file_does_not_give_way_to_a_folder(folder):
    write(folder, "rental", None)
    with pytest.raises(ConfigError, match="Leave out the slash"):
        write(folder, "rental/", "append")
    write(folder, "rental", "append")
    assert len(pq.read_table(folder / "rental")) == 2


def test_a_folder_is_not_copied_into_itself(folder):
    put(folder, "t/a.parquet", n=1)
    with pytest.raises(ConfigError, match="is also the source"):
        copy_table(f"parquet://{folder.path}/t/", folder.uri("t/b.parquet"))
