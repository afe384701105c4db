"""The one retry policy, for workers and triggers alike."""

from __future__ import annotations

import logging
import math
import time
from typing import Any, NoReturn, cast

from tenacity import RetryCallState, retry_if_exception_type, wait_exponential, wait_random

from airflow_ferry.core.treasure_data.errors import TreasureDataError, Unavailable

log = logging.getLogger(__name__)

_backoff = wait_exponential(multiplier=0.5, max=60) + wait_random(0, 0.5)
_is_passing = retry_if_exception_type(Unavailable)


def retry_policy(until: float = math.inf) -> dict[str, Any]:
    """Return tenacity's arguments for waiting out faults, up to a time in epoch seconds."""
    return {
        "retry": _is_passing,
        "wait": lambda state: max(
            _fault(state).retry_after, min(_backoff(state), until - time.time())
        ),
        "stop": lambda state: time.time() + _fault(state).retry_after >= until,
        "before_sleep": _announce,
        "retry_error_callback": _give_up,
    }


def _fault(state: RetryCallState) -> Unavailable:
    assert state.outcome
    return cast(Unavailable, state.outcome.exception())


def _announce(state: RetryCallState) -> None:
    log.warning("%s Trying again in %.1f s.", _fault(state), state.upcoming_sleep)


def _give_up(state: RetryCallState) -> NoReturn:
    raise TreasureDataError(
        f"{_fault(state)} Out of time after {state.attempt_number} tries."
    ) from None
