"""The columns that folders such as `year=2024/` give the files in them, as Hive lays them out."""

from __future__ import annotations

import re
from collections.abc import Container, Iterable, Sequence
from contextlib import suppress
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.compute as pc

from airflow_ferry.core.connectors.files.csv_layout import Layout
from airflow_ferry.core.connectors.files.folder.hive import NULL
from airflow_ferry.core.connectors.files.folder.reading import partition_columns
from airflow_ferry.core.connectors.files.guess import Guess
from airflow_ferry.core.connectors.files.location import Location
from airflow_ferry.core.connectors.files.options import FileOptions
from airflow_ferry.core.errors import FerryError
from airflow_ferry.core.tables.schema import Column
from airflow_ferry.core.values.convert import convert
from airflow_ferry.core.values.misfit import Misfit
from airflow_ferry.core.values.text import to_text
from airflow_ferry.core.values.types import TEXT

_FOLDER = re.compile(r"(?<![^/])([^/=]+)=([^/=]*)/")
_WITHOUT = "Set the option partitions=false to read only what is inside the files."


class Partitions:
    def __init__(self, files: Sequence[Location], options: FileOptions) -> None:
        self._texts: dict[str, dict[str, str | None]] = {}
        """For each key, its value above each file that has it."""
        self._known = partition_columns(files) if options.partitions else {}
        for file in files if options.partitions else ():
            for key, text in _keys(file, options.null, self._known).items():
                self._texts.setdefault(key, {})[str(file)] = text
        self._guesses = {key: self._guess(key, options) for key in self._texts}
        self._inner: dict[str, Column] = {}

    def beside(self, columns: Iterable[Column]) -> list[Column]:
        """The files' own columns, and then the keys that are not among them."""
        found = {column.name: column for column in columns}
        for key, guess in self._guesses.items():
            if key in found and found[key].type != pa.null():
                self._inner[key] = found[key]
            elif key in self._known:
                found[key] = self._known[key]
            else:
                reading = guess.reading(set())
                is_standard = not reading or reading.spelling.is_standard
                found[key] = Column(key, guess.type(set()), guessed=is_standard)
        return list(found.values())

    def fill(self, values: pa.Array, column: Column, file: str) -> pa.Array:
        """Give each row of a file its folder's value, which the row may hold as well."""
        text = self._texts.get(column.name, {}).get(file, ...)
        if text is ...:
            return values
        value = self._typed(pa.array([text], TEXT), column)
        spellings = [value]
        if column.type == TEXT and (inner := self._inner.get(column.name)):
            with suppress(Misfit):  # The month 1 may be in the folder `month=01`.
                spellings.append(to_text(convert(value, inner.type, asked=True)))
        held = values.drop_null()
        if len(held) and len(
            others := held.filter(pc.invert(pc.is_in(held, pa.concat_arrays(spellings))))
        ):
            reason = f"is in {file}, whose folder says {'NULL' if text is None else repr(text)}"
            raise Misfit(reason, others[0], remedy=_WITHOUT)
        return values if text is None else values.fill_null(value[0])

    def _typed(self, text: pa.Array, column: Column) -> pa.Array:
        is_known = column.name in self._known
        reading = None if is_known else self._guesses[column.name].reading(set())
        try:
            if reading and column.type != TEXT and not text.null_count:
                text = text if reading.spelling.is_standard else reading.read(text)
            return convert(text, column.type, asked=True)
        except Misfit as misfit:
            misfit.reason, misfit.remedy = f"is a folder's, and {misfit.reason}", _WITHOUT
            raise

    def _guess(self, key: str, options: FileOptions) -> Guess:
        # Programs name these folders, so only the standard spellings are typed unasked.
        guess = Guess(options, Layout(delimiter=",", names=(key,), is_exact=True))
        guess.see(pa.array(set(self._texts[key].values()), TEXT), key)
        return guess


def _keys(file: Location, null: str, known: Container[str]) -> dict[str, str | None]:
    keys: dict[str, str | None] = {}
    for parts in _FOLDER.findall(file.path):
        try:
            key, text = (unquote(part, errors="strict").encode().decode() for part in parts)
        except UnicodeError:
            raise FerryError(f"A folder of {file} is not named in UTF-8. {_WITHOUT}") from None
        value = None if text == NULL or (null and text == null and key not in known) else text
        if keys.setdefault(key, value) != value:
            raise FerryError(f"The folders of {file} give {key!r} two values. {_WITHOUT}")
    return keys
