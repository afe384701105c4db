"""The first rows of a CSV file, and which of them is the header."""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import dataclass
from functools import cached_property

from airflow_ferry.core.connectors.files.csv_records import LINE, Grammar, unquoted

_SAMPLE_ROWS = 200
_TITLE_ROWS = 10
_VALUE = re.compile(r"[-+]?[.,]?\d[-\d.,:/+ TZ]*|true|false", re.IGNORECASE)
_NO_VALUE = re.compile(r"\W*(n/?a|nan|null|none|N)?", re.IGNORECASE)


@dataclass(frozen=True)
class Row:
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


class Sample:
    """The first rows of a file, as one delimiter cuts them. Empty ones are left out."""

    def __init__(self, head: bytes, start: int, delimiter: str, is_padded: bool = False) -> None:
        self.delimiter, self.is_padded = delimiter, is_padded
        self._head = head
        self.rows: list[Row] = []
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
            row = Row(start, start + len(record or line[0]), fields)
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

    def rival_header(self, index: int) -> Row | None:
        """A row that may be the true header, below a title that is as wide as the table."""
        header = self.rows[index]
        is_prose = any(header.shape) or any(cell.endswith(":") for cell in header.filled)
        for i, row in enumerate(self.rows[index + 1 : index + _TITLE_ROWS], index + 1):
            below = [other.shape for other in self.rows[i + 1 :] if len(other.fields) == self.width]
            named = [all(column) for column in zip(*below, strict=True)]
            if not any(named) or any(row.shape) or any(map(_NO_VALUE.fullmatch, row.cells)):
                continue
            has_comma = self._has_prose_comma(header) and not self._has_prose_comma(row)
            is_next = i == index + 1 and (named[0] or is_prose or has_comma)
            if is_next or (self._gap(i) and not any(map(self._gap, range(index + 1, i)))):
                return row
        return None

    def _has_prose_comma(self, row: Row) -> bool:
        return b", " in self._head[row.start : row.end]

    def _gap(self, index: int) -> bool:
        return self.rows[index - 1].end < self.rows[index].start

    def _names_values(self, index: int) -> bool:
        """Whether this row has a word where the rows below it have numbers or dates."""
        below = [row for row in self.rows[index + 1 :] if len(row.fields) == self.width]
        return any(
            not is_value and 2 * sum(row.shape[i] for row in below) > len(below)
            for i, is_value in enumerate(self.rows[index].shape)
        )
