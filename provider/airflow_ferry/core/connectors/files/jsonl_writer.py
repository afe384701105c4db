"""Writes JSON Lines: numbers with every digit, and JSON columns as JSON."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from typing import IO

import msgspec
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types as is_

from airflow_ferry.core.connectors.files.jsonl_source import JsonlSource, decode, line_chunks
from airflow_ferry.core.connectors.files.text_writer import check_encodable, write_text
from airflow_ferry.core.connectors.files.writer import Writer
from airflow_ferry.core.tables.schema import Column
from airflow_ferry.core.values.lines import joined
from airflow_ferry.core.values.misfit import in_column, refuse
from airflow_ferry.core.values.text import each, to_text
from airflow_ferry.core.values.types import is_number

_NUMBER = r"^-?(0|[1-9]\d*)(\.\d+)?([eE][-+]?\d+)?$"
_dump = partial(json.dumps, ensure_ascii=False)


class JsonlWriter(Writer):
    def prepare(self) -> None:
        if not self.is_appending:
            return
        # The first rows show that it is JSON Lines; only a frozen schema needs all its keys.
        names: set[str] = set()
        strings: set[str] = set()  # Numbers that the file has as strings stay strings.
        with closing(JsonlSource(self.location, self.options).survey()) as batches:
            for _, batch in islice(batches, None if self.is_frozen else 1):
                self.stop.check()
                names.update(batch.schema.names)
                strings.update(
                    name
                    for name, values in zip(batch.schema.names, batch.columns, strict=True)
                    if pc.starts_with(values, '"').true_count
                )
        self.columns = [
            replace(c, unbounded=False) if c.name in strings else c for c in self.columns
        ]
        if names:
            self.added_to(names)

    def encode(self, batch: pa.RecordBatch) -> pa.Buffer:
        if not len(batch):
            return pa.py_buffer(b"")
        parts: list[str | pa.Array] = []
        for column, values in zip(self.columns, batch.columns, strict=True):
            with in_column(column.name):
                text = _json(values, column)
                check_encodable(text, self.options.encoding)
            parts += [f"{',' if parts else '{'}{_dump(column.name)}:", text.fill_null("null")]
        return joined(pc.binary_join_element_wise(*parts, "}\n", ""))

    def write(self, file: IO[bytes], encoded: Iterable[pa.Buffer]) -> None:
        old: Iterable[bytes] = ()
        if self.is_appending:
            old = self._cleared_text() if self.cleared else self._old_text()
        write_text(file, chain(old, encoded), self.location, self.options.encoding)

    def _cleared_text(self) -> Iterator[bytes]:
        for _, chunk in line_chunks(self.location, self.options.encoding):
            for row in map(decode, filter(bytes.strip, chunk.splitlines())):
                nulls = dict.fromkeys(row.keys() & self.cleared)
                yield msgspec.json.encode({**row, **nulls}) + b"\n"

    def _old_text(self) -> Iterator[bytes]:
        last = b"\n"
        with closing(self.location.blocks(self.options.encoding)) as blocks:
            for block in blocks:
                last = block or last
                yield block
        if not last.endswith(b"\n"):
            yield b"\n"


def _json(values: pa.Array, column: Column) -> pa.Array:
    text, type_ = to_text(values), values.type
    if column.is_json:
        # In JSON a line break can only be space between tokens.
        text = pc.replace_substring_regex(text, r"[\r\n]", " ")
        is_null = pc.equal(pc.ascii_trim_whitespace(text), "null")
        refuse(text, is_null, "is JSON's null, which the file could not tell from NULL")
        return text
    if column.unbounded and is_.is_string(type_):
        refuse(text, pc.invert(pc.match_substring_regex(text, _NUMBER)), "is no number in JSON")
        return text
    if is_.is_floating(type_):
        refuse(text, pc.invert(pc.is_finite(values)), "is no number in JSON")
    if is_number(type_) or is_.is_boolean(type_) or is_.is_nested(type_):
        return text
    quoted = pc.binary_join_element_wise('"', text, '"', "")
    needs_escapes = pc.match_substring_regex(text, r'[\x00-\x1f"\\]').fill_null(False)
    if not needs_escapes.true_count:
        return quoted
    return pc.replace_with_mask(quoted, needs_escapes, each(text.filter(needs_escapes), _dump))
