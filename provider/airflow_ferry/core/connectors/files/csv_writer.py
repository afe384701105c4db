"""Writes CSV that reads back the same, or that goes on as an existing file was written."""

from __future__ import annotations

import codecs
import re
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import replace
from functools import reduce
from itertools import chain
from typing import IO

import pyarrow as pa
import pyarrow.compute as pc

from airflow_ferry.core.connectors.files.csv_layout import NEEDS_QUOTES, Layout
from airflow_ferry.core.connectors.files.csv_source import CsvSource
from airflow_ferry.core.connectors.files.dates import ISO, Dates
from airflow_ferry.core.connectors.files.guess import Reading
from airflow_ferry.core.connectors.files.numbers import Numbers
from airflow_ferry.core.connectors.files.text_writer import check_encodable, write_text
from airflow_ferry.core.connectors.files.writer import Writer
from airflow_ferry.core.errors import ConfigError, FerryError, Option
from airflow_ferry.core.values.lines import joined
from airflow_ferry.core.values.misfit import Misfit, in_column
from airflow_ferry.core.values.text import to_text
from airflow_ferry.core.values.types import TEXT, is_moment, is_number


class CsvWriter(Writer):
    def prepare(self) -> None:
        options = self.options
        if options.footer:
            raise ConfigError(f"The option footer is for reading, and {self.location} is written.")
        if options.quote not in (None, '"') or options.escape:
            raise ConfigError(
                f"The options quote and escape are for reading, and {self.location} is written."
                " Leave them out, and write to a file of its own."
            )
        self._old: Layout | None = None
        self._readings: dict[str, Reading | None] = {}
        self._mark = options.decimal or "."
        if self.is_appending or (self.exists and not self.columns):
            self._survey()
        names = tuple(column.name for column in self.columns)
        if self._old is None:
            if options.skip or options.units or options.columns not in ((), names):
                raise ConfigError(
                    f"The options skip, units and columns tell of a file that is there, but"
                    f" {self.location} is written anew. Leave them out, or use ",
                    (Option("rename_columns"), "."),
                )
            default = "\t" if self.location.suffix == "tsv" else ","
            keeps_empty_rows = options.header is not False or options.empty_rows == "keep"
            self._layout = Layout(
                delimiter=options.delimiter or default,
                names=names,
                keeps_empty_rows=keeps_empty_rows,
            )
        else:
            added = self.added_to(self._old.names)
            if added and (options.columns or options.header is False):
                raise FerryError(f"{self.location} cannot gain {added[0]!r} while columns is set.")
            self._layout = replace(self._old, names=(*self._old.names, *added))

    def encode(self, batch: pa.RecordBatch) -> pa.Buffer:
        if not len(batch):
            return pa.py_buffer(b"")
        layout, found = self._layout, dict(zip(batch.schema.names, batch.columns, strict=True))
        if not (layout.keeps_empty_rows or self.options.null):
            self._check_no_empty_row(batch)
        fields = []
        for name in layout.names:
            with in_column(name):
                fields.append(self._fields(name, found.get(name, pa.nulls(len(batch)))))
        end = layout.delimiter * layout.spare + layout.newline
        fields[-1] = pc.binary_join_element_wise(fields[-1], end, "")
        lines = pc.binary_join_element_wise(*fields, layout.delimiter + " " * layout.is_padded)
        return joined(lines)

    def write(self, file: IO[bytes], encoded: Iterable[pa.Buffer]) -> None:
        start: Iterable[bytes] = ()
        if self._old:
            start = self._old_text(self._old)
        elif self.options.header is not False and self._layout.names:
            start = [self._header(self._layout.names) + b"\n"]
        write_text(file, chain(start, encoded), self.location, self.options.encoding, self._has_bom)

    def _survey(self) -> None:
        """Read the whole file: rows must not follow an open quote, or spell dates another way."""
        source = CsvSource(self.location, self.options)
        for _ in source.survey():
            self.stop.check()
        self._old = source.layouts.get(str(self.location))
        self._readings = source.readings
        if source.marks == {","}:
            self._mark = ","

    @property
    def _has_bom(self) -> bool:
        if not self._old:
            return False
        with self.location.open() as file:
            return file.read(3) == codecs.BOM_UTF8

    def _old_text(self, old: Layout) -> Iterator[bytes]:
        added, newline = self._layout.names[len(old.names) :], old.newline.encode()
        delimiter = (old.delimiter + " " * old.is_padded).encode()
        with closing(self.location.blocks(self.options.encoding)) as blocks:
            head = next(blocks)
            top = head[: old.body]
            if old.body > old.start:
                more = delimiter + self._header(added) if added else b""
                top = top.rstrip(b"\r\n") + more + newline
            yield top
            if not self.is_appending:
                return
            last = newline
            body: Iterable[bytes] = chain([head[old.body :]], blocks)
            if added or self.cleared:
                body = self._rewritten(body, old, delimiter * len(added))
            for block in body:
                last = block or last
                yield block
            if not last.endswith((b"\n", b"\r")):
                yield newline

    def _rewritten(self, body: Iterable[bytes], old: Layout, more: bytes) -> Iterator[bytes]:
        """The old rows, with nulls in the columns that are added or cleared."""
        cleared = {i for i, name in enumerate(old.names) if name in self.cleared}
        delimiter, null = (old.delimiter + " " * old.is_padded).encode(), self.options.null.encode()

        def rewrite(record: bytes) -> bytes:
            fields = old.grammar.fields(record)
            missing = len(old.names) - len(fields)
            if missing and not record.strip():
                return record
            if cleared:
                record = delimiter.join(null if i in cleared else f for i, f in enumerate(fields))
            padding = old.delimiter.encode() * missing
            return record.rstrip(b"\r\n") + padding + more + old.newline.encode()

        for _, chunk in old.grammar.chunks(body, self.location, 1):
            yield b"".join(map(rewrite, old.grammar.records(chunk)))

    def _header(self, names: Iterable[str]) -> bytes:
        text = pa.array(names, TEXT)
        check_encodable(text, self.options.encoding)
        # Quotes round every name mark a file as Ferry's own, which another's must not become.
        is_bare = self._old and not (self._old.is_exact or self._old.quotes_all)
        quoted = self._quoted_where_needed(text) if is_bare else _quoted(text)
        delimiter = self._layout.delimiter + " " * self._layout.is_padded
        return delimiter.join(quoted.to_pylist()).encode()

    def _fields(self, name: str, values: pa.Array) -> pa.Array:
        text, null = self._text(name, values), self.options.null
        check_encodable(text, self.options.encoding)
        if self._layout.quotes_all:
            return _quoted(text).fill_null(null or ('""' if self._readings.get(name) else ""))
        is_plain = is_number(values.type) or is_moment(values.type)
        if not is_plain or null or pc.match_substring(text, self._layout.delimiter).true_count:
            text = self._quoted_where_needed(text, is_plain)
        return text.fill_null(null)

    def _text(self, name: str, values: pa.Array) -> pa.Array:
        reading = self._readings.get(name)
        spelling = reading.spelling if reading else None
        if reading and reading.doubt:
            raise FerryError(
                f"The column {name!r} of {self.location} is ambiguous: {reading.doubt}."
                f" Add {reading.uri_option} to the file's URI, so that new rows are written alike."
            )
        if is_number(values.type):
            shows_mark = isinstance(spelling, Numbers) and (
                spelling.has_mark or spelling.has_groups
            )
            return (spelling if spelling and shows_mark else Numbers(self._mark)).write(values)
        if is_moment(values.type):
            is_dates = isinstance(spelling, Dates)
            dates = spelling if spelling and is_dates else Dates(self.options.date_format or ISO)
            return dates.write(values)
        text = to_text(values)
        if isinstance(spelling, Numbers) and spelling.mark == "," and not spelling.is_standard:
            self._check_no_standard(text, r"^-?\d*\.\d+$", "numbers")
        elif isinstance(spelling, Dates) and spelling.format != ISO:
            self._check_no_standard(text, r"^\d{4}-\d\d-\d\d", "dates")
        return text

    def _check_no_standard(self, text: pa.Array, pattern: str, kind: str) -> None:
        """Text is written as it is, and `1.234` among decimal commas would be a thousand."""
        if len(found := text.filter(pc.match_substring_regex(text, pattern))):
            raise Misfit(
                f"is text, and {self.location} spells {kind} another way",
                found[0],
                remedy=("Give the column its type with ", Option("column_types"), "."),
            )

    def _quoted_where_needed(self, text: pa.Array, is_plain: bool = False) -> pa.Array:
        delimiter = rf"\x{ord(self._layout.delimiter):02x}"
        pattern = delimiter if is_plain else f"{delimiter}|{NEEDS_QUOTES}"
        if self.options.null:
            pattern += f"|^{re.escape(self.options.null)}$"
        needs_quotes = pc.match_substring_regex(text, pattern)
        return pc.if_else(needs_quotes, _quoted(text), text) if needs_quotes.true_count else text

    def _check_no_empty_row(self, batch: pa.RecordBatch) -> None:
        if reduce(pc.and_, (values.is_null() for values in batch.columns)).true_count:
            raise FerryError(
                f"A row has only NULLs, and would pass for an empty line of {self.location}."
                " Set the option empty_rows=keep, here and where the file is read."
            )


def _quoted(text: pa.Array) -> pa.Array:
    return pc.binary_join_element_wise('"', pc.replace_substring(text, '"', '""'), '"', "")
