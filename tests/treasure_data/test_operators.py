"""Saved queries, Data Connector loads, exports and DDL."""

import subprocess
import sys

import pytest

from airflow_ferry.core.errors import ConfigError
from airflow_ferry.core.treasure_data.errors import JobFailed, Refused, TreasureDataError
from airflow_ferry.operators.treasure_data import (
    TreasureDataConnectorOperator,
    TreasureDataDdlOperator,
    TreasureDataResultExportOperator,
    TreasureDataSavedQueryOperator,
    TreasureDataTableExportOperator,
)
from tests.treasure_data.driver import Killed, Task, die_after

CONFIG = "in:\n  type: s3\n  since: 2026-01-01\n  secret_access_key: sh-sh-sh\n"


@pytest.mark.parametrize("which", [{"query_name": "daily / all"}, {"query_id": "1"}])
def test_a_saved_query_runs_once_at_the_logical_time(td, which):
    td.save_query("daily / all", "web", "SELECT TD_SCHEDULED_TIME()")
    td.inject("/v", drop="reply")
    assert Task(TreasureDataSavedQueryOperator, return_rows=True, **which).run() == [[1767225600]]
    assert len(td.jobs) == 1


def test_a_saved_query_that_is_not_there(td):
    with pytest.raises(Refused, match="saved query 'nope'"):
        Task(TreasureDataSavedQueryOperator, query_name="nope").run()


def test_a_connector_load(td):
    td.inject("/issue/bulkload", drop="reply")
    Task(TreasureDataConnectorOperator, config=CONFIG, destination_table="web.raw").run()
    (job,) = td.jobs
    assert job.query["in"] == {"type": "s3", "since": "2026-01-01", "secret_access_key": "sh-sh-sh"}
    assert (job.type, job.database, job.params["table"]) == ("bulkload", "web", "raw")


def test_a_connectors_errors_show_no_secret(td):
    td.fail("bulkload", "Denied for sh-sh-sh")
    with pytest.raises(JobFailed, match=r"Denied for \*\*\*"):
        Task(TreasureDataConnectorOperator, config=CONFIG, destination_table="web.raw").run()
    with pytest.raises(ConfigError, match=r"^config is not valid YAML at line 4\.$"):
        broken = CONFIG.replace("sh-sh-sh", "sh: sh")
        Task(TreasureDataConnectorOperator, config=broken, destination_table="web.raw").run()


def test_a_saved_connector_load(td):
    td.save_load("nightly")
    td.inject("/bulk_loads", twice=True)
    Task(TreasureDataConnectorOperator, name="nightly").run()
    assert [job.params["scheduled_time"] for job in td.jobs] == ["1767225600"]


def test_a_table_export(td, monkeypatch):
    monkeypatch.setenv("AIRFLOW_CONN_AWS", "aws://AKID:s3cret@")
    td.inject("/export/run", drop="reply")
    interval = {"interval_start": "1970-01-02", "interval_end": 172800}
    arguments = {"table": "web.visits", "bucket": "b", "aws_conn_id": "aws", **interval}
    Task(TreasureDataTableExportOperator, **arguments).run()
    (job,) = td.jobs
    del job.params["domain_key"]
    assert job.params == {
        "storage_type": "s3",
        "bucket": "b",
        "file_format": "jsonl.gz",
        "from": "86400",
        "to": "172800",
        "access_key_id": "AKID",
        "secret_access_key": "s3cret",
    }


@pytest.mark.parametrize("end", ["2026-01-02", "2026-01-01"])
def test_a_table_export_of_an_empty_interval_is_refused(td, end):
    arguments = {"table": "web.visits", "bucket": "b", "assume_role": "role", "interval_end": end}
    with pytest.raises(ConfigError, match="is empty"):
        Task(TreasureDataTableExportOperator, interval_start="2026-01-02", **arguments).run()
    assert td.jobs == []


def test_a_result_export(td, query):
    job_id = query().run()
    td.save_connection("sheets")
    td.inject("/result_export", drop="reply")
    Task(TreasureDataResultExportOperator, job_id=job_id, result_connection="sheets").run()
    assert [job.type for job in td.jobs] == ["trino", "result_export"]
    assert td.jobs[1].params["target_job_id"] == int(job_id)


def test_ddl_with_every_request_delivered_twice(td):
    for table in ("gone.rows", "wiped.rows", "web.old", "web.logs", "web.live"):
        td.seed(table, [{"n": 1}])
    td.inject("/v3/", twice=True, times=100)
    Task(
        TreasureDataDdlOperator,
        database="web",
        drop_databases=["gone", "never_there"],
        empty_databases="wiped",
        create_databases=["fresh", "web"],
        drop_tables=["old", "never_there"],
        empty_tables=["logs"],
        create_tables=["fresh.events", "visits"],
        rename_tables=[("visits", "live")],
    ).run()
    assert {name: td.warehouse.tables(name) for name in td.warehouse.databases()} == {
        "fresh": ["events"],
        "sample_datasets": [],
        "web": ["live", "logs"],
        "wiped": [],
    }
    assert (td.warehouse.count("web", "live"), td.warehouse.count("web", "logs")) == (3, 0)


def test_a_ddl_retry_does_not_drop_what_it_renamed(td, monkeypatch):
    changes = {"drop_tables": ["live"], "rename_tables": {"visits": "live"}}
    task = Task(TreasureDataDdlOperator, database="web", **changes)
    die_after(monkeypatch, "/table/rename")
    with pytest.raises(Killed):
        task.run()
    task.retry().run()
    assert td.warehouse.count("web", "live") == 3


def test_ddl_mistakes(td):
    with pytest.raises(ConfigError, match="'Bad' cannot be"):
        Task(TreasureDataDdlOperator, drop_tables="web.visits", create_tables="web.Bad").run()
    with pytest.raises(TreasureDataError, match="does not exist"):
        Task(TreasureDataDdlOperator, rename_tables={"web.typo": "visits"}).run()
    assert td.warehouse.count("web", "visits") == 3


@pytest.mark.servers
def test_importing_the_operators_imports_nothing_heavy():
    code = """
import sys, airflow.sdk
before = set(sys.modules)
import airflow_ferry.operators.treasure_data, airflow_ferry.sensors.treasure_data
print(*set(sys.modules) - before)
"""
    imported = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "airflow_ferry.sensors.treasure_data" in imported
    assert not {"pyarrow", "duckdb", "aiohttp", "tdclient", "sqlglot", "sqlalchemy"} & set(imported)


def test_a_connectors_yaml_is_sent_as_it_was_typed(td):
    texts = ["0123456", "2026_01", "+10:00", "NO", "1.10", "0x1F", "2026-01-01", "1e3", ".inf"]
    config = f"in:\n  texts: [{', '.join(texts)}]\n  plain: [12, -1, 0.5, true, False, null]\n"
    config += "  base: &base {a: 1}\n  merged: {<<: *base}\n"
    Task(TreasureDataConnectorOperator, config=config, destination_table="web.raw").run()
    sent = td.jobs[0].query["in"]
    assert (sent["texts"], sent["plain"]) == (texts, [12, -1, 0.5, True, False, None])
    assert sent["merged"] == {"a": 1}


@pytest.mark.parametrize(
    "source",
    [
        {"password": 8675309},
        {"url": "jdbc:mysql://db/shop?password=8675309"},
        {"account_key": "8675309"},
        {"options": {"PWD": "8675309"}},
        {"headers": [{"Authorization": "8675309"}]},
        {"connection_string": "8675309"},
    ],
)
def test_a_connectors_secret_is_hidden_wherever_it_stands(td, source):
    td.fail("bulkload", "Denied for 8675309")
    with pytest.raises(JobFailed, match=r"Denied for \*\*\*"):
        Task(
            TreasureDataConnectorOperator, config={"in": source}, destination_table="web.a_b"
        ).run()
