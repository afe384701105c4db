"""Turns the records of one CSV file into batches of text."""

from __future__ import annotations

import codecs
import logging
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import reduce

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from airflow_ferry.core.connectors.files.csv_layout import Layout, single_quotes
from airflow_ferry.core.connectors.files.csv_records import Reject, count_lines, matches, unquoted
from airflow_ferry.core.connectors.files.location import Location, is_utf8
from airflow_ferry.core.connectors.files.options import MAX_ROW_BYTES, FileOptions
from airflow_ferry.core.connectors.files.source import LINES
from airflow_ferry.core.errors import FerryError
from airflow_ferry.core.tables.bad_rows import BadLine
from airflow_ferry.core.values.types import TEXT

log = logging.getLogger(__name__)

_TOTAL = re.compile(r"\s*(grand )?(totals?|sum)\s*:?\s*", re.IGNORECASE)
_STAND_IN = b"\xff"  # No UTF-8 text has it.
_LOGGED_RUNS = 1000
# Fields without double quotes that only a file with another quote or escape would have.
_ESCAPED = r'[^"{0}]*\\"(?:[^"{0}]*\\")*[^"{0}]*'
_IN_APOSTROPHES = r"'[^'{0}]*(?:''[^'{0}]*)+'"


class Parser:
    """Arrow parses a chunk if nothing is odd about it. Otherwise each record is looked at first."""

    def __init__(
        self, file: Location, layout: Layout, options: FileOptions, reject: Reject
    ) -> None:
        self._file, self._reject = file, reject
        self._layout = layout
        self._null = options.null
        self._footer = options.footer
        self._options = options
        self._empty_rows = 0
        self._empty_lines: list[list[int]] = []
        """The first and the last line of each run of empty ones."""
        self._names = layout.names + ("",) * layout.spare
        self._unnamed = [i for i, name in enumerate(self._names) if not name]
        ends = rf"\x{ord(layout.delimiter):02x}\r\n"
        self._odd_fields = {
            sign: f"(?:^|[{ends}]){pattern.format(ends)}(?:$|[{ends}])"
            for sign, pattern, option in (
                (b'\\"', _ESCAPED, options.escape),
                (b"''", _IN_APOSTROPHES, options.quote),
            )
            if option is None and layout.grammar.is_standard and not layout.is_exact
        }
        is_sure = layout.is_exact or options.header is not None or len(layout.names) == 1
        self._header = [] if is_sure else [name.encode() for name in layout.names]

    def batches(
        self, body: Iterator[bytes], first_line: int, *, numbered: bool
    ) -> Iterator[pa.RecordBatch]:
        """:param numbered: add the column `LINES`."""
        layout = self._layout
        named = [i for i, name in enumerate(layout.names) if name]
        if self._footer:
            body = _without_last_lines(body, self._footer)
            log.info("Passed over the last %d lines of %s, its footer.", self._footer, self._file)
        last = None
        for line, chunk in layout.grammar.chunks(body, self._file, first_line, self._reject):
            table = None
            has_escapes = layout.escape and layout.grammar.escape in chunk
            if not (layout.is_padded or has_escapes or self._odd_sign(chunk)):
                with suppress(pa.ArrowInvalid):
                    table = self._parse(chunk, layout.quote)
            count = count_lines(chunk) if numbered else 0
            lines: Iterable[int] = range(line, line + count)
            has_long_rows = numbered and table is not None and len(table) != count
            if table is None or has_long_rows or self._needs_a_look(table):
                if not (tidy := dict(self._tidy(chunk, line))):
                    continue
                lines, table = tidy.keys(), self._parse(b"".join(tidy.values()), '"')
            table = table.select(named).rename_columns([layout.names[i] for i in named])
            last = table.slice(len(table) - 1) if len(table) else last
            if numbered:
                table = table.append_column(LINES, pa.array(lines, pa.int64()))
            yield from filter(len, table.to_batches())
        if last and self._footer is None and not layout.is_exact:
            self._check_no_total(last)
        if self._empty_rows:
            runs = [str(a) if a == b else f"{a} to {b}" for a, b in self._empty_lines]
            log.info(
                "Left out %d empty rows of %s, on line %s%s; empty_rows=keep makes rows of NULLs.",
                *(self._empty_rows, self._file, ", ".join(runs)),
                " and later" if len(runs) == _LOGGED_RUNS else "",
            )

    def _odd_sign(self, text: bytes) -> bytes | None:
        odd = self._odd_fields.items()
        # A search for one byte is the fastest by far.
        return next((s for s, field in odd if s[:1] in text and matches(text, field)), None)

    def _parse(self, chunk: bytes, quote: str) -> pa.Table:
        if b"\0" not in chunk or _STAND_IN in chunk:  # With that byte it is refused anyway.
            return self._read(chunk, TEXT, quote)
        # Arrow 25 overlooks a delimiter, quote or line break that closely follows a NUL.
        table = self._read(chunk.replace(b"\0", _STAND_IN), pa.binary(), quote)
        texts = [pc.replace_substring(raw, _STAND_IN, b"\0").cast(TEXT) for raw in table.columns]
        return pa.table(texts, table.column_names)

    def _read(self, chunk: bytes, type_: pa.DataType, quote: str) -> pa.Table:
        layout = self._layout
        names = list(map(str, range(len(self._names))))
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
                quote_char=quote or False,
                ignore_empty_lines=False,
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
            names = (pc.ends_with(*pair) for pair in zip(table.columns, layout.names, strict=False))
            if pc.any(reduce(pc.and_, names)).as_py():
                return True
        for name, text in zip(self._names, table.columns, strict=True):
            if not name and text.null_count < len(text):
                return True
        is_each_line_a_row = layout.keeps_empty_rows and len(self._names) == 1
        if is_each_line_a_row or not pc.any(_is_blank(table.column(0))).as_py():
            return False
        return bool(pc.any(reduce(pc.and_, map(_is_blank, table.columns))).as_py())

    def _tidy(self, chunk: bytes, line: int) -> Iterator[tuple[int, bytes]]:
        """Yield the records that are rows with their lines, and reject those that are at fault."""
        for record in self._layout.grammar.records(chunk):
            try:
                if row := self._row(record, line):
                    yield line, row
            except BadLine as error:
                self._reject(line, record, error)
            line += count_lines(record)

    def _row(self, record: bytes, line: int) -> bytes | None:
        layout, width, unnamed = self._layout, len(self._names), self._unnamed
        fields = layout.grammar.fields(record)
        try:
            record.decode()
        except UnicodeDecodeError as error:
            odd = (name for name, f in zip(self._names, fields, strict=False) if not is_utf8(f))
            line += count_lines(record[: error.start])
            raise self._file.not_utf8(line, next(odd, None)) from None
        if self._is_empty(fields, line):
            self._leave_out(line)
            return None
        if self._options.trailing_delimiters and not any(fields[len(layout.names) :]):
            fields = fields[: len(layout.names)] + [b""] * layout.spare
        elif unnamed == list(range(len(fields), width)) and not layout.spare:
            fields += [b""] * len(unnamed)  # Only the header ends in delimiters.
        self._check(fields, unnamed, line)
        if self._odd_sign(record):
            self._check_quoting(fields, line)
        return layout.delimiter.encode().join(fields) + b"\n"

    def _is_empty(self, fields: list[bytes], line: int) -> bool:
        layout, width = self._layout, len(self._names)
        cells = list(map(unquoted, fields)) if layout.quotes_all else fields
        if any(map(bytes.strip, cells)) or (width == 1 and fields == [b'""']):
            return False
        if len(fields) != width:
            return True
        if any(cells) and not (layout.keeps_empty_rows or self._options.empty_rows):
            raise FerryError(
                f"Line {line} of {self._file} has only spaces for values. Set the option"
                " empty_rows=skip to leave out such lines, or empty_rows=keep to load them."
            )
        return not layout.keeps_empty_rows

    def _leave_out(self, line: int) -> None:
        self._empty_rows += 1
        runs = self._empty_lines
        if runs and runs[-1][1] == line - 1:
            runs[-1][1] = line
        elif len(runs) < _LOGGED_RUNS:
            runs.append([line, line])

    def _check_quoting(self, fields: list[bytes], line: int) -> None:
        for sign in (self._odd_sign(field) for field in fields if not field.startswith(b'"')):
            if sign == b"''":
                raise single_quotes(self._file, line)
            if sign:
                raise FerryError(
                    f"Line {line} of {self._file} has a backslash before each quote of a value. Set"
                    " the option escape=\\ to take it off, or escape=none to keep it."
                )

    def _check_no_total(self, last: pa.Table) -> None:
        first, *rest = [value for value in last.to_pylist()[0].values() if value] or [""]
        if _TOTAL.fullmatch(first) and rest and not any(map(str.isalpha, "".join(rest))):
            raise FerryError(
                f"The last row of {self._file} starts with {first!r}, so it may sum up the others."
                " Set the option footer=1 to leave it out, or footer=0 to load it."
            )

    def _check(self, fields: list[bytes], unnamed: list[int], line: int) -> None:
        width = len(self._layout.names)
        if len(fields) != len(self._names):
            raise self._ragged(fields, line)
        names = [unquoted(field.removeprefix(codecs.BOM_UTF8)) for field in fields[:width]]
        if names == self._header:
            raise BadLine(
                f"Line {line} of {self._file} repeats the header, as in files that were joined."
                " Remove it or read the files with a glob, or set header=true to load it as a row.",
                "it repeats the header",
            )
        for i in unnamed:
            if unquoted(fields[i]).strip():
                raise BadLine(
                    f"Column {i + 1} of {self._file} has no name, but a value on line {line}. Name"
                    " it in the file or with the option columns, as in ?columns=id,name. If a title"
                    " was taken for the header, set skip to the number of lines above the header.",
                    f"it has a value in column {i + 1}, which has no name",
                )

    def _ragged(self, fields: list[bytes], line: int) -> BadLine:
        layout, width = self._layout, len(self._layout.names)
        expected = (
            f"other rows have {len(self._names)}" if layout.spare else f"the header has {width}"
        )
        remedy = (
            f"Mend the line; a value that holds {layout.delimiter!r} goes in double quotes. The"
            " option footer leaves out lines below the rows, and skip a title above the header."
        )
        if not layout.escape and any(field.endswith(b"\\") or b'\\"' in field for field in fields):
            remedy = f"If a backslash is the file's escape, set the option escape=\\. {remedy}"
        if layout.quote != "'" and any(field.startswith(b"'") for field in fields):
            remedy = f"If values are in single quotes, set the option quote='. {remedy}"
        if len(fields) >= width and not any(fields[width:]):
            remedy = (
                "If some rows end in a delimiter that means nothing, set the option"
                f" trailing_delimiters=true. {remedy}"
            )
        fault = f"has {len(fields)} field{'s' * (len(fields) > 1)}, but {expected}"
        return BadLine(f"Line {line} of {self._file} {fault}. {remedy}", f"it {fault}")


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
