"""Finds a CSV file's delimiter and header from its first lines, or says why it cannot."""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import islice

from airflow_ferry.core.connectors.files.csv_records import (
    LINE,
    QUOTE_REMEDY,
    Grammar,
    count_lines,
    unquoted,
)
from airflow_ferry.core.connectors.files.csv_sample import Row, Sample
from airflow_ferry.core.connectors.files.location import Location
from airflow_ferry.core.connectors.files.options import MAX_COLUMNS, FileOptions
from airflow_ferry.core.errors import FerryError

DELIMITERS = ",;\t|"
NEEDS_QUOTES = '^$|^[ \ufeff]| $|["\r\n,;\t|]'
"""The text that Ferry writes in quotes, whatever the delimiter, so that none is ever mistaken."""

# Excel's way to name the delimiter.
_SEP_LINE = re.compile(rb'"?sep=([ -~\t])(?:"(?=\s.*\1))?[,;\t]*(?:\r\n|\n|\r)', re.IGNORECASE)
_YEAR = re.compile(r"\d{4}([-/]\d\d?)?")
_NOT_TEXT = {
    b"\x1f\x8b": "gzip",
    b"PK\x03\x04": "zip or Excel",
    b"\xd0\xcf\x11\xe0": "legacy Excel",
    b"PAR1\x15": "Parquet",
}


@dataclass(frozen=True, kw_only=True)
class Layout:
    delimiter: str
    names: tuple[str, ...]
    start: int = 0
    """Where the header, or without one the first row, starts in the file's text."""
    body: int = 0
    """Where the header ends."""
    spare: int = 0
    """How many delimiters each row has after its last column, and the header has not."""
    quote: str = '"'
    escape: str = ""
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
        return Grammar(self.delimiter, self.is_padded, self.quote, self.escape)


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
    grammar, index = sample.grammar, sample.header
    if index is None:
        raise FerryError(
            f"The first lines of {file} have other fields than the rest, so they may be a title, or"
            f" a header above ragged lines such as line {_line(head, sample.rows[sample.top])}. Set"
            " the option skip to the number of lines above the header (0 for none), and delimiter"
            " if need be."
        )
    header, rows = sample.rows[index], sample.rows[index + 1 :]
    line = _line(head, header)
    if header.is_broken:
        raise FerryError(
            f"Line {line} of {file}, its header, has a quote that is not closed. {QUOTE_REMEDY}"
        )
    try:
        head[: header.end].decode()
    except UnicodeDecodeError as error:
        raise file.not_utf8(count_lines(head[: error.start]) + 1) from None

    fields = [field for row in rows for field in row.fields if field]
    has_idle_quotes = any(_is_idly_quoted(field, grammar.delimiter, options) for field in fields)
    is_exact = has_header and header.is_quoted and not (has_idle_quotes or index)
    is_exact &= grammar.is_standard
    if options.header is None and not is_exact and _is_data(header, rows):
        raise FerryError(
            f"Line {line} of {file} looks like a row, not a header. Set the option header=true"
            " if it names the columns, or else header=false and their names, as in columns=id,name."
        )
    if has_header and not is_exact and options.units is None:
        _check_below_header(head, sample, index, file, options)
    if options.quote is None and not is_exact:
        _check_apostrophes(head, header, rows, file)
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
        delimiter=grammar.delimiter,
        quote=grammar.quote.decode(),
        escape=grammar.escape.decode(),
        spare=_spare(rows[options.units : -(options.footer or 0) or None], len(names)),
        names=names,
        start=header.start if has_header else start,
        body=min(header.end, size) if has_header else start,
        newline=re.findall(r"\r\n$|\n$|\r$", head[: header.end][-2:].decode("latin-1"))[0],
        is_padded=grammar.is_padded,
        quotes_all=has_idle_quotes and all(field.startswith(b'"') for field in fields),
        is_exact=is_exact and not (has_bare_commas and not options.decimal),
        keeps_empty_rows=options.empty_rows == "keep" if options.empty_rows else is_exact,
    )


def _choose(
    head: bytes, start: int, delimiter: str | None, file: Location, options: FileOptions
) -> Sample | None:
    has_no_title = options.skip is not None or options.header is False
    quote = '"' if options.quote is None else options.quote
    grammar = partial(Grammar, quote=quote, escape=options.escape or "")
    samples = [Sample(head, start, grammar(mark), has_no_title) for mark in delimiter or DELIMITERS]
    if not all(sample.rows for sample in samples):
        return None
    if not delimiter and _is_column_of_decimals(samples[0]) and samples[1].width == 1:
        return samples[1]
    best = max(sample.merit for sample in samples)
    if not best[0]:
        return samples[0]
    tied = [sample for sample in samples if sample.merit == best]
    sample = min(tied, key=lambda sample: sample.top)
    for other in samples:
        # What is a header to one delimiter may be a title to another.
        is_below = not other.ragged and other.header and other.top > sample.top
        is_below = is_below and not sample.rows[sample.top].is_quoted
        is_rival = is_below and (other.top == sample.top + 1 or other.has_gap(other.top))
        if other is not sample and (is_rival or (other in tied and other.top == sample.top)):
            marks = f"{sample.grammar.delimiter!r} and {other.grammar.delimiter!r}"
            raise FerryError(
                f"Both {marks} cut {file} into columns. Set the option delimiter to one."
            )
    mark, names = sample.grammar.delimiter, sample.rows[sample.top].fields[1:]
    if mark == " " or options.header is False or not all(name[:1] == b" " for name in names):
        return sample
    padded = Sample(head, start, grammar(mark, is_padded=True), has_no_title)
    return padded if padded.rows else sample


def _is_column_of_decimals(by_comma: Sample) -> bool:
    """One name above numbers, in which a comma is a decimal one."""
    header, *rows = by_comma.rows
    lines = [b",".join(row.fields) for row in rows]
    are_numbers = all(re.fullmatch(rb"-?[\d.]+(,\d+)?", line) for line in lines)
    return len(header.fields) == 1 and are_numbers and any(b"," in line for line in lines)


def _line(head: bytes, row: Row) -> int:
    return count_lines(head[: row.start]) + 1


def _check_below_header(
    head: bytes, sample: Sample, index: int, file: Location, options: FileOptions
) -> None:
    """Refuse a line of words that may be the true header, or hold the units of the columns."""
    doubts, line = [], _line(head, sample.rows[index])
    if options.skip is None and options.header is None and (rival := sample.rival_header(index)):
        doubts.append(
            f"The header of {file} may be line {line} or, below a title, line {_line(head, rival)}."
            " Set the option skip to the number of lines above the header (0 for none)."
        )
    if units := sample.units(index, options.null):
        first, last = _line(head, units[0]), count_lines(head[: units[-1].end])
        count = last - count_lines(head[: sample.rows[index].end])
        doubts.append(
            f"Line {first} of {file} has words where the rows below it have numbers or dates, so it"
            f" may hold units. If the header is line {line}, set the option units={count} to start"
            f" the rows at line {last + 1}, or units=0 to load line {first} as a row."
        )
        if len(doubts) == 1 and options.skip is None and units[-1].is_words:
            doubts.append(f"If the header is line {last}, set skip={last - 1}.")
    if doubts:
        raise FerryError(" ".join(doubts))


def _check_apostrophes(head: bytes, header: Row, rows: list[Row], file: Location) -> None:
    """Refuse a header or a column that is wholly in single quotes."""
    runs = [[(header, field) for field in header.fields]]
    runs += [[(row, f) for row in rows for f in row.fields[i : i + 1]] for i in range(header.reach)]
    for run in runs:
        filled = [(row, field) for row, field in run if field]
        if filled and all(re.fullmatch(rb"'.*'", field) for _, field in filled):
            raise single_quotes(file, _line(head, filled[0][0]))


def single_quotes(file: Location, line: int) -> FerryError:
    return FerryError(
        f"Line {line} of {file} has a value in single quotes. Set the option quote=' to take them"
        ' off, or quote=" to keep them as part of the value.'
    )


def _spare(rows: list[Row], width: int) -> int:
    """If only some rows end in a delimiter, those may as well have one inside a value."""
    counts = {len(row.fields) - width for row in rows if len(row.fields) >= width}
    return counts.pop() if len(counts) == 1 and all(row.reach <= width for row in rows) else 0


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
