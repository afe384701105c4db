"""How a source spares a mirror the rows that have not changed."""

from __future__ import annotations

import tempfile
import weakref
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import pyarrow as pa

from airflow_ferry.core.tables.batch_file import needing_room
from airflow_ferry.core.tables.state import Entry

FINGERPRINTS = "fingerprints"
"""The kind of entry that holds a page of them."""
_PAGE_BYTES = 1 << 18
_NUMBER_BYTES = 8


class Fingerprints:
    """A 64-bit number for each row, in pages. More than one page waits on disk."""

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(_PAGE_BYTES, prefix="ferry-")  # noqa: SIM115
        self._size = 0
        weakref.finalize(self, self._file.close)

    def __len__(self) -> int:
        return self._size // _NUMBER_BYTES

    @property
    def pages(self) -> int:
        return -(-self._size // _PAGE_BYTES)

    def page(self, number: int) -> bytes:
        self._file.seek(number * _PAGE_BYTES)
        return self._file.read(_PAGE_BYTES)

    def add_bytes(self, data: bytes | pa.Buffer) -> None:
        with needing_room():
            self._file.seek(self._size)
            self._size += self._file.write(data)

    def add(self, numbers: pa.Array) -> None:
        if len(numbers):
            start, size = numbers.offset * _NUMBER_BYTES, len(numbers) * _NUMBER_BYTES
            self.add_bytes(numbers.buffers()[1].slice(start, size))

    def batches(self) -> Iterator[pa.RecordBatch]:
        for data in map(self.page, range(self.pages)):
            buffers = [None, pa.py_buffer(data)]
            numbers = pa.Array.from_buffers(pa.int64(), len(data) // _NUMBER_BYTES, buffers)
            yield pa.record_batch({"fingerprint": numbers})


@dataclass
class Trace:
    """What one read of a source leaves for the next. It is committed with the rows."""

    memo: Entry = field(default_factory=dict)
    """The source's own, and small."""
    fingerprints: Fingerprints = field(default_factory=Fingerprints)
    rows: int = 0
    """How many the source had. The load sets this."""


@dataclass
class Tracing:
    """A load asks for the changed rows with this, and the source fills it in as they are read."""

    last: Trace | None
    """If None, every row is read."""
    may_hash: bool
    """Whether hashes of the values may be stored."""
    key: Sequence[str] = ()
    """The source's names for the key's columns. Empty if their values may not be stored."""
    gives_gone_keys: bool = False
    """Set at once by a source that lists the keys that it may have lost, instead of all."""
    rows: int | None = None
    """How many rows such a source has."""
    next: Trace | None = None
    """Stays None if the next read will have to take every row."""
    expected: int | None = None
    """How many rows must come, if that is known."""
