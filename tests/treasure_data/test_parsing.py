"""What is known without asking Treasure Data: wrong literals, and the shape of a script."""

import pytest

from airflow_ferry.core.errors import ConfigError
from airflow_ferry.core.treasure_data.sql import is_write, store_rows
from airflow_ferry.operators import treasure_data as operators
from airflow_ferry.sensors import treasure_data as sensors

LOAD = {"source": [], "destination_table": "web.visits", "strategy": "append"}


@pytest.mark.parametrize(
    ("operator", "others", "name", "wrong"),
    [
        (operators.TreasureDataQueryOperator, {"sql": "SELECT 1"}, "scheduled_time", "noon"),
        (operators.TreasureDataSavedQueryOperator, {}, "query_id", "daily"),
        (operators.TreasureDataResultExportOperator, {"result_connection": "c"}, "job_id", "None"),
        (operators.TreasureDataConnectorOperator, {"destination_table": "raw"}, "config", "a: 1"),
        (operators.TreasureDataDdlOperator, {}, "rename_tables", ["old", "new"]),
        (operators.TreasureDataLoadOperator, LOAD, "strategy", "merge"),
        (operators.TreasureDataLoadOperator, LOAD, "incremental_key", "id"),
        (sensors.TreasureDataTableSensor, {"table": "web.visits"}, "rows", -1),
    ],
)
def test_a_wrong_literal_fails_at_once_and_a_template_does_not(operator, others, name, wrong):
    with pytest.raises(ConfigError) as caught:
        operator(task_id="task", **{**others, name: wrong})
    assert caught.value.remedies[0].name == name
    operator(task_id="task", **{**others, name: "{{ params.value }}"})


@pytest.mark.parametrize(
    ("engine", "sql", "expected"),
    [
        ("trino", "SELECT ';' -- a; b", "HEAD\nSELECT ';'"),
        ("trino", "SELECT '\\'; /* ; */ SELECT 2;;", "SELECT '\\';\nHEAD\n /* ; */ SELECT 2"),
        ("hive", "SELECT '\\'; é', `a;b`;", "HEAD\nSELECT '\\'; é', `a;b`"),
        ("hive", "with s AS (SELECT ')') SELECT 1", "with s AS (SELECT ')') \nHEAD\nSELECT 1"),
    ],
)
def test_the_last_statement_gives_the_rows(engine, sql, expected):
    assert store_rows(engine, sql, "HEAD") == expected


@pytest.mark.parametrize(
    ("engine", "sql", "expected"),
    [
        ("trino", "DROP TABLE t; SELECT 'insert into'", False),
        ("trino", "SELECT 1; -- why\ndelete FROM t;", True),
        ("hive", "FROM s insert /* all */\noverwrite TABLE t SELECT 1", True),
        ("hive", "SELECT 'never closed", False),
    ],
)
def test_the_last_statement_tells_a_write(engine, sql, expected):
    assert is_write(engine, sql) is expected
