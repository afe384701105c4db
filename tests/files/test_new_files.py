import json
import logging
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from airflow_ferry.core.connectors.files import csv_source
from airflow_ferry.core.connectors.files.drop_folder import Listed
from airflow_ferry.core.errors import ConfigError, FerryError
from airflow_ferry.core.mover import StopSignal
from airflow_ferry.core.remembered import list_loads
from airflow_ferry.core.tables.copy import copy_table
from airflow_ferry.core.tables.load import file_record
from airflow_ferry.core.tables.options import LoadOptions
from tests.files.drops import DATABASES, Drop, ids, store_of
from tests.files.support import table_of
from tests.support.embedded import SqliteFile

NEW = LoadOptions(destination_table="t", strategy="append", new_files_only=True)


@pytest.fixture
def drop(tmp_path):
    return Drop(tmp_path)


@pytest.fixture
def db(tmp_path):
    return SqliteFile(tmp_path / "shop.db")


@pytest.fixture
def store(system, request, tmp_path):
    return store_of(system, request, tmp_path)


@pytest.mark.parametrize("system", [*DATABASES, "folder", "archive"])
def test_each_file_is_loaded_once(drop, store, monkeypatch):
    monkeypatch.setattr(file_record, "_PAGE_BYTES", 400)
    assert drop.load_new(store) == 0
    for number in (1, 2, 3):
        drop.put(f"{number}.csv", f"id,v\n{number},a\n")
    assert drop.load_new(store) == 3
    assert drop.load_new(store) == 0
    drop.put("0-late.csv", "id,v\n4,a\n", age=10**8)
    (drop.path / "1.csv").unlink()
    assert drop.load_new(store) == 1
    assert drop.load_new(store, "[0-9]*.csv") == 0
    assert ids(store) == [1, 2, 3, 4]
    assert drop.load_new(store, full_refresh=True) == 3
    assert drop.load_new(store) == 0
    assert ids(store) == [2, 3, 4]


@pytest.mark.parametrize("system", DATABASES)
def test_the_record_goes_with_all_rows_and_stays_with_some(drop, store):
    drop.put("a.csv", "id,v\n1,a\n2,b\n")
    drop.load_new(store)
    for statement in ("DELETE FROM t", "DROP TABLE t"):
        store.run(statement)
        assert drop.load_new(store) == 2
    for statement in (
        "CREATE TABLE restored AS SELECT * FROM t WHERE id = 1",
        "DROP TABLE t",
        "ALTER TABLE restored RENAME TO t",
    ):
        store.run(statement)
    assert drop.load_new(store) == 0
    copy_table([[{"id": 9}]], store.uri, LoadOptions(destination_table="t", strategy="replace"))
    with pytest.raises(ConfigError, match="has rows but no record of files"):
        drop.load_new(store)
    assert drop.load_new(store, "*.csv?existing_files=load") == 2
    assert ids(store) == [1, 2, 9]


@pytest.mark.parametrize("system", ["sqlite", "folder"])
def test_a_table_that_was_loaded_without_a_record_is_taken_over(drop, store):
    drop.put("a.csv", "id,v\n1,a\n")
    drop.load(store)
    with pytest.raises(ConfigError, match="existing_files=skip"):
        drop.load_new(store)
    assert drop.load_new(store, "*.csv?existing_files=skip") == 0
    drop.put("b.csv", "id,v\n2,a\n")
    assert drop.load_new(store, "*.csv?existing_files=skip") == 1
    assert ids(store) == [1, 2]


def test_a_first_file_without_rows_fixes_no_types(drop, db):
    drop.put("a.csv", "id,v\n")
    assert drop.load_new(db) == 0
    drop.put("b.csv", "id,v\n1,2\n")
    drop.load_new(db)
    assert db.run("SELECT * FROM t") == [(1, 2)]


def test_the_files_that_a_folder_writes_anew_are_not_appended_again(db, tmp_path):
    def export(**row):
        options = LoadOptions(strategy="append", partition_by="k")
        copy_table([[row]], f"parquet://{tmp_path}/lake/", options)

    def load():
        return copy_table(f"parquet://{tmp_path}/lake/?settle=0", db.uri, NEW).rows_written

    export(id=1, k=1)
    export(id=2, k=2)
    assert load() == 2
    shutil.rmtree(tmp_path / "lake/k=1")
    export(id=3, k=3)
    assert load() == 1
    export(id=4, k=4, added="x")
    export(id=5, k=5)
    with pytest.raises(FerryError, match="has taken the place of files that were loaded"):
        load()
    assert ids(db) == [1, 2, 3]


def test_a_preoperator_may_empty_the_table(drop, db):
    drop.put("a.csv", "id,v\n1,a\n")
    drop.load_new(db)
    drop.put("b.csv", "id,v\n2,a\n")
    for expected in ([2], [], []):
        drop.load_new(db, preoperator="DELETE FROM t")
        assert ids(db) == expected


def test_a_run_writes_only_the_pages_that_it_changes(drop, db, monkeypatch):
    monkeypatch.setattr(file_record, "_PAGE_BYTES", 1000)
    for number in range(40):
        drop.put(f"{number}.csv", f"id,v\n{number},a\n")
    drop.load_new(db)
    pages = "SELECT entry FROM _ferry_state WHERE kind = 'files_page'"
    before = set(db.run(pages))
    assert len(before) > 4
    assert max(len(entry) for (entry,) in before) < 1100
    drop.put("new.csv", "id,v\n40,a\n")
    drop.load_new(db)
    assert len(set(db.run(pages)) - before) == 1
    assert [load.files for load in list_loads(db.uri)] == [41]


def test_touched_uploaded_and_renamed_files_are_not_loaded_again(drop, db):
    file = drop.put("a.csv", "id,v\n1,a\n")
    drop.load_new(db)
    drop.put("a.csv", "id,v\n1,a\n")
    assert drop.load_new(db) == 0
    file.rename(drop.path / "b.csv")
    assert drop.load_new(db) == 0
    (drop.path / "latest.csv").symlink_to("b.csv")
    assert drop.load_new(db) == 0


def test_a_changed_file_stops_an_append_and_is_merged_again(drop, db):
    file = drop.put("a.csv", "id,v\n1,a\n")
    drop.load_new(db)
    old = file.stat()
    time.sleep(0.02)  # A filesystem's clock has coarse steps.
    file.write_text("id,v\n1,b\n")
    os.utime(file, ns=(old.st_atime_ns, old.st_mtime_ns))
    drop.put("b.csv", "id,v\n2,a\n")
    with pytest.raises(FerryError, match=r"a\.csv has changed since it was loaded"):
        drop.load_new(db)
    assert ids(db) == [1]
    assert drop.load_new(db, strategy="merge", primary_key="id") == 2
    assert db.run("SELECT * FROM t ORDER BY id") == [(1, "b"), (2, "a")]


def test_old_content_under_a_new_name(drop, db):
    first = drop.put("a.csv", "id,v\n1,a\n")
    empty = drop.put("none-1.csv", "id,v\n")
    drop.load_new(db)
    copy = drop.put("copy.csv", "id,v\n1,a\n")
    with pytest.raises(FerryError, match=r"copy\.csv has the content of .*a\.csv"):
        drop.load_new(db)
    assert drop.load_new(db, strategy="merge", primary_key="id") == 1
    assert ids(db) == [1]
    for file in (first, empty, copy):
        file.unlink()
    drop.put("none-2.csv", "id,v\n")
    assert drop.load_new(db) == 0
    drop.put("b.csv", "id,v\n1,a\n")
    for options in ({}, {"strategy": "merge", "primary_key": "id"}):
        with pytest.raises(FerryError, match="duplicates=skip"):
            drop.load_new(db, **options)
    assert drop.load_new(db, "*.csv?duplicates=skip") == 0
    drop.put("c.csv", "id,v\n1,a\n")
    assert drop.load_new(db, "*.csv?duplicates=load") == 1


def test_equal_files_in_two_partitions_are_two_files(drop, db):
    drop.put("day=1/a.csv", "id,v\n1,a\n")
    drop.load_new(db, "*/*.csv")
    (drop.path / "day=1").rename(drop.path / "day=2")
    drop.load_new(db, "*/*.csv")
    assert db.run("SELECT day FROM t ORDER BY 1") == [(1,), (2,)]


def test_an_open_file_and_an_empty_one_are_left_for_later(drop, db):
    drop.put("empty.csv", "")
    with drop.put("a.csv", "id,v\n1,a\n").open("a") as file:
        assert drop.load_new(db) == 0
        file.write("2,b\n")
    drop.put("empty.csv", "id,v\n3,c\n")
    assert drop.load_new(db, "*.csv?settle=0") == 3


def test_a_file_that_grows_during_the_wait_is_left_for_later(drop, db):
    growing = drop.put("a.csv", "id,v\n1,a\n", age=1)
    drop.put("b.csv", "id,v\n3,c\n", age=1)

    class Waiting(StopSignal):
        def sleep(self, seconds):
            assert 2 < seconds <= 4
            growing.write_text("id,v\n1,a\n2,b\n")

    copy_table(drop.uri(), db.uri, NEW, stop=Waiting())
    assert ids(db) == [3]
    assert drop.load_new(db, "*.csv?settle=0") == 2


def test_an_upload_that_has_paused_inside_a_line_is_not_loaded_in_part(drop, db):
    whole = "id,v\n" + "".join(f"{n},{'a' * 20}\n" for n in range(100))
    drop.put("stalled.csv", whole[:1024], age=1800)
    paused = drop.put("paused.csv", "id,v\n100,a", age=10)
    drop.put("finished.csv", "id,v\n101,a", age=40)

    class Waiting(StopSignal):
        def sleep(self, seconds):
            assert 10 < seconds <= 20
            paused.write_text("id,v\n100,ab\n")

    copy_table(drop.uri(), db.uri, NEW, stop=Waiting())
    assert ids(db) == [101]
    drop.put("stalled.csv", whole)
    assert drop.load_new(db, "*.csv?settle=0") == 101


@pytest.mark.parametrize("half", ["id,v\n1,a\n", 'id,v\n1,a\n2,"b'])
def test_a_file_that_changes_while_it_is_read_is_read_again(drop, db, half, monkeypatch):
    drop.put("a.csv", half)
    find_layout = csv_source.find_layout

    def finish_the_file(*arguments):
        monkeypatch.undo()
        drop.put("a.csv", 'id,v\n1,a\n2,"b"\n')
        return find_layout(*arguments)

    monkeypatch.setattr(csv_source, "find_layout", finish_the_file)
    drop.load_new(db)
    assert ids(db) == [1, 2]


@pytest.mark.parametrize("system", ["sqlite", "postgres", "mariadb", "folder"])
def test_two_runs_that_chose_the_same_file_load_it_once(drop, store, monkeypatch):
    drop.put("a.csv", "id,v\n1,a\n")
    drop.load_new(store)
    drop.put("b.csv", "id,v\n2,b\n")
    both_have_chosen, digest = threading.Barrier(2), Listed.digest

    def wait(folder, file):
        both_have_chosen.wait(20)
        return digest(folder, file)

    monkeypatch.setattr(Listed, "digest", wait)
    with ThreadPoolExecutor() as pool:
        runs = [pool.submit(drop.load_new, store) for _ in range(2)]
    assert sorted(run.result() for run in runs) == [0, 1]
    assert ids(store) == [1, 2]


# Forks once for each step, which dies as that step's function returns.
KILLS = """
import json, os, signal, sys
from airflow_ferry.core.tables.copy import copy_table
from airflow_ferry.core.tables.options import LoadOptions
from airflow_ferry.core.tables.registry import connector_for

source, destination = sys.argv[1:]
connector_for(source), connector_for(destination)
options = LoadOptions(
    destination_table="t", strategy="append", new_files_only=True, max_bad_rows=9
)

def dying(function):
    def call(*arguments, **more):
        global left
        result = function(*arguments, **more)
        if (left := left - 1) == 0:
            os.kill(os.getpid(), signal.SIGKILL)
        return result
    return call

for line in sys.stdin:
    left = int(line)
    if (pid := os.fork()) == 0:
        if left:
            from airflow_ferry.core.sql.change import SqlChange
            from airflow_ferry.core.sql.state import State
            from airflow_ferry.core.sql.store import SqlStore
            SqlChange.apply, State.put = dying(SqlChange.apply), dying(State.put)
            SqlStore.publish = dying(SqlStore.publish)
            os.replace, os.rename, os.link = map(dying, (os.replace, os.rename, os.link))
        copy_table(source, destination, options)
        os._exit(0)
    print(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), flush=True)
"""


@pytest.mark.parametrize("system", ["sqlite", "postgres", "mariadb", "folder"])
def test_kills_leave_no_file_loaded_twice_or_lost(drop, store):
    command = [sys.executable, "-W", "ignore", "-c", KILLS, drop.uri(), store.uri]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as runs:

        def run(step):
            print(step, file=runs.stdin, flush=True)
            return int(runs.stdout.readline())

        for step in range(1, 20):
            drop.put(f"{step}.csv", f"id,v\n{step},a\n{step + 100},b\nragged\n")
            code = run(step)
            assert code in (0, -signal.SIGKILL)
            assert drop.load_new(store, max_bad_rows=9) in (0, 2)
            assert ids(store) == [*range(1, step + 1), *range(101, step + 101)]
            if code == 0:
                break
    assert 3 < step < 19
    if hasattr(store, "table"):
        files = store.path.glob("t/_rejects/*.ndjson")
        rejected = [json.loads(line)["file"] for f in files for line in f.read_text().splitlines()]
    else:
        rejected = [file for (file,) in store.run("SELECT file FROM t_rejects")]
    assert sorted(int(Path(file).stem) for file in rejected) == list(range(1, step + 1))


def test_later_files_may_have_other_columns_and_types(drop, tmp_path):
    db = store_of("duckdb", None, tmp_path)
    options = {"exclude_columns": "ssn", "masks": {"name": "redact"}}
    drop.put("a.csv", "id,zip,total,ssn,name\n1,007,5,x,y\n")
    drop.load_new(db, **options)
    drop.put("b.csv", "total;id;zip;note\n1,50;2;1.10;hi\n")
    drop.load_new(db, **options)
    assert drop.load_new(db, **options) == 0
    rows = db.run("SELECT id, zip, total::double, note FROM t ORDER BY id")
    assert rows == [(1, "007", 5, None), (2, "1.10", 1.5, "hi")]
    drop.put("c.csv", "id,total\n3,n/a\n")
    with pytest.raises(FerryError, match="column 'total'"):
        drop.load_new(db, **options)
    drop.put("c.csv", "id,total\n3,4\n")
    assert drop.load_new(db, **options) == 1


def test_a_late_file_passes_no_watermark_and_undoes_no_newer_row(drop, db):
    options = {"strategy": "merge", "primary_key": "id", "incremental_key": "version"}
    drop.put("a.csv", "id,version\n1,50\n")
    drop.load_new(db, **options)
    drop.put("b.csv", "id,version\n1,1\n2,1\n")
    drop.put("c.csv", "id,version\n3,60\n")
    drop.load_new(db, **options)
    assert drop.load_new(db, **options) == 0
    assert db.run("SELECT * FROM t ORDER BY id") == [(1, 50), (2, 1), (3, 60)]


def test_files_without_rows_are_recorded_too(drop, db, caplog):
    caplog.set_level(logging.INFO)
    drop.put("a.json", '[{"id": 1}]')
    drop.load_new(db, "*.json", strategy="merge", primary_key="id")
    drop.put("b.json", "[]")
    for new in (1, 0):
        assert drop.load_new(db, "*.json", strategy="merge", primary_key="id") == 0
        assert f"{new} of the 2 files" in caplog.text


def test_a_dry_run_records_nothing_and_min_rows_can_ask_for_files(drop, db):
    drop.put("a.csv", "id,v\n1,a\n")
    drop.load_new(db, dry_run=True)
    assert drop.load_new(db) == 1
    with pytest.raises(FerryError, match="min_rows"):
        drop.load_new(db, min_rows=1)


def test_nothing_new_for_a_partitioned_folder_with_stamps(drop, tmp_path):
    lake = store_of("folder", None, tmp_path)
    options = {"partition_by": "v", "loaded_at_column": "at", "filename_column": "file"}
    drop.put("a.csv", "id,v\n1,a\n2,b\n")
    assert [drop.load_new(lake, **options) for _ in range(2)] == [2, 0]
    assert len(list(lake.path.glob("t/v=*/*.parquet"))) == 2


def test_filename_column(drop):
    files = [str(drop.put(name, "id,v\n1,a\n")) for name in ("a.csv", "b.csv")]
    table = table_of(drop.uri(), filename_column="file", include_columns="id")
    assert table.to_pydict() == {"id": [1, 1], "file": files}
    with pytest.raises(ConfigError, match="has a column 'v' of its own"):
        table_of(drop.uri(), filename_column="v")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"strategy": "replace"}, "append or merge"),
        ({"strategy": "delete+insert", "incremental_key": "id"}, "append or merge"),
        ({"incremental_key": "id", "interval_start": 0}, "would be lost"),
        ({"destination_error_handler": lambda error: True}, "would be lost"),
        ({"full_refresh": True}, "would only empty"),
        ({"pattern": "typo/*.csv"}, "There is no folder"),
    ],
)
def test_what_could_lose_rows_is_refused(drop, db, options, message):
    with pytest.raises(FerryError, match=message):
        drop.load_new(db, **options)


def test_ends_that_cannot_take_part_are_refused(drop, db, tmp_path):
    with pytest.raises(ConfigError, match="keeps no record of files"):
        copy_table(
            drop.uri(),
            f"csv://{tmp_path}/t.csv",
            LoadOptions(strategy="append", new_files_only=True),
        )
    for name, value in (("filename_column", "f"), ("flatten", True), ("max_bad_rows", 1)):
        with pytest.raises(ConfigError, match=f"{name} is for files"):
            copy_table([[{"id": 1}]], db.uri, LoadOptions(destination_table="t", **{name: value}))
