"""Batches parked on the local disk."""

from __future__ import annotations

import pickle
import tempfile
import threading
from collections.abc import Iterator
from typing import Any

import pyarrow as pa


class BatchFile:
    """A temporary file with no name, so that even a killed process leaves nothing behind."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile(prefix="ferry-")  # noqa: SIM115
        self._lock = threading.Lock()
        self._end = 0

    def add(self, batch: Any) -> None:
        is_arrow = isinstance(batch, pa.RecordBatch)
        with self._lock:
            self._file.seek(self._end)
            pickle.dump(None if is_arrow else batch, self._file, pickle.HIGHEST_PROTOCOL)
            if is_arrow:  # Pickle would store the whole of an array that the batch is a slice of.
                with pa.ipc.new_stream(self._file, batch.schema) as writer:
                    writer.write_batch(batch)
            self._end = self._file.tell()

    def add_all(self, batches: Iterator[Any]) -> None:
        for batch in batches:
            self.add(batch)

    def __iter__(self) -> Iterator[Any]:
        position = 0
        while position < self._end:
            with self._lock:
                self._file.seek(position)
                if (batch := pickle.load(self._file)) is None:
                    [batch] = pa.ipc.open_stream(self._file)
                position = self._file.tell()
            yield batch

    def close(self) -> None:
        self._file.close()
