import json
import os
import signal
import stat
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from functools import partial

import pytest

from airflow_ferry.core.connectors.files.csv_writer import CsvWriter
from airflow_ferry.core.connectors.files.store import FileStore
from airflow_ferry.core.errors import ConfigError, FerryError
from airflow_ferry.core.mover import StopSignal
from airflow_ferry.core.mover.stop import MoveStopped
from airflow_ferry.core.tables.copy import copy_table
from airflow_ferry.core.tables.options import LoadOptions
from tests.files.support import FORMATS

OLD, NEW = [{"id": 1, "v": "old"}], [{"id": 2, "v": "new"}]

LOAD = """
import os, resource, signal, sys
from airflow_ferry.core.tables.copy import copy_table
from airflow_ferry.core.tables.options import LoadOptions

source, destination, fault = sys.argv[1:]
rename, renames = os.replace, 0

def rename_or_die(*paths):
    global renames
    renames += 1
    if renames == int(fault):
        os.kill(os.getpid(), signal.SIGKILL)
    rename(*paths)

if fault == "full":
    resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, 10_000))
else:
    os.replace = rename_or_die
copy_table(source, destination, LoadOptions(strategy="append", load_id="run"))
"""


@pytest.fixture(params=FORMATS)
def name(request, folder):
    """A file that holds the old rows."""
    folder.load(OLD, f"a.{request.param}", strategy=None)
    return f"a.{request.param}"


def append_in_a_process(folder, source, name, fault):
    command = [sys.executable, "-B", "-c", LOAD, folder.uri(source), folder.uri(name), fault]
    return subprocess.run(command, capture_output=True, text=True)


def test_strategies(folder, name):
    with pytest.raises(ConfigError, match=r"exists\. Choose a strategy: append or replace"):
        folder.load(NEW, name, strategy=None)
    folder.load([{"v": "new", "id": 2}], name, "append")
    assert folder.rows(name) == OLD + NEW
    folder.load(NEW, name, "append", full_refresh=True)
    assert folder.rows(name) == NEW
    folder.load([{"other": 1}], name, "replace")
    assert folder.rows(name) == [{"other": 1}]
    assert folder.names() == [name]


def test_a_source_without_rows(folder, name):
    folder.load([], name, "append")
    assert folder.rows(name) == OLD
    folder.load([], name, "replace")
    assert folder.rows(name) == []
    folder.load(NEW, name, "append")
    assert folder.rows(name) == NEW


@pytest.mark.parametrize("format_", FORMATS)
def test_an_append_follows_a_first_load_without_rows(folder, format_):
    folder.load([], f"a.{format_}", "append")
    folder.load(NEW, f"a.{format_}", "append")
    assert folder.rows(f"a.{format_}") == NEW


def test_the_schema_contract(folder, name):
    with pytest.raises(FerryError, match="no column 'more', and schema_contract is 'freeze'"):
        folder.load([{"id": 2, "more": True}], name, "append", schema_contract="freeze")
    folder.load([{"id": 2, "more": True}], name, "append")
    assert folder.rows(name) == [{**OLD[0], "more": None}, {"id": 2, "v": None, "more": True}]


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("a.csv", {"strategy": "merge"}, "merge needs a database"),
        ("a.csv", {"strategy": "delete+insert", "incremental_key": "id"}, "needs a database"),
        ("a.csv", {"preoperator": "select 1"}, "preoperator needs a database"),
        ("a.csv", {"strategy": "append", "incremental_key": "id"}, "keeps no watermark"),
        ("a.csv", {"destination_table": "other"}, "has no tables"),
        ("*.csv", {}, "is a glob"),
        ("a.csv.zip", {}, "writes none"),
        ("a.parquet.gz", {}, "compresses inside"),
    ],
)
def test_what_a_file_cannot_do_is_refused(folder, name, options, message):
    with pytest.raises(ConfigError, match=message):
        folder.load(NEW, name, **options)
    assert folder.names() == []


def test_an_interval_is_appended(folder):
    options = {"incremental_key": "id", "interval_start": 2, "interval_end": 3}
    folder.load(OLD + NEW, "a.csv", "append", **options)
    assert folder.rows("a.csv") == NEW


def test_a_failed_source_leaves_the_old_file(folder, name):
    def batches():
        yield NEW
        raise ConnectionResetError("the API hung up")

    with pytest.raises(ConnectionResetError):
        folder.load(batches(), name)
    assert (folder.rows(name), folder.names()) == (OLD, [name])


def test_a_guard_that_fails_leaves_the_old_file_and_no_receipt(folder, name, monkeypatch):
    def guard():
        raise FerryError("Too few rows.")

    def guarded(store, changes, publish=FileStore.publish):
        return publish(store, [replace(change, guards=[guard]) for change in changes])

    monkeypatch.setattr(FileStore, "publish", guarded)
    with pytest.raises(FerryError, match="Too few rows"):
        folder.load(NEW, name, "append", load_id="run")
    assert (folder.rows(name), folder.names()) == (OLD, [name])


def test_readers_see_the_old_file_until_the_end_and_a_stop_keeps_it(folder, name):
    folder.load(NEW, "new.parquet")
    stop, seen = StopSignal(), []

    def look_and_stop(stats, expected):
        if stats.rows_written:
            seen.append(folder.rows(name))
            stop.set()

    options = LoadOptions(strategy="replace")
    with pytest.raises(MoveStopped):
        source = folder.uri("new.parquet")
        copy_table(source, folder.uri(name), options, stop=stop, on_progress=look_and_stop)
    assert seen[0] == folder.rows(name) == OLD


@pytest.mark.parametrize(("rename", "after_kill"), [("1", OLD), ("2", OLD), ("3", OLD + NEW)])
def test_a_retry_after_a_kill_appends_once(folder, rename, after_kill):
    """The renames: noting the append as pending, publishing the file, noting it as done."""
    folder.load(OLD, "a.csv")
    folder.load(NEW, "new.parquet")
    assert append_in_a_process(folder, "new.parquet", "a.csv", rename).returncode == -signal.SIGKILL
    assert folder.rows("a.csv") == after_kill

    other = [{"id": 3, "v": "other"}]
    folder.load(other, "a.csv", "append", load_id="another run")
    folder.load(NEW, "a.csv", "append", load_id="run")
    assert sorted(folder.rows("a.csv"), key=lambda row: row["id"]) == OLD + NEW + other
    assert folder.names() == [".a.csv.ferry-loads", "a.csv", "new.parquet"]


def test_a_disk_that_takes_no_more_leaves_the_old_file(folder, name):
    folder.load([{"id": 2, "v": os.urandom(50_000).hex()}], "new.parquet")
    failed = append_in_a_process(folder, "new.parquet", name, "full")
    assert f"Cannot write {folder / name}: File too large" in failed.stderr
    assert (folder.rows(name), folder.names()) == (OLD, [name, "new.parquet"])


def test_a_load_id_holds_while_the_file_does(folder, name):
    assert folder.load(NEW, name, "append", load_id="run").rows_written == 1
    assert folder.load(NEW, name, "append", load_id="run").rows_written == 0
    assert folder.rows(name) == OLD + NEW
    (folder / name).unlink()
    folder.load(NEW, name, "append", load_id="run")
    assert folder.rows(name) == NEW


def test_the_stored_record_of_appends(folder):
    folder.put("a.csv", "id,v\n1,old\n")
    record = '{"version": 1, "loads": ["first"], "pending": {"id": "second", "size": 11}}'
    folder.put(".a.csv.ferry-loads", record)
    for load_id in ("first", "second"):
        folder.load(NEW, "a.csv", "append", load_id=load_id)
    assert folder.rows("a.csv") == OLD

    folder.put(".a.csv.ferry-loads", json.dumps({"version": 3}))
    with pytest.raises(FerryError, match="from a newer Ferry"):
        folder.load(NEW, "a.csv", "append", load_id="third")


def test_appends_are_remembered_for_as_long_as_they_may_be_retried(folder, monkeypatch):
    def append(load_id, days_ago=0, **options):
        with monkeypatch.context() as patch:
            patch.setattr(time, "time", partial(float, time.time() - days_ago * 86400))
            folder.load([{"v": load_id}], "a.csv", "append", load_id=load_id, **options)

    append("ancient", days_ago=100)
    append("recent", days_ago=89)
    append("today")
    append("recent")
    assert "ancient" not in (folder / ".a.csv.ferry-loads").read_text()
    with pytest.raises(FerryError, match="remembers appends for 90 days"):
        append("ancient", load_started=datetime.now(UTC) - timedelta(days=100))
    assert (folder / "a.csv").read_text().split() == ['"v"', "ancient", "recent", "today"]


def test_many_later_appends_do_not_make_a_retry_repeat(folder):
    folder.load(OLD, "a.csv")
    record = {"version": 1, "loads": list(map(str, range(1000))), "pending": None}
    folder.put(".a.csv.ferry-loads", json.dumps(record))
    for load_id in ("1000", "0"):
        folder.load(NEW, "a.csv", "append", load_id=load_id)
    assert folder.rows("a.csv") == OLD + NEW


def test_appends_at_the_same_time_all_arrive(folder, name):
    def append(number):
        folder.load([{"id": number, "v": "x"}], name, "append", load_id=str(number))

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(append, [2, 3, 4, 5] * 2))
    assert sorted(row["id"] for row in folder.rows(name)) == [1, 2, 3, 4, 5]


def test_the_wait_for_another_load_ends(folder, monkeypatch):
    started, release = threading.Event(), threading.Event()

    def slow(*arguments, write=CsvWriter.write):
        monkeypatch.undo()
        started.set()
        release.wait()
        write(*arguments)

    monkeypatch.setattr(CsvWriter, "write", slow)
    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(folder.load, OLD, "a.csv")
        try:
            assert started.wait(60)
            with pytest.raises(FerryError, match=r"Another load .* lock_timeout"):
                folder.load(NEW, "a.csv", lock_timeout=0.1)
        finally:
            release.set()
        first.result()
    assert folder.rows("a.csv") == OLD


def test_permissions_and_links_survive(folder):
    folder.load(OLD, "a.csv")
    (folder / "a.csv").chmod(0o640)
    os.utime(folder / "a.csv", (0, 0))
    (folder / "link.csv").symlink_to("a.csv")
    folder.load(NEW, "link.csv")
    status = (folder / "a.csv").stat()
    assert (stat.S_IMODE(status.st_mode), folder.rows("a.csv")) == (0o640, NEW)
    assert status.st_mtime > 0
    assert (folder / "link.csv").is_symlink()
