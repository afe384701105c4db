import json
import random
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest

from airflow_ferry.core.errors import ConfigError
from tests.tables.conftest import SYSTEMS

DAY = "2024-03-01"
IDS = "SELECT id FROM t ORDER BY id"
TIME_TYPES = {"mariadb": "datetime(6)"}
ZONED_TYPES = {"mariadb": "timestamp(6) NULL", "sqlite": "TIMESTAMPTZ"}


def ids(db):
    return [id_ for (id_,) in db.run(IDS)]


def add(db, id_, at, v="x"):
    db.run(f"INSERT INTO t VALUES ({id_}, {f'{at!r}' if at else 'NULL'}, '{v}')")


@pytest.fixture
def source(system, new_database):
    db = new_database(system)
    db.run(f"CREATE TABLE t (id int PRIMARY KEY, ts {TIME_TYPES.get(system, 'timestamp')}, v text)")
    return db


@pytest.fixture
def sync(source, db, load):
    """Runs an incremental load, and returns how many rows it read."""

    def sync(strategy="merge", **options):
        return load(source, db, strategy=strategy, incremental_key="ts", **options).rows_read

    return sync


@pytest.mark.parametrize("strategy", ["merge", "append"])
@pytest.mark.parametrize("is_zoned", [False, True])
@pytest.mark.parametrize("source_system", SYSTEMS)
def test_ties_fractions_and_late_commits(source_system, new_database, db, load, strategy, is_zoned):
    source = new_database(source_system)
    types, default = (ZONED_TYPES, "timestamptz") if is_zoned else (TIME_TYPES, "timestamp")
    source.run(
        f"CREATE TABLE t (id int PRIMARY KEY, ts {types.get(source_system, default)}, v text)"
    )
    zone = "+00:00" if is_zoned and source_system != "mariadb" else ""
    add(source, 0, f"{DAY} 08:00:00{zone}")
    add(source, 1, f"{DAY} 10:00:00.600{zone}")
    load(source, db, strategy=strategy, incremental_key="ts")
    for id_, at in {2: "10:00:00.600", 3: "10:00:00.800", 4: "09:59:59"}.items():
        add(source, id_, f"{DAY}T{at}{zone}")
    assert load(source, db, strategy=strategy, incremental_key="ts").rows_read == 4
    assert ids(db) == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("strategy", ["merge", "append", "delete+insert"])
def test_rows_with_no_key_and_rows_from_the_future_hide_nothing(source, db, sync, strategy):
    add(source, 1, f"{DAY} 10:00:00")
    add(source, 2, "2999-01-01 00:00:00")
    sync(strategy)
    add(source, 3, None)
    add(source, 4, f"{DAY} 11:00:00")
    for _ in range(2):
        sync(strategy)
        assert ids(db) == [1, 2, 3, 4]


@pytest.fixture
def synced(source, sync):
    add(source, 1, f"{DAY} 01:00:00")
    add(source, 2, f"{DAY} 10:00:00")
    assert [sync(), sync()] == [2, 1]


@pytest.mark.usefixtures("synced")
class TestTheWatermark:
    @pytest.mark.parametrize(
        "change",
        [
            "DROP TABLE t",
            "DELETE FROM t",
            "CREATE TABLE u AS SELECT * FROM t WHERE id = 1; DROP TABLE t;"
            " ALTER TABLE u RENAME TO t",
        ],
    )
    def test_starts_over_when_the_table_is_gone_or_replaced(self, db, sync, change):
        db.run(change)
        assert [sync(), sync()] == [2, 1]
        assert ids(db) == [1, 2]

    def test_starts_over_after_a_replace(self, source, db, load, sync):
        load(source, db, sql="SELECT * FROM t WHERE id = 2", strategy="replace")
        assert sync() == 2

    def test_starts_over_for_a_new_column(self, source, db, sync):
        source.run("ALTER TABLE t ADD extra int DEFAULT 7")
        assert [sync(), sync()] == [2, 1]
        assert db.run("SELECT extra FROM t") == [(7,), (7,)]

    def test_starts_over_for_a_renamed_or_dropped_column(self, db, sync):
        assert sync(rename_columns={"v": "w"}) == 2
        db.run("ALTER TABLE t DROP COLUMN w")
        assert sync(rename_columns={"v": "w"}) == 2

    def test_starts_over_for_every_source_when_the_table_is_emptied(self, db, sync):
        other = {"sql": "SELECT id + 10 AS id, ts, v FROM t", "primary_key": "id"}
        sync(**other)
        db.run("DELETE FROM t")
        assert [sync(), sync(**other), sync()] == [2, 2, 1]

    def test_starts_over_when_the_source_is_rebuilt(self, source, db, sync):
        source.run("DELETE FROM t")
        add(source, 3, "2020-01-01 00:00:00")
        assert (sync(), ids(db)) == (1, [1, 2, 3])

    def test_belongs_to_one_query_key_and_table(self, source, db, load, sync):
        assert sync(sql="SELECT * FROM t", primary_key="id") == 2
        assert sync(destination_table="other") == 2
        assert load(source, db, strategy="merge", incremental_key="id").rows_read == 2
        assert sync() == 1

    def test_full_refresh_drops_deleted_rows_and_sets_a_new_one(self, source, db, sync):
        source.run("DELETE FROM t WHERE id = 2")
        add(source, 3, f"{DAY} 05:00:00")
        assert [sync(full_refresh=True), sync()] == [2, 1]
        assert ids(db) == [1, 3]

    def test_is_left_alone_by_a_backfill(self, source, db, sync):
        add(source, 3, f"{DAY} 15:00:00")
        add(source, 4, f"{DAY} 20:00:00")
        assert sync(interval_start=f"{DAY}T20:00:00Z") == 1
        assert sync() == 3

    def test_does_not_advance_past_a_skipped_batch(self, source, db, sync):
        add(source, 3, f"{DAY} 15:00:00")
        add(source, 4, f"{DAY} 20:00:00")
        sync(
            transform=lambda rows: [{**row, "v": object()} for row in rows],
            destination_error_handler=lambda error: True,
        )
        assert (sync(), ids(db)) == (3, [1, 2, 3, 4])

    def test_advances_past_rows_that_a_transform_holds_back(self, source, sync):
        add(source, 3, f"{DAY} 15:00:00")
        assert [sync(transform=lambda rows: []) for _ in range(2)] == [2, 1]

    def test_lookback_can_be_set(self, sync):
        assert sync(lookback=timedelta(hours=9)) == sync(lookback="9h") == 2
        with pytest.raises(ConfigError, match="give a timedelta"):
            sync(lookback=5)


@pytest.mark.parametrize("strategy", ["merge", "append", "delete+insert"])
def test_eight_backfills_out_of_order_beside_the_live_load(source, db, sync, strategy):
    start = datetime(2024, 3, 1, tzinfo=UTC)
    times = (f"({n}, '{start + timedelta(minutes=20 * n):%F %T}', 'x')" for n in range(30))
    source.run(f"INSERT INTO t VALUES {', '.join(times)}")
    hours = [start + timedelta(hours=n) for n in range(9)]
    runs = [{"interval_start": hours[n], "interval_end": hours[n + 1]} for n in range(8)] + [{}]
    random.Random(4).shuffle(runs)
    with ThreadPoolExecutor(len(runs)) as pool:
        counts = list(pool.map(lambda run: sync(strategy, **run), runs))
    assert sorted(counts) == [3] * 8 + [30]
    assert ids(db) == list(range(30))
    assert sync(strategy) == 4


def test_a_file_with_a_number_key(tmp_path, db, load):
    file = tmp_path / "t.csv"
    for text, read in [("id,v\n9,a\n10,b\n", 2), ("id,v\n9,a\n10,b\n11,c\n", 2)]:
        file.write_text(text)
        stats = load(f"csv://{file}", db, strategy="append", incremental_key="id", primary_key="id")
        assert stats.rows_read == read
    assert ids(db) == [9, 10, 11]


def test_a_key_stored_as_text_needs_its_type_named(source, db, load):
    add(source, 1, None, f"{DAY}T10:00:00Z")
    add(source, 2, None, f"{DAY} 09:00:00-05:00")
    options = {"strategy": "merge", "incremental_key": "v"}
    with pytest.raises(ConfigError, match="column_types"):
        load(source, db, **options)
    options["column_types"] = {"v": "timestamptz"}
    assert [load(source, db, **options).rows_read for _ in range(2)] == [2, 1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"strategy": "replace"}, "replace with incremental_key"),
        ({"strategy": "append"}, "needs a primary key"),
        ({"interval_start": DAY, "interval_end": DAY}, "CronDataIntervalTimetable"),
        ({"interval_start": "None"}, "no data interval"),
        ({"interval_start": DAY, "primary_key": "n"}, "cannot be compared"),
        ({"interval_start": 1, "full_refresh": True}, "full_refresh with an interval"),
    ],
)
def test_requests_that_would_lose_or_double_rows_are_refused(new_database, load, options, message):
    with pytest.raises(ConfigError, match=message):
        load(
            [[{"n": 1}]],
            new_database("sqlite"),
            **{"incremental_key": "n", "strategy": "merge", **options},
        )


def test_state_in_format_1_opens(tmp_path, monkeypatch, new_database, load):
    source, db = new_database("sqlite"), new_database("sqlite")
    for each in (source, db):
        each.run("CREATE TABLE t (id INTEGER PRIMARY KEY); INSERT INTO t VALUES (1), (2)")
    monkeypatch.setattr(
        "airflow_ferry.core.connectors.embedded.EmbeddedDatabase.location",
        property(
            lambda self: "sqlite:/data/shop.db" if self.settings.is_source else "", lambda *_: None
        ),
        raising=False,
    )
    watermark = {"key": "id", "type": "number", "value": "2", "read": ["id"], "loaded": ["id"]}
    watermark |= {"generation": "", "arrived": True}
    db.run(f"""
        CREATE TABLE _ferry_state (id TEXT NOT NULL PRIMARY KEY, table_name TEXT NOT NULL,
            kind TEXT NOT NULL, format_version INTEGER NOT NULL, entry TEXT NOT NULL);
        INSERT INTO _ferry_state VALUES
            ('e3b98a4da31a127d4bde6e43033f66ba3efa48b25ff537f2fc72009c5161854a',
                't', 'watermark', 1, '{json.dumps(watermark)}'),
            ('e3b98a4da31a127d4bde6e43033f66ba49febb38c258a773917c77a0a86304f4',
                't', 'append', 1, '{{"rows": 7, "at": "2026-01-01T00:00:00+00:00"}}')""")
    assert load(source, db, strategy="append", load_id="first").rows_written == 7
    assert load(source, db, strategy="merge", incremental_key="id").rows_read == 1
    db.run("UPDATE _ferry_state SET format_version = 99")
    with pytest.raises(Exception, match="newer Ferry"):
        load(source, db, strategy="merge", incremental_key="id")


def test_a_watermark_keeps_every_digit_of_a_long_key(new_database, load):
    source, db = new_database("duckdb"), new_database("duckdb")
    source.run("CREATE TABLE t (id int PRIMARY KEY, n decimal(38,0))")
    for id_, n in enumerate([10**32 - 9, 10**32 - 8]):
        source.run(f"INSERT INTO t VALUES ({id_}, {n})")
        load(source, db, strategy="merge", incremental_key="n")
    source.run(f"INSERT INTO t VALUES (2, {10**32 - 7}), (3, {10**32 + 1})")
    load(source, db, strategy="merge", incremental_key="n")
    assert ids(db) == [0, 1, 2, 3]
