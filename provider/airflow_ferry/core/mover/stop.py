"""Stopping work from a signal handler or another thread."""

from __future__ import annotations

import time

from airflow_ferry.core.errors import FerryError

POLL_SECONDS = 0.05


class MoveStopped(FerryError):
    """The move was told to stop, and committed nothing."""


class StopSignal:
    """A flag that running work polls. It takes no lock, so a signal handler may set it."""

    def __init__(self) -> None:
        self.is_set = False

    def set(self) -> None:
        self.is_set = True

    def check(self) -> None:
        """Raise `MoveStopped` if the flag is set."""
        if self.is_set:
            raise MoveStopped("The move was stopped before it finished; nothing was committed.")

    def sleep(self, seconds: float) -> None:
        """Wait, but raise `MoveStopped` as soon as the flag is set."""
        end = time.monotonic() + seconds
        while not self.is_set and (left := end - time.monotonic()) > 0:
            time.sleep(min(left, POLL_SECONDS))
        self.check()
