"""The first rows of a CSV file, and which of them is the header."""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import dataclass
from functools import cached_property

from airflow_ferry.core.connectors.files.csv_records import LINE, Grammar, unquoted

_SAMPLE_ROWS = 200
_TITLE_ROWS = 10
_UNIT_ROWS = 3
_VALUE = re.compile(r"[-+(\u2212]?[.,]?\d([-\d.,:/+\sTZ]|e[-+]?\d)*\)?|true|false", re.IGNORECASE)
_NO_VALUE = re.compile(r"[-?.]?|\W*(n[/.]?a|nan|nat|null|none|inf(inity)?)\W*|\\N", re.IGNORECASE)
_UNIT = re.compile(r"\D+|\D*[a-z]\^?-?[23]\D*|\S*/\d*[a-z]+|[(\[].*[)\]]")


@dataclass(frozen=True)
class Row:
    start: int
    end: int
    fields: list[bytes]
    is_broken: bool = False
    """Its quotes make no record, so the line is cut at every delimiter."""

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

    @cached_property
    def reach(self) -> int:
        """How many fields it has, without the empty ones at its end."""
        return max((i for i, field in enumerate(self.fields, 1) if field), default=0)

    @property
    def is_padded_title(self) -> bool:
        """Only its first cell is filled, as when a spreadsheet saves a title."""
        is_names = self.is_quoted and all(self.cells)
        return self.filled == [self.cells[0].strip()] and not is_names

    @property
    def is_remark(self) -> bool:
        """A name or a value may start with `#` too, but seldom with a space after it."""
        return bool(re.match(r"#+(\s|$)", self.cells[0]))

    @property
    def is_words(self) -> bool:
        return not any(self.shape) and not any(map(_NO_VALUE.fullmatch, self.cells))

    @property
    def is_quoted(self) -> bool:
        return all(field.startswith(b'"') for field in self.fields)


class Sample:
    """The first rows of a file, as one delimiter cuts them. Empty ones are left out.

    :param has_no_title: the user has said where the table starts.
    """

    def __init__(self, head: bytes, start: int, grammar: Grammar, has_no_title: bool) -> None:
        self.grammar = grammar
        self._head = head
        self._has_no_title = has_no_title
        self.rows: list[Row] = []
        while len(self.rows) < _SAMPLE_ROWS and (line := LINE.match(head, start)):
            if record := next(grammar.records(head, start), None):
                row = Row(start, start + len(record), grammar.fields(record))
            elif grammar.is_unfinished(head, start) and any(r.reach > 1 for r in self.rows):
                break  # A long value, whose lines are no rows.
            else:
                fields = line[0].rstrip(b"\r\n").split(grammar.delimiter.encode())
                row = Row(start, line.end(), [f and b" " + f for f in fields], is_broken=True)
            self.rows += [row] if row.filled or (row.is_quoted and all(row.cells)) else []
            start = row.end

    @cached_property
    def width(self) -> int:
        """How many fields most rows have. 1 if no table of several columns starts anywhere."""
        is_cut = [len(row.fields) > 1 for row in self.rows]
        # Most lines from its first have the delimiter. Far down, a few may do so by chance.
        starts_table = (
            2 * sum(is_cut[i:]) > len(is_cut) - i and (i < _TITLE_ROWS or sum(is_cut[i:]) > 9)
            for i in range(len(is_cut))
        )
        if not is_cut[0] and (self._has_no_title or not any(starts_table)):
            return 1
        widths = Counter(len(row.fields) for row in reversed(self.rows) if len(row.fields) > 1)
        return widths.most_common(1)[0][0]

    @cached_property
    def top(self) -> int:
        """The first row that can belong to the table."""
        if self._has_no_title or self.width == 1:
            return 0
        fitting = [(i, row) for i, row in enumerate(self.rows) if self.fits(row)]
        return next((i for i, row in fitting if not row.is_padded_title), fitting[0][0])

    @cached_property
    def header(self) -> int | None:
        """Which row names the columns. None if rows above the table may be a title, or may not."""
        index = self.top
        row, above = self.rows[index], self.rows[:index]
        if not above:
            return 0
        if row.shape[0] or (any(row.shape) and not self.has_gap(index)):
            return 0 if len(above[0].fields) > 1 else None
        if not all(len(title.filled) == 1 or title.is_remark for title in above):
            return index if self.has_gap(index) and self._names_values(index) else None
        is_padded = index == 1 and len(above[0].fields) == len(row.filled) > 2
        is_sure = is_padded or all(title.is_remark for title in above)
        return index if is_sure or self.has_gap(index) or self._names_values(index) else None

    @cached_property
    def ragged(self) -> int:
        return sum(not self.fits(row) for row in self.rows[self.top :])

    @property
    def merit(self) -> tuple[bool, int, int]:
        """Whether it finds several columns, and how few rows it leaves out or cannot read."""
        broken = sum(row.is_broken for row in self.rows[self.top :])
        return self.width > 1, -self.top - self.ragged, -broken

    def fits(self, row: Row) -> bool:
        """Whether it has the table's fields, give or take empty ones at the end."""
        return row.reach <= self.width and len(row.fields) >= self._reach

    def has_gap(self, index: int) -> bool:
        """Whether an empty line is just above this row."""
        return self.rows[index - 1].end < self.rows[index].start

    def rival_header(self, index: int) -> Row | None:
        """A row that may be the true header, below a title that is as wide as the table."""
        header = self.rows[index]
        is_prose = any(header.shape) or any(cell.endswith(":") for cell in header.filled)
        is_prose |= header.is_remark and header.cells[0] != "#"
        gaps = [i for i in range(index + 1, len(self.rows)) if self.has_gap(i)]
        for i, row in enumerate(self.rows[index + 1 : index + _TITLE_ROWS], index + 1):
            if not row.is_words or i + 1 == len(self.rows):
                continue
            has_values = any(self._value_columns(i + 1))
            has_comma = self._has_prose_comma(header) and not self._has_prose_comma(row)
            if i == index + 1 and (is_prose or has_comma or self._value_columns(i + 1)[0]):
                return row
            if gaps[:1] == [i] and (has_values or (len(gaps) == 1 and i == index + 1)):
                return row
        return None

    def units(self, index: int, null: str) -> list[Row]:
        """The rows just below the header that alone keep a column from having a type."""
        for end in range(index + 2, min(index + 2 + _UNIT_ROWS, len(self.rows))):
            rows = self.rows[index + 1 : end]
            if any(rows[-1].shape) or not self.fits(rows[-1]) or len(rows) > len(self.rows) - end:
                break
            cells = zip(rows[-1].cells, self._value_columns(end, null), strict=False)
            words = [cell.strip() for cell, has_values in cells if has_values]
            if any(_UNIT.fullmatch(w) and not _is_missing(w, null) for w in words):
                return rows
            # With nothing else in its row, even `-` or `1000 USD` is more likely a unit.
            filled = [cell for cell in rows[-1].filled if cell != null]
            if len(rows[-1].filled) < self._reach and filled and set(filled) <= set(words):
                return rows
        return []

    @cached_property
    def _reach(self) -> int:
        reaches = (row.reach for row in self.rows if len(row.fields) == self.width)
        return max([*reaches, min(self.width, 2)])

    def _has_prose_comma(self, row: Row) -> bool:
        return b", " in self._head[row.start : row.end]

    def _value_columns(self, start: int, null: str = "") -> list[bool]:
        """Which columns have numbers, dates or flags from this row on, and no words."""
        rows = [row for row in self.rows[start:] if self.fits(row)]
        return [
            any(row.shape[i] for row in rows)
            and all(row.shape[i] or _is_missing(row.cells[i].strip(), null) for row in rows)
            for i in range(self._reach)
        ]

    def _names_values(self, index: int) -> bool:
        """Whether this row has a word where the rows below it have numbers or dates."""
        below = [row for row in self.rows[index + 1 :] if self.fits(row)]
        return any(
            not is_value and 2 * sum(row.shape[i] for row in below) > len(below)
            for i, is_value in enumerate(self.rows[index].shape[: self._reach])
        )


def _is_missing(cell: str, null: str) -> bool:
    return cell == null or bool(_NO_VALUE.fullmatch(cell))
