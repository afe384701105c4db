"""Temporary folders, for the libraries that cannot work with a file that has no name."""

from __future__ import annotations

import fcntl
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from airflow_ferry.core.tables.batch_file import needing_room

_PREFIX = "ferry-lake-"
_SECONDS_TO_LOCK = 60


@contextmanager
def temporary_folder() -> Iterator[Path]:
    """It is locked while in use, so one that a killed process left is removed by the next."""
    with needing_room():
        folder = Path(tempfile.mkdtemp(prefix=_PREFIX))
    try:
        with _locked(folder):
            for other in folder.parent.glob(f"{_PREFIX}*"):
                with suppress(OSError):
                    if time.time() - other.lstat().st_mtime > _SECONDS_TO_LOCK:
                        with _locked(other):
                            shutil.rmtree(other)
            yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
    finally:
        os.close(descriptor)
