"""Cuts CSV text into records. Arrow's parser forgives broken quotes and knows no line numbers."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import TypeAlias

import pyarrow as pa
import pyarrow.compute as pc

from airflow_ferry.core.connectors.files.location import Location
from airflow_ferry.core.connectors.files.options import MAX_ROW_BYTES
from airflow_ferry.core.errors import FerryError
from airflow_ferry.core.tables.bad_rows import BadLine

Reject: TypeAlias = Callable[[int, bytes, BadLine], None]
"""Gets the number and the text of a line that is no row, and raises unless it is set aside."""

LINE = re.compile(rb"[^\r\n]*(?:\r\n|\n|\r)")
QUOTE_REMEDY = (
    'Set the option escape=\\ if a quote inside a value is written \\", or quote=none if quotes are'
    " part of the values. Otherwise mend the line."
)


def _refuse(line: int, text: bytes, error: BadLine) -> None:
    raise error


class Grammar:
    """RFC 4180 with any line ending, and with quotes allowed inside a field that starts with none.

    :param is_padded: spaces follow each delimiter.
    :param quote: empty if no field has quotes.
    :param escape: a character that takes the meaning from the one after it, or empty.
    """

    def __init__(
        self, delimiter: str, is_padded: bool = False, quote: str = '"', escape: str = ""
    ) -> None:
        self.delimiter, self.is_padded = delimiter, is_padded
        self.quote, self.escape = quote.encode(), escape.encode()
        self.is_standard = (quote, escape) == ('"', "")
        mark, q, e = (rb"\x%02x" % ord(c) if c else b"" for c in (delimiter, quote, escape))
        space = b" *" if is_padded else b""
        pair = rb"|%b[\x00-\xff]" % e if e else b""
        more = rb"[^%b%b\r\n]*" % (mark, e)
        more += b"(?:%b%b)*" % (pair[1:], more) if e else b""
        bare = rb"(?:[^%b%b%b%b\r\n]%b)%b" % (space[:1], q, mark, e, pair, more)
        inside = b"[^%b%b]*" % (q, e)
        opened = b"%b%b(?:(?:%b%b)%b)*" % (q, inside, q + q, pair, inside)
        field = b"%b(%b%b|)" % (space, opened + q + b"|" if q else b"", bare)
        plain = field.replace(b"(", b"(?:", 1)
        self._record = re.compile(rb"%b(?:%b%b)*(?:\r\n|\n|\r)" % (plain, mark, plain))
        self._records = f"^(?:{self._record.pattern.decode()})*$"
        self._field = re.compile(rb"%b(?:%b|\r\n|\n|\r)" % (field, mark))
        self._unfinished = re.compile(
            rb"(?:%b%b)*%b(?:%b%b|)[\r%b]?\Z"
            % (plain, mark, space, opened + q + b"?|" if q else b"", bare, e)
        )
        # An escape before any other character stays, since `\n` is not `n` to every program.
        escaped = rb'%b(["%b%b%b\r\n])' % (e, q, mark, e) if e else b"(?!)()"
        self._in_bare = re.compile(escaped)
        self._in_quotes = re.compile(b"%b|%b(%b)" % (escaped, q, q))

    def records(self, text: bytes, start: int = 0) -> Iterator[bytes]:
        """Each record with its line ending, up to the first that is not whole."""
        while match := self._record.match(text, start):
            start = match.end()
            yield match[0]

    def fields(self, record: bytes) -> list[bytes]:
        """The fields as RFC 4180 writes them. Those that have quotes keep them."""
        fields = self._field.findall(record)
        return fields if self.is_standard else list(map(self._standard, fields))

    def is_unfinished(self, text: bytes, start: int = 0) -> bool:
        """Whether more text could make a record of the rest."""
        return bool(self._unfinished.match(text, start))

    def chunks(
        self, blocks: Iterable[bytes], file: Location, line: int, reject: Reject = _refuse
    ) -> Iterator[tuple[int, bytes]]:
        """Runs of whole records, each with the number of its first line.

        :param reject: gets each line whose quotes make no record.
        """
        text, tried = b"", 0
        for block in chain(blocks, [None]):
            if block is None:
                text += b"\n" if text and not text.endswith(b"\n") else b""
            elif len(text := text + block) < min(2 * tried, MAX_ROW_BYTES):
                continue  # Searching a long record anew after each block would take quadratic time.
            while text:
                if end := self._end_of_records(text):
                    yield line, text[:end]
                elif block is not None and self._may_go_on(text):
                    break
                else:
                    end = self._reject_line(text, file, line, reject)
                line, text = line + count_lines(text[:end]), text[end:]
            tried = len(text)

    def _may_go_on(self, text: bytes) -> bool:
        """Whether to wait for more text, before its first line is taken for a broken one."""
        if len(text) > MAX_ROW_BYTES:
            return False
        first = LINE.match(text)
        return self.is_unfinished(text) or not first or first.end() == len(text)

    def _reject_line(self, text: bytes, file: Location, line: int, reject: Reject) -> int:
        """Return where the next line starts."""
        message = (
            f"The row on line {line} of {file} has a quote that is not closed, or text after a"
            f" closing quote. {QUOTE_REMEDY}"
        )
        if len(text) > MAX_ROW_BYTES and self.is_unfinished(text):
            message = (
                f"The row on line {line} of {file} is longer than {MAX_ROW_BYTES >> 20} MB, the"
                " most that Ferry reads. Is a quote there never closed?"
            )
        if not (first := LINE.match(text)) or not self.quote:
            raise FerryError(message)
        # If the next quote opens no field, the lines up to it may be the rest of this row's value.
        later = text.find(self.quote, first.end())
        if first[0].count(self.quote) % 2 and later >= 0:
            before = text[:later].rstrip(b" " if self.is_padded else b"")[-1:]
            if before not in (self.delimiter.encode(), b"\n", b"\r"):
                raise FerryError(message)
        reject(line, first[0], BadLine(message, "a quote is not closed, or text follows it"))
        return first.end()

    def _standard(self, field: bytes) -> bytes:
        if self.quote and field.startswith(self.quote):
            value = self._in_quotes.sub(rb"\1\2", field[1:-1])
        elif (value := self._in_bare.sub(rb"\1", field)) == field and not field.startswith(b'"'):
            return field
        return b'"%b"' % value.replace(b'"', b'""')

    def _end_of_records(self, text: bytes) -> int:
        # A carriage return at the very end may be half of a line ending.
        last = text.rfind(b"\n") + 1 or text.rfind(b"\r", 0, -1) + 1
        is_plain = not any(mark and mark in text for mark in (self.quote, self.escape))
        if is_plain or matches(text, self._records, last):
            return last
        # The last line break is most likely inside quotes. Failing that, go record by record.
        end, quotes = last, text.count(self.quote, 0, last) if self.quote else 0
        while quotes % 2:
            before = text.rfind(b"\n", 0, end - 1) + 1
            end, quotes = before, quotes - text.count(self.quote, before, end)
        if 0 < end < last and matches(text, self._records, end):
            return end
        return sum(map(len, self.records(text[:last])))


def matches(text: bytes, pattern: str, end: int | None = None) -> bool:
    """Arrow's search is many times faster than Python's, but tells only yes or no."""
    offsets = pa.array([0, len(text) if end is None else end], pa.int32()).buffers()[1]
    uncopied = pa.Array.from_buffers(pa.binary(), 1, [None, offsets, pa.py_buffer(text)])
    return bool(pc.match_substring_regex(uncopied, pattern).true_count)


def count_lines(text: bytes) -> int:
    feeds = len(text) - len(text.replace(b"\n", b""))  # Several times faster than `count`.
    return feeds + (text.count(b"\r") - text.count(b"\r\n") if b"\r" in text else 0)


def unquoted(field: bytes) -> bytes:
    return field[1:-1].replace(b'""', b'"') if field.startswith(b'"') else field
