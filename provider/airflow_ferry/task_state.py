"""Keeps a task's `Attempt` in Airflow's task state store."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, cast

from airflow.sdk.execution_time.context import NEVER_EXPIRE

from airflow_ferry.core.attempt import Attempt

if TYPE_CHECKING:
    from airflow.sdk import Context

_KEY = "ferry_attempt"


def begin_attempt(context: Context) -> Attempt:
    """Return the attempt that this try belongs to, saved before anything acts on it."""
    stored = context["task_state_store"].get(_KEY)
    if stored is not None:
        earliest = getattr(context.get("dag_run"), "run_after", None)
        attempt = Attempt.from_json(cast("dict[str, Any]", stored), earliest)
        if not attempt.is_over(context["ti"].max_tries):
            return attempt
    attempt = Attempt(max_tries=context["ti"].max_tries)
    save_attempt(context, attempt)
    return attempt


def finish_attempt(context: Context, attempt: Attempt) -> None:
    """Record that the work is done, so that the next clear does it again."""
    attempt.done = True
    # A clear that came before the work was done must not count as one that came after.
    attempt.max_tries = context["ti"].max_tries
    save_attempt(context, attempt)


def save_attempt(context: Context, attempt: Attempt) -> None:
    context["task_state_store"].set(_KEY, attempt.to_json(), retention=NEVER_EXPIRE)
