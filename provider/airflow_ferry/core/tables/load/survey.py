"""Finds how many digits a source's numbers take, where their type does not say."""

from __future__ import annotations

import threading
from collections.abc import Callable, Generator, Sequence
from contextlib import closing

import pyarrow as pa

from airflow_ferry.core.values.digits import Digits


class Survey:
    """Reads the columns once more, and only when a destination asks. Names are the source's.

    :param read: yields a column's values, along with any others that are likely to be asked for.
    """

    def __init__(self, read: Callable[[str], Generator[pa.RecordBatch, None, None]]) -> None:
        self.known: dict[str, Digits] = {}
        """A caller that has measured a column elsewhere may put that here, to save the reading."""
        self._read = read
        self._lock = threading.Lock()

    def digits(self, name: str) -> Digits:
        if name not in self.known:
            found = {name: Digits()}
            with closing(self._read(name)) as batches:
                for batch in batches:
                    _include(found, batch.schema.names, batch.columns)
            self.known = found | self.known
        return self.known[name]

    def note(self, name: str, values: pa.Array) -> None:
        """Take in values that the source gained after it was measured."""
        with self._lock:
            if name in self.known:
                _include(self.known, [name], [values])


def _include(found: dict[str, Digits], names: Sequence[str], arrays: Sequence[pa.Array]) -> None:
    for name, values in zip(names, arrays, strict=True):
        found[name] = found.get(name, Digits()).including(Digits.of(values))
