"""The rows of files that a load sets aside, because they cannot be parsed or do not fit."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from airflow_ferry.core.errors import FerryError, Message, Option
from airflow_ferry.core.tables.options import LoadOptions, as_list
from airflow_ferry.core.tables.schema import Column
from airflow_ferry.core.values.misfit import Misfit, in_column
from airflow_ferry.core.values.text import to_text
from airflow_ferry.core.values.types import TEXT

_CONTENT_CHARACTERS = 10_000


class BadRow(NamedTuple):
    file: str
    line: int
    column: str | None
    reason: str
    """It quotes no value."""
    content: str | None


class BadLine(FerryError):
    """A row cannot be parsed, but the next one can be found.

    :param reason: what is wrong, without the place, a value or the remedy.
    """

    def __init__(self, message: Message, reason: str, column: str | None = None) -> None:
        super().__init__(message)
        self.reason, self.column = reason, column


class Doubt(Misfit):
    """A value can be read in two ways. That is no fault of its row, so it always fails the load."""


class BadRows:
    """A row is known by its file and line, so it counts once however often it is read."""

    def __init__(self, options: LoadOptions) -> None:
        self.limit = options.max_bad_rows
        self.found: dict[tuple[str, int], BadRow] = {}
        self._check: Callable[[pa.RecordBatch], object] | None = None
        self._is_fatal: Callable[[Exception], bool] = lambda error: False
        self._lines: dict[str, list[int]] = {}
        self._include = {*as_list(options.include_columns)}
        self._exclude = {*as_list(options.exclude_columns)}
        # A transform may be there to hide values, and after it no row can be traced to its line.
        self._shows_values = not (options.masks or options.transform)
        self._asked = [
            Column(name, TEXT).with_type(type_)
            for name, type_ in (options.column_types or {}).items()
            if not options.transform and name not in (options.masks or ())
        ]
        self.wanted: dict[str, pa.DataType] = {column.name: column.type for column in self._asked}
        """The type that each column is on its way to, as far as that is known."""

    @contextmanager
    def checking(
        self, check: Callable[[pa.RecordBatch], object], fatal: Callable[[Exception], bool]
    ) -> Iterator[None]:
        """Within the block, a row is also bad if `check` raises `Misfit` for it.

        :param fatal: marks those that the load can mend, as by a wider column.
        """
        self._check, self._is_fatal = check, fatal
        try:
            yield
        finally:
            self._check = None

    def add_line(self, file: str, line: int, text: bytes, error: BadLine) -> None:
        """Set aside a row that cannot be parsed, or raise if no more may be."""
        # There is no telling which part of such a line belongs to which column.
        is_shown = self._shows_values and not (self._include or self._exclude)
        content = text.rstrip(b"\r\n").decode(errors="backslashreplace") if is_shown else None
        if not self._add(BadRow(file, line, error.column, error.reason, content)):
            raise FerryError(error.message, (" ", self._too_many("That")) if self.limit else "")

    def sifted(
        self,
        file: str,
        lines: pa.Array,
        stored: pa.RecordBatch,
        typed: Callable[[pa.RecordBatch], pa.RecordBatch],
    ) -> Iterator[pa.RecordBatch]:
        """Type the rows as a file has them, and leave out those that are bad."""
        if known := self._lines.get(file):
            is_good = pc.invert(pc.is_in(lines, pa.array(known, lines.type)))
            lines, stored = lines.filter(is_good), stored.filter(is_good)
        if parts := list(self._good_parts(file, lines, stored, typed)):
            yield parts[0] if len(parts) == 1 else pa.concat_batches(parts)

    def _good_parts(
        self,
        file: str,
        lines: pa.Array,
        stored: pa.RecordBatch,
        typed: Callable[[pa.RecordBatch], pa.RecordBatch],
    ) -> Iterator[pa.RecordBatch]:
        """A `Misfit` names no row, so the rows are halved until one is left."""
        if not len(lines):
            return
        is_typed = False
        try:
            batch = typed(stored)
            self._check_asked(batch)
            is_typed = True
            if self._check:
                self._check(batch)
        except Misfit as misfit:
            if isinstance(misfit, Doubt) or (is_typed and self._is_fatal(misfit)):
                raise
            if len(lines) == 1:
                self._add_misfit(file, lines[0].as_py(), stored, misfit)
                return
        else:
            yield batch
            return
        half = len(lines) // 2
        yield from self._good_parts(file, lines[:half], stored[:half], typed)
        yield from self._good_parts(file, lines[half:], stored[half:], typed)

    def _check_asked(self, batch: pa.RecordBatch) -> None:
        for column in self._asked:
            if column.name in batch.schema.names:
                with in_column(column.name):
                    column.fit(batch[column.name], Column(column.name, batch[column.name].type))

    def _add_misfit(self, file: str, line: int, row: pa.RecordBatch, misfit: Misfit) -> None:
        reason = misfit.reason if misfit.value is None else f"the value {misfit.reason}"
        names = [
            n for n in row.schema.names if n in (self._include or [n]) and n not in self._exclude
        ]
        content = _as_json(row, names) if self._shows_values else None
        if not self._add(BadRow(file, line, misfit.column, reason, content)):
            misfit.remedy = self._too_many(f"That is on line {line} of {file}, and")
            raise misfit

    def _add(self, row: BadRow) -> bool:
        if (row.file, row.line) in self.found:
            return True
        if len(self.found) >= self.limit:
            return False
        content = row.content and row.content[:_CONTENT_CHARACTERS].replace("\0", "\\x00")
        self.found[row.file, row.line] = row._replace(content=content)
        self._lines.setdefault(row.file, []).append(row.line)
        return True

    def _too_many(self, subject: str) -> Message:
        first = next(iter(self.found.values()))
        return (
            (f"{subject} makes more bad rows than ", Option("max_bad_rows", self.limit)),
            f" allows. The first was on line {first.line} of {first.file}: {first.reason}. Mend"
            " the rows, or raise that limit.",
        )


def _as_json(row: pa.RecordBatch, names: Sequence[str]) -> str:
    def text(values: pa.Array) -> str | None:
        try:
            return to_text(values)[0].as_py()  # type: ignore[no-any-return]
        except (Misfit, ValueError):
            return "\N{REPLACEMENT CHARACTER}"

    return json.dumps({name: text(row[name]) for name in names}, ensure_ascii=False)
