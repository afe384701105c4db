"""Turns the records of one CSV file into batches of text."""

from __future__ import annotations

import codecs
import logging
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import reduce

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from airflow_ferry.core.connectors.files.csv_layout import Layout
from airflow_ferry.core.connectors.files.csv_records import count_lines, unquoted
from airflow_ferry.core.connectors.files.location import Location
from airflow_ferry.core.connectors.files.options import FileOptions
from airflow_ferry.core.connectors.files.source import MAX_ROW_BYTES
from airflow_ferry.core.errors import FerryError
from airflow_ferry.core.values.types import TEXT

log = logging.getLogger(__name__)

_TOTAL = re.compile(r"\s*(grand )?(totals?|sum)\s*:?\s*", re.IGNORECASE)
_STAND_IN = b"\xff"  # No UTF-8 text has it.


class Parser:
    """Arrow parses a chunk if nothing is odd about it. Otherwise each record is looked at first."""

    def __init__(self, file: Location, layout: Layout, options: FileOptions) -> None:
        self._file = file
        self._layout = layout
        self._null = options.null
        self._footer = options.footer
        self._empty_rows = 0
        is_sure = layout.is_exact or options.header is not None or len(layout.names) == 1
        self._header = [] if is_sure else [name.encode() for name in layout.names]

    def batches(self, body: Iterator[bytes], first_line: int) -> Iterator[pa.RecordBatch]:
        layout = self._layout
        named = [i for i, name in enumerate(layout.names) if name]
        if self._footer:
            body = _without_last_lines(body, self._footer)
        last = None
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
            table = table.select(named).rename_columns([layout.names[i] for i in named])
            last = table.slice(len(table) - 1) if len(table) else last
            yield from filter(len, table.to_batches())
        if last and self._footer is None and not layout.is_exact:
            self._check_no_total(last)
        if self._empty_rows:
            log.info(
                "Left out %d empty rows of %s; empty_rows=keep makes them rows of NULLs.",
                *(self._empty_rows, self._file),
            )

    def _parse(self, chunk: bytes) -> pa.Table:
        if b"\0" not in chunk or _STAND_IN in chunk:  # With that byte it is refused anyway.
            return self._read(chunk, TEXT)
        # Arrow 25 overlooks a delimiter, quote or line break that closely follows a NUL.
        table = self._read(chunk.replace(b"\0", _STAND_IN), pa.binary())
        texts = [pc.replace_substring(raw, _STAND_IN, b"\0").cast(TEXT) for raw in table.columns]
        return pa.table(texts, table.column_names)

    def _read(self, chunk: bytes, type_: pa.DataType) -> pa.Table:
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
                newlines_in_values=False,  # This only tells Arrow how to cut blocks; here is one.
                ignore_empty_lines=len(names) > 1,
            ),
            csv.ConvertOptions(
                column_types=dict.fromkeys(names, type_),
                null_values=["", self._null],
                strings_can_be_null=True,
                quoted_strings_can_be_null=False,
            ),
        )

    def _needs_a_look(self, table: pa.Table) -> bool:
        """Whether a column without a name has values, or a row may be empty or a header."""
        layout = self._layout
        if self._header and pc.any(pc.ends_with(table.column(0), layout.names[0])).as_py():
            names = (pc.ends_with(*pair) for pair in zip(table.columns, layout.names, strict=True))
            if pc.any(reduce(pc.and_, names)).as_py():
                return True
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
                # Only the header ends in delimiters.
                if unnamed == list(range(len(fields), width)):
                    fields += [b""] * len(unnamed)
                self._check(fields, unnamed, line)
                yield layout.delimiter.encode().join(fields) + b"\n"
            line += count_lines(record)

    def _check_no_total(self, last: pa.Table) -> None:
        first, *rest = [value for value in last.to_pylist()[0].values() if value] or [""]
        if _TOTAL.fullmatch(first) and rest and not any(map(str.isalpha, "".join(rest))):
            raise FerryError(
                f"The last row of {self._file} starts with {first!r}, so it may sum up the others."
                " Set the option footer=1 to leave it out, or footer=0 to load it."
            )

    def _check(self, fields: list[bytes], unnamed: list[int], line: int) -> None:
        width = len(self._layout.names)
        if len(fields) != width:
            raise FerryError(
                f"Line {line} of {self._file} has {len(fields)} field{'s' * (len(fields) > 1)}, but"
                f" the header has {width}. Mend the line; a value that holds"
                f" {self._layout.delimiter!r} goes in double quotes. The option footer leaves out"
                " lines below the rows."
            )
        if [unquoted(field.removeprefix(codecs.BOM_UTF8)) for field in fields] == self._header:
            raise FerryError(
                f"Line {line} of {self._file} repeats the header, as in files that were joined."
                " Remove it or read the files with a glob, or set header=true to load it as a row."
            )
        for i in unnamed:
            if unquoted(fields[i]).strip():
                raise FerryError(
                    f"Column {i + 1} of {self._file} has no name, but a value on line {line}. Name"
                    " it in the file or with the option columns, as in ?columns=id,name. If a title"
                    " was taken for the header, set skip to the number of lines above the header."
                )


def _without_last_lines(blocks: Iterator[bytes], count: int) -> Iterator[bytes]:
    """Blank lines at the very end do not count."""
    held = b""
    for block in blocks:
        text = held + block
        end = len(b"".join(text.rstrip().splitlines(keepends=True)[:-count]))
        if len(held := text[end:]) > MAX_ROW_BYTES:
            raise FerryError(f"The footer is longer than {MAX_ROW_BYTES >> 20} MB. Lower it.")
        yield text[:end]


def _is_blank(text: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.equal(pc.ascii_trim_whitespace(text), "").fill_null(True)
