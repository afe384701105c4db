"""Puts text into a file, encoded and packed as asked."""

from __future__ import annotations

import codecs
import gzip
from collections.abc import Iterable
from contextlib import nullcontext
from typing import IO

import pyarrow as pa

from airflow_ferry.core.connectors.files.location import Location
from airflow_ferry.core.values.misfit import Misfit

_GZIP_LEVEL = 4  # Twice as fast as the usual 6, for a few percent in size.


def write_text(
    file: IO[bytes],
    blocks: Iterable[bytes | pa.Buffer],
    location: Location,
    encoding: str,
    has_bom: bool = False,
) -> None:
    """Write blocks of UTF-8."""
    name = codecs.lookup(encoding).name
    if has_bom and name == "utf-8":
        name = "utf-8-sig"
    if name != "utf-8":
        blocks = codecs.iterencode(codecs.iterdecode(map(bytes, blocks), "utf-8"), name)
    is_packed = location.packing == "gz"
    with gzip.GzipFile("", "wb", _GZIP_LEVEL, file, 0) if is_packed else nullcontext(file) as out:
        for block in blocks:
            out.write(memoryview(block))


def check_encodable(text: pa.Array, encoding: str) -> None:
    if codecs.lookup(encoding).name.startswith("utf"):
        return
    for value in text.drop_null().to_pylist():
        if value.encode(encoding, "replace").decode(encoding) != value:
            raise Misfit(
                f"cannot be written in {encoding}",
                value,
                remedy="Leave out the option encoding, to write UTF-8.",
            )
