"""Reads a sheet as the CSV file that it would be saved as, and so by the same rules."""

from __future__ import annotations

import re
from collections.abc import Generator, Iterator
from dataclasses import dataclass, replace
from datetime import date, time, timedelta
from decimal import Decimal
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import pyarrow.compute as pc

from airflow_ferry.core.connectors.files.csv_layout import Layout, find_layout
from airflow_ferry.core.connectors.files.csv_records import count_lines
from airflow_ferry.core.connectors.files.csv_source import CsvSource
from airflow_ferry.core.connectors.files.location import Location
from airflow_ferry.core.connectors.files.numbers import Numbers
from airflow_ferry.core.connectors.files.options import FileOptions
from airflow_ferry.core.connectors.files.workbook import cell_name, open_sheet, sheet_name
from airflow_ferry.core.errors import FerryError, Option
from airflow_ferry.core.tables.schema import Column
from airflow_ferry.core.values.misfit import Misfit
from airflow_ferry.core.values.text import to_text
from airflow_ferry.core.values.types import TEXT

if TYPE_CHECKING:
    from python_calamine import CalamineSheet

# Unicode keeps these for a program's own use. With them each row is one line, of its own number.
_FEED, _RETURN, _ERROR = "\ufdd0", "\ufdd1", "\ufdd2"
_ONE_LINE = str.maketrans({"\n": _FEED, "\r": _RETURN})
_AS_TYPED = str.maketrans({_FEED: "\n", _RETURN: "\r"})
_SPECIAL = re.compile(f'[",\r\n{_FEED}{_RETURN}{_ERROR}]')
_DIGIT = re.compile(r"\d")
_BLOCK_BYTES = 1 << 20


@dataclass(frozen=True)
class _Sheet(Location):
    """For messages."""

    name: str = ""

    def __str__(self) -> str:
        return f"{super().__str__()} (sheet {self.name!r})"


class SheetSource(CsvSource):
    def __init__(self, location: Location, options: FileOptions) -> None:
        super().__init__(location, replace(options, delimiter=",", quote='"', escape=""))
        if options.sheet:
            self.identity += f"?sheet={options.sheet}"
        self._codes: set[str] = set()
        """The columns in which a cell has digits as text."""

    def part_of(self, file: Location) -> str:
        return sheet_name(file, self.options.sheet)

    def _rows_of(self, file: Location) -> Generator[pa.RecordBatch, None, None]:
        sheet = open_sheet(file, self.options.sheet)
        place, text = (
            _Sheet(file.filesystem, file.path, name=sheet.name),
            _Text(sheet, self.options),
        )
        blocks = text.blocks()
        head = next(blocks)
        if (layout := find_layout(head, place, self.options)) is None:
            return
        for name in layout.names:
            if name.startswith(_ERROR):
                raise FerryError(f"In the header of {place}, {name[1:]}. Give the column a name.")
        layout = replace(layout, is_exact=False, is_padded=False, quotes_all=False)
        layout = replace(layout, keeps_empty_rows=self.options.empty_rows == "keep")
        layout = replace(layout, names=tuple(name.translate(_AS_TYPED) for name in layout.names))
        for batch in self._parsed(head, blocks, layout, place, str(file)):
            yield pa.record_batch(list(map(_as_typed, batch.columns)), batch.schema.names)
        self._note_codes(layout, text, count_lines(head[: layout.body]) + (self.options.units or 0))

    def _note_codes(self, layout: Layout, text: _Text, first_row: int) -> None:
        for number, row in text.last_digits.items():
            if row >= first_row and number < len(layout.names):
                self._codes.add(layout.names[number])

    def _see(self, name: str, text: pa.Array, file: str) -> None:
        super()._see(name, pc.if_else(pc.starts_with(text, _ERROR), None, text), file)

    def _column(self, name: str) -> Column:
        """`120` or `1.10` as text is a code, but `1,234.50` or `(7.50)` can only be an amount."""
        spelling = reading.spelling if (reading := self.readings[name]) else None
        if name in self._codes and isinstance(spelling, Numbers) and spelling.is_standard:
            return Column(name, TEXT, guessed=True)
        return super()._column(name)

    def _typed(self, text: pa.Array, column: Column, file: str) -> pa.Array:
        if len(errors := text.filter(pc.starts_with(text, _ERROR))):
            problem = errors[0].as_py()[1:]
            raise Misfit(
                f"{problem} in {file}",
                remedy=(
                    f"Mend the cell, set the option null={problem.split()[-1]} to read that error"
                    " as NULL, or set such rows aside with ",
                    (Option("max_bad_rows"), "."),
                ),
            )
        return super()._typed(text, column, file)


class _Text:
    """The cells of a sheet as CSV."""

    def __init__(self, sheet: CalamineSheet, options: FileOptions) -> None:
        self._sheet, self._null, self._mark = sheet, options.null, options.decimal or "."
        self._left = sheet.start[1] if sheet.start else 0
        self._footer = options.footer or 0
        self._digits: list[tuple[int, list[int]]] = []
        self.last_digits: dict[int, int] = {}
        """For each column, the last row above the footer in which it has digits as text."""

    def blocks(self) -> Iterator[bytes]:
        """At least one. The empty rows at the end are left out, as they are no footer."""
        lines, size, empty = [], 0, []
        rows: Iterator[list[Any]] = self._sheet.iter_rows(preserve_errors=True)
        for number, row in enumerate(rows):
            line = ",".join([self._cell(cell, number, place) for place, cell in enumerate(row)])
            if len(line) < len(row):
                empty.append(f"{line}\n")
                continue
            lines += [*empty, f"{line}\n"]
            size, empty = size + len(line), []
            self._note_digits(number, row)
            if size > _BLOCK_BYTES:
                yield "".join(lines).encode()
                lines, size = [], 0
        yield "".join(lines).encode()

    def _note_digits(self, number: int, row: list[Any]) -> None:
        texts = [
            n for n, c in enumerate(row) if type(c) is str and c != self._null and _DIGIT.search(c)
        ]
        self._digits.append((number, texts))
        while self._digits and self._digits[0][0] <= number - self._footer:
            above, places = self._digits.pop(0)
            self.last_digits.update(dict.fromkeys(places, above))

    def _cell(self, cell: Any, row: int, column: int) -> str:
        if isinstance(cell, str):
            if not _SPECIAL.search(cell):
                return cell
            if any(mark in cell for mark in (_FEED, _RETURN, _ERROR)):
                return self._error(row, column, "a character that Unicode does not assign")
            text = cell.translate(_ONE_LINE)
        elif isinstance(cell, bool):
            return str(cell).lower()
        elif isinstance(cell, int | float):
            text = _number(cell).replace(".", self._mark)
        elif isinstance(cell, date | time):
            return str(cell)
        elif isinstance(cell, timedelta):
            return str(to_text(pa.array([cell]))[0])
        else:
            return (
                ""
                if cell.value == self._null
                else self._error(row, column, f"the error {cell.value}")
            )
        return '"{}"'.format(text.replace('"', '""')) if "," in text or '"' in text else text

    def _error(self, row: int, column: int, what: str) -> str:
        return f"{_ERROR}the cell {cell_name(row, self._left + column)} has {what}"


def _number(number: float) -> str:
    """The shortest digits that give this number back, without an exponent where people use none."""
    text = repr(number + 0)
    if "e" in text and 1e-10 < abs(number) < 1e18:
        text = f"{Decimal(text):f}"
    return text.removesuffix(".0")


def _as_typed(values: pa.Array) -> pa.Array:
    if values.type != TEXT:
        return values
    return pc.replace_substring(pc.replace_substring(values, _FEED, "\n"), _RETURN, "\r")
