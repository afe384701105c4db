"""The task groups of `copy_tables` and `copy_in_ranges`, as a DAG file makes them."""

from functools import partial

import pytest
from airflow.sdk import DAG, TaskGroup
from airflow.serialization.serialized_objects import DagSerialization

from airflow_ferry.core.errors import ConfigError
from airflow_ferry.operators.ranges import copy_in_ranges
from airflow_ferry.operators.tables import copy_tables

ENDS = {"source_conn_id": "absent", "destination_conn_id": "absent", "strategy": "replace"}
GROUPS = {
    "plan copy publish": partial(copy_in_ranges, table="t", **ENDS),
    "a b": partial(copy_tables, tables=["a", "b"], **ENDS),
    "list_tables copy": partial(copy_tables, schema="public", **ENDS),
}


@pytest.mark.parametrize("names", GROUPS)
def test_a_group_goes_where_an_operator_would(names):
    dag = DAG("dag", default_args={"owner": "dba"})
    outer = TaskGroup("outer", dag=dag)
    groups = {
        "given": GROUPS[names]("given", dag=dag),
        "outer.given": GROUPS[names]("given", task_group=outer),
    }
    with dag, outer:
        groups["outer.current"] = GROUPS[names]("current")
    for group_id, group in groups.items():
        assert [task.task_id for task in group] == [f"{group_id}.{n}" for n in names.split()]
    assert len(dag.tasks) == 3 * len(names.split())
    assert {task.owner for task in dag.tasks} == {"dba"}
    DagSerialization.to_dict(dag)


def test_copy_tables_makes_a_task_for_each_table():
    with DAG("tables") as dag:
        copy_tables(
            "shop",
            tables=["public.orders", "items"],
            destination_schema="raw",
            overrides={"items": {"strategy": "merge", "retries": 3}},
            **ENDS,
        )
        with pytest.raises(ConfigError, match="overrides names 'item'"):
            copy_tables("typo", tables=["items"], overrides={"item": {}}, **ENDS)
        with pytest.raises(ConfigError, match="into one table"):
            copy_tables("clash", tables=["a.t", "b.t"], destination_schema="raw", **ENDS)
    made = [dag.get_task(f"shop.{name}") for name in ("public_orders", "items")]
    assert [(t.table, t.destination_table, t.strategy, t.retries) for t in made] == [
        ("public.orders", "raw.orders", "replace", 0),
        ("items", "raw.items", "merge", 3),
    ]


def test_a_schema_is_not_loaded_into_one_table():
    with DAG("dag"):
        with pytest.raises(ConfigError, match="into one table, 'x'"):
            copy_tables("all", schema="public", destination_table="x", **ENDS)
        with pytest.raises(ConfigError, match="into one table, 't_"):
            copy_tables("all", schema="public", destination_table="t_{{ ds }}", **ENDS)
        with pytest.raises(ConfigError, match="not both"):
            copy_tables("a", tables=["a"], destination_table="x", destination_schema="raw", **ENDS)


@pytest.mark.parametrize(
    "which", [{"tables": ["a", "b"]}, {"schema": "s", "overrides": {"a": {}, "b": {}}}]
)
def test_a_template_may_name_each_copy_after_its_table(which):
    with DAG("dag") as dag:
        copy_tables("all", destination_table="{{ task.table }}_copy", **which, **ENDS)
    task = dag.get_task("all.b")
    task.render_template_fields({"task": task})
    assert task.destination_table == ("s.b_copy" if "schema" in which else "b_copy")


def test_a_trigger_rule_goes_to_the_tasks_that_start_the_group():
    with DAG("dag") as dag:
        copy_tables("all", schema="s", overrides={"a": {}}, trigger_rule="one_failed", **ENDS)
    assert {task.task_id: task.trigger_rule for task in dag.tasks} == {
        "all.a": "one_failed",
        "all.list_tables": "one_failed",
        "all.copy": "all_success",
    }


def test_a_failed_listing_is_reported_as_a_failed_copy_is():
    with DAG("dag") as dag:
        copy_tables("all", schema="s", on_failure_callback=print, run_as_user="etl", **ENDS)
    listing = dag.get_task("all.list_tables")
    assert (listing.on_failure_callback, listing.run_as_user) == ([print], "etl")


def test_a_schema_is_listed_where_its_tables_are_copied():
    with DAG("dag"):
        group = copy_tables("all", schema="public", queue="near_the_shop", retries=3, **ENDS)
    assert [(task.queue, task.retries) for task in group] == [("near_the_shop", 3)] * 2
