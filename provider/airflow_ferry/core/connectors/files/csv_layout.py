"""Finds a CSV file's delimiter and header from its first lines, or says why it cannot."""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

from airflow_ferry.core.connectors.files.csv_records import LINE, Grammar, count_lines, unquoted
from airflow_ferry.core.connectors.files.csv_sample import Row, Sample
from airflow_ferry.core.connectors.files.location import Location
from airflow_ferry.core.connectors.files.options import FileOptions
from airflow_ferry.core.connectors.files.source import MAX_COLUMNS
from airflow_ferry.core.errors import FerryError

DELIMITERS = ",;\t|"
NEEDS_QUOTES = '^$|^[ \ufeff]| $|["\r\n,;\t|]'
"""The text that Ferry writes in quotes, whatever the delimiter, so that none is ever mistaken."""

# Excel's way to name the delimiter.
_SEP_LINE = re.compile(rb'"?sep=([ -~\t])(?:"(?=\s.*\1))?[,;\t]*(?:\r\n|\n|\r)', re.IGNORECASE)
_YEAR = re.compile(r"\d{4}([-/]\d\d?)?")
_NOT_TEXT = {b"\x1f\x8b": "gzip", b"PK\x03\x04": "zip or Excel", b"PAR1\x15": "Parquet"}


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


def find_layout(head: bytes, file: Location, options: FileOptions) -> Layout | None:
    """None if the file holds nothing.

    :param head: the first block of the file's text.
    """
    for magic, kind in _NOT_TEXT.items():
        if head.startswith(magic):
            raise FerryError(
                f"{file} is a {kind} file, not text. Give it the suffix and scheme of what it is"
                " (.gz, .zip, parquet://), or save it as CSV."
            )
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
    is_sure = is_exact or options.skip is not None or options.header is not None
    if not is_sure and (rival := sample.rival_header(index)):
        raise FerryError(
            f"The header of {file} may be line {line} or, below a title, line"
            f" {count_lines(head[: rival.start]) + 1}. Set the option skip to the number of lines"
            " above the header (0 for none)."
        )
    names = _names(header, file, options)
    has_good_names = len(set(header.filled)) == len(names) and not set(header.filled) & set(names)
    if options.columns and options.header is None and has_good_names and not is_exact:
        raise FerryError(
            f"With the option columns, line {line} of {file} may be a header or a row. Set the"
            " option header=true to leave it out, or header=false to load it."
        )
    # Ferry leaves a comma bare only in a number, and only if it is told to.
    has_bare_commas = any(b"," in field and not field.startswith(b'"') for field in fields)
    return Layout(
        delimiter=sample.delimiter,
        names=names,
        start=header.start if has_header else start,
        body=min(header.end, size) if has_header else start,
        newline=re.findall(r"\r\n$|\n$|\r$", head[: header.end][-2:].decode("latin-1"))[0],
        is_padded=sample.is_padded,
        quotes_all=has_idle_quotes and all(field.startswith(b'"') for field in fields),
        is_exact=is_exact and not (has_bare_commas and not options.decimal),
        keeps_empty_rows=options.empty_rows == "keep" if options.empty_rows else is_exact,
    )


def _choose(
    head: bytes, start: int, delimiter: str | None, file: Location, options: FileOptions
) -> Sample | None:
    samples = [Sample(head, start, mark) for mark in delimiter or DELIMITERS]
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
    padded = Sample(head, start, sample.delimiter, is_padded=True)
    names = sample.rows[sample.header or 0].fields[1:]
    is_padded = all(name.startswith(b" ") for name in names) and options.header is not False
    return padded if is_padded and sample.delimiter != " " and padded.rows else sample


def _table_line(head: bytes, sample: Sample) -> int:
    row = next(r for r in sample.rows[1:] if len(r.fields) == sample.width)
    return count_lines(head[: row.start]) + 1


def _is_idly_quoted(field: bytes, delimiter: str, options: FileOptions) -> bool:
    text = unquoted(field).decode(errors="replace")
    is_needed = re.search(NEEDS_QUOTES, text) or delimiter in text or text == options.null
    return field.startswith(b'"') and not is_needed


def _is_data(header: Row, rows: list[Row]) -> bool:
    """Years or a count may name columns, but seldom the first one."""
    values = {i: cell.strip() for i, cell in enumerate(header.cells) if header.shape[i]}
    below = rows[0] if rows else header
    cells = zip(header.shape, below.shape, below.cells, strict=False)
    if not values or any(mine != theirs and cell for mine, theirs, cell in cells):
        return False
    counts = ([str(n + start) for n in range(len(values))] for start in (0, 1))
    is_count = len(values) > 1 and list(values.values()) in counts
    are_years = all(map(_YEAR.fullmatch, values.values()))
    has_years_below = len(values) == 1 and all(
        re.fullmatch(r"(19|20)\d\d", "".join(row.cells[i : i + 1])) for row in rows for i in values
    )
    return header.shape[0] or not (is_count or (are_years and not (rows and has_years_below)))


def _names(header: Row, file: Location, options: FileOptions) -> tuple[str, ...]:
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
