"""Makes the loads into one place on a local disk take turns."""

from __future__ import annotations

import fcntl
import os
import time
from contextlib import suppress
from pathlib import Path

from airflow_ferry.core.errors import FerryError, Option
from airflow_ferry.core.mover import StopSignal
from airflow_ferry.core.mover.stop import POLL_SECONDS


class FileLock:
    """Its file is there only while it is held, or after a kill, which frees it all the same."""

    def __init__(self, path: Path, guarded: object, timeout: float, stop: StopSignal) -> None:
        self._path, self._guarded, self._timeout, self._stop = path, guarded, timeout, stop
        self._descriptor: int | None = None

    @property
    def is_held(self) -> bool:
        return self._descriptor is not None

    def acquire(self) -> None:
        """May be called again."""
        deadline = time.monotonic() + self._timeout
        while not (self.is_held or self._try()):
            if time.monotonic() > deadline:
                raise FerryError(
                    f"Another load has been writing {self._guarded} for {self._timeout:g}"
                    " seconds. Try again later, or raise ",
                    (Option("lock_timeout"), "."),
                )
            self._stop.sleep(POLL_SECONDS)

    def release(self) -> None:
        descriptor, self._descriptor = self._descriptor, None
        if descriptor is not None:
            with suppress(OSError):
                self._path.unlink()
            os.close(descriptor)

    def _try(self) -> bool:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        lock = os.open(self._path, os.O_RDWR | os.O_CREAT, 0o666)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            # The holder before may have removed the file since it was opened here.
            if os.path.samestat(os.fstat(lock), self._path.stat()):
                self._descriptor = lock
                return True
        except OSError as error:
            if not isinstance(error, BlockingIOError | FileNotFoundError):
                os.close(lock)
                raise
        os.close(lock)
        return False


def sync_folder(path: Path) -> None:
    """Make the renames in a folder outlast a crash."""
    with suppress(OSError):  # Not every filesystem can, and the renames have happened.
        folder = os.open(path, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)
