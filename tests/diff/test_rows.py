"""Counts, keys and columns, and the options of the load that made the copy."""

import random
from collections import Counter
from contextlib import closing

import pyarrow as pa
import pytest

from airflow_ferry.core.diff import tally
from airflow_ferry.core.diff.in_step import tally_in_step
from airflow_ferry.core.diff.options import DiffOptions
from airflow_ferry.core.diff.run import diff_tables
from airflow_ferry.core.errors import ConfigError, FerryError
from airflow_ferry.core.mover import StopSignal
from airflow_ferry.core.mover.stop import MoveStopped

PEOPLE = """
    CREATE TABLE t (id INTEGER PRIMARY KEY, name VARCHAR(20), email VARCHAR(20), score INTEGER);
    INSERT INTO t VALUES (1, 'Ann', 'ann@x.test', 10), (2, 'Bob', 'bob@x.test', 20),
        (3, 'Cy', NULL, 30), (4, 'Di', 'di@x.test', 40)"""


def counts(found):
    return found.missing, found.extra, found.changed


@pytest.fixture
def ends(system, new_database):
    """A source with people, and an empty database of the same system."""
    source = new_database(system)
    source.run(PEOPLE)
    return source, new_database(system)


def test_it_counts_rows_and_names_columns_and_keys(ends, load, diff):
    source, copy = ends
    load(source, copy)
    assert diff(source, copy).is_equal
    copy.run("""
        DELETE FROM t WHERE id = 1; INSERT INTO t VALUES (9, 'Ed', NULL, 0), (10, 'Flo', NULL, 0);
        UPDATE t SET name = 'bob', score = 21 WHERE id = 2;
        UPDATE t SET email = '', score = 31 WHERE id = 3""")
    found = diff(source, copy)
    assert (found.source_rows, found.destination_rows, *counts(found)) == (4, 5, 1, 2, 2)
    assert found.changed_columns == {"name": 1, "email": 1, "score": 2}
    assert found.sample_keys == {
        "missing": [["1"]],
        "extra": [["9"], ["10"]],
        "changed": [["2"], ["3"]],
    }
    assert diff(source, copy, sample_keys=0).sample_keys == {}


def test_a_column_that_one_end_lacks_is_a_difference(ends, load, diff):
    source, copy = ends
    load(source, copy, exclude_columns="email")
    copy.run("ALTER TABLE t ADD COLUMN batch INTEGER")
    found = diff(source, copy)
    assert (found.missing_columns, found.extra_columns) == (["email"], ["batch"])
    assert counts(found) == (0, 0, 0)
    assert not found.is_equal
    assert diff(source, copy, exclude_columns=["email", "batch"]).is_equal
    with pytest.raises(ConfigError, match="'emial'"):
        diff(source, copy, exclude_columns="emial")


@pytest.mark.parametrize(
    "options",
    [
        {"rename_columns": {"id": "name", "name": "id"}},
        {"include_columns": ["name", "score"]},
        {"masks": {"email": "hmac", "id": "sha256"}, "mask_key": "k" * 32},
        {"transform": lambda rows: [{**row, "score": -row["score"]} for row in rows]},
        {"incremental_key": "score", "interval_start": 20, "interval_end": 40},
    ],
    ids=lambda options: next(iter(options)),
)
@pytest.mark.parametrize("system", ["sqlite", "postgres"])
def test_it_honours_the_options_of_the_load(ends, load, diff, options):
    source, copy = ends
    load(source, copy, **options)
    assert diff(source, copy, **options).is_equal
    assert not diff(source, copy).is_equal
    copy.run("UPDATE t SET score = 21 WHERE abs(score) = 20")
    assert not diff(source, copy, **options).is_equal


def test_an_interval_narrows_the_destination_too(tmp_path, new_database, load, diff):
    source, copy = new_database("duckdb"), f"jsonl://{tmp_path}/t.jsonl"
    source.run("""CREATE TABLE t AS SELECT '007' AS "ZipCode", DATE '2026-01-01' + n::int AS "Day"
        FROM range(5) r(n)""")
    shape = {"column_names": "snake_case", "column_types": {"ZipCode": "integer"}}
    load(source, copy, **shape)
    source.run("""DELETE FROM t WHERE "Day" = '2026-01-01'""")
    assert counts(diff(source, copy, **shape)) == (0, 1, 0)
    found = diff(source, copy, **shape, incremental_key="Day", interval_start="2026-01-03")
    assert (found.is_equal, found.destination_rows) == (True, 3)


def test_queries_at_both_ends(ends, diff):
    source, copy = ends
    copy.run("CREATE TABLE totals (total INTEGER); INSERT INTO totals VALUES (60), (40)")
    total = "SELECT sum(score) AS total FROM t"
    assert diff(
        source, copy, sql=total, destination_sql="SELECT sum(total) AS total FROM totals"
    ).is_equal
    assert counts(diff(source, copy, sql=total, destination_table="totals")) == (1, 2, 0)


@pytest.mark.parametrize(
    "options",
    [{"strategy": "scd2"}, {"strategy": "mirror", "soft_delete": True, "loaded_at_column": "seen"}],
    ids=["scd2", "soft_delete"],
)
def test_ferrys_own_columns_and_dead_rows_are_left_out(ends, load, diff, options):
    source, copy = ends
    stamp = {"loaded_at_column": options.get("loaded_at_column")}
    load(source, copy, **options)
    source.run("DELETE FROM t WHERE id = 1; UPDATE t SET score = 0 WHERE id = 2")
    assert counts(diff(source, copy, **stamp)) == (0, 1, 1)
    load(source, copy, **options)
    assert copy.run("SELECT count(*) FROM t")[0][0] > 3
    found = diff(source, copy, **stamp)
    assert (found.is_equal, found.destination_rows, found.key) == (True, 3, ["id"])


def test_a_captures_marks_are_left_out(ends, load, diff):
    source, copy = ends
    load(source, copy)
    copy.run("""
        ALTER TABLE t ADD COLUMN _cdc_deleted BOOLEAN; ALTER TABLE t ADD COLUMN _cdc_lsn TEXT""")
    copy.run("UPDATE t SET _cdc_deleted = (id = 1) WHERE id < 3")
    found = diff(source, copy)
    assert (counts(found), found.notes) == ((1, 0, 0), [])
    assert found.ignored_columns == ["_cdc_deleted", "_cdc_lsn"]


@pytest.mark.parametrize("key", [None, ["a", "b"]])
@pytest.mark.parametrize("system", ["duckdb", "postgres"])
def test_random_rows_with_repeated_and_null_keys(db, key, load, diff, monkeypatch):
    monkeypatch.setattr(tally, "MEMORY_BYTES", 5_000)  # So that the piles are divided again.
    draw = random.Random(17).choice

    def row():
        return draw([None, *range(400)]), draw([None, "", "x", "X", "\t"]), draw([None, "", "y\n"])

    rows = {"t": [row() for _ in range(2_000)]}
    rows["u"] = [*rows["t"][:500:-1], *(row() for _ in range(600))]
    for name, some in rows.items():
        batch = pa.record_batch(dict(zip("abc", zip(*some, strict=True), strict=True)))
        load([batch], db, destination_table=name)

    ours, theirs = map(Counter, rows.values())
    missing, extra = (Counter(r[:2] for r in c.elements()) for c in (ours - theirs, theirs - ours))
    changed = sum(missing[k] == extra[k] == 1 for k in missing) if key else 0
    found = diff(db, db, destination_table="u", primary_key=key)
    assert counts(found) == (missing.total() - changed, extra.total() - changed, changed)
    assert found.changed_columns == ({"c": changed} if key else {})


@pytest.mark.parametrize("values", [3, 10**6])
def test_no_line_is_lost_by_reading_in_step(values):
    draw = random.Random(values)
    for _ in range(20):
        ours = [b"%d" % draw.randrange(values) for _ in range(3_000)]
        theirs = [*ours]
        for _ in range(10):
            start, gone, new = draw.randrange(3_000), *draw.choices([0, 1, 7, 700], k=2)
            theirs[start : start + gone] = draw.sample(ours, new)
        batches = ([side[n : n + 900] for n in range(0, 11_000, 900)] for side in (ours, theirs))
        with closing(tally.Tally(0, StopSignal())) as sums:
            tally_in_step(*batches, sums)
            found = {line: n for some in sums.drain() for line, n in some.items()}
        (wanted := Counter(ours)).subtract(theirs)
        assert found == {line: n for line, n in wanted.items() if n}


@pytest.mark.parametrize("scheme", ["sqlite", "duckdb", "csv", "parquet"])
def test_a_missing_file_is_an_error_and_is_not_made(tmp_path, scheme, diff):
    table = {"destination_table": "t"} if scheme in ("sqlite", "duckdb") else {}
    with pytest.raises(FerryError, match=f"no\\.{scheme}"):
        diff([[{"id": 1}]], f"{scheme}:///{tmp_path}/no.{scheme}", **table)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("system", ["sqlite", "duckdb"])
def test_it_leaves_a_database_file_as_it_was(ends, load, diff):
    load(*ends)
    before = [end.path.read_bytes() for end in ends]
    assert diff(*ends).is_equal
    assert [end.path.read_bytes() for end in ends] == before


def test_it_needs_only_select_and_does_not_miss_hidden_rows(postgres, diff):
    postgres.run(f"{PEOPLE}; CREATE TABLE u AS TABLE t; INSERT INTO u VALUES (5)")
    reader = postgres.role(
        "GRANT SELECT ON t, u TO {role}; ALTER ROLE {role} SET default_transaction_read_only = on"
    )
    assert counts(diff(reader, reader, table="t", destination_table="u")) == (0, 1, 0)
    postgres.run("ALTER TABLE u ENABLE ROW LEVEL SECURITY; CREATE POLICY p ON u USING (id < 5)")
    with pytest.raises(FerryError, match="row-level security"):
        diff(reader, reader, table="t", destination_table="u")


@pytest.mark.parametrize("system", ["sqlite"])
def test_a_table_is_not_compared_with_itself(ends, diff):
    with pytest.raises(ConfigError, match="proves nothing"):
        diff(ends[0], ends[0])


@pytest.mark.parametrize("other", ["postgres", "sqlite"])
def test_an_end_that_fails_or_is_stopped_gives_no_result(postgres, other, new_database, diff):
    copy = new_database(other)
    copy.run(PEOPLE)
    rows = "WITH RECURSIVE r(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM r) SELECT n FROM r"
    ends = {"destination_sql": f"{rows} LIMIT 60000"}
    failing = "SELECT n + 0 / (50000 - n) AS n FROM generate_series(1, 60000) n"
    with pytest.raises(FerryError, match="division by zero"):
        diff(postgres, copy, sql=failing, **ends)
    stop, options = StopSignal(), DiffOptions(sql=rows, **ends)
    with pytest.raises(MoveStopped):
        diff_tables(postgres.uri, copy.uri, options, stop=stop, on_progress=lambda _: stop.set())
