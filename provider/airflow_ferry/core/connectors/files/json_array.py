"""Cuts a JSON array into its items, without holding more of it than a block and one item."""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import chain

import msgspec

from airflow_ferry.core.connectors.files.csv_records import count_lines
from airflow_ferry.core.connectors.files.location import Location
from airflow_ferry.core.connectors.files.options import MAX_ROW_BYTES
from airflow_ferry.core.errors import FerryError

_UP_TO = rb'(?:[^"%b]++|"(?:[^"\\\n]++|\\.)*+")*+[%b]'
_BRACKET = re.compile(_UP_TO % ((rb"\[\]{}",) * 2))
_BRACKET_OR_COMMA = re.compile(_UP_TO % ((rb"\[\]{},",) * 2))


def items(blocks: Iterator[bytes], file: Location) -> Iterator[tuple[int, list[bytes]]]:
    """Runs of items, each run with the number of its first. A valid item has no spaces left.

    :param blocks: the first has the array's opening bracket.
    """
    before, _, text = next(blocks).partition(b"[")
    line, number, tried = count_lines(before) + 1, 1, 0
    for block in chain([b""], blocks, [None]):
        # Searching a long item anew after each block would take quadratic time.
        if block is not None and len(text := text + block) < min(2 * tried, MAX_ROW_BYTES):
            continue
        found, start, mark = [], 0, b","
        while mark == b"," and (end := _end_of_item(text, start)) is not None:
            found.append(_compact(text[start:end]))
            start, mark = end + 1, text[end : end + 1]
        line += text.count(b"\n", 0, start)
        if mark == b"}":
            raise FerryError(f"Line {line} of {file} has a }} that closes nothing. Mend the file.")
        yield number, found
        number, text = number + len(found), text[start:]
        if mark == b"]":
            if any(rest.strip() for rest in chain([text], blocks)):
                raise FerryError(
                    f"{file} goes on after its array ends, on line {line}. Ferry reads one array"
                    " of objects, or one object on each line."
                )
            return
        if (tried := len(text)) > MAX_ROW_BYTES:
            break
    line += text.count(b"\n", 0, len(text) - len(text.lstrip()))
    problem = "does not end, and nor does the array"
    if tried > MAX_ROW_BYTES:
        problem = f"is longer than {MAX_ROW_BYTES >> 20} MB, the most that Ferry reads"
    raise FerryError(
        f"Item {number} of {file}, from line {line}, {problem}. Is the file cut short, or is a"
        " quote or a bracket there never closed?"
    )


def _end_of_item(text: bytes, start: int) -> int | None:
    """Where the comma or the bracket after it is, if the text reaches that far."""
    depth = 0
    while match := (_BRACKET if depth else _BRACKET_OR_COMMA).match(text, start):
        start = match.end()
        if text[start - 1] in b"[{":
            depth += 1
        elif depth:
            depth -= 1
        else:
            return start - 1
    return None


def _compact(item: bytes) -> bytes:
    try:
        return msgspec.json.format(item, indent=-1)
    except (ValueError, RecursionError, msgspec.DecodeError):
        return item.strip()  # Its reader says what is wrong with it.
