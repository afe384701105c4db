"""A destination remembers an append for 90 days."""

import json
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest

from airflow_ferry.core.errors import FerryError
from airflow_ferry.operators.mover import DataMoverOperator

ROW = [[{"id": 1}]]


def days_ago(days):
    return datetime.now(UTC) - timedelta(days)


def test_old_receipts_are_dropped(db, load):
    for rows, age in [(1, 100), (2, 89)]:
        load(ROW * rows, db, strategy="append", load_id=str(rows))
        entry = json.dumps({"rows": rows, "at": days_ago(age).isoformat()})
        db.run(f"""UPDATE _ferry_state SET entry = '{entry}' WHERE entry LIKE '%: {rows},%'""")
    for load_id in ("3", "2"):
        load(ROW, db, strategy="append", load_id=load_id)
    assert db.run("SELECT count(*) FROM _ferry_state") == [(2,)]
    assert db.run("SELECT count(*) FROM t") == [(4,)]


@pytest.mark.parametrize("stored", [{"version": 1}, {"version": 2, "started": str(days_ago(91))}])
def test_an_attempt_that_has_outlived_its_receipt_needs_a_clear(new_database, context, stored):
    db = new_database("sqlite")
    attempt = {"max_tries": 0, "id": "9f1d0c3e-5b0a-4c57-8f37-0d6f5a1b2c3d", "done": False}
    context["task_state_store"].set("ferry_attempt", attempt | stored)
    context["dag_run"] = SimpleNamespace(run_after=days_ago(91))
    ends = {"source": ROW, "destination_uri": db.uri, "destination_table": "t"}
    task = DataMoverOperator(task_id="append", strategy="append", **ends)
    for _ in range(2):
        with pytest.raises(FerryError, match="clear the task once more"):
            task.execute(context)
    context["ti"].max_tries += 1
    task.execute(context)
    assert db.run("SELECT * FROM t") == [(1,)]
