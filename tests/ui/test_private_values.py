"""An error may quote a value. Whoever may read task instances, but not logs, never sees it."""

import json

import pytest

from airflow_ferry.operators.cdc import CdcOperator
from airflow_ferry.operators.ingestr import IngestrOperator
from airflow_ferry.operators.mover import DataMoverOperator
from airflow_ferry.operators.ranges import CopyRangeOperator, PlanRangesOperator
from airflow_ferry.operators.treasure_data import (
    TreasureDataLoadOperator,
    TreasureDataQueryOperator,
)
from tests.support.context import task_context
from tests.support.programs import require
from tests.treasure_data.driver import Task

VALUE = "ann@example.org"
ROWS = [[{"email": VALUE}]]
ENDS = {"source_conn_id": "db", "destination_conn_id": "db", "destination_table": "copy"}


def check(task):
    with pytest.raises(Exception, match=VALUE):
        task.run()
    seen = [task.context["task_state_store"], task.xcom, [t.serialize() for t in task.triggers]]
    assert task.context["task_state_store"]["ferry_report"]["error"]
    assert VALUE not in json.dumps(seen)


@pytest.fixture
def db(postgres, monkeypatch):
    monkeypatch.setenv("AIRFLOW_CONN_DB", postgres.uri)
    postgres.run(
        f"CREATE TABLE t (id int PRIMARY KEY, email text); INSERT INTO t VALUES (1, '{VALUE}')"
    )
    return postgres


@pytest.mark.parametrize(
    "options",
    [
        {"column_types": {"email": "integer"}},
        {"transform": lambda rows: [{"n": int(row["email"])} for row in rows]},
        {"table": None, "sql": "SELECT email::int AS n FROM t", "primary_key": "n"},
        {
            "table": None,
            "sql": "SELECT email, generate_series(1, 2) n FROM t",
            "primary_key": "email",
        },
    ],
    ids=["Ferry's", "a transform's", "a database's", "a repeated key"],
)
def test_a_move(db, options):
    check(Task(DataMoverOperator, **ENDS, **{"table": "t", "strategy": "merge", **options}))


def test_a_range(db):
    arguments = {**ENDS, "table": "t", "strategy": "replace", "column_types": {"email": "integer"}}
    [key_range] = PlanRangesOperator(task_id="plan", **arguments).execute(task_context())
    check(Task(CopyRangeOperator, key_range=key_range, **arguments))


def test_a_capture(db):
    check(Task(CdcOperator, tables="t", column_types={"email": "integer"}, **ENDS))


def test_ingestr(db, tmp_path):
    require("ingestr")
    ends = {"source_conn_id": "db", "destination_uri": f"sqlite:///{tmp_path}/x.db"}
    sql = "SELECT (CASE n WHEN 9 THEN email ELSE '1' END)::int AS n FROM t, generate_series(1, 9) n"
    query = {"sql": sql, "destination_table": "t"}
    check(Task(IngestrOperator, strategy="replace", **ends, **query))


def test_a_job_on_treasure_data(td_server):
    td_server.fail("SELECT", f"Cannot cast '{VALUE}' to INT")
    check(Task(TreasureDataQueryOperator, sql="SELECT 1", database="sample_datasets"))


def test_a_record_that_treasure_data_rejects(td_server):
    td_server.reject_records(lambda record: True)
    into = {"destination_table": "sample_datasets.people", "strategy": "append"}
    check(Task(TreasureDataLoadOperator, source=ROWS, **into))
