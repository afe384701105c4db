"""Reads CSV files strictly, as text, and types the columns that every value allows."""

from __future__ import annotations

import logging
from collections.abc import Generator, Iterator
from contextlib import closing
from functools import cached_property, partial
from itertools import chain, islice

import pyarrow as pa

from airflow_ferry.core.connectors.files.among_words import AmongWords, look_of
from airflow_ferry.core.connectors.files.csv_layout import Layout, find_layout
from airflow_ferry.core.connectors.files.csv_parser import Parser
from airflow_ferry.core.connectors.files.csv_records import LINE, count_lines
from airflow_ferry.core.connectors.files.guess import Guess, Reading, marks_of
from airflow_ferry.core.connectors.files.location import Location
from airflow_ferry.core.connectors.files.options import FileOptions
from airflow_ferry.core.connectors.files.source import TextSource, united
from airflow_ferry.core.errors import FerryError
from airflow_ferry.core.tables.schema import Column
from airflow_ferry.core.values.convert import convert
from airflow_ferry.core.values.types import TEXT

log = logging.getLogger(__name__)


class CsvSource(TextSource):
    def __init__(self, location: Location, options: FileOptions) -> None:
        super().__init__(location, options)
        self.layouts: dict[str, Layout] = {}
        self._guesses: dict[str, Guess] = {}
        self._among_words: dict[tuple[str, str], AmongWords] = {}

    @cached_property
    def marks(self) -> set[str]:
        """The decimal marks that the columns show, once they are surveyed."""
        return marks_of(self._guesses.values())

    @cached_property
    def readings(self) -> dict[str, Reading | None]:
        return {name: guess.reading(self.marks) for name, guess in self._guesses.items()}

    def _rows_of(self, file: Location) -> Generator[pa.RecordBatch, None, None]:
        with closing(file.blocks(self.options.encoding)) as blocks:
            head = next(blocks)
            if layout := find_layout(head, file, self.options):
                yield from self._parsed(head, blocks, layout, file, str(file))

    def _parsed(
        self, head: bytes, blocks: Iterator[bytes], layout: Layout, file: Location, origin: str
    ) -> Iterator[pa.RecordBatch]:
        """:param origin: the file's name in the rejects."""
        self._add(file, layout)
        _log_passed(file, head, 0, layout.start, "above the table")
        units = islice(LINE.finditer(head, layout.body), self.options.units or 0)
        start = layout.body + sum(len(line[0]) for line in units)
        _log_passed(file, head, layout.body, start, "below the header")
        body, line = chain([head[start:]], blocks), count_lines(head[:start]) + 1
        parser = Parser(file, layout, self.options, partial(self._reject, origin))
        return parser.batches(body, line, numbered=bool(self.bad_rows.limit))

    def _add(self, file: Location, layout: Layout) -> None:
        # Values are typed across files, which is sound only if one program wrote them all.
        other, first = next(iter(self.layouts.items()), (None, layout))
        if first.delimiter != layout.delimiter and min(len(first.names), len(layout.names)) > 1:
            raise FerryError(
                f"{file} has the delimiter {layout.delimiter!r}, but {other} has"
                f" {first.delimiter!r}. Load them one at a time."
            )
        self.layouts[str(file)] = layout
        for name in filter(None, layout.names):
            if name not in self._guesses:
                self._guesses[name] = Guess(self.options, layout)

    def _see(self, name: str, text: pa.Array, file: str) -> None:
        self._guesses[name].see(text, file)

    def _seen_columns(self) -> list[Column]:
        if not self.layouts:
            if self._load.new_files_only:
                return []
            raise FerryError(f"{self.name} is empty: it has not even a header.")
        names = united({f: list(filter(None, layout.names)) for f, layout in self.layouts.items()})
        return list(map(self._column, names))

    def _column(self, name: str) -> Column:
        guess, reading = self._guesses[name], self.readings[name]
        # A guessed column is parsed anew from its text for `column_types`, which takes only the
        # standard spelling. Any other is read here, and then converted.
        is_guessed = not reading or (
            reading.spelling.is_standard and guess.is_clean and not reading.doubt
        )
        type_ = TEXT if self.options.types == "text" else guess.type(self.marks)
        return Column(name, type_, guessed=is_guessed)

    def _typed(self, text: pa.Array, column: Column, file: str) -> pa.Array:
        reading = self.readings[column.name]
        if column.type != TEXT and reading:
            text = reading.read(self._guesses[column.name].cleaned(text))
        elif not reading and self.options.types != "text":
            text = self._respelt(text, column.name)
        return text if text.type == column.type else convert(text, column.type, asked=column.asked)

    def _respelt(self, text: pa.Array, name: str) -> pa.Array:
        """Spell numbers or dates in the standard way, if the words among them will be set aside."""
        wanted = self.bad_rows.wanted.get(name) if self.bad_rows.limit else None
        if wanted is None or (look := look_of(wanted)) is None:
            return text
        if (name, look) not in self._among_words:
            guess = Guess(self.options, next(iter(self.layouts.values())))
            values = ((f, b[name]) for f, b in self._batches(()) if name in b.schema.names)
            self._among_words[name, look] = AmongWords(look, guess, values, self.marks)
        return self._among_words[name, look].respelt(text)


def _log_passed(file: Location, head: bytes, start: int, end: int, place: str) -> None:
    first = count_lines(head[:start]) + 1
    for line in range(first, first + count_lines(head[start:end])):
        log.info("Passed over line %d of %s, %s.", line, file, place)
