import pytest

from airflow_ferry.core.errors import FerryError
from airflow_ferry.task_state import begin_attempt, finish_attempt

STORED = {"version": 1, "max_tries": 0, "id": "9f1d0c3e-5b0a-4c57-8f37-0d6f5a1b2c3d", "done": False}


def test_only_a_clear_after_the_work_is_done_starts_a_new_attempt(context):
    first = begin_attempt(context)
    context["ti"].max_tries += 1  # Cleared after a failure.
    assert begin_attempt(context).id == first.id
    finish_attempt(context, first)
    assert begin_attempt(context).id == first.id  # Killed after the work, and retried.
    context["ti"].max_tries += 1
    assert begin_attempt(context).id != first.id


def test_format_1_opens_and_gives_the_same_keys(context):
    context["task_state_store"].set("ferry_attempt", STORED)
    assert begin_attempt(context).key("append") == "c74042af-fb52-573c-949a-da46bb9eb1e1"


def test_a_newer_format_is_refused(context):
    context["task_state_store"].set("ferry_attempt", {**STORED, "version": 99})
    with pytest.raises(FerryError, match="newer Ferry"):
        begin_attempt(context)
