"""Turns JSON objects into columns of JSON text, or says what is wrong with one."""

from __future__ import annotations

import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from airflow_ferry.core.connectors.files.flat_names import FlatNames
from airflow_ferry.core.connectors.files.location import Location, is_utf8
from airflow_ferry.core.connectors.files.options import MAX_COLUMNS
from airflow_ferry.core.errors import FerryError
from airflow_ferry.core.tables.bad_rows import BadLine
from airflow_ferry.core.values.types import TEXT

INVALID = (ValueError, RecursionError, msgspec.DecodeError)
_ESCAPE = re.compile(
    rb"\\(?:ud[89ab]..\\ud[c-f]..|(?P<half>ud[89a-f][0-9a-f]{2})|.)", re.IGNORECASE
)
decode = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


class Objects:
    """Follows the objects of one source."""

    def __init__(self, *, flattens: bool) -> None:
        self._flattens = flattens
        self.names = FlatNames()

    def columns(
        self, texts: Sequence[bytes], file: Location, *, are_checked: bool
    ) -> dict[str, pa.Array]:
        """Raises one of `INVALID` if some text may be at fault, for `check` to find."""
        return dict(self._columns(texts, (), file, are_checked))

    def check(self, text: bytes, file: Location, place: str, *, is_item: bool) -> None:
        """Raise `BadLine` unless the text is an object that loses nothing as a row."""
        try:
            if "\0" in text.decode()[:4]:
                raise file.not_utf8(place)
            decode(text)
            repeated = next(
                self._repeated(json.loads(text, object_pairs_hook=tuple, parse_int=str)), None
            )
        except UnicodeDecodeError:
            raise file.not_utf8(place, _key_with_odd_bytes(text)) from None
        except INVALID as error:
            raise _invalid(text, f"{place} of {file}", error, is_item) from None
        if repeated is not None:
            message = f"{place} of {file} has the key {repeated!r} twice. Keep one."
            raise BadLine(message, "it has a key twice", repeated)

    def _columns(
        self, texts: Sequence[bytes], path: tuple[str, ...], file: Location, are_checked: bool
    ) -> Iterator[tuple[str, pa.Array]]:
        whole = b"\n".join(texts)
        whole.decode()
        rows = list(map(decode, texts))
        keys = Counter(chain.from_iterable(rows))
        if len(self.names.paths.keys() | keys.keys() if not path else keys) > MAX_COLUMNS:
            raise _too_many_keys(file)
        joined = {key: b"\n".join([row.get(key, b"null") for row in rows]) for key in keys}
        # Of a repeated key only the last value is left, so that some colon is not accounted for.
        colons = sum(joined[key].count(b":") + n * (1 + key.count(":")) for key, n in keys.items())
        is_odd = colons != whole.count(b":") or (":" in "".join(keys) and b"\\u003" in whole)
        if is_odd and not are_checked:
            raise ValueError("a key may be repeated")
        for key, values in joined.items():
            text = pc.split_pattern(pa.array([values], TEXT), "\n").flatten()
            is_taken = pc.equal(text, "null")
            inner: list[bytes] = []
            if self._flattens and (is_object := pc.starts_with(text, "{")).true_count:
                inner = pc.if_else(is_object, text, "{}").cast(pa.binary()).to_pylist()
                is_taken = pc.or_(is_taken, is_object)
            name = self.names.of((*path, key), file)
            if len(self.names.paths) > MAX_COLUMNS:
                raise _too_many_keys(file)
            yield name, pc.if_else(is_taken, None, text)
            if inner:
                yield from self._columns(inner, (*path, key), file, are_checked)

    def _repeated(self, pairs: tuple[tuple[str, object], ...]) -> Iterator[str]:
        yield from (key for key, count in Counter(key for key, _ in pairs).items() if count > 1)
        for _, value in pairs if self._flattens else ():
            if isinstance(value, tuple):
                yield from self._repeated(value)


def _too_many_keys(file: Location) -> FerryError:
    return FerryError(
        f"{file} has more than {MAX_COLUMNS:,} different keys, the most columns that Ferry reads."
        " Put keys that are data inside a nested object, and do not flatten it."
    )


def _invalid(text: bytes, place: str, error: Exception, is_item: bool) -> BadLine:
    if half := next(filter(None, _ESCAPE.findall(text)), None):
        return BadLine(
            f"{place} has \\{half.decode()}, which is half of a character, as when text is cut in"
            " the middle of an emoji. No Unicode text can hold it. Remove it from the line, or"
            " write \\ufffd in its place.",
            "it has half of a character",
        )
    remedy = "JSON Lines has one whole object on each line, with no commas between them."
    if b"NaN" in text or b"Infinity" in text:
        remedy = "JSON has no NaN or Infinity: write null, or put the word in quotes."
    elif is_item:
        remedy = "Each item of the array is one object in strict JSON, without comments."
    reason = f"is not a JSON object ({error})"
    return BadLine(f"{place} {reason}. {remedy}", f"it {reason}")


def _key_with_odd_bytes(line: bytes) -> str | None:
    try:
        row = decode(line)
    except INVALID:
        return None
    return next((key for key, value in row.items() if not is_utf8(bytes(value))), None)
