"""The manual's store, which is not SQL, ends as a database does after the same loads."""

import random
from decimal import Decimal

import pytest

from airflow_ferry.core.cdc.capture import capture_changes, remove_capture
from airflow_ferry.core.cdc.options import CdcOptions
from airflow_ferry.core.errors import FerryError
from airflow_ferry.core.tables.names import TableName
from tests.support.manual import archive


def rows_in(folder):
    rows = archive(folder).store(None).table(TableName("t")).rows
    return sorted((tuple(row.values()) for row in rows.to_pylist()), key=repr)


@pytest.mark.parametrize("seed", range(4))
def test_random_loads_end_as_they_do_in_sql(new_database, tmp_path, load, seed):
    chance, db = random.Random(seed), new_database("duckdb")
    for step in range(12):
        rows = [
            {"id": chance.randint(1, 6), "n": chance.choice([None, 1, 2, 3, 4]), "v": step}
            for _ in range(chance.randint(1, 4))
        ]
        strategy = chance.choice(["append", "merge", "delete+insert", "delete+insert", "replace"])
        options = {"strategy": strategy, "column_types": {"n": "bigint"}, "destination_table": "t"}
        if strategy != "replace":
            options |= {"incremental_key": "n", "primary_key": "id"}
            options |= chance.choice([{}, {"interval_start": 2}, {"interval_end": 4}])
        if step == 0:
            options, rows = options | {"primary_key": None, "incremental_key": None}, rows[:1]
            options |= {"strategy": "replace", "interval_start": None, "interval_end": None}
        outcomes = []
        for destination in (db, archive(tmp_path)):
            try:
                outcomes.append(load([rows], destination, **options).rows_written)
            except FerryError as error:
                outcomes.append(type(error))
        assert outcomes[0] == outcomes[1], (step, options)
        assert rows_in(tmp_path) == sorted(db.run("FROM t"), key=repr), (step, options)


def test_columns_are_added_and_widened(tmp_path, load):
    for row in ({"v": Decimal("1.5")}, {"v": Decimal("1000.25"), "w": "x"}):
        load([[row]], archive(tmp_path), destination_table="t", strategy="append")
    assert rows_in(tmp_path) == [(Decimal("1.5"), None), (Decimal("1000.25"), "x")]


def test_a_row_that_moves_without_a_key_is_refused(new_database, tmp_path, load):
    source = new_database("sqlite")
    source.run("CREATE TABLE t (id int, n int); INSERT INTO t VALUES (1, 1), (2, 2)")
    options = {"strategy": "delete+insert", "incremental_key": "n"}
    load(source, archive(tmp_path), **options)
    source.run("INSERT INTO t VALUES (3, 3)")
    load(source, archive(tmp_path), **options)
    source.run("UPDATE t SET n = 4 WHERE id = 1")
    with pytest.raises(FerryError, match="second time"):
        load(source, archive(tmp_path), **options)
    assert rows_in(tmp_path) == [(1, 1), (2, 2), (3, 3)]


CHANGES = [
    "INSERT INTO t VALUES (3, 3, 'c'); DELETE FROM t WHERE id = 2",
    "UPDATE t SET n = 7 WHERE id = 1",  # The log leaves out its large value.
    "UPDATE t SET id = 9 WHERE id = 1",
    "ALTER TABLE t ALTER n TYPE text; ALTER TABLE t ADD m int DEFAULT 5",
    "TRUNCATE t; INSERT INTO t VALUES (2, '2', 'b')",
]


@pytest.mark.parametrize("soft_delete", [False, True])
def test_it_receives_changes(postgres, tmp_path, soft_delete):
    postgres.run("""
        CREATE TABLE t (id int PRIMARY KEY, n int, body text);
        ALTER TABLE t ALTER body SET STORAGE EXTERNAL;
        INSERT INTO t VALUES (1, 1, repeat('a', 9000)), (2, 2, 'b')""")
    options = CdcOptions(tables=["t"], soft_delete=soft_delete)
    changes = [c for c in CHANGES if not (soft_delete and c.startswith("ALTER"))]
    for change in ["SELECT 1", *changes]:
        postgres.run(change)
        stats = capture_changes(postgres.uri, archive(tmp_path), options)
        assert bool(stats.snapshots) == change.startswith(("SELECT", "ALTER")), change
        found = rows_in(tmp_path)
        if soft_delete:
            found = [row[:3] for row in found if not row[4]]
        assert found == sorted(postgres.run("TABLE t"), key=repr), change
    assert len(rows_in(tmp_path)) == (4 if soft_delete else 1)
    remove_capture(postgres.uri, archive(tmp_path), options)
    slots = "SELECT 1 FROM pg_replication_slots WHERE database = current_database()"
    assert postgres.run(slots) == []
