"""The assets and the lineage of each kind of load, without a running Airflow."""

import json
from dataclasses import replace

import pytest
from airflow.sdk import Asset, AssetAlias
from airflow.sdk.execution_time.context import OutletEventAccessors

from airflow_ferry.assets import table_asset
from airflow_ferry.core.tables.copy import copy_table
from airflow_ferry.core.tables.options import LoadOptions
from airflow_ferry.hooks.connections import for_connection
from airflow_ferry.operators.cdc import CdcOperator
from airflow_ferry.operators.diff import TableDiffOperator
from airflow_ferry.operators.ingestr import IngestrOperator
from airflow_ferry.operators.mover import DataMoverOperator
from airflow_ferry.operators.ranges import (
    CopyRangeOperator,
    PlanRangesOperator,
    PublishRangesOperator,
)
from airflow_ferry.operators.sync import DatabaseSyncOperator
from airflow_ferry.operators.treasure_data import (
    TreasureDataLoadOperator,
    TreasureDataQueryOperator,
)
from airflow_ferry.reporting.datasets import uri_dataset
from airflow_ferry.testing.conformance import Collector
from airflow_ferry.testing.treasure_data import TreasureDataServer
from tests.support.context import task_context
from tests.support.embedded import SqliteFile
from tests.support.programs import require
from tests.treasure_data.driver import Task

ROWS = [{"id": 1}, {"id": 2}]


def emitted(context):
    """The events that the task would hand to Airflow, as row counts by asset name."""
    events = context["outlet_events"]
    return {a.name: events[a].extra.get("row_count") for a in events if isinstance(a, Asset)}


def run(operator):
    context = task_context(outlet_events=OutletEventAccessors())
    operator.execute(context)
    assert emitted(context).keys() <= {o.name for o in operator.outlets}
    return context


def mover(**arguments):
    return DataMoverOperator(task_id="move", strategy="replace", **arguments)


@pytest.mark.parametrize(
    ("uri", "table", "asset", "lineage"),
    [
        ("postgresql://u:p@H/db", "t", "postgres://h:5432/db/public/t", "db.public.t"),
        ("postgres+cdc://u:p@h:1/db?slot=s", "a.t", "postgres://h:1/db/a/t", "db.a.t"),
        ("postgresql://[::1]/db", "a/b ü", "postgres://[::1]:5432/db/public/a%2Fb%20%C3%BC", None),
        ("mariadb://u:p@h/db", "t", "mysql://h:3306/db/t", "db.t"),
        ("mysql://h/db", "other.t", "mysql://h:3306/other/t", "other.t"),
        ("mssql://u:p@h/db", "t", "mssql://h:1433/db/dbo/t", "db.dbo.t"),
        ("snowflake://u:p@o-a/db?warehouse=w", "s.t", "snowflake://o-a/db/s/t", "db.s.t"),
        ("bigquery://p?credentials_base64=x", "d.t", "bigquery://p/d/t", "p.d.t"),
        ("mongodb://u:p@h", "db.c", "mongodb://h:27017/db/c", "db.c"),
        ("stripe://?api_key=x", "charges", "stripe://stripe/charges", "charges"),
        ("s3://?secret_access_key=x", "bucket/d=1/k.csv", "s3://bucket/d=1/k.csv", "d=1/k.csv"),
        ("sqlite:////data/x.db", "t", "sqlite:///data/x.db/t", "t"),
        ("duckdb:////data/x.duckdb", "t", "duckdb:///data/x.duckdb/main/t", "main.t"),
        ("csv:///data/a b.csv?null=NA", None, "file:///data/a%20b.csv", "/data/a b.csv"),
    ],
)
def test_names_follow_the_conventions(uri, table, asset, lineage):
    dataset = uri_dataset(uri, table)
    assert Asset(dataset.uri).name == asset
    assert lineage in (None, dataset.lineage_name[1])


def test_postgres_is_named_as_its_own_provider_names_it(postgres, monkeypatch):
    from airflow.providers.postgres.assets import postgres as convention

    postgres.run("""CREATE SCHEMA s; CREATE TABLE s.b AS SELECT 1 AS id;
        CREATE TABLE a AS SELECT 1 AS id; CREATE TABLE "T" (id bigint, note text)""")
    monkeypatch.setenv("AIRFLOW_CONN_DB", postgres.uri)
    sql = "WITH c AS (SELECT * FROM A) SELECT id FROM c JOIN s.b USING (id)"
    operator = mover(source_conn_id="db", sql=sql, destination_conn_id="db", destination_table="T")
    asset = convention.create_asset(
        host="127.0.0.1", port=postgres.port, database=postgres.name, schema="public", table="T"
    )
    assert emitted(run(operator)) == {asset.uri: 1, "ferry:db/T": 1, "ferry:db/public.T": 1}

    lineage = operator.get_openlineage_facets_on_complete(None)
    (output,), theirs = lineage.outputs, convention.convert_asset_to_openlineage(asset, None)
    assert (output.namespace, output.name) == (theirs.namespace, theirs.name)
    columns = [(field.name, field.type) for field in output.facets["schema"].fields]
    assert columns == [("id", "bigint"), ("note", "text")]
    assert sorted(each.name.partition(".")[2] for each in lineage.inputs) == ["public.a", "s.b"]


def test_of_a_copy_in_ranges_only_the_last_task_announces(postgres, monkeypatch):
    postgres.run("CREATE TABLE a (id int PRIMARY KEY); INSERT INTO a VALUES (1), (2)")
    monkeypatch.setenv("AIRFLOW_CONN_DB", postgres.uri)
    load = {"task_id": "t", "source_conn_id": "db", "table": "a", "strategy": "replace"}
    load |= {"destination_conn_id": "db", "destination_table": "b"}
    planning = task_context(outlet_events=OutletEventAccessors())
    plan = PlanRangesOperator(ranges=1, **load).execute(planning)
    assert emitted(planning) == emitted(run(CopyRangeOperator(key_range=plan[0], **load))) == {}
    assert emitted(run(PublishRangesOperator(plan=plan, **load)))["ferry:db/b"] == 2


def test_mysql(mariadb, monkeypatch):
    monkeypatch.setenv("AIRFLOW_CONN_DB", mariadb.uri)
    events = emitted(run(mover(source=[ROWS], destination_conn_id="db", destination_table="t")))
    assert events["ferry:db/t"] == events[f"mysql://127.0.0.1:{mariadb.port}/{mariadb.name}/t"] == 2


def test_a_namesake_in_another_mysql_database_is_not_taken_for_the_connections_own():
    assert uri_dataset("mysql://h/db", "db.t").spellings == ["db.t", "t"]
    assert uri_dataset("mysql://h/db", "other.t").spellings == ["other.t"]


def test_a_table_that_is_loaded_without_a_schema_is_announced_without_one(postgres, monkeypatch):
    postgres.run(f"CREATE SCHEMA etl; ALTER DATABASE {postgres.name} SET search_path = etl")
    monkeypatch.setenv("AIRFLOW_CONN_DB", postgres.uri)
    events = emitted(run(mover(source=[ROWS], destination_conn_id="db", destination_table="t")))
    assert events["ferry:db/t"] == events["ferry:db/etl.t"] == 2


@pytest.mark.servers  # It needs the PostgreSQL provider, which the quick tests do without.
def test_a_uri_that_its_provider_refuses_does_not_silence_table_asset():
    dataset = uri_dataset("postgresql://h", "t")
    with pytest.raises(ValueError, match="database"):
        Asset(dataset.uri)
    operator = mover(source=[ROWS], destination_conn_id="db", destination_table="t")
    with operator.reporting(task_context(outlet_events=OutletEventAccessors())):
        operator.live.outputs.append(replace(dataset, conn_id="db"))
    assert {outlet.name for outlet in operator.outlets} == {"ferry:db/t", "ferry:db/public.t"}


def test_a_file(tmp_path):
    context = run(mover(source=[ROWS], destination_uri=f"csv://{tmp_path}/out.csv"))
    assert emitted(context) == {f"file://{tmp_path}/out.csv": 2}


def test_the_users_outlets_get_the_count_and_one_with_the_tables_uri_stands_for_it(tmp_path):
    uri = f"file://{tmp_path}/out.csv"
    named, other, group = Asset("out", uri), Asset("other"), AssetAlias("exports")
    ends = {"source": [ROWS], "destination_uri": f"csv://{tmp_path}/out.csv"}
    context = run(mover(outlets=[named], **ends))
    assert emitted(context) == {"out": 2}
    context = run(mover(outlets=[other, group], **ends))
    assert emitted(context) == {"other": 2}
    (event,) = context["outlet_events"][group].asset_alias_events
    assert (event.dest_asset_key.uri, event.extra["row_count"]) == (uri, 2)


def test_an_event_has_the_watermark_and_a_dry_run_has_no_event(tmp_path):
    shop, copy = SqliteFile(tmp_path / "shop.db"), SqliteFile(tmp_path / "copy.db")
    shop.run("CREATE TABLE t (id INTEGER PRIMARY KEY); INSERT INTO t VALUES (1), (7)")
    load = {"task_id": "t", "source_uri": shop.uri, "destination_uri": copy.uri, "table": "t"}
    load |= {"strategy": "merge", "incremental_key": "id"}
    dry = DataMoverOperator(dry_run=True, outlets=[Asset("loaded")], **load)
    assert (emitted(run(dry)), dry.outlets) == ({}, [])
    assert (dry.live.outputs, len(dry.live.inputs)) == ([], 1)
    events = run(DataMoverOperator(**load))["outlet_events"]
    counts = {"row_count": 2, "rows_inserted": 2, "rows_updated": 0, "rows_deleted": 0}
    assert events[Asset(f"sqlite://{tmp_path}/copy.db/t")].extra == {**counts, "watermark": "7"}


def test_each_table_that_a_task_loads_has_one_event_and_its_lineage(tmp_path, monkeypatch):
    connection = {"conn_type": "sqlite", "host": f"{tmp_path}/x"}
    monkeypatch.setenv("AIRFLOW_CONN_DB", json.dumps(connection))
    operator = mover(source=[], destination=Collector(), outlets=[Asset("all")])
    context = task_context(outlet_events=OutletEventAccessors())
    with operator.reporting(context):
        for table in "aba":
            options = LoadOptions(destination_table=table, strategy="append")
            copy_table([ROWS], for_connection("db"), options)
    assert emitted(context).items() >= {"ferry:db/a": 4, "ferry:db/b": 2, "all": 6}.items()
    assert len(operator.outlets) == len(set(operator.outlets))
    assert [each.lineage_name[1] for each in operator.live.outputs] == ["a", "b", "a"]


def test_a_sync_names_each_table_and_a_comparison_only_reads(tmp_path):
    shop, copy = SqliteFile(tmp_path / "shop.db"), SqliteFile(tmp_path / "copy.db")
    shop.run("CREATE TABLE a (id INTEGER); CREATE TABLE b (id INTEGER); INSERT INTO a VALUES (1)")
    ends = {"task_id": "t", "source_uri": shop.uri, "destination_uri": copy.uri}
    read, written = ([f"sqlite://{db.path}/{name}" for name in "ab"] for db in (shop, copy))
    assert emitted(run(DatabaseSyncOperator(strategy="replace", dry_run=True, **ends))) == {}
    sync, diff = DatabaseSyncOperator(strategy="replace", **ends), TableDiffOperator(**ends)
    assert emitted(run(sync)) == dict(zip(written, (1, 0), strict=True))
    assert [each.uri for each in sync.live.inputs + sync.live.outputs] == read + written
    assert emitted(run(diff)) == {}
    assert {each.uri for each in diff.live.inputs + diff.live.outputs} == {*read, *written}


def test_your_own_destination_has_no_asset():
    assert (
        emitted(run(DataMoverOperator(task_id="t", source=[ROWS], destination=Collector()))) == {}
    )


@pytest.mark.parametrize("step", ["reporting.loads.table_dataset", "reporting.events.Asset"])
def test_a_fault_in_naming_does_not_fail_the_load(tmp_path, monkeypatch, step):
    monkeypatch.setattr(f"airflow_ferry.{step}", None)
    db = SqliteFile(tmp_path / "x.db")
    assert emitted(run(mover(source=[ROWS], destination_uri=db.uri, destination_table="t"))) == {}
    assert db.run("SELECT id FROM t") == [(1,), (2,)]


def test_nothing_is_declared_or_looked_up_while_a_dag_is_parsed():
    assert mover(source_conn_id="absent", table="t", destination_conn_id="absent").outlets == []
    assert table_asset("absent", "a.t").name == "ferry:absent/a.t"


@pytest.mark.servers
def test_ingestr(tmp_path):
    require("ingestr")
    (tmp_path / "t.csv").write_text("id\n1\n2\n")
    ends = {"source_uri": f"csv://{tmp_path}/t.csv", "destination_uri": f"sqlite:///{tmp_path}/x"}
    operator = IngestrOperator(task_id="i", strategy="replace", **ends)
    assert emitted(run(operator)) == {f"sqlite://{tmp_path}/x/t": 2}
    (read,) = operator.get_openlineage_facets_on_complete(None).inputs
    assert (read.namespace, read.name) == ("file", f"{tmp_path}/t.csv")


def test_a_capture_announces_the_tables_that_it_changed(postgres, tmp_path, monkeypatch):
    postgres.run("""CREATE TABLE a (id int PRIMARY KEY); CREATE TABLE b (id int PRIMARY KEY);
        INSERT INTO a VALUES (1)""")
    monkeypatch.setenv("AIRFLOW_CONN_SHOP", postgres.uri)
    monkeypatch.setenv(
        "AIRFLOW_CONN_COPY", json.dumps({"conn_type": "sqlite", "host": f"{tmp_path}/x"})
    )

    def capture():
        ends = {"source_conn_id": "shop", "destination_conn_id": "copy"}
        return emitted(run(CdcOperator(task_id="c", tables=["a", "b"], **ends)))

    a, b = ((f"ferry:copy/{name}", f"sqlite://{tmp_path}/x/{name}") for name in "ab")
    assert capture() == dict.fromkeys(a, 1) | dict.fromkeys(b, 0)
    assert capture() == {}
    postgres.run("INSERT INTO b VALUES (1), (2)")
    assert capture() == dict.fromkeys(b, 2)
    mine = "FROM pg_replication_slots WHERE database = current_database()"
    postgres.run(f"SELECT pg_drop_replication_slot(slot_name) {mine}")


@pytest.mark.parametrize(
    ("operator", "arguments", "rows"),
    [
        (
            TreasureDataLoadOperator,
            {"source": [ROWS], "destination_table": "ids", "strategy": "append"},
            2,
        ),
        (TreasureDataQueryOperator, {"sql": "SELECT 1 AS id", "create_table": "ids"}, None),
    ],
)
def test_treasure_data(monkeypatch, operator, arguments, rows):
    with TreasureDataServer(job_seconds=0.3) as td:
        monkeypatch.setenv("AIRFLOW_CONN_TD", json.dumps(td.connection("sample_datasets")))
        task = Task(operator, td_conn_id="td", **arguments)
        task.context["outlet_events"] = OutletEventAccessors()
        task.run()
    uri = f"{td.url.replace('http', 'treasuredata')}/sample_datasets/ids"
    assert emitted(task.context) == {
        uri: rows,
        "ferry:td/sample_datasets.ids": rows,
        "ferry:td/ids": rows,
    }
