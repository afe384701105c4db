"""Masks hide a column's values everywhere, also those that were loaded before the mask."""

import hashlib
import hmac
import json
import logging
import traceback
from datetime import date, datetime
from decimal import Decimal
from uuid import UUID

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from airflow.sdk import DAG

from airflow_ferry.core.errors import ConfigError, FerryError
from airflow_ferry.core.tables import remask
from airflow_ferry.core.tables.options import LoadOptions
from tests.support.embedded import DuckDbFile
from tests.support.manual import blocks

KEY = "a key of the test's own"
MOMENT = datetime(2024, 1, 2, 3, 4, 0, 500_000)


def sha(text):
    return hashlib.sha256(text.encode()).hexdigest()


def keyed(text, key=KEY):
    return hmac.new(key.encode(), text.encode(), "sha256").hexdigest()


@pytest.fixture
def shop(new_database):
    source = new_database("sqlite")
    source.run("CREATE TABLE t (id int PRIMARY KEY, email varchar(20), pin int, at int)")
    source.run("INSERT INTO t VALUES (1, 'ann@example.com', 11, 1), (2, NULL, 22, 2)")
    source.run("INSERT INTO t VALUES (3, 'cy@example.com', NULL, 3)")
    return source


@pytest.mark.parametrize(
    ("mask", "cases"),
    [
        ("hash", {"Ann": sha("Ann"), "": sha(""), "é": sha("é")}),
        ("md5", {"Ann": hashlib.md5(b"Ann").hexdigest()}),
        ("hmac", {"Ann": keyed("Ann")}),
        ("redact", {"Ann": "REDACTED"}),
        ("fixed:a:b", {"Ann": "a:b"}),
        ("stars", {"Ann": "***"}),
        ("partial:2", {"abcdefg": "ab***fg", "abcd": "****"}),
        ("first_letter", {"Ann": "A**", "A": "*"}),
        ("email", {"ann@a.org": "a**@a.org", "a@a.org": "*@a.org", "x@y, z@y": "********"}),
        ("phone", {"+1 555-0199": "******99"}),
        ("credit_card", {"4111 1111 1111 1234": "************1234", "1234": "****"}),
        ("ssn", {"000-12-3456": "*****3456", "unknown": "*******"}),
        ("round:1000", {52499: 52000, 52500: 53000, -1: 0}),
        ("range:10", {34: "30-40", 40: "40-50"}),
        ("year_only", {date(1990, 5, 17): 1990}),
        ("month_year", {datetime(1990, 5, 17, 8): "1990-05"}),
    ],
)
def test_each_method(load, tmp_path, mask, cases):
    rows = [{"v": value} for value in [*cases, None]]
    load([rows], f"parquet://{tmp_path}/x.parquet", masks={"v": mask}, mask_key=KEY)
    assert pq.read_table(tmp_path / "x.parquet")["v"].to_pylist() == [*cases.values(), None]


def test_a_value_masks_alike_from_every_source(db, load, tmp_path):
    uuid = "0a1b2c3d-0000-4000-8000-00000000abcd"
    row = {"n": 42, "d": Decimal("1.50"), "day": date(2024, 1, 2), "u": UUID(uuid), "s": "007"}
    masks = dict.fromkeys(row, "sha256")
    wanted = [dict(zip(row, map(sha, ["42", "1.5", "2024-01-02", uuid, "007"]), strict=True))]
    (tmp_path / "in.csv").write_text(f"n,d,day,u,s\n42,1.5,2024-01-02,{uuid},007\n")
    load([[row]], db)
    sources = [db, [[row]], [pa.RecordBatch.from_pylist([row])], f"csv://{tmp_path}/in.csv"]
    for source in sources:
        load(source, f"parquet://{tmp_path}/x.parquet", masks=masks, strategy="replace")
        assert pq.read_table(tmp_path / "x.parquet").to_pylist() == wanted


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("15550199120", [[15550199120], [15550199120.0], [Decimal("15550199120.00")]]),
        (
            "2024-01-02 03:04:00.5",
            [pa.array([MOMENT], pa.timestamp(unit)) for unit in ("ms", "us", "ns")],
        ),
    ],
    ids=["number", "time"],
)
def test_a_value_masks_alike_in_every_type(load, tmp_path, text, values):
    for v in values:
        uri = f"parquet://{tmp_path}/x.parquet"
        load([pa.record_batch({"v": v})], uri, masks={"v": "sha256"}, strategy="replace")
        assert pq.read_table(tmp_path / "x.parquet")["v"].to_pylist() == [sha(text)]


def test_a_transform_gets_masked_values(shop, load, tmp_path):
    def copied(rows):
        return [{"again": row["email"]} for row in rows if row["id"] == 1]

    load(shop, f"parquet://{tmp_path}/x.parquet", masks={"email": "redact"}, transform=copied)
    assert pq.read_table(tmp_path / "x.parquet").to_pylist() == [{"again": "REDACTED"}]


@pytest.mark.parametrize(
    "options",
    [
        {"strategy": "merge"},
        {"strategy": "merge", "incremental_key": "at"},
        {"strategy": "append", "incremental_key": "at"},
        {"strategy": "scd2", "incremental_key": "at"},
    ],
)
def test_a_later_mask_reaches_rows_that_the_source_has_lost(shop, db, load, options):
    load(shop, db, **options)
    shop.run("DELETE FROM t WHERE id = 1")
    shop.run("INSERT INTO t VALUES (4, 'di@example.com', 44, 4)")
    for _ in range(2):
        load(shop, db, masks={"email": "hmac", "pin": "sha256"}, mask_key=KEY, **options)
        assert db.run("SELECT id, email, pin FROM t ORDER BY id") == [
            (1, keyed("ann@example.com"), sha("11")),
            (2, None, sha("22")),
            (3, keyed("cy@example.com"), None),
            (4, keyed("di@example.com"), sha("44")),
        ]


def test_a_run_without_rows_masks_the_old_ones_too(load, new_database):
    db, options = new_database("sqlite"), {"strategy": "append", "masks": {"v": "sha256"}}
    load([[{"v": "a"}]], db)
    load([], db, **options)
    with pytest.raises(ConfigError, match="masked with sha256"):
        load([], db, strategy="append", masks={"v": "md5"})
    load([[{"v": "b"}]], db, **options)
    assert db.run("SELECT v FROM t") == [(sha("a"),), (sha("b"),)]


@pytest.mark.parametrize("partition_by", [None, "at", "email"])
@pytest.mark.parametrize(("format_", "table"), [("parquet", None), ("csv", "t")])
def test_a_later_mask_reaches_a_folder(shop, load, tmp_path, format_, table, partition_by):
    uri = f"{format_}://{tmp_path}/"
    options = {"strategy": "append", "incremental_key": "at", "destination_table": table}
    load(shop, uri, partition_by=partition_by, **options)
    shop.run("DELETE FROM t WHERE id = 1")
    load(shop, uri, masks={"email": "sha256"}, **options)
    files = f"read_{format_}('{tmp_path}/**/*.{format_}')"
    assert duckdb.sql(
        f"SELECT id, email, pin FROM {files} WHERE id <> 2 ORDER BY id"
    ).fetchall() == [
        (1, sha("ann@example.com"), 11),
        (3, sha("cy@example.com"), None),
    ]
    assert not list(tmp_path.rglob("*example*"))


def test_a_later_mask_reaches_a_column_that_is_renamed_with_it(shop, load, new_database):
    load(shop, db := new_database("sqlite"), strategy="scd2")
    for _ in range(2):
        load(shop, db, strategy="scd2", masks={"email": "md5"}, rename_columns={"email": "hash"})
        assert "@" not in str(db.run("SELECT * FROM t"))
    assert db.run("SELECT count(email), count(hash) FROM t") == [(2, 2)]


@pytest.mark.parametrize(
    ("before", "after", "place"),
    [
        ({}, {"rename_columns": {"email": "hash"}}, "its column 'email'"),
        ({"transform": list}, {"transform": list}, "a column that the transform fills"),
    ],
)
def test_a_later_mask_that_may_miss_values_is_refused(
    shop, load, new_database, before, after, place
):
    load(shop, db := new_database("sqlite"), **before)
    options = {"strategy": "merge", "masks": {"email": "sha256"}, **after}
    with pytest.raises(ConfigError, match=f"clear values of 'email' in {place}"):
        load(shop, db, **options)
    db.run("UPDATE t SET email = NULL")
    load(shop, db, excluded_values="keep", **options)
    load(shop, db, **options)
    assert sha("ann@example.com") in db.run("SELECT * FROM t WHERE id = 1")[0]


def test_a_write_while_old_rows_are_masked_is_not_lost(load, new_database, monkeypatch):
    load([[{"v": "a"}]], db := new_database("sqlite"))
    look = remask.looks_of

    def look_and_write(*arguments):
        db.run("INSERT INTO t VALUES ('b')")
        return look(*arguments)

    monkeypatch.setattr(remask, "looks_of", look_and_write)
    with pytest.raises(FerryError, match="Something else wrote"):
        load([], db, strategy="append", masks={"v": "sha256"})
    assert db.run("SELECT v FROM t") == [("a",), ("b",)]


def test_a_later_mask_leaves_no_hash_of_a_clear_row(mariadb, load, new_database):
    mariadb.run("CREATE TABLE t (id int PRIMARY KEY, v text) SELECT 1 id, 'a' v")
    load(mariadb, db := new_database("sqlite"), strategy="mirror")
    pages = "SELECT count(*) FROM _ferry_state WHERE kind = 'fingerprints'"
    assert db.run(pages) == [(1,)]
    load(mariadb, db, strategy="merge", masks={"v": "redact"})
    assert db.run(pages) == [(0,)]


def test_a_key_that_only_the_table_has_takes_only_a_hash(load, new_database):
    (db := new_database("sqlite")).run("CREATE TABLE t (email text PRIMARY KEY, n int)")
    with pytest.raises(ConfigError, match="part of the key"):
        load([[{"email": "ann@a.org", "n": 1}]], db, strategy="merge", masks={"email": "email"})


def test_values_that_only_look_like_hashes_can_be_masked_in_a_history(load, new_database):
    db, options = new_database("sqlite"), {"strategy": "scd2", "primary_key": "id"}
    load(rows := [[{"id": 1, "v": sha("a")}]], db, **options)
    with pytest.raises(ConfigError, match=r"look like hashes.*full_refresh"):
        load(rows, db, masks={"v": "hmac"}, mask_key=KEY, **options)
    load(rows, db, masks={"v": "hmac"}, mask_key=KEY, full_refresh=True, **options)
    assert db.run("SELECT v FROM t") == [(keyed(sha("a")),)]


def test_a_key_that_is_masked_later_doubles_no_row(shop, db, load):
    load(shop, db, strategy="merge")
    load(shop, db, strategy="merge", masks={"id": "sha256"})
    assert sorted(db.run("SELECT id FROM t")) == sorted((sha(n),) for n in "123")


def test_a_mask_that_changes_or_goes_needs_a_refresh(shop, db, load):
    load(shop, db, strategy="merge", masks={"email": "hmac"}, mask_key=KEY)
    assert KEY not in str(db.run("SELECT * FROM _ferry_state"))
    for other in ({"masks": {"email": "hmac"}, "mask_key": "x"}, {"masks": {"email": "md5"}}, {}):
        with pytest.raises(ConfigError, match=r"masked with hmac.*full_refresh=True"):
            load(shop, db, strategy="merge", **other)
    load(shop, db, strategy="merge", full_refresh=True)
    load(shop, db, strategy="merge", masks={"email": "stars"})
    assert db.run("SELECT email FROM t WHERE id = 3") == [("*" * 14,)]


def test_hashes_are_not_hashed_again_when_the_state_is_lost(shop, load, new_database):
    db, options = new_database("sqlite"), {"strategy": "merge", "masks": {"email": "sha256"}}
    load(shop, db, **options)
    db.run("DELETE FROM _ferry_state")
    db.run("INSERT INTO t (id, email) VALUES (9, 'clear')")
    shop.run("DELETE FROM t WHERE id = 1")
    with pytest.raises(ConfigError, match="look like hashes"):
        load(shop, db, **options)
    load(shop, db, excluded_values="keep", **options)
    load(shop, db, **options)
    assert db.run("SELECT email FROM t WHERE id IN (1, 9) ORDER BY id") == [
        (sha("ann@example.com"),),
        (sha("clear"),),
    ]


def test_an_append_to_a_file_leaves_no_clear_value(shop, load, tmp_path):
    uri, masks = f"csv://{tmp_path}/x.csv", {"email": "sha256"}
    load(shop, uri)
    with pytest.raises(ConfigError, match="from before its mask"):
        load(shop, uri, strategy="append", masks=masks)
    load(shop, uri, strategy="replace", masks=masks)
    load(shop, uri, strategy="append", masks=masks)
    text = (tmp_path / "x.csv").read_text()
    assert (text.count(sha("ann@example.com")), text.count("@")) == (2, 0)


@pytest.mark.parametrize("mask", ["sha256", "round:5"])
def test_no_error_or_log_shows_a_masked_value(shop, load, tmp_path, caplog, mask):
    caplog.set_level(logging.DEBUG)
    shop.run("DROP TABLE t")
    shop.run("CREATE TABLE t (born date)")
    shop.run("INSERT INTO t VALUES ('2001-01-01'), ('private ' || x'ff')")
    with pytest.raises(FerryError, match="born") as error:
        load(shop, f"csv://{tmp_path}/x.csv", masks={"born": mask})
    shown = "".join(traceback.format_exception(error.value)) + caplog.text
    assert "private" not in shown
    assert "2001" not in shown


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"masks": {"emial": "md5"}}, "masks names the column 'emial'.*Did you mean 'email'"),
        ({"masks": {"email": "hmac"}}, "needs a key"),
        ({"masks": {"id": "redact"}}, "part of the key"),
        ({"masks": {"at": "md5"}, "incremental_key": "at"}, "cannot have a mask"),
    ],
)
def test_bad_masks_are_refused_before_anything_is_written(shop, load, tmp_path, options, message):
    with pytest.raises(ConfigError, match=message):
        load(shop, f"sqlite:///{tmp_path}/x.db", strategy="merge", **options)
    assert not (tmp_path / "x.db").exists()


def test_a_mistyped_mask_hands_no_row_to_a_users_destination(load):
    class Keeper:
        rows = ()

        def persist(self, batch):
            self.rows += tuple(batch)

    with pytest.raises(ConfigError, match="emial"):
        load([[{"email": "a"}]], keeper := Keeper(), masks={"emial": "md5"})
    assert keeper.rows == ()


@pytest.mark.parametrize(
    ("mask", "message"),
    [
        ("sha265", "Did you mean 'sha256'"),
        ("noise", "another mask in every run"),
        ("partial:hunter2", "whole number"),
        ("hmac:hunter2", "mask_key_conn_id"),
    ],
)
def test_a_wrong_method_is_refused_without_its_parameter(mask, message):
    with pytest.raises(ConfigError, match=message) as error:
        LoadOptions(masks={"v": mask})
    assert "hunter2" not in str(error.value)


def test_the_command_takes_its_key_from_the_environment(shop, ferry_copy, tmp_path, monkeypatch):
    arguments = shop, f"csv://{tmp_path}/x.csv", "--table t --mask email=hmac"
    assert "FERRY_MASK_KEY" in ferry_copy(*arguments)
    monkeypatch.setenv("FERRY_MASK_KEY", KEY)
    assert ferry_copy(*arguments) == ""
    assert keyed("cy@example.com") in (tmp_path / "x.csv").read_text()


def test_the_manual(shop, context, tmp_path, monkeypatch):
    shop.run("CREATE TABLE customers AS SELECT email, 'x' AS password_hash FROM t WHERE id = 1")
    warehouse = DuckDbFile(tmp_path / "warehouse.duckdb")
    connections = {
        "SHOP": {"conn_type": "sqlite", "host": str(shop.path)},
        "WAREHOUSE": {"conn_type": "duckdb", "host": str(warehouse.path)},
        "MASK_KEY": {"conn_type": "generic", "password": KEY},
    }
    for name, connection in connections.items():
        monkeypatch.setenv(f"AIRFLOW_CONN_{name}", json.dumps(connection))
    with DAG("page") as dag:
        exec(*blocks("docs/masks.md"), {})
    stats = dag.tasks[0].execute(context)
    assert warehouse.run("FROM customers") == [(keyed("ann@example.com"), "REDACTED")]
    assert KEY not in str([stats, context["task_state_store"]])
