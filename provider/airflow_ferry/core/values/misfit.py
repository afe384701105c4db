"""The error for a value that cannot arrive unchanged."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from airflow_ferry.core.errors import FerryError, Message, Option

if TYPE_CHECKING:
    import pyarrow as pa

NO_TEXT_REMEDY: Message = (
    "Cast the column to text at the source, or pass it in ",
    Option("exclude_columns"),
    ".",
)
"""For a value that Ferry itself cannot turn into text."""
_SHOWN_CHARACTERS = 60


class Misfit(FerryError):
    """A value would be changed. The layers that know its column and table fill those in."""

    def __init__(
        self,
        reason: str,
        value: object = None,
        *,
        or_as: str | None = None,
        column: str | None = None,
        remedy: Message | None = None,
    ) -> None:
        super().__init__(reason)
        self.reason = reason
        self.value = value
        self.or_as = or_as
        """A name for `column_types` under which the value would be accepted as it is meant."""
        self.column = column
        self.table: str | None = None
        self.remedy = remedy

    @property
    def message(self) -> Message:
        places = [("table", self.table), ("column", self.column)]
        where = ", ".join(f"{kind} {name!r}" for kind, name in places if name is not None)
        text = self.reason
        if self.value is not None:
            shown = str(self.value)
            shown = shown if len(shown) <= _SHOWN_CHARACTERS else f"{shown[:_SHOWN_CHARACTERS]}..."
            text = f"the value {shown!r} {text}"
        return (f"In {where}: {text}. ", self.remedy or self._remedy()) if where else text

    def _remedy(self) -> Message:
        other = self.or_as and (", or ", type_option(self.column, self.or_as), " to convert it")
        return "Pass ", type_option(self.column), " to keep it as text", other or "", "."


class NullMisfit(Misfit):
    def __init__(self) -> None:
        super().__init__("a value is null, but the destination's column is NOT NULL")

    def _remedy(self) -> Message:
        return "Fill it in at the source, or let the column hold nulls."


def type_option(column: str | None, type_name: str = "text") -> Option:
    """The remedy that gives a column a type."""
    return Option("column_types", {column: type_name})


def exclude_option(column: str) -> Option:
    """The remedy that leaves a column out."""
    return Option("exclude_columns", [column])


@contextmanager
def in_column(name: str) -> Iterator[None]:
    """Name the column in any `Misfit` raised inside."""
    try:
        yield
    except Misfit as misfit:
        misfit.column = misfit.column or name
        raise


def refuse(values: pa.Array, is_bad: pa.Array, reason: str, or_as: str | None = None) -> None:
    """Raise for the first value that `is_bad` marks; a null mark counts as good."""
    if is_bad.true_count:
        raise Misfit(reason, _shown(values.filter(is_bad)), or_as=or_as)


def attempt(step: Callable[[pa.Array], pa.Array], values: pa.Array, reason: str) -> pa.Array:
    """Run an Arrow step. If it fails, halve the values until the one at fault is found."""
    try:
        return step(values)
    except (ValueError, TypeError, NotImplementedError, OverflowError):  # Arrow's derive from these
        if len(values) <= 1:
            raise Misfit(reason, _shown(values)) from None
    half = len(values) // 2
    attempt(step, values[:half], reason)
    attempt(step, values[half:], reason)
    raise Misfit(f"a value {reason}")


def _shown(values: pa.Array) -> object:
    if not len(values):
        return None
    try:
        return values[0].as_py()
    except (ValueError, OverflowError):
        return values[:1].to_string(skip_new_lines=True, top_level_indent=0)[1:-1]
