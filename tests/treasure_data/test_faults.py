import asyncio
import gzip
import logging
import threading
import time
from contextlib import closing
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, HTTPServer
from itertools import pairwise

import msgpack
import pytest

from airflow_ferry.core.treasure_data import poller
from airflow_ferry.core.treasure_data.errors import (
    Refused,
    TreasureDataError,
    Unavailable,
    error_for,
)
from airflow_ferry.core.treasure_data.waits import Wait
from airflow_ferry.hooks.treasure_data import TreasureDataHook
from airflow_ferry.triggers.treasure_data import TreasureDataJobTrigger
from tests.treasure_data.driver import fire, first_event

MANY = "SELECT n, md5(CAST(n AS varchar)) FROM UNNEST(sequence(1, 20000)) AS t(n)"


def times_of(td, path):
    return [request.at for request in td.requests if path in request.path]


@pytest.mark.parametrize("fault", [{"status": 500}, {"status": 503}, {"drop": "request"}])
def test_passing_faults_are_waited_out_at_every_step(td, query, fault):
    paths = ("/job/issue", "/job/show", "/job/status", "/job/result")
    injected = [td.inject(path, times=3, **fault) for path in paths]
    td.hold()
    task = query(return_rows=True)
    trigger = task.defer()
    td.release()
    assert task.run(fire(trigger)) == [[3]]
    assert [fault.times for fault in injected] == [0] * 4
    assert len(td.jobs) == 1


def test_a_worker_keeps_retry_after(td, query):
    td.inject("/job/issue", status=429, retry_after=1)
    query().run()
    first, second = times_of(td, "/job/issue")
    assert second >= first + 1


def test_retry_after_as_a_date_and_a_body_that_is_not_json():
    error = error_for("x", 429, {"Retry-After": formatdate(time.time() + 900)}, b"<b>Slow</b>", [])
    assert isinstance(error, Unavailable)
    assert error.retry_after == pytest.approx(900, abs=100)
    assert "<b>Slow</b>" in str(error)


def test_faults_are_not_waited_out_for_ever(td, query, connect):
    job_id = query().run()
    connect(retry_seconds=0.2)
    td.inject("/v3/job", status=503, times=10**6)
    with pytest.raises(TreasureDataError, match=r"503.*Out of time"):
        query().run()
    trigger = TreasureDataJobTrigger(job_id=job_id, deadline=time.time() + 0.2)
    assert fire(trigger)["status"] == "timeout"


@pytest.mark.parametrize(
    ("status", "remedy"), [(401, "API key"), (403, "permission"), (404, "Check the name or id")]
)
def test_refusals_fail_at_once_and_say_what_to_fix(td, query, status, remedy):
    td.inject("/v3/job", status=status, times=100)
    with pytest.raises(Refused, match=remedy):
        query().run()
    assert remedy in fire(TreasureDataJobTrigger(job_id=1))["message"]
    assert len(td.requests) == 2


@pytest.mark.parametrize(("age", "pause"), [(0, 1), (100, 5), (100_000, 300)])
def test_the_pause_follows_the_jobs_age(monkeypatch, age, pause):
    monkeypatch.setattr(time, "time", lambda: 1469521773 + age)
    for created in ("2016-07-26 08:29:33 UTC", "2016-07-26 03:29:33 -0500"):
        reply = {"status": "booting", "created_at": created}
        assert Wait("job", "1").pause(reply, since=time.time(), longest=300) == pause


def watch_together(job_id, count):
    async def watch():
        triggers = [TreasureDataJobTrigger(job_id=job_id) for _ in range(count)]
        return await asyncio.gather(*map(first_event, triggers))

    assert {event["status"] for event in asyncio.run(watch())} == {"ready"}
    assert poller._lines == {}


def test_triggers_share_one_budget(td, query, connect):
    connect(requests_per_second=10)
    job_id = query(deferrable=False).run()
    started = time.time()
    watch_together(job_id, 5)
    assert times_of(td, "/job/status")[-1] >= started + 0.35


def test_one_429_slows_them_all(td, query, monkeypatch):
    job_id = query(deferrable=False).run()
    before = len(times_of(td, "/job/status"))
    monkeypatch.setattr(poller, "_MOST_CONNECTIONS", 1)  # So that none is already on its way.
    td.inject("/job/status", status=429, retry_after=1)
    watch_together(job_id, 5)
    times = times_of(td, "/job/status")[before:]
    assert len(times) == 6
    assert next(later - earlier for earlier, later in pairwise(times)) >= 1


@pytest.mark.parametrize("hide_length", [False, True])
@pytest.mark.parametrize("ranges", [True, False])
def test_a_cut_download_is_resumed(td, query, hide_length, ranges):
    td.quirks.ranges = ranges
    job_id = query(MANY).run()
    td.inject("/job/result", cut_after=50_000, hide_length=hide_length, times=3)
    assert [row[0] for row in TreasureDataHook().result_rows(job_id)] == list(range(1, 20001))
    asked = [request.headers.get("Range") for request in td.requests if "/result" in request.path]
    assert asked[:2] == [None, "bytes=50000-"]


@pytest.mark.parametrize("cut_after", [5, 50_000, -4])
def test_a_cut_that_no_size_reveals_is_still_an_error(td, query, cut_after):
    td.quirks.result_sizes = False
    job_id = query(MANY).run()
    size = td.jobs[0].result.path.stat().st_size
    td.inject("/job/result", cut_after=cut_after % size, hide_length=True)
    with pytest.raises(TreasureDataError, match="damaged"):
        list(TreasureDataHook().result_rows(job_id))


def test_an_empty_answer_of_unknown_size_is_asked_for_again(td, query):
    td.quirks.result_sizes = False
    td.inject("/job/result", cut_after=0, hide_length=True)
    assert query(return_rows=True).run() == [[3]]


def test_a_whole_file_with_too_few_rows_is_an_error(td, query):
    job_id = query(MANY).run()
    td.jobs[0].result.path.write_bytes(gzip.compress(msgpack.packb([1, "a"])))
    with pytest.raises(TreasureDataError, match="20,000 rows, but its result held 1"):
        list(TreasureDataHook().result_rows(job_id))


def test_a_redirect_is_followed_without_the_key(td, query):
    job_id = query().run()
    keys = []

    class Storage(BaseHTTPRequestHandler):
        def do_GET(self):
            keys.append(self.headers["Authorization"])
            self.send_response(200)
            self.end_headers()
            self.wfile.write(td.jobs[0].result.path.read_bytes())

    with HTTPServer(("127.0.0.1", 0), Storage) as storage:
        threading.Thread(target=storage.handle_request, daemon=True).start()
        td.inject("/job/result", status=302, location=f"http://127.0.0.1:{storage.server_port}/x")
        assert list(TreasureDataHook().result_rows(job_id)) == [[3]]
    assert keys == [None]


def test_an_unfinished_job_has_no_rows_to_read(td, query):
    td.hold()
    with pytest.raises(TreasureDataError, match="TreasureDataJobSensor"):
        list(TreasureDataHook().result_rows(query(wait_for_completion=False).run()))


def test_no_secret_is_logged_at_debug_even_without_airflows_masking(td, query):
    lines = []
    handler = logging.Handler()
    handler.emit = lambda record: lines.append(record.getMessage())
    loggers = [logging.getLogger(name) for name in ("tdclient", "urllib3", "airflow_ferry")]
    for logger in loggers:
        logger.addHandler(handler)
        logger.setLevel(logging.DEBUG)
    url = "mysql://u:hunter22@db/shop/t"
    try:
        td.inject("/job/issue", drop="reply")
        query(result_url=url).run()
        with closing(TreasureDataHook().get_client()) as client:
            client.query("web", "SELECT 1", result_url=url)
    finally:
        for logger in loggers:
            logger.removeHandler(handler)
            logger.setLevel(logging.NOTSET)
    assert any("/v3/job/issue" in line for line in lines)
    assert not [line for line in lines if td.api_key[2:] in line or "hunter22" in line]
