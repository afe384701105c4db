"""The words by which Ferry knows a table that it made.

They are in the table's own comment, so they need no right beyond making it, and go when it goes.
"""

from __future__ import annotations

import re
from collections.abc import Sequence

from airflow_ferry.core.tables.names import digest
from airflow_ferry.core.tables.schema import Schema

FORMAT_VERSION = 1

_MARK = re.compile(rf"Made by Ferry \(format {FORMAT_VERSION}(?:, key (\w+))?\)")


def mark(schema: Schema) -> str:
    """It also says which key the table took from its source, since only that one follows it."""
    key = () if schema.is_key_asked else schema.primary_key
    return f"Made by Ferry (format {FORMAT_VERSION}, key {_digest(key)})"


def is_marked(comment: str, key: Sequence[str] = ()) -> bool:
    """:param key: the table's key, which must then be the one that it took from its source."""
    found = _MARK.search(comment)
    return bool(found and (not key or found[1] in (None, _digest(key))))


def remarked(comment: str, schema: Schema) -> str:
    """The comment once Ferry has given the table another key."""
    return _MARK.sub(mark(schema), comment)


def _digest(key: Sequence[str]) -> str:
    return digest(*sorted(name.lower() for name in key), length=8)
