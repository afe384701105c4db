"""Reads CSV files strictly, as text, and types the columns that every value allows."""

from __future__ import annotations

import codecs
import logging
from collections.abc import Generator, Iterator
from contextlib import closing, suppress
from functools import cached_property, reduce
from itertools import chain

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from airflow_ferry.core.connectors.files.csv_layout import Layout, find_layout
from airflow_ferry.core.connectors.files.csv_records import count_lines, unquoted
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

    @cached_property
    def marks(self) -> set[str]:
        """The decimal marks that the columns show, once they are surveyed."""
        return marks_of(self._guesses.values())

    @cached_property
    def readings(self) -> dict[str, Reading | None]:
        return {name: guess.reading(self.marks) for name, guess in self._guesses.items()}

    def _scan(self) -> Generator[pa.RecordBatch, None, None]:
        for file in self.location.files():
            with closing(file.blocks(self.options.encoding)) as blocks:
                head = next(blocks)
                if layout := find_layout(head, file, self.options):
                    self._add(file, layout)
                    if above := count_lines(head[: layout.start]):
                        log.info("The header of %s is on line %d.", file, above + 1)
                    body = chain([head[layout.body :]], blocks)
                    line = count_lines(head[: layout.body]) + 1
                    yield from _Parser(file, layout, self.options.null).batches(body, line)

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

    def _see(self, name: str, text: pa.Array) -> None:
        self._guesses[name].see(text)

    def _columns(self) -> list[Column]:
        if not self.layouts:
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

    def _typed(self, text: pa.Array, column: Column) -> pa.Array:
        reading = self.readings[column.name]
        if column.type != TEXT and reading:
            text = reading.read(self._guesses[column.name].cleaned(text))
        return text if text.type == column.type else convert(text, column.type, asked=column.asked)


class _Parser:
    """Arrow parses a chunk if nothing is odd about it. Otherwise each record is looked at first."""

    def __init__(self, file: Location, layout: Layout, null: str) -> None:
        self._file = file
        self._layout = layout
        self._null = null
        self._empty_rows = 0

    def batches(self, body: Iterator[bytes], first_line: int) -> Iterator[pa.RecordBatch]:
        layout = self._layout
        named = [i for i, name in enumerate(layout.names) if name]
        for line, chunk in layout.grammar.chunks(body, self._file, first_line):
            table = None
            if not layout.is_padded:
                with suppress(pa.ArrowInvalid):
                    table = self._parse(chunk)
            if table is None or self._needs_a_look(table):
                tidy = b"".join(self._tidy(chunk, line))
                if not tidy:
                    continue
                table = self._parse(tidy)
            yield from (
                table.select(named).rename_columns([layout.names[i] for i in named]).to_batches()
            )
        if self._empty_rows:
            log.info(
                "Left out %d empty rows of %s; empty_rows=keep makes them rows of NULLs.",
                *(self._empty_rows, self._file),
            )

    def _parse(self, chunk: bytes) -> pa.Table:
        layout = self._layout
        names = list(map(str, range(len(layout.names))))
        # Arrow drops a byte-order mark from the start of its input, which here is part of a value.
        guard = b"\n" if chunk.startswith(codecs.BOM_UTF8) else b""
        return csv.read_csv(
            pa.BufferReader(guard + chunk),
            csv.ReadOptions(
                column_names=names,
                skip_rows=len(guard),
                use_threads=False,
                block_size=len(chunk) + 2,
            ),
            csv.ParseOptions(
                delimiter=layout.delimiter,
                newlines_in_values=True,
                ignore_empty_lines=len(names) > 1,
            ),
            csv.ConvertOptions(
                column_types=dict.fromkeys(names, TEXT),
                null_values=["", self._null],
                strings_can_be_null=True,
                quoted_strings_can_be_null=False,
            ),
        )

    def _needs_a_look(self, table: pa.Table) -> bool:
        """Whether a column without a name has values, or a row may be empty."""
        layout = self._layout
        for name, text in zip(layout.names, table.columns, strict=True):
            if not name and text.null_count < len(text):
                return True
        if layout.keeps_empty_rows or not pc.any(_is_blank(table.column(0))).as_py():
            return False
        return bool(pc.any(reduce(pc.and_, map(_is_blank, table.columns))).as_py())

    def _tidy(self, chunk: bytes, line: int) -> Iterator[bytes]:
        """Yield the records that are rows, or raise for the first that is at fault."""
        layout, width = self._layout, len(self._layout.names)
        unnamed = [i for i, name in enumerate(layout.names) if not name]
        for record in layout.grammar.records(chunk):
            try:
                record.decode()
            except UnicodeDecodeError as error:
                raise self._file.not_utf8(line + count_lines(record[: error.start])) from None
            fields = layout.grammar.fields(record)
            is_empty = not any(
                map(bytes.strip, map(unquoted, fields) if layout.quotes_all else fields)
            )
            is_empty &= width > 1 or fields != [b'""']
            if is_empty and not (layout.keeps_empty_rows and len(fields) == width):
                self._empty_rows += 1
            else:
                if unnamed == list(
                    range(len(fields), width)
                ):  # Only the header ends in delimiters.
                    fields += [b""] * len(unnamed)
                self._check(fields, unnamed, line)
                yield layout.delimiter.encode().join(fields) + b"\n"
            line += count_lines(record)

    def _check(self, fields: list[bytes], unnamed: list[int], line: int) -> None:
        width = len(self._layout.names)
        if len(fields) != width:
            raise FerryError(
                f"Line {line} of {self._file} has {len(fields)} field{'s' * (len(fields) > 1)}, but"
                f" the header has {width}. Mend the line; a value that holds"
                f" {self._layout.delimiter!r} goes in double quotes."
            )
        for i in unnamed:
            if unquoted(fields[i]).strip():
                raise FerryError(
                    f"Column {i + 1} of {self._file} has no name, but a value on line {line}. Name"
                    " it in the file or with the option columns, as in ?columns=id,name. If a title"
                    " was taken for the header, set skip to the number of lines above the header."
                )


def _is_blank(text: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.equal(pc.ascii_trim_whitespace(text), "").fill_null(True)
