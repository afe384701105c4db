"""Rows as tab-separated lines with backslash escapes, which PostgreSQL and MySQL both load."""

from __future__ import annotations

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

_ESCAPES = {"\\": "\\\\", "\t": "\\t", "\n": "\\n", "\r": "\\r", "\0": "\\0"}


def to_lines(texts: Sequence[pa.Array]) -> pa.Buffer:
    fields = [_escaped(text).fill_null("\\N") for text in texts]
    return joined(pc.binary_join_element_wise(pc.binary_join_element_wise(*fields, "\t"), "\n", ""))


def joined(values: pa.Array) -> pa.Buffer:
    """The bytes of a text or binary array's values, one after another, without a copy."""
    _, offsets, data = values.buffers()
    ends = memoryview(offsets).cast("i")
    start, end = ends[values.offset], ends[values.offset + len(values)]
    return (data or pa.py_buffer(b"")).slice(start, end - start)


def _escaped(text: pa.Array) -> pa.Array:
    everything = bytes(joined(text))
    for character, escape in _ESCAPES.items():
        if character.encode() in everything:
            text = pc.replace_substring(text, character, escape)
    return text
