"""Retries, clears, and staging that is left behind."""

from datetime import timedelta

import pytest

from airflow_ferry.core.errors import FerryError
from airflow_ferry.core.ranges.staging import KeyRange, StagedRanges
from airflow_ferry.core.tables.names import TableName
from airflow_ferry.core.tables.registry import connector_for
from airflow_ferry.core.tables.state import StateKey
from airflow_ferry.core.tables.store import Change
from tests.cluster.support import read_by_itself, rows, staged


def test_a_range_retried_after_its_commit_is_not_doubled(shop, warehouse, new_run):
    run = new_run(shop, warehouse, strategy="append").stage()
    run.die_before_recording(0)
    shop.run("DELETE FROM t WHERE id = 1")
    assert run.copy(0) == 25
    run.publish()
    assert rows(warehouse) == rows(shop)


def test_a_cleared_range_is_read_again(shop, warehouse, new_run, caplog):
    run = new_run(shop, warehouse, strategy="append").stage()
    shop.run("UPDATE t SET v = 'mended' WHERE id = 1")
    shop.run("DELETE FROM t WHERE id = 2")
    run.clear(0)
    assert run.copy(0) == 24
    run.publish()
    assert rows(warehouse) == rows(shop)
    assert not read_by_itself(caplog)


@pytest.mark.parametrize("strategy", ["append", "replace"])
def test_a_publish_retried_after_its_commit_does_nothing(shop, warehouse, new_run, strategy):
    expected, run = rows(shop), new_run(shop, warehouse, strategy=strategy).stage()
    run.publish()
    run.die_before_recording("publish")
    shop.run("UPDATE t SET id = -id")
    assert run.publish() == 100
    assert rows(warehouse) == expected


@pytest.mark.parametrize(("strategy", "count"), [("append", 100), ("replace", 50)])
def test_a_run_cleared_after_an_unrecorded_commit(shop, warehouse, new_run, strategy, count):
    run = new_run(shop, warehouse, strategy=strategy).stage()
    run.publish()
    run.die_before_recording("publish")
    shop.run("DELETE FROM t WHERE id > 50")
    run.clear()
    run.stage().publish()
    assert len(rows(warehouse)) == count
    assert staged(warehouse) == []


@pytest.mark.parametrize("cleared", ["run", "ranges", "publish"])
def test_clearing_after_success_loads_again(shop, warehouse, new_run, caplog, cleared):
    warehouse.run("CREATE TABLE t (id bigint, v varchar(20), at int)")
    run = new_run(shop, warehouse, strategy="append").stage()
    run.publish()
    run.clear()
    if cleared == "run":
        run.plan()
    if cleared != "publish":
        run.copy_all()
    run.publish()
    assert rows(warehouse) == sorted(rows(shop) * 2, key=repr)
    assert read_by_itself(caplog) == (cleared != "run")
    assert staged(warehouse) == []


def test_a_cleared_plan_drops_its_staging_and_needs_new_ranges(shop, warehouse, new_run):
    run = new_run(shop, warehouse).stage()
    run.clear("plan")
    run.plan()
    assert staged(warehouse) == []
    with pytest.raises(FerryError, match="have not been copied"):
        run.publish()


def test_other_loads_leave_staging_that_can_be_published(shop, warehouse, new_run, caplog):
    recent = new_run(shop, warehouse).stage()
    slow = new_run(shop, warehouse, keep_staging=timedelta(0))
    slow.running.add(slow.id)
    slow.stage()
    new_run(shop, warehouse).stage().publish()
    assert (recent.publish(), slow.publish()) == (100, 100)
    assert not read_by_itself(caplog)


def test_abandoned_staging_goes_once_no_task_is_at_work_on_it(shop, warehouse, new_run):
    new_run(shop, warehouse, keep_staging=timedelta(0)).stage()
    later = new_run(shop, warehouse, destination_table="other", lock_timeout=0.1)
    store = connector_for(warehouse.uri).store(None)
    with store.session("hold a range"):
        store.lock([store.table(TableName(staged(warehouse)[2])).name])
        later.plan()
        assert len(staged(warehouse)) == 4
    later.plan()
    assert staged(warehouse) == []
    assert warehouse.run("SELECT kind FROM _ferry_state") == [("ranges",)]


def test_stored_values_of_version_1_are_read(postgres):
    id_ = "00000000-0000-4000-8000-000000000000"
    stored = {"version": 1, "staging": id_, "index": 1, "rows": 5}
    assert KeyRange.from_json(stored) == KeyRange(id_, 1, 5)
    with pytest.raises(FerryError, match="newer Ferry"):
        KeyRange.from_json({**stored, "version": 2})

    plan = {"key": "id", "cuts": ["7"], "start": None, "highest": "9", "owner": {}}
    receipt = {"load_id": "a", "rows": 5, "shape": "b", "widen": [], "at": 20.0}
    entries = {
        StateKey("ranges", ""): {**plan, "planned_at": 10.0, "keep_seconds": 5.0},
        StateKey("range", "1"): receipt,
    }
    store = connector_for(postgres.uri).store(None)
    with store.session("store them"):
        name = TableName("_ferry_range_00000000000040008000000000000000", "public")
        store.prepare_state(name)
        store.publish([Change(table=name, state=lambda table: entries)])
        [staging] = StagedRanges.all_beside(store, TableName("t", "public"))
        assert staging.receipts()[1].rows == 5
        assert staging.kept_until(staging.manifest()) == 25
