"""The local server, driven by the official client as it is."""

import gzip
import io
import json
import subprocess
from datetime import UTC, datetime

import httpx
import msgpack
import pytest
import tdclient

from airflow_ferry.hooks.treasure_data import TreasureDataHook
from tests.support.programs import BIN, wait_until

KEY = "5/" + "e" * 40


@pytest.fixture
def client(td):
    with tdclient.Client(KEY, endpoint=f"{td.url}/") as client:
        yield client


def finished(job):
    job.wait(wait_interval=0.05)
    return job


def packed(*records):
    return gzip.compress(b"".join(map(msgpack.packb, records)))


def test_jobs(td, client, tmp_path):
    job = finished(
        client.query("web", "SELECT path, ms / 20 FROM visits ORDER BY ms", type="trino")
    )
    rows = [["/", 0], ["/", 1], ["/shop", 1]]
    assert list(job.result()) == list(job.result_format("json")) == rows
    assert job.result_schema == [["path", "varchar"], ["_col1", "bigint"]]
    assert client.download_job_result(job.job_id, str(tmp_path / "rows"))
    assert list(msgpack.Unpacker(gzip.GzipFile(tmp_path / "rows"))) == rows

    td.hold()
    other = client.query("web", "SELECT 1")
    other.kill()
    assert [job.status() for job in client.jobs()] == ["killed", "success"]


@pytest.mark.parametrize(("as_text", "price"), [(True, "1.50"), (False, 1.5)])
def test_values_as_td_sends_them(td, client, as_text, price):
    td.quirks.decimals_as_text = as_text
    sql = "SELECT 1.50, from_unixtime(1.5), ARRAY[DATE '2026-01-02'], MAP(ARRAY['a'], ARRAY[1])"
    job = finished(client.query("web", sql, type="trino"))
    assert list(job.result()) == [[price, "1970-01-01 00:00:01.500 UTC", ["2026-01-02"], {"a": 1}]]
    assert [kind for _, kind in job.result_schema][2:] == ["array(date)", "map(varchar,integer)"]


def test_a_domain_key_is_taken_once(client):
    job = client.query("web", "SELECT 1", domain_key="k")
    with pytest.raises(tdclient.errors.AlreadyExistsError, match=job.job_id):
        client.query("web", "SELECT 2", domain_key="k")


def test_tables_and_imports(td, client):
    client.create_database("shop")
    for name in ("one", "two"):
        client.create_log_table("shop", name)
    client.update_schema("shop", "one", [["sku", "string"]])
    body = packed({"time": 1, "sku": "a"})
    for _ in range(2):
        client.import_data("shop", "one", "msgpack.gz", body, len(body), unique_id="abc")

    session = client.create_bulk_import("batch", "shop", "one")
    body = packed({"time": 2, "sku": "b", "n": 5}, {"sku": "no time"})
    session.upload_part("part", io.BytesIO(body), len(body))
    session.freeze()
    finished(session.perform())
    session.update()
    assert (session.valid_records, list(session.error_record_items())) == (1, [{"sku": "no time"}])
    session.commit()
    wait_until(lambda: client.bulk_import("batch").status == "committed")

    client.swap_table("shop", "one", "two")
    assert td.query("FROM shop.two ORDER BY time") == [(1, "a", None), (2, "b", 5)]
    assert client.table("shop", "two").schema == [["sku", "string"], ["n", "long"]]
    assert [database.name for database in client.databases()] == ["sample_datasets", "shop", "web"]


def test_saved_queries(client):
    client.create_schedule("daily", {"database": "web", "query": "SELECT 7", "cron": "@daily"})
    (run,) = client.run_schedule("daily", 86400, 1)
    assert list(finished(client.job(run.job_id)).result()) == [[7]]


def test_a_malformed_key_is_refused(td):
    with tdclient.Client("nonsense", endpoint=f"{td.url}/") as client:
        assert client.server_status() == "ok"
        with pytest.raises(tdclient.errors.AuthError):
            client.databases()


def test_sql_cannot_read_the_machines_files(td, client, tmp_path):
    (tmp_path / "mine.csv").write_text("a\n1\n")
    job = finished(client.query("web", f"SELECT * FROM read_csv('{tmp_path}/mine.csv')"))
    assert "disabled" in job.debug["stderr"]


def epoch(text):
    return int(datetime.fromisoformat(text).replace(tzinfo=UTC).timestamp())


NOW = epoch("2018-08-14 01:23:45")


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("TD_TIME_PARSE('1970-01-02')", 86400),
        ("TD_TIME_PARSE('1970-01-02 09:00:00', 'JST')", 86400),
        ("TD_TIME_PARSE('1970-01-02 09:00:00 +0900')", 86400),
        ("TD_TIME_PARSE('1970-01-02T09:00:00+09:00', 'PST')", 86400),
        ("TD_TIME_ADD(TD_SCHEDULED_TIME(), '-1d2h')", NOW - 93600),
        ("TD_TIME_FORMAT(0, 'yyyy-MM-dd''T''HH:mm:ss Z', 'JST')", "1970-01-01T09:00:00 +0900"),
        ("TD_TIME_FORMAT(0, 'yyyy/M/d Z', '-03:30')", "1969/12/31 -0330"),
        ("TD_TIME_STRING(TD_SCHEDULED_TIME(), 'M!')", "2018-08"),
        ("TD_TIME_STRING(TD_SCHEDULED_TIME(), 'd', 'JST')", "2018-08-14 00:00:00+0900"),
        ("TD_DATE_TRUNC('day', TD_SCHEDULED_TIME(), 'PDT')", epoch("2018-08-13 07:00")),
    ],
)
def test_time_functions(query, expression, expected):
    assert query(f"SELECT {expression}", scheduled_time=NOW, return_rows=True).run() == [[expected]]


@pytest.mark.parametrize(
    ("condition", "start", "end"),
    [
        (
            "TD_TIME_RANGE(t, '2018-01-01', '2018-01-02', 'JST')",
            "2017-12-31 15:00",
            "2018-01-01 15:00",
        ),
        ("td_time_range(t, NULL, TD_SCHEDULED_TIME())", "1970-01-01", "2018-08-14 01:23:45"),
        ("TD_INTERVAL(t, '-7d')", "2018-08-07", "2018-08-14"),
        ("TD_INTERVAL(t, '1d')", "2018-08-14", "2018-08-15"),
        ("TD_INTERVAL(t, '-1w')", "2018-08-06", "2018-08-13"),
        ("TD_INTERVAL(t, '-1M/-2M')", "2018-05-01", "2018-06-01"),
        ("TD_INTERVAL(t, '-1h/now')", "2018-08-14 00:00", "2018-08-14 01:23:45"),
        ("TD_INTERVAL(t, '-7d/2015-12-25')", "2015-12-18", "2015-12-25"),
        ("TD_INTERVAL(t, '-1d', 'JST')", "2018-08-12 15:00", "2018-08-13 15:00"),
    ],
)
def test_time_windows_are_half_open(query, condition, start, end):
    edges = [epoch(start) - 1, epoch(start), epoch(end) - 1, epoch(end)]
    sql = f"SELECT t FROM UNNEST(ARRAY{edges}) AS x(t) WHERE {condition} ORDER BY t"
    assert query(sql, scheduled_time=NOW, return_rows=True).run() == [[t] for t in edges[1:3]]


@pytest.mark.servers
def test_the_command(monkeypatch):
    command = [BIN / "ferry", "td-server", "--port", "0", "--database", "shop"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            url = server.stdout.readline().split()[-1]
            connection = server.stdout.readline().partition("=")[2].strip("'\n")
            monkeypatch.setenv("AIRFLOW_CONN_TREASURE_DATA_DEFAULT", connection)
            assert TreasureDataHook().get_first("SELECT 1") == (1,)

            headers = {"Authorization": f"TD1 {json.loads(connection)['password']}"}
            with httpx.Client(base_url=url, headers=headers, trust_env=False) as http:
                http.post("/ferry/faults", json={"path": "/user", "status": 429})
                assert [http.get("/v3/user/show").status_code for _ in range(2)] == [429, 200]

            same_port = [BIN / "ferry", "td-server", "--port", url.rpartition(":")[2]]
            second = subprocess.run(same_port, capture_output=True, text=True)
            assert "Choose another --port" in second.stderr
        finally:
            server.terminate()
    assert server.returncode == 0


def test_every_seeded_row_gets_a_time(td):
    td.seed("web.mixed", [{"time": 5}, {"n": 1}])
    assert td.query("SELECT min(time), count(time) FROM web.mixed") == [(5, 2)]
