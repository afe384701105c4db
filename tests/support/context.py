"""Enough of a task's context to call an operator's `execute` without Airflow running."""

import json
from datetime import UTC, datetime
from types import SimpleNamespace


class StateStore(dict):
    def set(self, key, value, retention=None):
        self[key] = json.loads(json.dumps(value))

    def delete(self, key):
        self.pop(key, None)


def task_context(task_id="task", **extra):
    """Use one context again for a retry; add 1 to `context["ti"].max_tries` for a clear."""
    xcom = {}
    ti = SimpleNamespace(
        dag_id="dag",
        task_id=task_id,
        run_id="run",
        map_index=-1,
        try_number=1,
        max_tries=0,
        xcom=xcom,
        xcom_push=lambda key, value: xcom.update({key: value}),
    )
    return {
        "ti": ti,
        "task_instance": ti,
        "run_id": "run",
        "logical_date": datetime(2026, 1, 1, tzinfo=UTC),
        "task_state_store": StateStore(),
        **extra,
    }
