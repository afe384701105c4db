"""Keeps the appends of intervals from putting a row into a file twice."""

from __future__ import annotations

import logging
import sqlite3
import threading
from collections.abc import Iterator, Sequence
from dataclasses import replace
from decimal import Decimal
from hashlib import blake2b
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from airflow_ferry.core.connectors.files.source import FileSource, TextSource
from airflow_ferry.core.errors import ConfigError, Message, Option
from airflow_ferry.core.mover import StopSignal
from airflow_ferry.core.tables.rows import Rows, Sink
from airflow_ferry.core.tables.schema import Column, arrays_in
from airflow_ferry.core.tables.window import Window, as_key
from airflow_ferry.core.values.convert import convert
from airflow_ferry.core.values.text import each, to_text
from airflow_ferry.core.values.types import TEXT, is_moment, is_number

log = logging.getLogger(__name__)

# `recurring` has the rows that this interval may bring again, and `ids` every primary key.
# `surplus` counts how many more rows have each incremental key in the file than in the source.
_TABLES = """
CREATE TABLE recurring (digest PRIMARY KEY, has_key, held, met) WITHOUT ROWID;
CREATE TABLE ids (digest PRIMARY KEY) WITHOUT ROWID;
CREATE TABLE surplus (key PRIMARY KEY, count) WITHOUT ROWID;
"""
_HOLD = "INSERT INTO recurring VALUES (?, ?, 1, 0) ON CONFLICT DO UPDATE SET held = held + 1"
_MEET = "UPDATE recurring SET met = met + 1 WHERE digest = ? AND met < held"
_COUNT = (
    "INSERT INTO surplus VALUES (?, ?) ON CONFLICT DO UPDATE SET count = count + excluded.count"
)
_PRIMARY_KEY = Option("primary_key")
_OR_REPLACE = (", or use replace without ", Option("incremental_key"), ".")


class KnownRows:
    """The rows that a file has, in a temporary database, since they may not fit in memory.

    Every interval reads the rows whose incremental key is null, and a later one reads a row again
    whose key has risen. A row that the file has is left out, and one that has changed is refused.

    :param columns: the load's, in the types that they are written in.
    """

    def __init__(self, old: FileSource, rows: Rows, columns: Sequence[Column]) -> None:
        self._old, self._rows = old, rows
        self._key_name = str(rows.options.incremental_key)
        [self._key] = [c for c in columns if c.name == rows.options.renamed(self._key_name)]
        shared = [column for column in columns if column.name in old.describe().names]
        shared = [column for column in shared if column.name != rows.options.loaded_at_column]
        id_ = [column for column in shared if column.name in rows.schema.primary_key]
        self._id = id_ if len(id_) == len(rows.schema.primary_key) else []
        # The source's own key may be another source's too, so only the user's is trusted alone.
        self._compared = [
            self._key,
            *(self._id if self._id and rows.options.primary_key else shared),
        ]
        self._may_move = not (self._id or rows.options.immutable_key)
        self._skipped = 0
        self._added: set[bool] = set()
        """Whether the rows that were added have an incremental key."""
        self._lock = threading.Lock()
        self._db = sqlite3.connect("", check_same_thread=False)
        self._db.executescript(_TABLES)

    def read(self, stop: StopSignal) -> None:
        wanted = {column.name: column for column in self._compared}
        stored = [c for c in self._old.describe().columns if c.name in wanted]
        if isinstance(self._old, TextSource):
            stored = [
                c
                if _has_spellings(w := wanted[c.name])
                else replace(c.as_text(), meaning=w.meaning)
                for c in stored
            ]
        for batch in self._old.read(stored) if stored else ():
            assert isinstance(batch, pa.RecordBatch)
            stop.check()
            is_inside = self._in_interval(self._keys(batch))
            inside = batch.filter(is_inside)
            have_keys = self._keys(inside).is_valid().to_pylist()
            self._db.executemany(
                _HOLD, zip(_digests(inside, self._compared), have_keys, strict=True)
            )
            if self._id:
                ids = zip(_digests(batch, self._id), strict=True)
                self._db.executemany("INSERT OR IGNORE INTO ids VALUES (?)", ids)
            elif self._may_move:
                self._count(batch.filter(pc.invert(is_inside)), 1)

    def new_in(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """The rows that the file lacks. Several threads may call this."""
        with self._lock:
            digests = _digests(batch, self._compared)
            are_new = [not self._db.execute(_MEET, [digest]).rowcount for digest in digests]
            new = batch.filter(pa.array(are_new, pa.bool_()))
            for id_ in _digests(new, self._id):
                if self._db.execute("SELECT 1 FROM ids WHERE digest = ?", [id_]).fetchone():
                    raise self._another_version()
            self._skipped += len(batch) - len(new)
            self._added.update(self._keys(new).is_valid().unique().to_pylist())
        return new

    def check(self) -> None:
        """Without a primary key, a row that the source no longer has may be one that was added."""
        if self._skipped:
            log.info("Left out %d rows that %s has already.", self._skipped, self._old.name)
        if self._id or not self._added:
            return
        unmet = self._db.execute("SELECT DISTINCT has_key FROM recurring WHERE met = 0").fetchall()
        if any(has_key in self._added for (has_key,) in unmet):
            raise self._lost_row()
        if self._may_move and (unmet or self._has_lost_keys()):
            raise self._lost_row(
                f" If a row's {self._key_name!r} never changes, pass ",
                (Option("immutable_key", True), "."),
            )

    def close(self) -> None:
        self._db.close()

    def _keys(self, batch: pa.RecordBatch) -> pa.Array:
        return arrays_in(batch, [self._key])[0]

    def _in_interval(self, keys: pa.Array) -> pa.Array:
        if keys.null_count == len(keys):
            return keys.is_null()
        if keys.type == TEXT:
            given = as_key(self._rows.schema.column(self._key.name))
            keys = convert(keys, given.type, asked=True)
        bounds = self._rows.options.interval
        assert bounds is not None
        return Window(Column(self._key.name, keys.type), bounds.start, bounds.end).holds(keys)

    def _count(self, batch: pa.RecordBatch, sign: int) -> None:
        keys, counts = (
            _comparable(self._keys(batch), self._key).drop_null().value_counts().flatten()
        )
        rows = zip(keys.to_pylist(), pc.multiply(counts, sign).to_pylist(), strict=True)
        self._db.executemany(_COUNT, rows)

    def _has_lost_keys(self) -> bool:
        """Whether more of the file's rows have some key than the source's do."""
        surplus = "SELECT 1 FROM surplus WHERE count > 0"
        if not self._db.execute(surplus).fetchone():
            return False

        def subtract(batches: Iterator[Any]) -> None:
            for batch in batches:
                self._count(batch, -1)

        with self._rows.source_keys() as keys:
            if keys is None:
                return False
            keys.write(Sink(writers=[subtract], columns=keys.schema.columns))
        return bool(self._db.execute(surplus).fetchone())

    def _another_version(self) -> ConfigError:
        options = self._rows.options
        origins = {new: old for old, new in (options.rename_columns or {}).items()}
        names = [origins.get(column.name, column.name) for column in self._id]
        if options.primary_key and self._key_name in names:
            return ConfigError(
                ("The source has several rows with one ", _PRIMARY_KEY),
                f", of which {self._old.name} has only some.",
                (" Add the columns that tell them apart to ", _PRIMARY_KEY, "."),
            )
        return ConfigError(
            f"{self._old.name} has another version of one of these rows, and a file's rows cannot"
            " be updated. Pass ",
            Option("primary_key", list(dict.fromkeys([*names, self._key_name]))),
            (f" to keep a row's first version for each {self._key_name!r}", _OR_REPLACE),
            " Rows from another table need a file of their own.",
        )

    def _lost_row(self, *other_remedy: Message) -> ConfigError:
        return ConfigError(
            f"{self._old.name} has a row that the source no longer has as it was. If that row was"
            " updated, this load would add it a second time. Pass ",
            (_PRIMARY_KEY, " to match rows by", _OR_REPLACE, other_remedy),
        )


def _digests(batch: pa.RecordBatch, columns: Sequence[Column]) -> Iterator[bytes]:
    texts = map(_comparable, arrays_in(batch, columns), columns)
    for row in zip(*(text.to_pylist() for text in texts), strict=True):
        yield blake2b(ascii(row).encode(), digest_size=16).digest()


def _has_spellings(column: Column) -> bool:
    return is_number(column.type) or is_moment(column.type) or column.unbounded


def _comparable(values: pa.Array, column: Column) -> pa.Array:
    """Text that is the same for a value as the source gives it and as a file gives it back."""
    text = to_text(values)
    if column.is_json:
        return pc.utf8_trim_whitespace(pc.replace_substring_regex(text, r"[\r\n]", " "))
    if not _has_spellings(column) or pa.types.is_integer(values.type):
        return text
    if pa.types.is_floating(values.type):
        text = each(text, lambda number: format(Decimal(number), "f"))
    text = pc.replace_substring_regex(text, r"(?:\.|(\.\d*[1-9]))0*(\+00:00)?$", r"\1\2")
    return pc.replace_substring_regex(text, " 00:00:00$", "")
