"""How long a task that has left its worker must stay away before it runs again.

A worker can take `min_heartbeat_interval` to notice that its task's process has ended. If the task
is queued again by the time that the scheduler hears of it, the scheduler fails the task.
"""

from __future__ import annotations

from airflow.sdk.configuration import conf

# For the process to end, its log to be uploaded, and the executor to tell the scheduler.
_MARGIN_SECONDS = 5


def handover_seconds() -> float:
    return float(conf.getint("workers", "min_heartbeat_interval")) + _MARGIN_SECONDS
