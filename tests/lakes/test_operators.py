"""Captures, syncs, diffs and copies in ranges, and the connections that they go through."""

import json
import shutil
import subprocess
from types import SimpleNamespace

import pytest

from airflow_ferry.core.cdc.capture import capture_changes, remove_capture
from airflow_ferry.core.cdc.options import CdcOptions
from airflow_ferry.core.connectors.lake.change import LakeChange
from airflow_ferry.core.diff.run import diff_tables
from airflow_ferry.core.errors import FerryError
from airflow_ferry.core.sync.options import SyncOptions
from airflow_ferry.core.sync.run import sync_database
from airflow_ferry.operators.mover import DataMoverOperator
from tests.cdc.conftest import prompt_log, source  # noqa: F401
from tests.cluster.conftest import Run
from tests.cluster.support import read_by_itself
from tests.lakes.catalog import BUCKET, running_catalog
from tests.lakes.support import KEY, REGION, SECRET, Lake, by_id, clickhouse
from tests.support.context import task_context
from tests.support.embedded import SqliteFile
from tests.support.manual import blocks
from tests.support.programs import BIN, ROOT


def tuples(lake, table="t", select="id, v"):
    return [tuple(row.values()) for row in lake.rows(table, select)]


def connect(monkeypatch, conn_id, connection):
    text = connection if isinstance(connection, str) else json.dumps(connection)
    monkeypatch.setenv(f"AIRFLOW_CONN_{conn_id.upper()}", text)


@pytest.fixture
def shop(source):  # noqa: F811
    source.run("CREATE TABLE t (id int PRIMARY KEY, v text, long text)")
    source.run("ALTER TABLE t ALTER long SET STORAGE EXTERNAL")
    source.run("INSERT INTO t SELECT n, 'old', repeat('x', 9000) FROM generate_series(1, 8) n")
    source.run("CREATE TABLE u (LIKE t INCLUDING ALL); INSERT INTO u TABLE t")
    return source


def test_a_capture_that_dies_between_two_tables_brings_them_level(lake, shop, monkeypatch):
    def capture():
        return capture_changes(shop.uri, lake.uri, CdcOptions(tables=["t", "u"]))

    def is_level(table):
        select = "id, v, length(long) AS size"
        return tuples(lake, table, select) == shop.run(f"SELECT {select} FROM {table} ORDER BY 1")

    def commit_one(change, commit=LakeChange.commit):
        if change.change.table.name == "u":
            raise FerryError("Killed.")
        commit(change)

    capture()
    for table in "tu":
        shop.run(
            f"UPDATE {table} SET id = 10, v = 'new' WHERE id = 1; DELETE FROM {table} WHERE id = 2"
        )
    with monkeypatch.context() as patch, pytest.raises(FerryError, match="Killed"):
        patch.setattr(LakeChange, "commit", commit_one)
        capture()
    assert (is_level("t"), is_level("u")) == (True, False)
    shop.run(
        "UPDATE u SET v = 'again' WHERE id > 7; TRUNCATE t; INSERT INTO t VALUES (1, 'new', '')"
    )
    assert capture().snapshots == []
    assert is_level("t") and is_level("u")
    shop.run("ALTER TABLE u ADD later int DEFAULT 7")
    assert capture().snapshots == ["public.u"]
    assert {row["later"] for row in lake.rows("u")} == {7}
    assert lake.strays("u") == []
    assert remove_capture(shop.uri, lake.uri, CdcOptions(tables=["t", "u"]))


def test_a_capture_with_soft_deletes(lake, shop):
    options = CdcOptions(tables="t", soft_delete=True)
    capture_changes(shop.uri, lake.uri, options)
    shop.run("DELETE FROM t WHERE id = 1; TRUNCATE t; INSERT INTO t VALUES (2, 'back', '')")
    capture_changes(shop.uri, lake.uri, options)
    found = tuples(lake, "t", "id, v, _cdc_deleted")
    assert found == [(n, "back" if n == 2 else "old", n != 2) for n in range(1, 9)]


def test_a_sync_reads_only_changes_and_a_diff_finds_the_rest(lake, shop, tmp_path):
    def sync():
        stats = sync_database(shop.uri, lake.uri, SyncOptions(strategy="mirror"))
        return sum(table.rows_read for table in stats.tables.values())

    assert sync() == 16
    shop.run("UPDATE t SET v = 'new' WHERE id = 1; DELETE FROM u WHERE id = 2")
    assert [(t.changed, t.extra) for t in diff_tables(shop.uri, lake.uri).tables] == [
        (1, 0),
        (0, 1),
    ]
    assert sync() == 1
    assert diff_tables(shop.uri, lake.uri).is_equal
    assert tuples(lake) == shop.run("SELECT id, v FROM t ORDER BY 1")
    sync_database(lake.uri, (copy := SqliteFile(tmp_path / "copy.db")).uri)
    assert copy.run("SELECT * FROM u ORDER BY 1") == shop.run("SELECT * FROM u ORDER BY 1")


def test_ranges_write_the_files_that_one_commit_publishes(lake, shop, monkeypatch, caplog):
    def staged(strategy):
        ends = {"source_conn_id": "shop", "destination_uri": lake.uri, "table": "t"}
        return Run(set(), {**ends, "strategy": strategy, "ranges": 2}).stage()

    connect(monkeypatch, "shop", shop.uri)
    run = staged("replace")
    run.clear(0)
    run.copy(0)
    written = {path.rpartition("/")[2] for path in lake.paths()}
    shop.run("UPDATE t SET id = 0 WHERE id = 8")
    assert "t" not in lake.tables()
    run.publish()
    assert len(lake.live_files() & written) == 1
    assert tuples(lake) == shop.run("SELECT id, v FROM t ORDER BY 1")

    shop.run("UPDATE t SET v = 'new' WHERE id = 3")
    run = staged("merge")
    lake.load([{"id": 99, "v": "other"}])
    run.publish()
    assert tuples(lake) == [*shop.run("SELECT id, v FROM t ORDER BY 1"), (99, "other")]
    assert (lake.tables(), lake.strays()) == (["t"], [])
    assert not read_by_itself(caplog)


def test_an_object_store_through_airflows_connection(s3_lake, monkeypatch):
    from airflow.sdk.io import attach

    attach("s3", conn_id=(store := s3_lake.bucket[:12]), fs=s3_lake.filesystem)
    uri = f"s3://{store}@{s3_lake.bucket}?format={s3_lake.format}"
    if s3_lake.format == "iceberg":
        s3_lake.folder.mkdir()
        extra = {"type": "sql", "uri": f"sqlite:///{s3_lake.folder}/catalog.db"}
        connect(monkeypatch, "default", {"conn_type": "iceberg", "extra": extra})
        uri += "&catalog_conn_id=default"
    ends = {"source": [[{"id": 1, "v": "a"}]], "destination_uri": uri, "destination_table": "t"}
    DataMoverOperator(task_id="load", strategy="append", **ends).execute(task_context())
    assert tuples(s3_lake) == [(1, "a")]


def test_a_rest_catalog_through_the_iceberg_providers_connection(
    s3_environment, monkeypatch, tmp_path
):
    def load(rows, **options):
        ends = {"source": [rows], "destination_conn_id": "iceberg", "destination_table": "shop.t"}
        operator = DataMoverOperator(
            task_id="load", primary_key="id", strategy="merge", **ends, **options
        )
        return operator.execute(task_context())

    with running_catalog() as (catalog, s3):
        extra = {"warehouse": f"s3://{BUCKET}/", "s3.endpoint": s3, "s3.region": REGION}
        extra |= {"s3.access-key-id": KEY, "s3.secret-access-key": SECRET}
        connect(monkeypatch, "iceberg", {"conn_type": "iceberg", "host": catalog, "extra": extra})
        load([{"id": 1, "v": "old"}, {"id": 2, "v": "old"}], partition_by="v")
        assert load([{"id": 2, "v": "new", "n": 1}])["rows_updated"] == 1
        found = clickhouse(
            f"SELECT * FROM icebergS3('{s3}/{BUCKET}/shop/t', '{KEY}', '{SECRET}')", tmp_path
        )
        expected = [{"id": 1, "v": "old", "n": None}, {"id": 2, "v": "new", "n": 1}]
        assert by_id(found.to_pylist()) == expected
    with pytest.raises(FerryError, match="the catalog of the connection 'iceberg'") as failure:
        load(expected)
    assert SECRET not in str(failure.value)


def test_a_load_names_its_table_for_assets_and_lineage(lake):
    from airflow_ferry.core.tables.copy import copy_table
    from airflow_ferry.core.tables.options import LoadOptions
    from airflow_ferry.reporting.loads import inputs_of, outputs_of

    def note(pipeline, table):
        found.inputs, found.outputs = inputs_of(pipeline, None), outputs_of(pipeline, table, "lake")

    lake.load([{"id": 1}])
    found, options = SimpleNamespace(), LoadOptions(table="t", destination_table="u")
    copy_table(lake.uri, lake.uri, options, on_loaded=note)
    [read], [written] = found.inputs, found.outputs
    assert (read.uri, written.uri) == (f"file://{lake.path('t')}", f"file://{lake.path('u')}")
    assert (written.spellings, written.rows, written.conn_id) == (["default.u", "u"], 1, "lake")


def test_the_example_dag(source, make_airflow, tmp_path):  # noqa: F811
    source.run(
        "CREATE TABLE orders (id int PRIMARY KEY, v text); INSERT INTO orders VALUES (1, 'a')"
    )
    airflow, lake = make_airflow(), Lake("delta", tmp_path / "lake")
    airflow.add_connection("shop", source.uri)
    airflow.add_connection("lake", {"conn_type": "ingestr", "password": lake.uri})
    shutil.copy(ROOT / "dags/cdc_lake.py", airflow.dags)
    airflow.test_dag("cdc_lake")
    assert tuples(lake, "live.orders") == [(1, "a")]


def test_the_manuals_examples(s3_endpoint, monkeypatch, tmp_path):
    from airflow.sdk.io import attach

    script = "\n".join(blocks("docs/lakes.md", "sh")[1:])
    subprocess.run(
        ["sh", "-ec", script], cwd=tmp_path, env={"PATH": f"{BIN}:/usr/bin:/bin"}, check=True
    )
    assert len(Lake("delta", tmp_path / "delta").rows("orders")) == 3
    assert len(Lake("iceberg", tmp_path / "iceberg").rows("orders")) == 3

    shop = SqliteFile(tmp_path / "shop.db")
    shop.run("CREATE TABLE orders (id int PRIMARY KEY, updated_at TIMESTAMP)")
    shop.run("INSERT INTO orders VALUES (1, '2024-01-01 09:30:00')")
    lake = Lake("delta", tmp_path / "catalog", s3_endpoint, "lake/tables")
    lake.filesystem.mkdir("lake")
    attach("s3", conn_id="aws_default", fs=lake.filesystem)
    connect(monkeypatch, "shop", {"conn_type": "sqlite", "host": str(shop.path)})
    extra = {
        "type": "sql",
        "uri": f"sqlite:///{tmp_path}/catalog.db",
        "warehouse": f"file://{tmp_path}",
    }
    connect(monkeypatch, "iceberg_default", {"conn_type": "iceberg", "extra": extra})
    for block in blocks("docs/lakes.md"):
        exec(block, names := {})
        assert names["load"].execute(task_context())["rows_written"] == 1
    assert len(lake.rows("orders")) == 1
