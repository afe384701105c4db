"""The one retry policy, for workers and triggers alike."""

from __future__ import annotations

import logging
import math
import random
import time
from dataclasses import dataclass

from airflow_ferry.core.treasure_data.errors import TreasureDataError, Unavailable

log = logging.getLogger(__name__)

_FIRST_PAUSE = 0.5
_LONGEST_PAUSE = 60.0


@dataclass
class Backoff:
    """The pauses between the tries of one call, up to a time in epoch seconds.

    Not a library's wrapper round each call: that would be a third of the cost of every poll.
    """

    until: float = math.inf
    tries: int = 0
    _pause: float = 0

    def pause_after(self, fault: Unavailable) -> float:
        """Return how long to wait before the next try, or raise if there is no time for one."""
        self.tries += 1
        left = self.until - time.time()
        if fault.retry_after >= left:
            raise TreasureDataError(f"{fault} Out of time after try {self.tries}.") from None
        self._pause = min(_LONGEST_PAUSE, self._pause * 2 or _FIRST_PAUSE)
        pause = max(fault.retry_after, min(left, self._pause * random.uniform(0.75, 1)))
        log.warning("%s Trying again in %.1f s.", fault, pause)
        return pause
