"""The task group, as a DAG file makes it."""

import pytest
from airflow.sdk import DAG, Asset

from airflow_ferry.core.errors import ConfigError
from airflow_ferry.operators.ranges import copy_in_ranges

ARGUMENTS = {"source_conn_id": "a", "table": "t", "destination_conn_id": "b", "strategy": "merge"}


def test_each_task_gets_its_own_arguments():
    asset = Asset("orders")
    with DAG("dag") as dag:
        group = copy_in_ranges(
            "g", **ARGUMENTS, retries=4, outlets=[asset], trigger_rule="all_done"
        )
    tasks = [dag.get_task(f"g.{name}") for name in ("plan", "copy", "publish")]
    assert (group.roots, group.leaves) == (tasks[:1], tasks[2:])
    assert tasks[1].downstream_task_ids == {"g.publish"}
    assert [task.retries for task in tasks] == [4, 4, 4]
    assert [task.outlets for task in tasks[:2]] == [[], []]
    assert asset in tasks[2].outlets
    assert [task.trigger_rule for task in tasks] == ["all_done", "all_success", "all_success"]


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        ({"ranges": 0}, "from 1 to 256"),
        ({"ranges": 2.5}, "whole number"),
        ({"split_key": ["a", "b"]}, "one column"),
        ({"keep_staging": 3}, "timedelta"),
        ({"strategy": None}, "Give a strategy"),
        ({"transform": list}, "takes no transform"),
        ({"source_parallelism": 2}, "raise ranges"),
    ],
)
def test_a_mistake_is_refused_when_the_file_is_parsed(wrong, message):
    with DAG("dag"), pytest.raises(ConfigError, match=message):
        copy_in_ranges("g", **{**ARGUMENTS, **wrong})
