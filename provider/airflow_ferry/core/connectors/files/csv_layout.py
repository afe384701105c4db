"""Finds a CSV file's delimiter and header from its first lines, or says why it cannot."""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

from airflow_ferry.core.connectors.files.csv_records import LINE, Grammar, count_lines, unquoted
from airflow_ferry.core.connectors.files.location import Location
from airflow_ferry.core.connectors.files.options import FileOptions
from airflow_ferry.core.connectors.files.source import MAX_COLUMNS
from airflow_ferry.core.errors import FerryError

DELIMITERS = ",;\t|"
NEEDS_QUOTES = '^$|^[ \ufeff]| $|["\r\n,;\t|]'
"""The text that Ferry writes in quotes, whatever the delimiter, so that none is ever mistaken."""

_SAMPLE_ROWS = 200
# Excel's way to name the delimiter.
_SEP_LINE = re.compile(rb'"?sep=([ -~\t])(?:"(?=\s.*\1))?[,;\t]*(?:\r\n|\n|\r)', re.IGNORECASE)
_VALUE = re.compile(r"[-+]?[.,]?\d[-\d.,:/+ TZ]*|true|false", re.IGNORECASE)


@dataclass(frozen=True, kw_only=True)
class Layout:
    delimiter: str
    names: tuple[str, ...]
    start: int = 0
    """Where the header, or without one the first row, starts in the file's text."""
    body: int = 0
    """Where the rows start."""
    newline: str = "\n"
    is_padded: bool = False
    """Spaces follow each delimiter."""
    quotes_all: bool = False
    is_exact: bool = False
    """Written as Ferry writes: every name in quotes, and no value that needs none. Spreadsheets
    and people do not, so there is nothing to tidy: an empty row is a row, and `1,5` is text."""
    keeps_empty_rows: bool = False

    @cached_property
    def grammar(self) -> Grammar:
        return Grammar(self.delimiter, self.is_padded)


@dataclass(frozen=True)
class _Row:
    start: int
    end: int
    fields: list[bytes]

    @cached_property
    def cells(self) -> list[str]:
        return [unquoted(field).decode(errors="replace") for field in self.fields]

    @cached_property
    def filled(self) -> list[str]:
        return [cell.strip() for cell in self.cells if cell.strip()]

    @cached_property
    def shape(self) -> list[bool]:
        """Which cells hold a number, a date or a flag."""
        return [bool(_VALUE.fullmatch(cell.strip())) for cell in self.cells]

    @property
    def is_title(self) -> bool:
        return len(self.filled) == 1 or self.cells[0].startswith("#")

    @property
    def is_quoted(self) -> bool:
        return all(field.startswith(b'"') for field in self.fields)


class _Sample:
    """The first rows of a file, as one delimiter cuts them. Empty ones are left out."""

    def __init__(self, head: bytes, start: int, delimiter: str, is_padded: bool = False) -> None:
        self.delimiter, self.is_padded = delimiter, is_padded
        self.rows: list[_Row] = []
        self.broken: set[int] = set()
        grammar = Grammar(delimiter, is_padded)
        while len(self.rows) < _SAMPLE_ROWS and (line := LINE.match(head, start)):
            record = next(grammar.records(head, start), None)
            breaks_table = record is None and any(len(row.fields) > 1 for row in self.rows)
            if breaks_table and grammar.is_unfinished(head, start):
                break  # A long value, whose lines are no rows.
            if record is None:
                self.broken.add(start)
            fields = grammar.fields(record) if record else [b" " + line[0]]
            row = _Row(start, start + len(record or line[0]), fields)
            self.rows += [row] if row.filled or (row.is_quoted and all(row.cells)) else []
            start = row.end
            if breaks_table:
                break
        widths = Counter(len(row.fields) for row in self.rows)
        self.width = max(widths, key=lambda width: (widths[width], width > 1), default=0)

    @cached_property
    def header(self) -> int | None:
        """Which row names the columns. None if rows above the table may be a title, or may not."""
        first = self.rows[0]
        if first.is_quoted and len(first.fields) == self.width and all(first.cells):
            return 0
        index = next(
            (
                i
                for i, row in enumerate(self.rows)
                if len(row.fields) == self.width and not (self.width > 1 and row.is_title)
            ),
            0,
        )
        row, above = self.rows[index], self.rows[:index]
        if (
            self.width == 1
            or not above
            or row.shape[0]
            or (any(row.shape) and not self._gap(index))
        ):
            return 0
        if all(title.is_title for title in above):
            if len(first.fields) == self.width and not first.cells[0]:
                return 0  # A header whose first name is blank.
            is_remark = all(title.cells[0].startswith("#") for title in above)
            is_padded = len(first.fields) == self.width > 2 and len(row.filled) == self.width
            if is_remark and len(first.filled) == self.width and not self._names_values(index):
                return 0  # A header whose first name is `#`.
            is_sure = is_remark or is_padded or self._gap(index) or self._names_values(index)
        else:
            is_sure = self._gap(index) and self._names_values(index)
        return index if is_sure else None

    @property
    def merit(self) -> tuple[bool, float]:
        """Whether it finds a header of several names, and the share of rows that fit the table."""
        header = self.rows[self.header or 0]
        width = self.width if self.header is None else len(header.fields)
        rows = self.rows[self.header or 0 :]
        fit = sum(len(row.fields) == width for row in rows) / len(rows)
        return width > 1, fit

    def _gap(self, index: int) -> bool:
        return self.rows[index - 1].end < self.rows[index].start

    def _names_values(self, index: int) -> bool:
        """Whether this row has a word where the rows below it have numbers or dates."""
        below = [row for row in self.rows[index + 1 :] if len(row.fields) == self.width]
        return any(
            not is_value and 2 * sum(row.shape[i] for row in below) > len(below)
            for i, is_value in enumerate(self.rows[index].shape)
        )


def find_layout(head: bytes, file: Location, options: FileOptions) -> Layout | None:
    """None if the file holds nothing.

    :param head: the first block of the file's text.
    """
    if b"\0" in head[:4] or head.startswith((b"\xff\xfe", b"\xfe\xff")):
        raise file.not_utf8(1)
    size, head = len(head), head if head.endswith(b"\n") else head + b"\n"
    start, delimiter = 0, options.delimiter
    if hint := _SEP_LINE.match(head):
        start, delimiter = hint.end(), delimiter or hint[1].decode()
    if options.skip:
        start = sum(len(line[0]) for line in islice(LINE.finditer(head), options.skip))

    sample = _choose(head, start, delimiter, file, options)
    if sample is None:
        return None
    has_header = options.header is not False
    index = sample.header if options.skip is None and has_header else 0
    if index is None:
        raise FerryError(
            f"The first lines of {file} have other fields than the rest, so they may be a title, or"
            f" a header above ragged lines such as line {_table_line(head, sample)}. Set the option"
            " skip to the number of lines above the header (0 for none), and delimiter if need be."
        )
    header, rows = sample.rows[index], sample.rows[index + 1 :]
    line = count_lines(head[: header.start]) + 1
    if header.start in sample.broken:
        raise FerryError(f"Line {line} of {file}, its header, has a quote that is not closed.")
    try:
        head[: header.end].decode()
    except UnicodeDecodeError as error:
        raise file.not_utf8(count_lines(head[: error.start]) + 1) from None

    fields = [field for row in rows for field in row.fields if field]
    has_idle_quotes = any(_is_idly_quoted(field, sample.delimiter, options) for field in fields)
    is_exact = has_header and header.is_quoted and not (has_idle_quotes or index)
    if options.header is None and not is_exact and _is_data(header, rows):
        raise FerryError(
            f"Line {line} of {file} looks like a row, not a header. Set the option header=true"
            " if it names the columns, or else header=false and their names, as in columns=id,name."
        )
    return Layout(
        delimiter=sample.delimiter,
        names=_names(header, file, options),
        start=header.start if has_header else start,
        body=min(header.end, size) if has_header else start,
        newline=re.findall(r"\r\n$|\n$|\r$", head[: header.end][-2:].decode("latin-1"))[0],
        is_padded=sample.is_padded,
        quotes_all=has_idle_quotes and all(field.startswith(b'"') for field in fields),
        is_exact=is_exact,
        keeps_empty_rows=options.empty_rows == "keep" if options.empty_rows else is_exact,
    )


def _choose(
    head: bytes, start: int, delimiter: str | None, file: Location, options: FileOptions
) -> _Sample | None:
    samples = [_Sample(head, start, mark) for mark in delimiter or DELIMITERS]
    if not all(sample.rows for sample in samples):
        return None
    best = max(sample.merit for sample in samples)
    tied = [sample for sample in samples if sample.merit == best]
    if not best[0]:  # One column, in which a comma may be a decimal one.
        lines = [b",".join(row.fields) for row in samples[0].rows[1:]]
        has_commas = any(b"," in line for line in lines) and not samples[0].broken
        are_numbers = all(re.fullmatch(rb"-?[\d.]+(,\d+)?", line) for line in lines)
        return samples[1] if has_commas and are_numbers and not delimiter else samples[0]
    tied = [s for s in tied if s.header == min(t.header or 0 for t in tied)] or tied
    if len(tied) > 1:
        marks = " and ".join(repr(sample.delimiter) for sample in tied)
        raise FerryError(f"Both {marks} cut {file} into columns. Set the option delimiter to one.")
    sample = tied[0]
    padded = _Sample(head, start, sample.delimiter, is_padded=True)
    names = sample.rows[sample.header or 0].fields[1:]
    is_padded = all(name.startswith(b" ") for name in names) and options.header is not False
    return padded if is_padded and sample.delimiter != " " and padded.rows else sample


def _table_line(head: bytes, sample: _Sample) -> int:
    row = next(r for r in sample.rows[1:] if len(r.fields) == sample.width)
    return count_lines(head[: row.start]) + 1


def _is_idly_quoted(field: bytes, delimiter: str, options: FileOptions) -> bool:
    text = unquoted(field).decode(errors="replace")
    is_needed = re.search(NEEDS_QUOTES, text) or delimiter in text or text == options.null
    return field.startswith(b'"') and not is_needed


def _is_data(header: _Row, rows: list[_Row]) -> bool:
    """Years may name columns, but seldom the first one."""
    is_like_rows = all(row.shape == header.shape for row in rows[:1])
    has_more_than_years = any(
        is_value and not re.fullmatch(r"\d{4}([-/]\d\d?)?|\d", cell.strip())
        for cell, is_value in zip(header.cells, header.shape, strict=True)
    )
    return is_like_rows and (header.shape[0] or has_more_than_years)


def _names(header: _Row, file: Location, options: FileOptions) -> tuple[str, ...]:
    width = len(header.cells)
    if width > MAX_COLUMNS:
        raise FerryError(f"{file} has {width:,} columns, and Ferry reads {MAX_COLUMNS:,} at most.")
    if options.header is False and not options.columns:
        raise FerryError(f"With header=false, name the columns of {file}, as in columns=id,name.")
    if options.columns and len(options.columns) != width:
        raise FerryError(
            f"The option columns has {len(options.columns)} names, but {file} has {width} columns."
        )
    names = options.columns or tuple(
        cell if field.startswith(b'"') and cell else cell.strip()
        for cell, field in zip(header.cells, header.fields, strict=True)
    )
    for name, count in Counter(filter(None, names)).items():
        if count > 1:
            raise FerryError(
                f"{count} columns of {file} are named {name!r}. Give each a name of its own, in the"
                " file or with the option columns, as in ?columns=id,name,other_name."
            )
    return names
