"""The type of a CSV column: one that every value converts to, read in only one way."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from airflow_ferry.core.connectors.files.csv_layout import Layout
from airflow_ferry.core.connectors.files.dates import FORMATS, ISO, Dates, GuessedDates, order_of
from airflow_ferry.core.connectors.files.numbers import INTEGER, Numbers
from airflow_ferry.core.connectors.files.options import FileOptions
from airflow_ferry.core.connectors.files.spelling import Flags, Spelling, Times, all_match
from airflow_ferry.core.errors import Option
from airflow_ferry.core.tables.bad_rows import Doubt
from airflow_ferry.core.values.types import TEXT

_FIGURES = r"[-+]?[\d.]+([eE][-+]?\d+)?"
_POINTED_THOUSAND = r"^[-+]?[1-9]\d{0,2}\.\d{3}$"
_PAST_TWELVE = r"^(\d\d?\D)?(1[3-9]|[23]\d)\D"


@dataclass(frozen=True)
class Reading:
    """How a column is read. A doubt is raised only when it is, so that it can be left out."""

    spelling: Spelling
    rival: Spelling | None = None
    """Another spelling that fits."""
    doubt: str = ""
    uri_option: str = ""
    """What would settle the doubt."""
    example: str | None = None
    """The value in doubt. Without it or a rival, the doubt is about every value."""

    def read(self, text: pa.Array) -> pa.Array:
        if self.example:
            self._raise_for(pa.array([self.example]))
        elif self.doubt and self.rival:
            differs = pc.not_equal(self.spelling.standard(text), self.rival.standard(text))
            self._raise_for(text.filter(differs))
        elif self.doubt:
            self._raise_for(text.filter(pc.not_equal(self.spelling.standard(text), text)))
        return self.spelling.read(text)

    def _raise_for(self, doubtful: pa.Array) -> None:
        if len(doubtful):
            raise Doubt(
                f"is ambiguous: {self.doubt}",
                doubtful[0].as_py(),
                remedy=(
                    f"Add {self.uri_option} to the file's URI, or make the column text with ",
                    (Option("column_types"), "."),
                ),
            )


class Guess:
    """Follows one column, and keeps the spellings that all its values have."""

    def __init__(self, options: FileOptions, layout: Layout) -> None:
        self._options = options
        self._layout = layout
        self._spellings = _spellings(options, layout)
        self.has_values = False
        self._has_nulls = self._has_blanks = self._has_padding = False
        self._are_figures = bool(self._spellings) and not layout.is_exact
        self._pointed_thousand: str | None = None
        self._unordered: dict[str, str | None] = {}
        """For each file a date that may be read in either order, or None if it shows its order."""

    def see(self, text: pa.Array, file: str) -> None:
        self._has_nulls |= bool(text.null_count)
        self.has_values |= text.null_count < len(text)
        if not (self._spellings or self._are_figures) or text.null_count == len(text):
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
        if self._are_figures and not are_integers:
            self._are_figures = all_match(text, _FIGURES)
            if self._are_figures and not self._pointed_thousand:
                self._pointed_thousand = _first(text, _POINTED_THOUSAND)
        if any(order_of(dates.format) for dates in self._dates):
            if _first(text, _PAST_TWELVE):
                self._unordered[file] = None
            elif file not in self._unordered:
                self._unordered.update((file, day) for day in _unlike_day_and_month(text))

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
        if not kinds:
            return self._stray_figures(marks)
        if {Flags, Times} <= kinds:  # Both are left only if no value was seen.
            return None
        if self._dates:
            return self._date(self._dates)
        return self._number(marks) if self._numbers else Reading(self._spellings[0])

    def type(self, marks: set[str]) -> pa.DataType:
        reading = self.reading(marks)
        return reading.spelling.type if reading else TEXT if self.has_values else pa.null()

    @property
    def _numbers(self) -> list[Numbers]:
        return [spelling for spelling in self._spellings if isinstance(spelling, Numbers)]

    @property
    def _dates(self) -> list[Dates]:
        return [spelling for spelling in self._spellings if isinstance(spelling, Dates)]

    def _stray_figures(self, marks: set[str]) -> Reading | None:
        """As text, `1.234` beside `007` would have a fraction once it is made a number."""
        named = self._options.decimal
        may_be_comma = "," in marks or (self._layout.delimiter != "," and not marks)
        if (
            self._are_figures
            and self._pointed_thousand
            and (named == "," if named else may_be_comma)
        ):
            doubt = "its point may set off thousands, but not every value is such a number"
            return Reading(Numbers("."), None, doubt, "?decimal=.", self._pointed_thousand)
        return None

    def _number(self, marks: set[str]) -> Reading | None:
        numbers, delimiter = self._numbers, self._layout.delimiter
        first, remedy = numbers[0], "?decimal=, or ?decimal=."
        if first.has_brackets and not any(number.has_mark for number in numbers):
            return None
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
        if point.is_standard and (delimiter == "," or marks == {"."}):
            return Reading(point)
        if marks == {"."} and delimiter != ";":
            return Reading(point)
        doubt = "its mark may start a fraction or set off thousands"
        return Reading(point, comma, doubt, remedy)

    def _date(self, dates: Sequence[Dates]) -> Reading:
        named = self._options.date_format or ""
        if dates[0].format == named:
            return Reading(dates[0])
        agreeing = [d for d in dates if {order_of(d.format), order_of(named)} != {"dm", "md"}]
        first, *others = agreeing or dates
        # Of two formats that differ only in the length of the month's name, one will do.
        rival = next((d for d in others if "%m" in d.format), None)
        remedy = " or ".join(f"?date_format={d.format}" for d in (first, rival) if d)
        if "%y" in first.format:
            return Reading(first, None, "its year has no century", f"a format such as {remedy}")
        if not agreeing:
            return Reading(first, None, f"its column is not in the order of {named}", remedy)
        if rival:
            return Reading(first, rival, "the day or the month may come first", remedy)
        for file, day in self._unordered.items():
            if day and order_of(first.format) and not order_of(named):
                doubt = f"only other files than {file} show whether the day comes first"
                return Reading(first, None, doubt, remedy, day)
        return Reading(first)


def marks_of(guesses: Iterable[Guess]) -> set[str]:
    return {mark for guess in guesses if (mark := guess.mark)}


def _first(text: pa.Array, pattern: str) -> str | None:
    found = text.filter(pc.match_substring_regex(text, pattern))
    return str(found[0]) if len(found) else None


def _unlike_day_and_month(dates: pa.Array) -> list[str]:
    """At most one date whose first two numbers differ."""
    one, two = pc.extract_regex(dates, r"^0?(?P<one>\d+)\D0?(?P<two>\d+)").flatten()
    return list(dates.filter(pc.not_equal(one, two))[:1].to_pylist())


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
