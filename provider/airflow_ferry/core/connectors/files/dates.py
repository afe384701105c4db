"""Dates and timestamps in text, in ISO 8601 and as people write them."""

from __future__ import annotations

import re
from collections.abc import Callable
from datetime import datetime
from functools import lru_cache

import pyarrow as pa
import pyarrow.compute as pc

from airflow_ferry.core.connectors.files.spelling import Spelling, all_match
from airflow_ferry.core.values.misfit import Misfit, refuse
from airflow_ferry.core.values.text import check_years, each, to_text
from airflow_ferry.core.values.types import TEXT, TIMESTAMP, TIMESTAMPTZ, is_moment

ISO = "%Y-%m-%d"
FORMATS = (
    *("%Y/%m/%d", "%Y.%m.%d"),
    *(f"%{a}{s}%{b}{s}%{y}" for y in "Yy" for s in "/.-" for a, b in ("dm", "md")),
    *(f"%d{s}%{month}{s}%{y}" for y in "Yy" for s in " -/" for month in "bB"),
    *(f"%{month} %d{comma} %Y" for month in "bB" for comma in (",", "")),
    *("%A, %B %d, %Y", "%A, %d %B %Y", "%a, %d %b %Y", "%d%b%Y"),
)
"""The spellings that are tried unasked. Each may have a time of day after it."""

_ZONE = r"Z|[-+]\d\d(?::?\d\d)?"
_ISO_VALUE = rf"\d{{4}}-\d\d-\d\d([ T]\d\d:\d\d(:\d\d(\.\d+)?)?({_ZONE})?)?"
_DAY_AND_CLOCK = r"(?s)^(?P<day>.*?)(?:(?:,? +|T)(?P<clock>\d\d?:\d\d.*))?$"
_DAY_LIKE = re.compile(r"([A-Za-z]+, )?(\d+\W\w+\W|\d+[A-Za-z]{3}|[A-Za-z]+ \d+,? )\d\d")
_CLOCK = re.compile(rf"(\d\d?)(:\d\d(?::\d\d(?:[.,]\d+)?)?) ?([AaPp][Mm])? ?({_ZONE}|UTC|GMT)?")
_TYPES = (pa.date32(), TIMESTAMP, TIMESTAMPTZ, pa.timestamp("ns"), pa.timestamp("ns", "UTC"))


class Dates(Spelling):
    def __init__(self, format_: str, *, only_iso: bool = False) -> None:
        self.format = format_
        self._only_iso = only_iso
        self._has_clock = bool(re.search("%[HI]", format_))
        self._types = list(_TYPES)

    def accepts(self, text: pa.Array) -> bool:
        if self.format != ISO or not all_match(text, _ISO_VALUE):
            if self._only_iso:
                return False
            self.is_standard = False
            try:
                self.standard(text[:1])
                text = self.standard(text)
            except ValueError:
                return False
        self._types = [type_ for type_ in self._types if _casts(text, type_)]
        return bool(self._types)

    @property
    def type(self) -> pa.DataType:
        return self._types[0]

    def standard(self, text: pa.Array) -> pa.Array:
        if self._has_clock:
            return _each_distinct(text, lambda value: self._parse(value).isoformat())
        days, clocks = pc.extract_regex(text, _DAY_AND_CLOCK).flatten()
        days = _each_distinct(days, lambda value: self._parse(value).date().isoformat())
        return pc.binary_join_element_wise(days, _each_distinct(clocks, _standard_clock), "")

    def write(self, values: pa.Array) -> pa.Array:
        text = to_text(values)
        if self.format == ISO or not is_moment(values.type):
            return text

        def in_format(iso: str) -> str:
            rest = "" if self._has_clock else iso[10:]
            year = self.format.replace("%Y", iso[:4])  # strftime does not pad it.
            return datetime.fromisoformat(iso).strftime(year) + rest

        formatted = _each_distinct(text, in_format)
        try:
            is_changed = pc.not_equal(self.standard(formatted).cast(values.type), values)
        except ValueError:
            is_changed = values.is_valid()
        refuse(text, is_changed, f"cannot be written whole in the date format {self.format}")
        return formatted

    def _parse(self, value: str) -> datetime:
        moment = datetime.strptime(value, self.format)
        # strptime takes fields without their zeros, which would make 123456 a day in 1234.
        if re.search("%[Ymd]%[Ymd]", self.format) and len(value) < len(
            moment.strftime(self.format)
        ):
            raise ValueError(value)
        return moment


class GuessedDates(Dates):
    """A format that the user did not name."""

    def accepts(self, text: pa.Array) -> bool:
        # strptime is slow to refuse a format, and most columns look like none.
        first = text[0].as_py()
        marks = set(re.sub("%.", "", self.format))
        if not (_DAY_LIKE.match(first) and marks <= set(first)) or re.fullmatch(_ISO_VALUE, first):
            return False
        is_like_version = re.fullmatch(r"%.[.-]%[dm].%y", self.format)
        if is_like_version and not all_match(text, r"\d\d.\d\d.\d\d.*"):
            return False
        return super().accepts(text)


def order_of(format_: str) -> str:
    """`dm` or `md` if the format starts with the day and the month as numbers, or else nothing."""
    match = re.match(r"%([dm])[^%]*%([dm])", format_)
    return match[1] + match[2] if match else ""


def _each_distinct(text: pa.Array, function: Callable[[str], str]) -> pa.Array:
    encoded = text.dictionary_encode()
    return each(encoded.dictionary, function, TEXT).take(encoded.indices)


@lru_cache(1 << 17)
def _standard_clock(clock: str) -> str:
    if not clock:
        return ""
    match = _CLOCK.fullmatch(clock)
    if not match or (match[3] and not 1 <= int(match[1]) <= 12):
        raise ValueError(clock)
    hour, rest, half, zone = match.groups("")
    hours = int(hour) % 12 + 12 * (half.lower() == "pm") if half else int(hour)
    return f" {hours:02}{rest.replace(',', '.')}{'Z' if zone.isalpha() else zone}"


def _casts(text: pa.Array, type_: pa.DataType) -> bool:
    try:
        text[:1].cast(type_)  # Arrow is slow to fail on many values.
        check_years(text.cast(type_))
    except (ValueError, Misfit):
        return False
    return True
