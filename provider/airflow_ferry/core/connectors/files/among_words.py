"""Reads the numbers or dates of a column as they would be read without the words among them."""

from __future__ import annotations

from collections.abc import Iterable

import pyarrow as pa
import pyarrow.compute as pc

from airflow_ferry.core.connectors.files.guess import Guess
from airflow_ferry.core.values.text import to_text
from airflow_ferry.core.values.types import is_moment, is_number

_NUMBER = r"^ *[-+(\x{2212}]?[.,]?\d([.,' \x{a0}\x{2019}\x{202f}]?\d)*([eE][-+]?\d+)?[-)]? *$"
_DATE = r"^ *([A-Za-z]+, )?(\d+\W\w+\W|\d+[A-Za-z]{3}|[A-Za-z]+ \d+,? |\d{4})\d\d"


def look_of(type_: pa.DataType) -> str | None:
    """What the values of a type look like, if people spell them in several ways."""
    return _NUMBER if is_number(type_) else _DATE if is_moment(type_) else None


class AmongWords:
    """One `n/a` makes a column text, in which `1.234` would no longer be seen beside `5,60`.

    :param values: all of the column's, with their files.
    :param marks: the decimal marks that the other columns show.
    """

    def __init__(
        self, look: str, guess: Guess, values: Iterable[tuple[str, pa.Array]], marks: set[str]
    ) -> None:
        self._look, self._guess = look, guess
        for file, text in values:
            guess.see(text.filter(pc.match_substring_regex(text, look)), file)
        self._reading = guess.reading(marks | {guess.mark} if guess.mark else marks)

    def respelt(self, text: pa.Array) -> pa.Array:
        """The values in the standard spelling, and the words as they are."""
        is_value = pc.match_substring_regex(text, self._look).fill_null(False)
        if self._reading is None or not is_value.true_count:
            return text
        values = self._reading.read(self._guess.cleaned(text.filter(is_value)))
        return pc.replace_with_mask(text, is_value, to_text(values))
