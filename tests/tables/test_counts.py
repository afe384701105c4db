"""What a load says that it changed, the stamps on those rows, and the guards that go by it."""

import pytest

from airflow_ferry.core.errors import ConfigError, FerryError
from airflow_ferry.testing.changes import counts
from airflow_ferry.testing.conformance import Collector

OLD = [(1, "old", 1), (2, "old", 2), (3, "old", 3), (4, "old", 4)]
NEW = [(1, "old", 1), (2, "new", 2), (5, "new", 3)]


def batch(values):
    return [[dict(zip(("id", "v", "n"), row, strict=True)) for row in values]]


def rows(db, name="t"):
    return db.run(f"SELECT id, v, n FROM {name} ORDER BY id")


def test_each_strategy_counts_and_stamps_what_it_really_changes(db, load):
    cases = {
        "append": ({"incremental_key": "n"}, (1, 0, 0), [5]),
        "merge": ({}, (1, 1, 0), [2, 5]),
        "delete+insert": ({"incremental_key": "n"}, (1, 1, 1), [2, 5]),
        "replace": ({}, (1, 1, 2), [2, 5]),
        "mirror": ({}, (1, 1, 2), [2, 5]),
        "scd2": ({}, (1, 1, 2), [2, 2, 3, 4, 5]),
    }
    for number, (strategy, (options, expected, stamped)) in enumerate(cases.items()):
        name = f"t{number}"
        options |= {"destination_table": name, "primary_key": "id", "loaded_at_column": "seen"}
        assert counts(load(batch(OLD), db, strategy=strategy, **options)) == (4, 0, 0)
        assert counts(load(batch(NEW), db, strategy=strategy, **options)) == expected, strategy
        newer = f"SELECT id FROM {name} WHERE seen > (SELECT min(seen) FROM {name}) ORDER BY id"
        assert [id_ for (id_,) in db.run(newer)] == stamped, strategy


def test_rows_without_a_key_are_counted_as_they_are_written(db, load):
    assert counts(load(batch(OLD), db)) == (4, 0, 0)
    assert counts(load(batch(NEW), db, strategy="append")) == (3, 0, 0)
    assert counts(load(batch(NEW), db, strategy="delete+insert", incremental_key="n")) == (3, 0, 6)
    with pytest.raises(FerryError, match="would lose 1 of its 4 rows"):
        load(batch(NEW), db, strategy="replace", max_deleted=0)
    assert counts(load(batch(NEW), db, strategy="replace", max_deleted="25%")) == (3, 0, 4)
    assert counts(load(batch(OLD), db, strategy="replace")) == (4, 0, 3)


@pytest.mark.parametrize(
    "options",
    [
        {"strategy": "replace"},
        {"strategy": "mirror", "soft_delete": True},
        {"strategy": "scd2"},
        {
            "strategy": "delete+insert",
            "incremental_key": "n",
            "interval_start": 0,
            "interval_end": 9,
        },
    ],
    ids=lambda options: options["strategy"],
)
def test_max_deleted_counts_the_keys_that_go(new_database, load, options):
    db, options = new_database("sqlite"), {"primary_key": "id", **options}
    load(batch(OLD), db, **options)
    others = batch([*OLD[:2], (5, "new", 5), (6, "new", 6)])
    for limit in (0, "1", "49.9 %"):
        with pytest.raises(FerryError, match="would lose 2 of its 4 rows"):
            load(others, db, max_deleted=limit, **options)
        assert rows(db) == OLD
    assert load(others, db, max_deleted=2, **options).rows_deleted == 2


@pytest.mark.parametrize("strategy", ["merge", "append"])
def test_another_strategy_leaves_a_history_alone(new_database, load, strategy):
    load(batch(OLD), db := new_database("sqlite"), strategy="scd2", primary_key="id")
    with pytest.raises(ConfigError, match=r"keeps old versions.*strategy=.scd2"):
        load(batch(NEW), db, strategy=strategy, primary_key="id")
    assert rows(db) == OLD


def test_min_rows_holds_for_a_new_table_too(db, load):
    for batches in ([], batch(NEW)):
        with pytest.raises(FerryError, match=r"The source gave [03] rows .* min_rows is 4"):
            load(batches, db, min_rows=4)
    load(batch(OLD), db, min_rows=4)
    assert rows(db) == OLD


def test_a_file_tells_what_follows_from_the_strategy(tmp_path, load):
    uri = f"csv://{tmp_path}/t.csv"
    assert counts(load(batch(OLD), uri)) == (4, 0, 0)
    assert counts(load(batch(NEW), uri, strategy="append")) == (3, 0, 0)


@pytest.mark.parametrize("option", [{"min_rows": 1}, {"max_deleted": 0}, {"loaded_at_column": "a"}])
def test_your_own_destination_refuses_them(load, option):
    with pytest.raises(ConfigError, match=f"{next(iter(option))} has no effect"):
        load(batch(OLD), Collector(), **option)
