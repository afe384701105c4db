"""Rows into Treasure Data: exactly, all or nothing, and once."""

import math
import sqlite3
from contextlib import closing
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import pyarrow as pa
import pytest
from airflow.sdk.exceptions import AirflowTaskTimeout

from airflow_ferry.core.errors import ConfigError, FerryError
from airflow_ferry.core.mover import Source
from airflow_ferry.core.treasure_data import bulk_import, upload
from airflow_ferry.core.treasure_data.catalog import Table
from airflow_ferry.core.treasure_data.client import Client
from airflow_ferry.core.treasure_data.errors import JobFailed, TreasureDataError
from airflow_ferry.core.values.misfit import Misfit
from airflow_ferry.hooks.treasure_data import TreasureDataHook
from airflow_ferry.operators.mover import DataMoverOperator
from airflow_ferry.operators.treasure_data import TreasureDataLoadOperator
from tests.support.context import task_context
from tests.support.programs import wait_until
from tests.treasure_data.driver import Killed, Task, die_after, fire

LOGICAL_TIME = 1767225600
ROWS = [{"path": "/a", "ms": 1}, {"path": "/b", "ms": 2}]
BEFORE = [10, 20, 30]
AFTER = {"append": [1, 2, *BEFORE], "replace": [1, 2]}
both_strategies = pytest.mark.parametrize("strategy", AFTER)


def load(rows=ROWS, strategy="append", **arguments):
    if "source_uri" not in arguments:
        arguments.setdefault("source", rows if isinstance(rows, pa.Table) else [rows])
    arguments.setdefault("destination_table", "web.visits")
    return Task(TreasureDataLoadOperator, strategy=strategy, **arguments)


def stored(td):
    return [ms for (ms,) in td.query("SELECT ms FROM web.visits ORDER BY ms")]


def is_tidy(td):
    return td.bulk_imports == [] and td.warehouse.tables("web") == ["visits"]


@both_strategies
def test_defers_while_td_works_and_shows_nothing_before_the_end(td, strategy):
    td.hold("perform")
    td.hold("commit")
    task = load(strategy=strategy)
    performing = task.defer()
    assert task.xcom["job_url"].endswith(td.jobs[0].id)
    td.release("perform")
    committing = task.defer(fire(performing))
    assert (performing.wait.kind, committing.wait.kind, stored(td)) == ("job", "import", BEFORE)
    td.release()
    assert task.run(fire(committing))["rows_written"] == 2
    assert stored(td) == AFTER[strategy]
    assert is_tidy(td)


def test_the_schema_is_explicit_and_values_are_exact(td):
    columns = {
        "n": ("long", [-(2**63), None], -(2**63)),
        "x": ("double", [math.inf, None], math.inf),
        "zip": ("string", ["007", None], "007"),
        "flag": ("string", [True, None], "true"),
        "price": ("string", [Decimal("12345678901234567890.10"), None], "12345678901234567890.10"),
        "day": ("string", [date(1900, 1, 2), None], "1900-01-02"),
        "at": ("string", [datetime(2026, 1, 2, 3, 4, 5, 6), None], "2026-01-02 03:04:05.000006"),
        "tags": ("array<string>", [["é"], None], ["é"]),
        "polars": ("array<string>", pa.array([["é"], None], pa.large_list(pa.large_utf8())), ["é"]),
        "sparse": ("long", pa.nulls(2, pa.int16()), None),
    }
    table = pa.table({name: values for name, (_, values, _) in columns.items()})
    load(table, destination_table="web.fresh").run()
    assert td.warehouse.schema("web", "fresh") == [[n, kind] for n, (kind, _, _) in columns.items()]
    assert td.query("FROM web.fresh") == [
        (LOGICAL_TIME, *(value for _, _, value in columns.values())),
        (LOGICAL_TIME, *[None] * len(columns)),
    ]


@pytest.mark.parametrize(
    ("row", "arguments"),
    [
        ({"time": 86400}, {}),
        ({"time": "86400"}, {}),
        ({"time": datetime(1970, 1, 2, tzinfo=UTC)}, {}),
        ({"at": datetime(1970, 1, 2, 0, 0, 0, 999999)}, {"time_column": "at"}),
        ({"at": "1970-01-02T09:00:00+09:00"}, {"time_column": "at"}),
        ({"At": date(1970, 1, 2)}, {"time_column": "At", "rename_columns": {"At": "at"}}),
        ({"n": 1}, {"scheduled_time": "1970-01-02"}),
    ],
)
def test_where_time_comes_from(td, row, arguments):
    load([row], "replace", **arguments).run()
    assert td.query("SELECT time FROM web.visits") == [(86400,)]


@pytest.mark.parametrize(
    "time", [None, -1, 1767225600000, 1.5, "noon", datetime(2026, 1, 1, 0, 0, 0, 5)]
)
def test_a_time_that_td_cannot_hold_is_refused_and_can_be_renamed(td, time):
    with pytest.raises(Misfit, match=r"column 'time'.*rename_columns"):
        load([{"time": time, "ms": 1}]).run()
    assert stored(td) == BEFORE
    load([{"time": time, "ms": 1}], rename_columns={"time": "source_time"}).run()
    assert stored(td) == [1, *BEFORE]


def test_names_that_td_would_change_are_refused(td):
    with pytest.raises(ConfigError, match='"Full Name": "full_name", "v": "_v", "1st": "_1st"'):
        load([{"Full Name": "a", "v": 1, "1st": 2}]).run()
    assert is_tidy(td)


def test_an_append_fits_the_columns_that_are_there(td):
    with pytest.raises(Misfit, match=r"'1\.5'.*is a long"):
        load([{"ms": 1.5}]).run()
    with pytest.raises(ConfigError, match="no column 'extra'"):
        load([{"extra": 1}], schema_contract="freeze").run()
    load([{"ms": 1.0, "path": 404, "extra": 0.5}]).run()
    assert td.query("SELECT ms, path, extra FROM web.visits WHERE ms = 1") == [(1, "404", 0.5)]


@both_strategies
def test_no_rows(td, strategy):
    load([], strategy).run()
    assert stored(td) == (BEFORE if strategy == "append" else [])
    assert td.jobs == []
    assert is_tidy(td)


def test_many_parts_from_several_threads(td, monkeypatch):
    monkeypatch.setattr(upload, "PART_BYTES", 1)
    td.inject("/upload_part", drop="reply", times=2)
    td.hold("perform")
    batches = [[{"ms": n * 1000 + i} for i in range(1000)] for n in range(5)]
    task = load(source=batches, strategy="replace", destination_parallelism=2)
    trigger = task.defer()
    assert len(td.bulk_imports[0].parts) > 1
    td.release()
    task.run(fire(trigger))
    assert stored(td) == list(range(5000))


@both_strategies
def test_rejected_records_fail_the_load(td, strategy):
    td.reject_records(lambda record: record["ms"] == 2)
    task = load(strategy=strategy)
    with pytest.raises(TreasureDataError, match=r"1 of 2 rows.*rejected 1 records.*'/b'"):
        task.run()
    assert stored(td) == BEFORE
    assert is_tidy(td)
    td.reject_records(lambda record: False)
    task.retry().run()
    assert stored(td) == AFTER[strategy]


@both_strategies
def test_a_source_that_fails_changes_nothing(td, strategy):
    def batches():
        yield ROWS
        raise OSError("lost")

    with pytest.raises(OSError, match="lost"):
        load(source=batches(), strategy=strategy).run()
    with pytest.raises(OSError, match="lost"):
        load(source=batches(), strategy=strategy, destination_table="web.fresh").run()
    assert stored(td) == BEFORE
    assert is_tidy(td)


def test_a_skipped_batch_never_ends_in_a_replace(td):
    class Flaky(Source):
        def initialize(self):
            self.steps = iter([lambda: ROWS, lambda: 1 / 0, list])

        def get_data(self):
            return next(self.steps)()

    with pytest.raises(FerryError, match="skipped"):
        load(source=Flaky(), strategy="replace", source_error_handler=lambda error: True).run()
    assert stored(td) == BEFORE


STEPS = ["import/create", "upload_part", "freeze", "perform", "/commit", "import/delete"]


@pytest.mark.parametrize(
    ("strategy", "step"),
    [*(("append", step) for step in STEPS), *(("replace", step) for step in [*STEPS, "/rename"])],
)
def test_a_death_after_any_step_loads_once(td, monkeypatch, strategy, step):
    task = load(strategy=strategy)
    die_after(monkeypatch, step)
    with pytest.raises(Killed):
        task.run()
    task.retry().run()
    assert stored(td) == AFTER[strategy]
    assert len(td.jobs) == 1
    assert is_tidy(td)


@both_strategies
def test_every_request_delivered_twice(td, strategy):
    td.inject("/v3/", twice=True, times=1000)
    load(strategy=strategy).run()
    assert stored(td) == AFTER[strategy]
    assert len(td.jobs) == 1


def test_a_retry_after_success_adds_nothing_and_a_clear_appends_again(td):
    task = load()
    task.run()
    task.retry().run()
    assert stored(td) == [1, 2, *BEFORE]
    task.clear().run()
    assert stored(td) == [1, 1, 2, 2, *BEFORE]


@pytest.mark.parametrize(("held", "expected"), [("perform", [5]), ("commit", [1, 2])])
def test_a_clear_starts_over_unless_the_commit_has_begun(td, held, expected):
    td.hold(held)
    task = load()
    trigger = task.defer()
    if held == "commit" and trigger.wait.kind == "job":
        task.defer(fire(trigger))
    trigger = task.clear(source=[[{"ms": 5}]]).defer()
    td.release()
    task.run(fire(trigger))
    assert stored(td) == [*expected, *BEFORE]
    assert is_tidy(td)


def test_a_failed_or_timed_out_perform_is_followed_by_a_new_upload(td):
    td.fail("perform", "No capacity", times=1)
    task = load()
    with pytest.raises(JobFailed, match="No capacity"):
        task.run()
    td.hold()
    task.arguments["execution_timeout"] = timedelta(seconds=1)
    with pytest.raises(AirflowTaskTimeout):
        task.retry().run()
    td.release()
    task.arguments["execution_timeout"] = None
    task.retry().run()
    assert [job.status for job in td.jobs] == ["error", "killed", "success"]
    assert stored(td) == AFTER["append"]


def test_an_append_to_a_table_that_appears_meanwhile_keeps_both(td):
    td.hold()
    task = load(destination_table="web.fresh")
    trigger = task.defer()
    td.seed("web.fresh", [{"ms": 7}])
    td.release()
    task.run(fire(trigger))
    assert td.query("SELECT ms FROM web.fresh ORDER BY ms") == [(1,), (2,), (7,)]
    assert td.warehouse.tables("web") == ["fresh", "visits"]


def test_a_later_load_deletes_only_old_sessions_of_ferrys(td):
    names = [f"ferry_20200101_{'a' * 32}", bulk_import.session_name("b" * 32), "theirs"]
    with closing(TreasureDataHook().api()) as client:
        for name in names:
            bulk_import.Session(client, name).create(Table("web", "visits"))
    load().run()
    assert [session.name for session in td.bulk_imports] == names[1:]


def test_the_proof_of_a_commit_goes_after_90_days_and_its_retry_is_refused(td, monkeypatch):
    tasks = {}
    for days in (80, 100):
        with monkeypatch.context() as then:
            day = f"{datetime.now(UTC) - timedelta(days):%Y%m%d}"
            then.setattr(bulk_import, "_day", lambda _, day=day: day)
            tasks[days] = load([{"ms": days}])
            die_after(then, "/commit")
            with pytest.raises(Killed):
                tasks[days].run()
    wait_until(lambda: {session.status for session in td.bulk_imports} == {"committed"})
    load().run()
    assert len(td.bulk_imports) == 1
    tasks[80].retry().run()
    with pytest.raises(TreasureDataError, match="not known whether"):
        tasks[100].retry().run()
    assert stored(td) == [*AFTER["append"], 80, 100]


def test_a_staging_table_that_was_cleared_away_does_not_pass_for_renamed(td, connect):
    connect(retry_seconds=0.01)
    td.hold()
    task = load(strategy="replace")
    trigger = task.defer()
    td.warehouse.created_at["web", td.bulk_imports[0].table] -= 8 * 24 * 3600
    td.release()
    outage = td.inject("/table/rename", status=503, times=10**6)
    with pytest.raises(TreasureDataError, match="503"):
        task.run(fire(trigger))
    outage.times = 0
    load([{"ms": 5}]).run()
    with pytest.raises(TreasureDataError, match="not known whether"):
        task.retry().run()
    task.clear().run()
    assert stored(td) == AFTER["replace"]


@pytest.mark.parametrize("how", ["misfit", "rejected", "job"])
def test_no_value_is_kept_in_task_state_or_in_a_trigger(td, how):
    td.reject_records(lambda record: how == "rejected")
    if how == "job":
        td.fail("perform", "Cannot read ann@example.com")
    task = load([{"ms" if how == "misfit" else "path": "ann@example.com"}])
    with pytest.raises(FerryError, match=r"ann@example\.com"):
        task.run()
    waits = [(trigger.serialize(), fire(trigger)) for trigger in task.triggers[:1]]
    assert "ann@" not in repr([task.context["task_state_store"], task.xcom, waits])


def test_opens_a_stored_load_of_format_1(td):
    task, attempt_id = load(), "3f2b8c1e-0000-4000-8000-000000000001"
    progress = {"n": 0, "session": "ferry_x", "target": "web.visits", "stage": None, "rows": 9}
    progress |= {"try_number": 1, "max_tries": 0, "phase": "committed", "new_columns": {}}
    stats = {"rows_read": 9, "rows_written": 9, "source_errors": 0, "destination_errors": 0}
    stats |= {"duration": 3.0, "rows_per_second": 3.0}
    notes = {"load": {**progress, "stats": stats}}
    task.context["task_state_store"].update(
        ferry_attempt={"version": 1, "id": attempt_id, "max_tries": 0, "done": False},
        ferry_treasure_data={"version": 1, "attempt_id": attempt_id, "job": None, "notes": notes},
    )
    assert task.retry().run() == stats
    assert stored(td) == BEFORE


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ({"strategy": None}, "'append', 'replace' or"),
        ({"strategy": "merge"}, "'append', 'replace' or"),
        ({"incremental_key": "ms"}, "no watermark"),
        ({"time_column": "sm"}, "time_column names the column 'sm'"),
        ({"destination_table": "nope.visits"}, "404"),
    ],
)
def test_mistakes_are_named(td, arguments, complaint):
    with pytest.raises(FerryError, match=complaint):
        load(**arguments).run()
    assert is_tidy(td)


def move_result(job_id, path):
    DataMoverOperator(
        task_id="out",
        source_conn_id="treasure_data_default",
        job_id=job_id,
        destination_uri=f"sqlite:///{path}",
        destination_table="answer",
        strategy="replace",
    ).execute(task_context())


def test_from_sqlite_and_back(td, query, tmp_path):
    with closing(sqlite3.connect(tmp_path / "shop.db")) as shop:
        shop.executescript(
            "CREATE TABLE orders (n INTEGER); INSERT INTO orders VALUES (1), (2), (3)"
        )
        window = {"incremental_key": "n", "interval_start": 2}
        names = {"table": "orders", "database": "web", "destination_table": None}
        load(source_uri=f"sqlite:///{tmp_path}/shop.db", **names, **window).run()

        move_result(query("SELECT n FROM orders WHERE n < 0").run(), tmp_path / "shop.db")
        assert shop.execute("SELECT n FROM answer").fetchall() == []
        job_id = query("SELECT n FROM orders ORDER BY n").run()
        move_result(job_id, tmp_path / "shop.db")
        assert shop.execute("SELECT n FROM answer").fetchall() == [(2,), (3,)]

        td.answer("short", {"n": "bigint"}, [[9]] * 500)
        short = query("short").run()
        object.__setattr__(td.jobs[-1].result, "rows", 501)
        with pytest.raises(TreasureDataError, match="501 rows"):
            move_result(short, tmp_path / "shop.db")
        assert shop.execute("SELECT n FROM answer").fetchall() == [(2,), (3,)]


def test_a_source_that_cannot_be_read_again_does_not_pass_for_empty(td):
    td.hold()
    task = load(source=iter([[{"other": 1}]]))
    trigger = task.defer()
    td.seed("web.visits", [{"other": "theirs"}])
    td.release()
    with pytest.raises(TreasureDataError, match="no rows when it was read again"):
        task.run(fire(trigger))
    task.arguments["source"] = iter([[{"other": 1}]])
    task.retry().run()
    assert td.query("SELECT min(other) FROM web.visits") == [("1",)]


@pytest.mark.parametrize(("theirs", "both"), [(7, [1, 7]), ("seven", ["1", "seven"])])
def test_an_append_leaves_a_column_that_appears_meanwhile_as_it_is(td, theirs, both):
    td.hold()
    task = load([{"code": 1}])
    trigger = task.defer()
    td.seed("web.visits", [{"code": theirs}])
    td.release()
    task.run(fire(trigger))
    assert [row[0] for row in td.query("SELECT code FROM web.visits ORDER BY 1 LIMIT 2")] == both
    assert is_tidy(td)


def test_an_append_never_drops_a_column_that_another_load_has_just_added(td, monkeypatch):
    real = Client.call

    def call(self, request):
        if "-schema" in request.path:
            td.seed("web.visits", [{"theirs": "kept"}])
        return real(self, request)

    monkeypatch.setattr(Client, "call", call)
    load([{"ours": 1}]).run()
    assert td.query("SELECT max(theirs), max(ours) FROM web.visits") == [("kept", 1)]


def test_a_bulk_import_in_an_unknown_state_fails_and_does_not_spin(td):
    td.hold()
    task = load()
    trigger = task.defer()
    td.bulk_imports[0].state = "failed"
    td.release()
    with pytest.raises(TreasureDataError, match="'failed'"):
        task.leg(fire(trigger))
    task.retry().run()
    assert stored(td) == AFTER["append"]


def test_a_cleared_replace_loads_the_source_as_it_is_now(td):
    td.inject("/table/rename", status=403)
    task = load(strategy="replace")
    with pytest.raises(TreasureDataError, match="403"):
        task.run()
    task.clear(source=[[{"ms": 5}]]).run()
    assert stored(td) == [5]
    assert is_tidy(td)


@pytest.mark.parametrize("day", [20260301, "20260301"])
def test_a_time_column_that_may_be_a_date_or_epoch_seconds_is_refused(td, day):
    with pytest.raises(Misfit, match=r"'20260301'.*YYYYMMDD"):
        load([{"day": day}], time_column="day").run()


def test_a_key_first_seen_in_a_late_batch_is_loaded(td):
    load(source=[[{"ms": 1}], [{"ms": 2, "late": "here"}]], strategy="replace").run()
    assert td.query("SELECT ms, late FROM web.visits ORDER BY ms") == [(1, None), (2, "here")]
