"""Today's code carries on from what release 0.1.0 stored. `record.py` made the samples.

They are put back unchanged, but for the numbers that a PostgreSQL server hands out and that no
restore can choose: a table's oid, and a capture's oids, transaction ids and place in the log.
"""

import asyncio
import base64
import json
from pathlib import Path
from pkgutil import resolve_name
from urllib.parse import urlencode
from urllib.request import ProxyHandler, Request, build_opener

import pytest

from airflow_ferry.reporting.report import REPORT_KEY, Report
from tests.cluster.support import is_postgres, read_by_itself, staged
from tests.stored import scenes
from tests.stored.scenes import SHOP_ROWS, context_with
from tests.support.programs import wait_until

SAMPLES = Path(__file__).with_name("0.1.0")
NINTH = "INSERT INTO t VALUES (9, 'v9', '2024-01-09 12:00:00')"


def sample(name):
    return json.loads((SAMPLES / f"{name}.json").read_text())


@pytest.fixture
def restore(warehouse, system):
    def restore(name):
        stored = sample(f"{name}-{system}")
        for table, saved in stored["tables"].items():
            warehouse.run(saved["create"])
            for row in saved["rows"]:
                warehouse.run(f"INSERT INTO {table} VALUES ({', '.join(['%s'] * len(row))})", row)
        if is_postgres(warehouse):
            warehouse.run("""UPDATE _ferry_state SET entry = regexp_replace(
                entry, '(?<="generation": ")[0-9]+', concat(to_regclass('t')::oid))""")
        return stored

    return restore


def rows(db):
    return db.run("SELECT id, v FROM t ORDER BY id")


def check_watermark(shop, warehouse, key, **arguments):
    shop.run(f"UPDATE t SET v = 'behind the watermark' WHERE id = 1; {NINTH}")
    assert scenes.load_incrementally(key, **arguments)["rows_read"] == 2
    assert rows(warehouse) == [*SHOP_ROWS, (9, "v9")]


@pytest.mark.parametrize("key", ["id", "at"])
def test_a_load_reads_from_the_watermark(shop, warehouse, restore, key):
    restore(f"watermark-{key}")
    check_watermark(shop, warehouse, key)


def test_a_load_from_mysql_reads_from_the_watermark(mysql_shop, warehouse, restore):
    restore("watermark-of-mysql")
    check_watermark(mysql_shop, warehouse, "id", **scenes.mysql_source(mysql_shop))


@pytest.mark.parametrize("name", ["receipt", "finished"])
def test_a_retry_does_not_repeat_the_append_and_a_clear_does(shop, warehouse, restore, name):
    context = context_with(restore(name)["state"])
    assert scenes.append(context)["rows_written"] == 8
    assert warehouse.run("SELECT count(*) FROM t") == [(8,)]
    context["ti"].max_tries += 1
    scenes.append(context)
    assert warehouse.run("SELECT count(*) FROM t") == [(16,)]


@pytest.mark.parametrize("copied", [0, 1, 2])
def test_the_plan_is_published(shop, warehouse, restore, caplog, copied):
    ranges = restore(f"ranges-{copied}")["xcom"]
    for key_range in ranges[copied:]:
        scenes.copy_range(context_with(), key_range)
    assert scenes.publish(context_with(), ranges)["rows_written"] == 8
    assert (rows(warehouse), staged(warehouse)) == (SHOP_ROWS, [])
    # Ranges without fingerprints cannot be checked against the source.
    assert read_by_itself(caplog) == bool(copied)
    check_watermark(shop, warehouse, "id")


def test_a_row_that_moved_after_its_range_was_staged_is_there_once(shop, warehouse, restore):
    ranges = restore("ranges-1")["xcom"]
    shop.run("UPDATE t SET id = 9 WHERE id = 1")
    scenes.copy_range(context_with(), ranges[1])
    scenes.publish(context_with(), ranges)
    assert rows(warehouse) == rows(shop)


def test_a_new_plan_drops_the_staging_of_the_old(shop, warehouse, restore):
    scenes.plan(context_with(restore("ranges-2")["state"]))
    assert staged(warehouse) == []


def test_the_capture_resumes(shop, warehouse, restore):
    stored = restore("capture")
    slot = stored["slot"]
    shop.run(f"""CREATE PUBLICATION {slot} FOR TABLE t WITH (publish_via_partition_root = true);
        COMMENT ON PUBLICATION {slot} IS '{stored["comment"]}'""")
    shop.run(f"SELECT pg_create_logical_replication_slot('{slot}', 'pgoutput')")
    mark = json.loads(warehouse.run("SELECT entry FROM _ferry_state")[0][0])
    facts, shape = scenes.server_facts(shop, slot)
    mark |= {**facts, "shape": mark["shape"] | shape}
    warehouse.run("UPDATE _ferry_state SET entry = %s", [json.dumps(mark)])

    shop.run(f"DELETE FROM t WHERE id = 1; {NINTH}")
    stats = scenes.capture()
    assert [stats[name] for name in ("slot", "rows_copied", "inserts", "deletes")] == [
        slot,
        0,
        1,
        1,
    ]
    assert rows(warehouse) == rows(shop)


def test_a_retry_does_not_repeat_the_append_to_a_file(tmp_path):
    stored, path = sample("file"), tmp_path / "rows.csv"
    for name, text in stored["files"].items():
        (tmp_path / name).write_text(text)
    scenes.append_to_file(context := context_with(stored["state"]), path)
    assert path.read_text().split() == ['"n"', "1", "2"]
    context["ti"].max_tries += 1
    scenes.append_to_file(context, path)
    assert path.read_text().split() == ['"n"', "1", "2", "1", "2"]


def test_reports_are_read():
    moved = Report.from_json(sample("finished-postgres")["state"][REPORT_KEY])
    assert (moved.rows, moved.strategy, moved.destination["place"]) == (8, "append", "warehouse")
    failed = Report.from_json(sample("failure")["state"][REPORT_KEY])
    assert (failed.kind, failed.try_number, failed.rows) == ("move", 1, None)


def send(td, method, path, params, body):
    headers = {"Authorization": f"TD1 {td.api_key}"}
    data = base64.b64decode(body) if body else urlencode(params).encode()
    request = Request(td.url + path, data, headers, method=method)
    build_opener(ProxyHandler({})).open(request).close()
    if "/perform/" in path:
        wait_until(lambda: all(job.is_finished for job in td.jobs), "the rows to be checked")


async def event_of(classpath, arguments):
    (event,) = [event async for event in resolve_name(classpath)(**arguments).run()]
    return event.payload


@pytest.mark.parametrize("way", ["trigger", "event", "retry"])
@pytest.mark.parametrize(
    ("name", "select", "expected"),
    [
        ("query-job", "SELECT n FROM web.counts", [7]),
        ("append-job", "SELECT ms FROM web.visits", [1, 2, 10]),
        ("append-import", "SELECT ms FROM web.visits", [1, 2, 10]),
        ("replace-job", "SELECT ms FROM web.visits", [1, 2]),
    ],
)
def test_the_work_on_treasure_data_is_adopted(td, name, select, expected, way):
    task, stored = deferred(td, name)
    if way == "retry":
        task.retry().run()
    else:
        task.run(stored["event"] if way == "event" else asyncio.run(event_of(*stored["trigger"])))
    assert sorted(value for (value,) in td.query(select)) == expected
    assert [job.status for job in td.jobs] == ["success"]
    assert td.bulk_imports == []


@pytest.mark.parametrize(("name", "jobs"), [("table-table", 0), ("time-time", 2)])
def test_a_sensor_goes_on_waiting(td, name, jobs):
    task, stored = deferred(td, name)
    wait_until(lambda: all(job.is_finished for job in td.jobs), "the first check")
    td.seed("web.late")
    scenes.seed(td)
    event = asyncio.run(event_of(*stored["trigger"]))
    assert event["status"] == "ready"
    task.run(event)
    assert len(td.jobs) == jobs


def deferred(td, name):
    stored = sample(f"treasure-data-{name}")
    for request in stored["requests"]:
        send(td, *request)
    task = scenes.treasure_data_task(name.partition("-")[0])
    task.context["task_state_store"].update(stored["state"])
    return task, stored
