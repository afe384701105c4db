"""MySQL's JSON, unlike MariaDB's, is parsed: it keeps numbers as doubles or 64-bit integers."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator
from decimal import Decimal
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from airflow_ferry.core.values.text import refuse_each, repeats_a_key

# The server's parser is exact for up to 15 digits and no exponent.
_HARD_NUMBER = r"(^|[:,\[])\s*-?([\d.]{17}|[\d.]+[eE])"


def check(texts: pa.Array) -> None:
    refuse_each(texts, _would_change, "would not stay as it is in a json column")


def has_hard_numbers(texts: pa.Array) -> bool:
    return bool(pc.match_substring_regex(texts, _HARD_NUMBER).true_count)


def exact(document: str | None, literal: Callable[[object], str]) -> str:
    """SQL for a document. Its doubles are put in again as SQL's, which the server reads exactly."""
    found = _doubles(json.loads(document), "$") if document else ()
    doubles = "".join(f", {literal(path)}, {number:.17e}" for path, number in found)
    return f"JSON_REPLACE({literal(document)}{doubles})" if doubles else literal(document)


def _doubles(value: Any, path: str) -> Iterator[tuple[str, float]]:
    if isinstance(value, dict):
        for key, member in value.items():
            yield from _doubles(member, f"{path}.{json.dumps(key, ensure_ascii=False)}")
    elif isinstance(value, list):
        for index, member in enumerate(value):
            yield from _doubles(member, f"{path}[{index}]")
    elif isinstance(value, float) or (isinstance(value, int) and not _fits_64_bits(value)):
        yield path, float(value)


def _would_change(document: str) -> bool:
    doubles: list[str] = []
    integers: list[str] = []
    try:
        json.loads(document, parse_float=doubles.append, parse_int=integers.append)
    except ValueError:  # MariaDB takes some text for JSON that is none.
        return True
    doubles += [n for n in integers if not _fits_64_bits(Decimal(n))]
    return repeats_a_key(document) or any(Decimal(n) != Decimal(repr(float(n))) for n in doubles)


def _fits_64_bits(integer: int | Decimal) -> bool:
    return -(1 << 63) <= integer < 1 << 64
