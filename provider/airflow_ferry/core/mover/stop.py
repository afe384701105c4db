"""Stopping work from a signal handler or another thread."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextvars import copy_context
from typing import TypeVar

from airflow_ferry.core.errors import FerryError

T = TypeVar("T")

POLL_SECONDS = 0.05
WIND_DOWN_SECONDS = 5.0


class MoveStopped(FerryError):
    """The move was told to stop."""


class StopSignal:
    """A flag that running work polls. It takes no lock, so a signal handler may set it."""

    def __init__(self) -> None:
        self.is_set = False

    def set(self) -> None:
        self.is_set = True

    def check(self) -> None:
        """Raise `MoveStopped` if the flag is set."""
        if self.is_set:
            raise MoveStopped("The move was stopped before it finished.")

    def sleep(self, seconds: float) -> None:
        """Wait, but raise `MoveStopped` as soon as the flag is set."""
        end = time.monotonic() + seconds
        while not self.is_set and (left := end - time.monotonic()) > 0:
            time.sleep(min(left, POLL_SECONDS))
        self.check()


def start_thread(name: str, work: Callable[..., None], *args: object) -> threading.Thread:
    """A daemon, so that a call that never returns cannot keep the process alive."""
    thread = threading.Thread(None, copy_context().run, name, (work, *args), daemon=True)
    thread.start()
    return thread


def settle(outcome: Future[T], work: Callable[[], T]) -> None:
    """Hand what `work` returns or raises to the thread that waits for it."""
    try:
        outcome.set_result(work())
    except BaseException as error:
        outcome.set_exception(error)


def run_stoppably(work: Callable[[], T], stop: StopSignal, interrupt: Callable[[], None]) -> T:
    """Run `work` on a thread, so that this one stays free for signals while a driver blocks.

    On a stop, a timeout or Ctrl-C, `interrupt` is called until the work gives up.
    """
    outcome: Future[T] = Future()

    def wind_down() -> None:
        deadline = time.monotonic() + WIND_DOWN_SECONDS
        while not outcome.done() and time.monotonic() < deadline:
            interrupt()
            wait([outcome], 0.5)

    start_thread("ferry_load", settle, outcome, work)
    try:
        while not (outcome.done() or stop.is_set):
            wait([outcome], POLL_SECONDS)
    except BaseException:
        stop.set()
        raise
    finally:
        wind_down()
    if not outcome.done() or outcome.exception():
        stop.check()
    return outcome.result()
