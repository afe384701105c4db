"""Reads JSON Lines. Each value is held as the JSON that the file has, so no digit is lost."""

from __future__ import annotations

import json
import re
from collections import Counter
from collections.abc import Generator, Iterator
from contextlib import closing
from itertools import chain

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from airflow_ferry.core.connectors.files.location import Location, is_utf8
from airflow_ferry.core.connectors.files.numbers import INTEGER, NumberGuess
from airflow_ferry.core.connectors.files.options import MAX_COLUMNS, MAX_ROW_BYTES, FileOptions
from airflow_ferry.core.connectors.files.source import TextSource
from airflow_ferry.core.connectors.files.spelling import all_match, one_value
from airflow_ferry.core.errors import FerryError
from airflow_ferry.core.tables.schema import Column
from airflow_ferry.core.values.convert import convert
from airflow_ferry.core.values.types import TEXT

_BLOCK_BYTES = 1 << 20  # Its rows take many times the room of their text.
_KINDS = {'"': "text", "t": "flag", "f": "flag", "{": "nested", "[": "nested"}
_ESCAPE = re.compile(
    rb"\\(?:ud[89ab]..\\ud[c-f]..|(?P<half>ud[89a-f][0-9a-f]{2})|.)", re.IGNORECASE
)
decode = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


class JsonlSource(TextSource):
    def __init__(self, location: Location, options: FileOptions) -> None:
        super().__init__(location, options)
        self._kinds: dict[str, set[str]] = {}
        self._numbers: dict[str, NumberGuess] = {}

    def _scan(self) -> Generator[tuple[str, pa.RecordBatch], None, None]:
        names: set[str] = set()
        for file in self.files:
            for line, chunk in line_chunks(file, self.options.encoding):
                if batch := _parse(chunk, file, line, names):
                    yield str(file), batch

    def _see(self, name: str, text: pa.Array, file: str) -> None:
        text = text.drop_null()
        starts = pc.utf8_slice_codeunits(text, 0, 1).unique().to_pylist()
        kinds = self._kinds.setdefault(name, set())
        kinds.update(_KINDS.get(start, "number") for start in starts)
        if kinds == {"number"} and starts:
            number = self._numbers.setdefault(name, NumberGuess())
            number.see(text, are_integers=all_match(text, INTEGER))

    def _seen_columns(self) -> list[Column]:
        if self._rows and not self._kinds:
            raise FerryError(f"The rows of {self.name} have no columns.")
        return list(map(self._column, self._kinds))

    def _column(self, name: str) -> Column:
        kinds = self._kinds[name]
        if kinds == {"number"} and (type_ := self._numbers[name].type):
            return Column(name, type_, guessed=True)
        if kinds == {"text"}:
            return Column(name, TEXT, guessed=True)
        if kinds == {"flag"}:
            return Column(name, pa.bool_())
        return (
            Column(name, TEXT, meaning="json") if kinds else Column(name, pa.null(), guessed=True)
        )

    def _typed(self, text: pa.Array, column: Column, file: str) -> pa.Array:
        declared = self._column(column.name)
        if column.is_json and not column.asked:
            return text
        if self._kinds[column.name] == {"text"}:
            text = _strings(text)
        elif column.type == declared.type:
            return text.cast(column.type)
        return convert(text, column.type, asked=column.asked)


def line_chunks(file: Location, encoding: str) -> Iterator[tuple[int, bytes]]:
    """Runs of whole lines, each with the number of its first."""
    line, rest = 1, b""
    with closing(file.blocks(encoding, _BLOCK_BYTES)) as blocks:
        for block in blocks:
            end = block.rfind(b"\n") + 1 or block.rfind(b"\r", 0, -1) + 1
            if end:
                chunk, rest = rest + block[:end], block[end:]
                yield line, chunk
                line += len(chunk.splitlines())
            elif len(rest := rest + block) > MAX_ROW_BYTES:
                raise FerryError(
                    f"Line {line} of {file} is longer than {MAX_ROW_BYTES >> 20} MB, the most that"
                    " Ferry reads. JSON Lines has one object on each line."
                )
    yield line, rest


def _parse(chunk: bytes, file: Location, line: int, seen: set[str]) -> pa.RecordBatch | None:
    lines = chunk.splitlines()
    try:
        chunk.decode()
        rows = [decode(text) for text in lines if text.strip()]
    except (ValueError, RecursionError, msgspec.DecodeError):
        _check_lines(lines, file, line)
        raise
    if not rows:
        return None
    keys = Counter(chain.from_iterable(rows))
    seen.update(keys)
    if len(seen) > MAX_COLUMNS:
        raise FerryError(
            f"{file} has more than {MAX_COLUMNS:,} different keys, the most columns that Ferry"
            " reads. Put keys that are data inside a nested object."
        )
    if not keys:
        return pa.record_batch({"": pa.nulls(len(rows))}).select([])

    arrays, colons = {}, 0
    for name, count in keys.items():
        values = b"\n".join([row.get(name, b"null") for row in rows])
        colons += values.count(b":") + count * (1 + name.count(":"))
        text = pc.split_pattern(pa.array([values], TEXT), "\n").flatten()
        arrays[name] = pc.if_else(pc.equal(text, "null"), None, text)
    # Of a repeated key only the last value is left, so that some colon is not accounted for.
    if colons != chunk.count(b":") or (":" in "".join(keys) and b"\\u003" in chunk):
        _check_lines(lines, file, line)
    return pa.record_batch(arrays)


def _check_lines(lines: list[bytes], file: Location, first: int) -> None:
    for line, text in enumerate(lines, first):
        if not text.strip():
            continue
        try:
            if "\0" in text.decode()[:4]:
                raise file.not_utf8(line)
            decode(text)
            pairs = json.loads(text, object_pairs_hook=list, parse_int=str)
        except UnicodeDecodeError:
            raise file.not_utf8(line, _key_with_odd_bytes(text)) from None
        except (ValueError, RecursionError, msgspec.DecodeError) as error:
            if half := next(filter(None, _ESCAPE.findall(text)), None):
                raise FerryError(
                    f"Line {line} of {file} has \\{half.decode()}, which is half of a character, as"
                    " when text is cut in the middle of an emoji. No Unicode text can hold it."
                    " Remove it from the line, or write \\ufffd in its place."
                ) from None
            has_nan = b"NaN" in text or b"Infinity" in text
            remedy = (
                "JSON has no NaN or Infinity: write null, or put the word in quotes."
                if has_nan
                else "JSON Lines has one whole object on each line, with no commas between them."
            )
            raise FerryError(
                f"Line {line} of {file} is not a JSON object ({error}). {remedy}"
            ) from None
        for key, count in Counter(key for key, _ in pairs).items():
            if count > 1:
                raise FerryError(f"Line {line} of {file} has the key {key!r} twice. Keep one.")


def _key_with_odd_bytes(line: bytes) -> str | None:
    try:
        row = decode(line)
    except (ValueError, RecursionError, msgspec.DecodeError):
        return None
    return next((key for key, value in row.items() if not is_utf8(bytes(value))), None)


def _strings(text: pa.Array) -> pa.Array:
    bare = pc.binary_slice(text.view(pa.binary()), 1, -1).view(TEXT)
    has_escapes = pc.match_substring(text, "\\").fill_null(False)
    if not has_escapes.true_count:
        return bare
    escaped = one_value(text.filter(has_escapes), ",")[0].as_py()
    # The first reading refused half a surrogate pair, so each of these is text.
    return pc.replace_with_mask(bare, has_escapes, pa.array(json.loads(f"[{escaped}]"), TEXT))
