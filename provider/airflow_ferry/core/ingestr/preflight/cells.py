"""Follows the values of a text file, whose types ingestr guesses or is given."""

from __future__ import annotations

import re

from airflow_ferry.core.errors import FerryError
from airflow_ferry.core.ingestr.preflight.casts import Cast, is_iso
from airflow_ferry.core.ingestr.request import Request
from airflow_ferry.core.values.misfit import type_option

_DAY_OR_MONTH = "mon|tue|wed|thu|fri|sat|sun|jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
# ingestr reads much as a date: 03/04/2024 as 4 March, 10:30 as 30 October. This is a little more.
_LIKE_A_DATE = re.compile(
    rf"\d{{1,4}}(/\d\d?/\d|:\d|[-/ ]({_DAY_OR_MONTH})\w*[-/]\d)|\d{{4}}-[01]?\d-\d"
    rf"|(\d\d? )?({_DAY_OR_MONTH})[a-z]*\W.*\d[-:/]\d",
    re.IGNORECASE,
)


class Inexact(FerryError):
    """Why ingestr cannot load a file exactly. The caller names the file."""


class Cells:
    def __init__(self, request: Request) -> None:
        self._request = request
        self._casts: dict[str, Cast | None] = {}
        self._settled: set[str] = set()
        """The columns that no value can harm any more, such as those with any plain text."""
        self._guessed: dict[str, str] = {}

    def see(self, name: str, text: str, is_string: bool = True) -> None:
        if name in self._settled:
            return
        if name not in self._casts:
            self._meet(name)
            self.see(name, text, is_string)
        elif cast := self._casts[name]:
            cast.check(name, [text])
        elif not is_string or is_iso(text):
            return
        elif _LIKE_A_DATE.match(text) or not text.strip():
            self._guessed.setdefault(name, text)
        else:
            self._settled.add(name)

    def check_guesses(self) -> None:
        for name, text in self._guessed.items():
            if name not in self._settled:
                harm = "guess a date from" if text.strip() else "write NULL for"
                raise Inexact(
                    f"it would {harm} {text[:60]!r} in {name!r}. ",
                    ("Pass ", type_option(name), ", or use DataMoverOperator."),
                )

    def _meet(self, name: str) -> None:
        asked = self._request.type_of(name)
        self._casts[name] = Cast.of(asked)
        if not self._request.copies(name) or (asked and not self._casts[name]):
            self._settled.add(name)
