"""Treasure Data as a store, whose commit outlasts the load that began it."""

import pyarrow as pa
import pytest

from airflow_ferry.core.errors import ConfigError
from airflow_ferry.core.tables.options import LoadOptions
from tests.treasure_data.driver import fire
from tests.treasure_data.tables import load_table, table_source
from tests.treasure_data.test_load import AFTER, ROWS, load, stored


def test_a_table_is_copied_to_another_without_airflow(td):
    options = LoadOptions(destination_table="web.copy", strategy="append")
    for _ in range(2):
        assert load_table(td, table_source(td, "web.visits"), options)["rows_written"] == 3
    assert td.query("SELECT count(*), sum(ms) FROM web.copy") == [(6, 120)]


def test_a_strategy_that_it_does_not_declare_is_refused(td):
    options = LoadOptions(destination_table="web.visits", strategy="merge", primary_key="ms")
    with pytest.raises(ConfigError, match=r"cannot take merge\. Use append, replace or"):
        load_table(td, pa.table({"ms": [1]}), options)
    assert td.bulk_imports == []


def test_the_source_is_opened_once_however_often_the_task_waits(td):
    opened = []

    def source(context):
        opened.append(True)
        return [ROWS]

    holds = ["GROUP BY", "perform", "commit"]
    for hold in holds:
        td.hold(hold)
    task, event, counts = load(source=source, incremental_key="ms", interval_start=0), None, []
    for hold in holds:
        trigger = task.defer(event)
        counts.append(len(opened))
        td.release(hold)
        event = fire(trigger)
    task.run(event)
    assert (counts, len(opened)) == ([0, 1, 1], 1)
    assert stored(td) == AFTER["append"]
