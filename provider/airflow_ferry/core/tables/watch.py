"""How a load tells whoever runs it what it is doing. In Airflow, that is the task."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, Protocol, Self, TypeAlias

from airflow_ferry.core.tables.names import TableName

if TYPE_CHECKING:
    from airflow_ferry.core.tables.load.pipeline import Pipeline
    from airflow_ferry.core.tables.options import LoadOptions
    from airflow_ferry.core.tables.schema import Schema
    from airflow_ferry.core.tables.source import TableSource
    from airflow_ferry.core.tables.store import StoredTable


@dataclass(frozen=True)
class Work:
    """What is known of a load, a capture or a comparison before it starts."""

    kind: Literal["move", "cdc", "diff"]
    source: object
    destination: object
    """Both as the caller gave them, so a URI may hold secrets."""
    table: str | None = None
    destination_table: str | None = None
    strategy: str | None = None
    dry_run: bool = False

    @classmethod
    def of_load(cls, source: object, destination: object, options: LoadOptions) -> Work:
        own = getattr(source, "table", None)
        name = options.table or (str(own) if isinstance(own, TableName) else None)
        return cls(
            "move",
            source,
            destination,
            "query" if options.sql else name,
            options.destination_table or name,
            options.strategy,
            options.dry_run,
        )


@dataclass(frozen=True)
class CapturedTable:
    """A table whose copy a capture has changed."""

    source: TableSource
    schema: Schema
    """The captured columns."""
    copy: StoredTable
    rows: int


@dataclass(frozen=True, kw_only=True)
class Comparison:
    """How one table differs from its copy. It holds no key and no other value."""

    rows: int | None = None
    """In the source."""
    missing: int = 0
    extra: int = 0
    changed: int = 0
    columns: Sequence[str] = ()
    """Those in which a changed row differs."""
    notes: Sequence[str] = ()
    """A sentence for each other difference, such as a column that one end lacks."""


class Stats(Protocol):
    def to_json(self) -> dict[str, Any]: ...


class Watch:
    """Is told of one piece of work, inside its block and from any thread. It never raises."""

    is_wanted = False
    """If not, nothing need be looked up for it."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        pass

    def progress(self, stats: Stats, expected: int | None = None) -> None:
        """The counts so far, and roughly how many rows there will be."""

    def committing(self) -> None:
        """From here on, the destination may have changed although the work fails."""

    def loaded(self, pipeline: Pipeline, target: object) -> None:
        """The load is committed, or its dry run is over. Its ends may still be asked."""

    def captured(self, changed: Sequence[CapturedTable]) -> None:
        """Likewise for a capture."""

    def compared(self, result: Comparison, source: object = None, copy: object = None) -> None:
        """Likewise for a comparison, with the two sources that it read."""


Observer: TypeAlias = Callable[[Work], Watch]

# The whole process's, since a task's own threads would inherit no context variable.
_observer: Observer | None = None


def observe(observer: Observer | None) -> Observer | None:
    """Have all further work watched by this observer, and return the one before it."""
    global _observer
    before, _observer = _observer, observer
    return before


def watch(work: Work) -> Watch:
    return _observer(work) if _observer else Watch()
