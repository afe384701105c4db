"""The type of a CSV column: one that every value converts to, read in only one way."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from airflow_ferry.core.connectors.files.csv_layout import Layout
from airflow_ferry.core.connectors.files.dates import FORMATS, ISO, Dates, GuessedDates
from airflow_ferry.core.connectors.files.numbers import INTEGER, Numbers
from airflow_ferry.core.connectors.files.options import FileOptions
from airflow_ferry.core.connectors.files.spelling import Flags, Spelling, Times, all_match
from airflow_ferry.core.values.misfit import Misfit
from airflow_ferry.core.values.types import TEXT


@dataclass(frozen=True)
class Reading:
    """How a column is read. A doubt is raised only when it is, so that it can be left out."""

    spelling: Spelling
    rival: Spelling | None = None
    """Another spelling that fits. Without one, the doubt is about every value."""
    doubt: str = ""
    remedy: str = ""

    def read(self, text: pa.Array) -> pa.Array:
        if self.doubt and self.rival:
            differs = pc.not_equal(self.spelling.standard(text), self.rival.standard(text))
            self._raise_for(text.filter(differs))
        elif self.doubt:
            self._raise_for(text.filter(pc.not_equal(self.spelling.standard(text), text)))
        return self.spelling.read(text)

    def _raise_for(self, doubtful: pa.Array) -> None:
        if len(doubtful):
            misfit = Misfit(f"is ambiguous: {self.doubt}", doubtful[0].as_py())
            misfit.remedy = (
                f"Add {self.remedy} to the file's URI, or make the column text with column_types."
            )
            raise misfit


class Guess:
    """Follows one column, and keeps the spellings that all its values have."""

    def __init__(self, options: FileOptions, layout: Layout) -> None:
        self._options = options
        self._layout = layout
        self._spellings = _spellings(options, layout)
        self.has_values = False
        self._has_nulls = self._has_blanks = self._has_padding = False

    def see(self, text: pa.Array) -> None:
        self._has_nulls |= bool(text.null_count)
        self.has_values |= text.null_count < len(text)
        if not self._spellings or text.null_count == len(text):
            return
        text = text.drop_null()
        if not self._layout.is_exact:
            trimmed = pc.ascii_trim(text, " ")
            self._has_padding = self._has_padding or not trimmed.equals(text)
            text = trimmed
        if not pc.min(pc.binary_length(text)).as_py():
            self._has_blanks = True
            text = text.filter(pc.not_equal(text, ""))
        if not len(text):
            return
        are_integers = all_match(text, INTEGER)
        self._spellings = [
            s
            for s in self._spellings
            if (s.accept_integers if are_integers and isinstance(s, Numbers) else s.accepts)(text)
        ]

    def cleaned(self, text: pa.Array) -> pa.Array:
        """The values as the spellings saw them."""
        if self._has_padding:
            text = pc.ascii_trim(text, " ")
        return pc.if_else(pc.equal(text, ""), None, text) if self._has_blanks else text

    @property
    def is_clean(self) -> bool:
        return not (self._has_padding or self._has_blanks)

    @property
    def mark(self) -> str | None:
        """The decimal mark, if this column leaves no doubt of it."""
        numbers = self._numbers
        return numbers[0].mark if len(numbers) == 1 and numbers[0].has_mark else None

    def reading(self, marks: set[str]) -> Reading | None:
        """None for text.

        :param marks: the decimal marks that the file's columns show.
        """
        # `""` is a value of its own, unless the file has no other way to write a missing one.
        if self._has_blanks and (self._has_nulls or not self._layout.quotes_all):
            return None
        kinds = {type(spelling) for spelling in self._spellings}
        if not kinds or {Flags, Times} <= kinds:  # Both are left only if no value was seen.
            return None
        if dates := [spelling for spelling in self._spellings if isinstance(spelling, Dates)]:
            return self._date(dates)
        return self._number(marks) if self._numbers else Reading(self._spellings[0])

    def type(self, marks: set[str]) -> pa.DataType:
        reading = self.reading(marks)
        return reading.spelling.type if reading else TEXT if self.has_values else pa.null()

    @property
    def _numbers(self) -> list[Numbers]:
        return [spelling for spelling in self._spellings if isinstance(spelling, Numbers)]

    def _number(self, marks: set[str]) -> Reading | None:
        numbers, delimiter = self._numbers, self._layout.delimiter
        first, remedy = numbers[0], "?decimal=, or ?decimal=."
        if self._options.decimal:
            return None if first.has_address and not first.has_mark else Reading(first)
        if not (first.has_mark or first.has_groups):
            return Reading(first)
        if not any(number.has_mark for number in numbers):
            # Only groups of three digits, which telephone numbers and addresses have too.
            is_shown = marks == {first.mark} or first.mark == "."
            return (
                Reading(first) if is_shown and not (first.has_spaces or first.has_address) else None
            )
        if len(numbers) == 1:
            if first.mark == delimiter == "," and first.has_mark and not first.has_groups:
                return Reading(first, None, "it may be a number or a list", remedy)
            return Reading(first)

        point, comma = numbers
        if marks == {","} and delimiter != ",":
            return Reading(comma)
        if point.is_standard and (delimiter != ";" or marks == {"."}):
            return Reading(point)
        if marks == {"."} and delimiter != ";":
            return Reading(point)
        doubt = "its mark may start a fraction or set off thousands"
        return Reading(point, comma, doubt, remedy)

    def _date(self, dates: Sequence[Dates]) -> Reading:
        first = dates[0]
        if first.format == self._options.date_format:
            return Reading(first)
        # Of two formats that differ only in the length of the month's name, one will do.
        rival = next((d for d in dates[1:] if "%m" in d.format), None)
        remedy = " or ".join(f"?date_format={d.format}" for d in (first, rival) if d)
        if "%y" in first.format:
            return Reading(first, None, "its year has no century", f"a format such as {remedy}")
        if rival and first.format != "%d.%m.%Y":  # No country puts the month first with dots.
            return Reading(first, rival, "the day or the month may come first", remedy)
        return Reading(first)


def marks_of(guesses: Iterable[Guess]) -> set[str]:
    return {mark for guess in guesses if (mark := guess.mark)}


def _spellings(options: FileOptions, layout: Layout) -> list[Spelling]:
    if options.types == "text":
        return []
    is_exact = layout.is_exact
    marks = options.decimal or ("." if is_exact else ".,")
    return [
        *([Dates(options.date_format)] if options.date_format else []),
        *(Numbers(mark, is_strict=is_exact, is_asked=bool(options.decimal)) for mark in marks),
        Flags(),
        Times(),
        Dates(ISO, only_iso=is_exact),
        *(GuessedDates(format_) for format_ in FORMATS if not is_exact),
    ]
