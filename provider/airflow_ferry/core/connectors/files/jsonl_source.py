"""Reads JSON Lines, or one JSON array. Values are held as JSON, so that no digit is lost."""

from __future__ import annotations

import json
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from functools import cached_property
from itertools import chain

import pyarrow as pa
import pyarrow.compute as pc

from airflow_ferry.core.connectors.files.json_array import items
from airflow_ferry.core.connectors.files.json_rows import INVALID, Objects
from airflow_ferry.core.connectors.files.json_rows import decode as decode
from airflow_ferry.core.connectors.files.location import Location
from airflow_ferry.core.connectors.files.numbers import INTEGER, NumberGuess
from airflow_ferry.core.connectors.files.options import MAX_ROW_BYTES, FileOptions
from airflow_ferry.core.connectors.files.source import LINES, TextSource
from airflow_ferry.core.connectors.files.spelling import all_match, one_value
from airflow_ferry.core.errors import FerryError
from airflow_ferry.core.tables.bad_rows import BadLine
from airflow_ferry.core.tables.schema import Column
from airflow_ferry.core.values.convert import convert
from airflow_ferry.core.values.types import TEXT

_BLOCK_BYTES = 1 << 20  # Its rows take many times the room of their text.
_KINDS = {'"': "text", "t": "flag", "f": "flag", "{": "nested", "[": "nested"}


class JsonlSource(TextSource):
    can_flatten = True

    def __init__(self, location: Location, options: FileOptions) -> None:
        super().__init__(location, options)
        self._kinds: dict[str, set[str]] = {}
        self._numbers: dict[str, NumberGuess] = {}
        self._is_blank = True

    @cached_property
    def _objects(self) -> Objects:
        return Objects(flattens=self._load.flatten)

    def _rows_of(self, file: Location) -> Generator[pa.RecordBatch, None, None]:
        with closing(file.blocks(self.options.encoding, _BLOCK_BYTES)) as rest:
            head = next(rest)
            if b"\0" in head[:4] or head.startswith((b"\xff\xfe", b"\xfe\xff")):
                raise file.not_utf8(1)
            blocks = chain([head], rest)
            # Many programs give JSON Lines the suffix .json.
            start = head.lstrip()[:1] if self.options.format == "json" else b"{"
            if start not in (b"[", b"{", b""):
                raise FerryError(
                    f"{file} starts with neither [ nor {{, so it is not an array of objects. Remove"
                    " what is before the JSON, such as a comment."
                )
            is_array, self._is_blank = start == b"[", self._is_blank and not start
            lines = ((line, chunk.splitlines()) for line, chunk in _chunks(blocks, file))
            for first, texts in items(blocks, file) if is_array else lines:
                rows = {number: text for number, text in enumerate(texts, first) if text.strip()}
                if batch := self._batch(rows, file, is_array):
                    yield batch

    def _batch(self, rows: dict[int, bytes], file: Location, is_array: bool) -> pa.RecordBatch:
        try:
            columns = self._objects.columns(list(rows.values()), file, are_checked=False)
        except INVALID:
            rows = {n: text for n, text in rows.items() if self._is_sound(text, n, file, is_array)}
            columns = self._objects.columns(list(rows.values()), file, are_checked=True)
        if LINES in columns:
            raise FerryError(f"A key in {file} is a NUL character, which cannot name a column.")
        batch = pa.record_batch({**columns, LINES: pa.array(rows.keys(), pa.int64())})
        return batch if self.bad_rows.limit else batch.select(list(columns))

    def _is_sound(self, text: bytes, number: int, file: Location, is_array: bool) -> bool:
        try:
            place = f"{'Item' if is_array else 'Line'} {number}"
            self._objects.check(text, file, place, is_item=is_array)
        except BadLine as error:
            # Inside a document of many lines, some lines would pass for rows.
            if number == 1 and not is_array and text.strip() in (b"{", b"["):
                raise FerryError(
                    f"Line 1 of {file} is not a JSON object, but the start of a longer document."
                    " Ferry reads one object on each line, or with json:// one array of objects."
                ) from None
            self._reject(str(file), number, text, error)
            return False
        return True

    def _see(self, name: str, text: pa.Array, file: str) -> None:
        text = text.drop_null()
        starts = pc.utf8_slice_codeunits(text, 0, 1).unique().to_pylist()
        kinds = self._kinds.setdefault(name, set())
        kinds.update(_KINDS.get(start, "number") for start in starts)
        if kinds == {"number"} and starts:
            number = self._numbers.setdefault(name, NumberGuess())
            number.see(text, are_integers=all_match(text, INTEGER))

    def _seen_columns(self) -> list[Column]:
        if self._is_blank and not self._load.new_files_only:
            raise FerryError(f"{self.name} is empty. An array without rows is written [].")
        if self._rows and not self._kinds:
            raise FerryError(f"The rows of {self.name} have no columns.")
        parents = self._objects.names.parents
        return [self._column(n) for n, kinds in self._kinds.items() if kinds or n not in parents]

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
    with closing(file.blocks(encoding, _BLOCK_BYTES)) as blocks:
        yield from _chunks(blocks, file)


def _chunks(blocks: Iterable[bytes], file: Location) -> Iterator[tuple[int, bytes]]:
    line, rest = 1, b""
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


def _strings(text: pa.Array) -> pa.Array:
    bare = pc.binary_slice(text.view(pa.binary()), 1, -1).view(TEXT)
    has_escapes = pc.match_substring(text, "\\").fill_null(False)
    if not has_escapes.true_count:
        return bare
    escaped = one_value(text.filter(has_escapes), ",")[0].as_py()
    # The first reading refused half a surrogate pair, so each of these is text.
    return pc.replace_with_mask(bare, has_escapes, pa.array(json.loads(f"[{escaped}]"), TEXT))
