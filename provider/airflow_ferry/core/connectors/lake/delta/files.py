"""A table's data files as its log has them, with their statistics and deletion vectors."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from decimal import Decimal
from functools import cache, cached_property
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
from pyarrow import types as is_

from airflow_ferry.core.connectors.lake.data_file import (
    LAST_CHARACTER,
    DataFile,
    NewFile,
    Span,
    has_spans,
)
from airflow_ferry.core.connectors.lake.delta.log import Log
from airflow_ferry.core.connectors.lake.delta.schema import (
    PHYSICAL_NAME,
    DeltaLayout,
    partition_text,
)
from airflow_ferry.core.tables.schema import Column
from airflow_ferry.core.values.types import TEXT

_MILLISECOND = timedelta(milliseconds=1)
_DIGITS_OF_A_DOUBLE = 15


@dataclass(eq=False, kw_only=True)
class DeltaFile(DataFile):
    path: str
    """Just as the log spells it."""
    number: int
    listing: Listing

    def span(self, column: Column) -> Span:
        return self.listing.span(self.number, column)

    def live_rows(self) -> pa.Array:
        live = self.listing.vectors[self.url]
        return pa.concat_arrays([live, pa.repeat(True, max(0, (self.rows or 0) - len(live)))])


class Listing:
    """:param actions: what `get_add_actions` gives."""

    def __init__(self, actions: pa.Table, layout: DeltaLayout, log: Log) -> None:
        self._actions, self._layout, self._log = actions, layout, log
        self._values: Callable[[str, str], Sequence[Any]] = cache(self._member)

    def files(self) -> list[DataFile]:
        actions, layout = self._actions, self._layout
        if not len(actions):
            return []
        names = "path", "size_bytes", "num_records", "deletion_vector"
        rows = actions.select([name for name in names if name in actions.column_names])
        keys = [self._values("partition", name) for name in layout.partition_by]
        return [
            DeltaFile(
                url=self._url(row["path"]),
                path=row["path"],
                size=row["size_bytes"],
                rows=row.get("num_records"),
                partition=tuple(partition_text(values[number]) for values in keys),
                deletes=str(row.get("deletion_vector") or ""),
                number=number,
                listing=self,
            )
            for number, row in enumerate(rows.to_pylist())
        ]

    def span(self, number: int, column: Column) -> Span:
        nulls = self._values("null_count", column.name)[number]
        if not _has_exact_statistics(column):
            return Span(nulls=nulls)
        low, high = (self._values(end, column.name)[number] for end in ("min", "max"))
        # Writers cut a long text short, and a time to milliseconds.
        if high is not None and column.type == TEXT:
            high += LAST_CHARACTER
        return Span(_moved(low, -_MILLISECOND), _moved(high, _MILLISECOND), nulls)

    @cached_property
    def vectors(self) -> Mapping[str, pa.Array]:
        """By the URL of each file that has one."""
        paths = self._layout.storage.paths()
        stored = [p for p in paths if re.search(r"(^|/)deletion_vector_[\w-]+\.bin$", p)]
        found = {}
        with self._log.opened(stored) as (table, folder):
            copy = f"{folder.resolve().as_uri()}/"
            for batch in pa.RecordBatchReader.from_stream(table.deletion_vectors()):
                for url, live in zip(batch["filepath"], batch["selection_vector"], strict=True):
                    found[self._url(url.as_py().removeprefix(copy))] = live.values
        return found

    def _url(self, path: str) -> str:
        is_absolute = re.match(r"\w+:/|/", path)
        return unquote(path) if is_absolute else self._layout.storage.url_of(unquote(path))

    def _member(self, part: str, name: str) -> Sequence[Any]:
        """What one part of the actions says of a column, for each file."""
        actions = self._actions
        members = actions.schema.field(part).type.names if part in actions.column_names else ()
        about: Any = next((f["metadata"] for f in self._layout.schema if f["name"] == name), {})
        # With column mapping, the library gives only the partitions their columns' own names.
        known = name if part == "partition" else about.get(PHYSICAL_NAME, name)
        if known in members:
            values = actions[part].combine_chunks().flatten()[members.index(known)]
            with suppress(OverflowError, ValueError):  # Python has no such year.
                return list(values.to_pylist())
        if part == "partition":
            raise OSError(f"the log has no readable values of the partition column {name!r}")
        return [None] * len(actions)


def statistics(file: NewFile, columns: Sequence[Column]) -> str:
    """As an `add` action has them."""
    lows, highs, nulls = {}, {}, {}
    for column in columns:
        low, high, count = file.span(column)
        if count is not None:
            nulls[column.name] = count
        if isinstance(high, datetime) and high.microsecond % 1000:
            high = _moved(high, _MILLISECOND)
        if low is not None and high is not None and _has_exact_statistics(column):
            lows[column.name], highs[column.name] = _as_json(low), _as_json(high)
    found = {"numRecords": file.rows, "minValues": lows, "maxValues": highs, "nullCount": nulls}
    return json.dumps(found, ensure_ascii=False)


def _has_exact_statistics(column: Column) -> bool:
    """Some writers and readers take a decimal in them through a double."""
    is_long = is_.is_decimal(column.type) and column.type.precision > _DIGITS_OF_A_DOUBLE
    return has_spans(column) and not is_long


def _moved(value: Any, step: timedelta) -> Any:
    try:
        return value + step if isinstance(value, datetime) else value
    except OverflowError:
        return None


def _as_json(value: object) -> object:
    if isinstance(value, datetime):
        return value.isoformat("T", "milliseconds").replace("+00:00", "Z")
    if isinstance(value, date):
        return value.isoformat()
    return float(value) if isinstance(value, Decimal) else value
