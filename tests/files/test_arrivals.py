"""The trigger for new files, its example DAG, and the manual's examples."""

import json
import os
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

from airflow_ferry.core.errors import ConfigError
from airflow_ferry.triggers import files
from airflow_ferry.triggers.files import NewFilesTrigger
from tests.files.drops import Drop
from tests.files.test_workbooks import write_xlsx
from tests.support.context import task_context
from tests.support.embedded import SqliteFile
from tests.support.manual import blocks
from tests.support.programs import ROOT
from tests.support.watchers import Watching


@pytest.fixture
def drop(tmp_path):
    return Drop(tmp_path)


def names(payloads):
    return [[Path(file).name for file in payload["files"]] for payload in payloads]


def test_an_event_for_each_poll_that_finds_a_finished_new_file(drop):
    watching = Watching(lambda: NewFilesTrigger(uri=drop.uri()))
    assert watching.poll() == []
    first = drop.put("a.csv", "id\n1\n")
    drop.put("b.csv", "id\n2\n")
    assert names(watching.poll(is_stored=False)) == [["b.csv", "a.csv"]]
    assert names(watching.poll()) == [["b.csv", "a.csv"]]
    first.unlink()
    with drop.put("late.csv", "id\n3\n", age=10**8).open("a"):
        assert watching.poll() == []
    assert names(watching.poll()) == [["late.csv"]]
    assert watching.poll() == []


def test_a_late_file_is_noticed_among_more_files_than_the_position_lists(drop, monkeypatch):
    monkeypatch.setattr(files, "_MOST_MARKS", 1)
    watching = Watching(lambda: NewFilesTrigger(uri=drop.uri()))
    for name in "abc":
        drop.put(f"{name}.csv", "id\n1\n")
    assert [len(watching.poll()) for _ in range(2)] == [1, 0]
    drop.put("late.csv", "id\n2\n", age=10**8)
    assert [len(watching.poll()) for _ in range(2)] == [1, 0]


def test_a_secret_is_kept_out_of_its_arguments():
    with pytest.raises(ConfigError, match="holds a secret") as raised:
        NewFilesTrigger(uri="s3://key:hunter2@bucket/*.csv")
    assert "hunter2" not in str(raised.value)


def test_the_example_dag(drop, tmp_path, monkeypatch):
    db = SqliteFile(tmp_path / "shop.db")
    monkeypatch.setenv("FERRY_DROP_FOLDER", str(drop.path))
    monkeypatch.setenv(
        "AIRFLOW_CONN_WAREHOUSE", json.dumps({"conn_type": "sqlite", "host": str(db.path)})
    )
    example = runpy.run_path(str(ROOT / "dags/drop_folder.py"))
    [watcher] = example["order_files"].watchers
    file = drop.put("a.csv", "id,total\n1,5\n2,6\n3\n")
    assert names(Watching(lambda: watcher.trigger).poll()) == [["a.csv"]]
    stats = example["orders"].execute(task_context())
    assert (stats["rows_written"], stats["rows_rejected"]) == (2, 1)
    assert example["orders"].execute(task_context("next"))["rows_written"] == 0
    assert db.run("SELECT * FROM dropped_orders") == [(1, 5, str(file)), (2, 6, str(file))]


def test_the_manual(tmp_path):
    write_xlsx(tmp_path / "book.xlsx", {"Notes": [["hi"]], "Sales": [["id"], [1]]})
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"

    def run(page):
        script = "\n".join(blocks(f"docs/{page}.md", "sh"))
        subprocess.run(
            ["bash", "-ec", script], cwd=tmp_path, env={**os.environ, "PATH": path}, check=True
        )

    db = SqliteFile(tmp_path / "shop.db")
    run("bad-rows")
    for line, reason, content in db.run("SELECT line, reason, content FROM orders_rejects"):
        assert f"| {line} |" in (page := (ROOT / "docs/bad-rows.md").read_text())
        assert f"| {reason} | `{content}` |" in page
    run("drop-folders")
    assert db.run("SELECT id FROM payments WHERE source_file LIKE '%monday.csv'") == [(1,)]
    run("files")
    assert db.run("SELECT * FROM sales") == [(1,)]
    assert '"id","address__city","address__zip","tags"' in (tmp_path / "people.csv").read_text()
    exec(*blocks("docs/drop-folders.md"), {})
