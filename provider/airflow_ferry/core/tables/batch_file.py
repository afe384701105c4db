"""Batches parked on the local disk."""

from __future__ import annotations

import pickle
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import pyarrow as pa

from airflow_ferry.core.errors import FerryError

ROOM_REMEDY = "Make room there, or set TMPDIR to a folder that has more."


@contextmanager
def needing_room() -> Iterator[None]:
    """Explain a failure to write a temporary file."""
    try:
        yield
    except OSError as error:
        raise FerryError(
            f"Could not keep rows in the temporary folder {tempfile.tempdir or ''}:"
            f" {error.strerror or error}. {ROOM_REMEDY}"
        ) from None


class BatchFile:
    """A temporary file with no name, so that even a killed process leaves nothing behind."""

    def __init__(self) -> None:
        with needing_room():
            self._file = tempfile.TemporaryFile(prefix="ferry-")  # noqa: SIM115
        self._lock = threading.Lock()
        self._end = 0

    def add(self, batch: Any) -> int:
        """Return its position."""
        is_arrow = isinstance(batch, pa.RecordBatch)
        with self._lock, needing_room():
            self._file.seek(self._end)
            pickle.dump(None if is_arrow else batch, self._file, pickle.HIGHEST_PROTOCOL)
            if is_arrow:  # Pickle would store the whole of an array that the batch is a slice of.
                with pa.ipc.new_stream(self._file, batch.schema) as writer:
                    writer.write_batch(batch)
            self._file.flush()
            position, self._end = self._end, self._file.tell()
        return position

    def add_all(self, batches: Iterator[Any]) -> None:
        for batch in batches:
            self.add(batch)

    def at(self, position: int) -> Any:
        return self._read(position)[0]

    def __iter__(self) -> Iterator[Any]:
        position = 0
        while position < self._end:
            batch, position = self._read(position)
            yield batch

    def _read(self, position: int) -> tuple[Any, int]:
        with self._lock:
            self._file.seek(position)
            if (batch := pickle.load(self._file)) is None:
                [batch] = pa.ipc.open_stream(self._file)
            return batch, self._file.tell()

    def close(self) -> None:
        with suppress(OSError):  # It tries once more to write what found no room.
            self._file.close()
