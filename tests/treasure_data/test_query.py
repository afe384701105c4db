import json
from datetime import UTC, datetime
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from airflow_ferry.core.errors import ConfigError
from airflow_ferry.core.treasure_data.errors import JobFailed, Refused, TreasureDataError
from airflow_ferry.operators.treasure_data import TreasureDataQueryOperator
from airflow_ferry.sensors.treasure_data import TreasureDataQuerySensor
from tests.treasure_data import callbacks
from tests.treasure_data.driver import Task, fire


def test_submits_defers_and_then_calls_back(td, query):
    seen = []
    task = query(callback=lambda rows: seen.extend(rows), results=True)
    td.hold()
    trigger = task.defer()
    (job,) = td.jobs
    assert task.xcom["job_url"] == f"{td.url}/app/jobs/{job.id}"
    assert seen == []

    td.release()
    assert task.run(fire(trigger)) == job.id
    assert seen == [[3]]
    assert task.xcom == {
        "job_id": job.id,
        "job_url": f"{td.url}/app/jobs/{job.id}",
        "job_status": "success",
        "num_records": 1,
    }


def test_defaults(td, query):
    query("SELECT 1;\n").run()
    (job,) = td.jobs
    assert job.type == "trino"
    assert job.query == "-- airflow dag: dag\n-- airflow task: task\n-- airflow run: run\nSELECT 1"
    assert (job.params["priority"], job.params["scheduled_time"]) == ("1", "1767225600")


@pytest.mark.parametrize("engine", ["trino", "presto", "hive"])
def test_options_reach_td(td, query, engine):
    options = {"priority": -2, "retry_limit": 3, "pool_name": "night", "engine_version": "stable"}
    task = query(
        "SELECT TD_SCHEDULED_TIME()",
        engine=engine,
        scheduled_time="1970-01-02T09:00:00+09:00",
        return_rows=True,
        **options,
    )
    assert task.run() == [[86400]]
    assert td.jobs[0].type == engine
    assert td.jobs[0].params.items() >= {name: str(v) for name, v in options.items()}.items()


def test_a_run_with_no_logical_date_uses_its_run_after(query):
    task = query("SELECT TD_SCHEDULED_TIME()", return_rows=True)
    run_after = datetime.fromtimestamp(99, UTC)
    task.context |= {"logical_date": None, "dag_run": SimpleNamespace(run_after=run_after)}
    assert task.run() == [[99]]


def test_the_operator_and_the_sensor_fill_in_parameters(td, query):
    arguments = {"sql": "SELECT count(*) FROM visits WHERE path = %s", "parameters": ["/shop"]}
    assert query(return_rows=True, **arguments).run() == [[1]]
    Task(TreasureDataQuerySensor, database="web", **arguments).run()
    assert td.jobs[1].query.endswith("path = '/shop'")


def test_a_run_id_stays_inside_the_comment(query):
    task = query("SELECT 1", return_rows=True)
    task.context["ti"].run_id = "x\nSELECT 2 UNION ALL"
    assert task.run() == [[1]]


def test_without_deferring(td, query):
    task = query("SELECT 1 -- td-server: seconds=0.2", deferrable=False, return_rows=True)
    assert task.run() == [[1]]
    assert task.triggers == []


def test_not_waiting(td, query):
    td.hold()
    assert query(wait_for_completion=False).leg() == td.jobs[0].id
    assert not td.jobs[0].is_finished


def test_a_callback_without_results_gets_nothing_and_downloads_nothing(td, query):
    calls = []
    query(callback=lambda: calls.append("called")).run()
    assert calls == ["called"]
    assert not [request for request in td.requests if "/result/" in request.path]


@pytest.mark.parametrize("name", ["Report.on_class", "Report.on_instance", "coroutine"])
def test_a_callback_by_import_path(query, name):
    callbacks.seen.clear()
    query(callback=f"tests.treasure_data.callbacks.{name}", results=True).run()
    assert callbacks.seen == [[[3]]]


async def never_runs():
    yield


@pytest.mark.parametrize(
    "callback",
    ["print('x')", "json.no_such", "no_such.f", "os.sep", "", lambda rows: None, never_runs],
)
def test_a_bad_callback_fails_before_anything_is_submitted(td, query, callback):
    with pytest.raises(ConfigError, match="callback"):
        query(callback=callback).run()
    assert td.jobs == []


def test_a_failed_job_gives_tds_text_and_no_callback(td, query):
    with pytest.raises(JobFailed, match=r"job \d+ \(http.*\) failed: .*no_such_table"):
        query("SELECT * FROM no_such_table", callback=lambda: pytest.fail("called")).run()


@pytest.mark.parametrize("empty_schemas", [True, False])
def test_zero_rows(td, query, empty_schemas):
    td.quirks.empty_schemas = empty_schemas
    task = query("SELECT * FROM visits WHERE ms < 0", return_rows=True, store_last_results=True)
    assert task.run() == []
    assert (task.xcom["num_records"], task.xcom["last_results"]) == (0, {})


def test_repeated_column_names_keep_their_places(query):
    task = query("SELECT 1 AS a, 2 AS a, 3", return_rows=True)
    assert task.run() == [[1, 2, 3]]
    assert task.xcom["columns"] == ["a", "a", "_col2"]
    with pytest.raises(ConfigError, match="two columns named 'a'"):
        query("SELECT 1 AS a, 2 AS a", store_last_results=True).run()


def test_last_results_and_preview(query, monkeypatch):
    log = Mock()
    monkeypatch.setattr(TreasureDataQueryOperator, "log", log)
    task = query("SELECT path, ms FROM visits ORDER BY ms", store_last_results=True, preview=True)
    task.run()
    assert task.xcom["last_results"] == {"path": "/", "ms": 10}
    assert "['/shop', 30]" in str(log.info.call_args_list)


@pytest.mark.parametrize(
    ("sql", "complaint"),
    [
        ("SELECT * FROM visits", "more than max_rows=2"),
        ("SELECT lpad('', 1000001, 'x')", "1,000,000 bytes"),
        ("SELECT nan() AS x", "'x' has a value"),
        ("SELECT MAP(ARRAY[1], ARRAY[2]) AS x", "'x' has a value"),
        ("SELECT from_hex('ff') AS x", "'x' has a value"),
    ],
)
def test_xcom_refuses_what_it_would_cut_or_change(query, sql, complaint):
    with pytest.raises(ConfigError, match=complaint):
        query(sql, return_rows=True, max_rows=2).run()


@pytest.mark.parametrize("engine", ["trino", "hive"])
def test_create_table_replaces_and_insert_into_adds(td, query, engine):
    sql = "-- slow; ones\nWITH s AS (SELECT * FROM visits WHERE ms > 10)\nSELECT ms FROM s; -- end"
    for _ in range(2):
        query(sql, engine=engine, create_table="slow").run()
        query(sql, engine=engine, insert_into="sample_datasets.slow").run()
    assert td.query("SELECT ms FROM web.slow ORDER BY 1") == [(20,), (30,)]
    assert td.query("SELECT count(*), min(time) FROM sample_datasets.slow") == [(4, 1767225600)]
    assert td.warehouse.tables("web") == ["slow", "visits"]


def test_create_table_keeps_the_old_rows_when_the_query_fails(td, query):
    with pytest.raises(JobFailed):
        query("SELECT no_such FROM visits", create_table="visits").run()
    query("SELECT * FROM visits WHERE ms > 10", create_table="visits").run()
    assert td.query("SELECT count(*) FROM web.visits") == [(2,)]


def test_create_table_drops_only_old_staging_tables(td, query):
    old, recent = "ferry_stage_" + "a" * 32, "ferry_stage_" + "b" * 32
    for name in (old, recent):
        td.seed(f"web.{name}")
    td.warehouse.created_at["web", old] = td.warehouse.created_at["web", "visits"] = 1
    query(create_table="counts").run()
    assert td.warehouse.tables("web") == ["counts", recent, "visits"]


def test_waits_for_the_linked_export(td, query):
    td.hold("result_export")
    task = query(result_url="mysql://u:hunter22@db/shop/t")
    trigger = task.defer()
    if trigger.wait.target == td.jobs[0].id:
        trigger = task.defer(fire(trigger))
    assert trigger.wait.target == td.jobs[1].id
    td.release()
    assert task.run(fire(trigger)) == td.jobs[0].id


def test_a_failed_export_fails_the_task_without_its_url_and_a_retry_sends_it_again(td, query):
    url = "mysql://u:p%40ss-w0rd@db/shop/t"
    td.fail("result_export", f"Cannot reach {url} with p@ss-w0rd", times=1)
    task = query(result_url=url)
    with pytest.raises(JobFailed, match=r"Cannot reach \*\*\* with \*\*\*$"):
        task.run()
    task.retry().run()
    assert [job.status for job in td.jobs] == ["success", "error", "success", "success"]
    stored = [task.xcom, task.context["task_state_store"], [t.serialize() for t in task.triggers]]
    assert "w0rd" not in json.dumps(stored)


@pytest.mark.parametrize(
    ("connection", "table", "url"),
    [
        (
            "mysql://me:a%2Fb%40c@db:3307/shop",
            "t",
            "mysql://me:a%2Fb%40c@db:3307/shop/t?mode=replace",
        ),
        (
            "postgres://me:secret@db/shop?sslmode=require",
            "mart.t",
            "postgresql://me:secret@db/shop/t?schema=mart&ssl=true&mode=replace",
        ),
    ],
)
def test_a_result_url_from_a_connection(td, query, monkeypatch, connection, table, url):
    monkeypatch.setenv("AIRFLOW_CONN_SHOP", connection)
    query(result_conn_id="shop", result_table=table, result_settings={"mode": "replace"}).run()
    assert td.jobs[0].params["result"] == url


def test_a_connection_kept_in_td(td, query):
    td.save_connection("sheets")
    query(result_connection="sheets", result_settings={"range": "A1"}).run()
    assert td.jobs[0].params["result_connection_id"] == "1"
    assert td.jobs[0].params["result_connection_settings"] == '{"range": "A1"}'
    with pytest.raises(Refused, match="connection 'nope'"):
        query(result_connection="nope").run()


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ({"engine": "trnio"}, "Did you mean 'trino'"),
        ({"priority": 3}, "-2 to 2"),
        ({"retry_limit": 33}, "0 to 32"),
        ({"reschedule_time": 0}, "above zero"),
        ({"results": True}, "callback"),
        ({"wait_for_completion": False, "callback": print}, "TreasureDataJobSensor"),
        ({"wait_for_completion": False, "create_table": "abc"}, "create_table"),
        ({"create_table": "abc", "insert_into": "abc"}, "one place"),
        ({"result_url": "mysql://h/d/{{ ds }}"}, "not templated"),
        ({"result_conn_id": "shop"}, "result_table"),
        ({"database": None}, "No database"),
        ({"database": "Web"}, "'Web' cannot be"),
        ({"create_table": 'x"; DROP TABLE visits'}, "cannot be"),
        ({"scheduled_time": "yesterday"}, "scheduled_time"),
        ({"scheduled_time": 1767225600000}, "scheduled_time"),
        ({"result_connection": "sheets", "result_settings": "{}"}, "result_settings is a str"),
        ({"sql": " "}, "sql must be"),
    ],
)
def test_mistakes_are_named(td, query, arguments, complaint):
    with pytest.raises(ConfigError, match=complaint):
        query(**arguments).run()
    assert td.jobs == []


def test_a_missing_database_is_named(query):
    with pytest.raises(TreasureDataError, match=r"database nope.*404.*Check the name"):
        query(database="nope").run()


@pytest.mark.parametrize("day", ["20260101", 20260101, 1767225600.5, " 1767225600 "])
def test_a_scheduled_time_means_the_same_as_text_and_as_a_number(td, query, day):
    query(scheduled_time=day, wait_for_completion=False).run()
    assert td.jobs[0].params["scheduled_time"] == "1767225600"
