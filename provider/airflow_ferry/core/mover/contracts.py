"""The two ends of a move, and the batches that pass between them."""

from __future__ import annotations

import threading
from abc import ABC, abstractmethod
from collections.abc import Generator, Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, cast

from airflow_ferry.core.errors import ConfigError

if TYPE_CHECKING:
    import pyarrow as pa


@dataclass(frozen=True)
class NativeBatch:
    """Rows in a form that two connectors agreed on. The mover carries it without looking."""

    form: str
    payload: Any
    rows: int

    def __len__(self) -> int:
        return self.rows


Rows: TypeAlias = list[dict[str, Any]]
Batch: TypeAlias = "Rows | pa.RecordBatch | NativeBatch"
BatchFormat: TypeAlias = Literal["dicts", "arrow", "any"]


class _End:
    def initialize(self) -> None:
        """Get ready. Called once, before the first batch."""

    def interrupt(self) -> None:
        """Wake any call that is blocked. Called from another thread when the move stops early."""

    def close(self) -> None:
        """Clean up. Called once, however the move ended."""


class Source(_End, ABC):
    """Where rows come from."""

    @abstractmethod
    def get_data(self) -> Batch:
        """Return the next batch, a list of dicts or an Arrow record batch; an empty one ends.

        With `source_parallelism` above 1, that many threads call this at once.
        """


class Destination(_End, ABC):
    """Where rows go."""

    batch_format: BatchFormat = "dicts"
    """What `persist` is given: lists of dicts, Arrow record batches, or whatever was read."""

    @abstractmethod
    def persist(self, batch: Any) -> None:
        """Write one batch. With `destination_parallelism` above 1, several threads call this."""

    def commit(self) -> None:
        """Make the batches final. Called once after the last one, and never if the move failed."""


class IterableSource(Source):
    """Batches from an iterable. It ends when that is exhausted, not at an empty batch."""

    def __init__(self, batches: Iterable[Batch]) -> None:
        self._batches = iter(batches)
        self._lock = threading.Lock()
        self._failure: Exception | None = None

    def get_data(self) -> Batch:
        with self._lock:
            # A generator that has raised looks exhausted, which would pass for a clean end.
            if self._failure and isinstance(self._batches, Generator):
                raise self._failure
            try:
                return detached(next((batch for batch in self._batches if len(batch)), []))
            except Exception as error:
                self._failure = error
                raise

    def close(self) -> None:
        if isinstance(self._batches, Generator) and self._lock.acquire(blocking=False):
            self._batches.close()
            self._lock.release()


def detached(batch: Batch) -> Batch:
    """A source may fill the same list again while this batch waits in the queue."""
    return list(batch) if isinstance(batch, list) else batch


def as_source(source: Source | Iterable[Batch]) -> Source:
    """Accept a `Source`, any object with its methods, or an iterable of batches."""
    if isinstance(source, type):
        raise ConfigError(f"The source is the class {source.__name__}. Pass an instance of it.")
    if hasattr(source, "get_data"):
        return cast(Source, source)
    if hasattr(source, "to_batches"):  # An Arrow table iterates over its columns.
        return IterableSource(source.to_batches())
    if isinstance(source, Iterable) and not isinstance(source, str | bytes | Mapping):
        return IterableSource(source)
    raise ConfigError(
        f"The source is a {type(source).__name__}. Pass a Source or an iterable of batches."
    )
