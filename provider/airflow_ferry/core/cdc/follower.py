"""Sorts the log's messages by table, and stages them whenever they fill their share of memory."""

from __future__ import annotations

import gc
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

from airflow_ferry.core.cdc.errors import UnreadableLog
from airflow_ferry.core.cdc.pgoutput import (
    Begin,
    Change,
    Message,
    ProtocolError,
    Relation,
    Row,
    Truncate,
)
from airflow_ferry.core.cdc.replica import Replica
from airflow_ferry.core.cdc.stats import CdcStats

MEMORY_BYTES = 16 << 20
_BYTES_FOR_A_ROW, _BYTES_FOR_A_VALUE = 250, 50  # What Python takes to hold them.
_MESSAGES_BETWEEN_REPORTS = 2000


class _Table:
    def __init__(self, replica: Replica) -> None:
        self.replica = replica
        self.changes = replica.new_changes()
        self.bytes = 0
        self._row_bytes = _BYTES_FOR_A_ROW + _BYTES_FOR_A_VALUE * len(replica.source.stored)
        self._width: int | None = None
        self._places: list[int] | None = None

    def describe(self, relation: Relation) -> None:
        """Rows are laid out as the latest such message says."""
        source = self.replica.source
        sent = {a.name: (place, a) for place, a in enumerate(relation.attributes)}
        for name, stored in source.stored.items():
            if name not in sent:
                raise UnreadableLog(self.replica.table)
            _, attribute = sent[name]
            if (attribute.type_oid, attribute.modifier) != (stored.type_oid, stored.modifier) or (
                name in source.schema.primary_key and not attribute.is_identity
            ):
                raise UnreadableLog(self.replica.table)
        places = [sent[name][0] for name in source.schema.names]
        self._width = len(sent)
        self._places = None if places == list(range(len(sent))) else places

    def check_partition(self, oid: int) -> None:
        """One that came and went between two runs took its rows along without a word in the log."""
        source = self.replica.source
        if source.is_partitioned and oid not in source.partition_oids:
            raise UnreadableLog(self.replica.table)

    def add(self, change: Change, lsn: int) -> int:
        """Return roughly how much memory the change takes."""
        _, _, old, new, size = change
        if len(new or old or ()) != self._width:
            raise ProtocolError(f"A logged row of {self.replica.source.name} has the wrong width.")
        if self._places:
            old, new = old and self._captured(old), new and self._captured(new)
        self.changes.add(old, new, lsn)
        size += self._row_bytes
        self.bytes += size
        return size

    def truncate(self, lsn: int) -> None:
        if self.replica.soft_delete and self.changes.outcomes:
            self.stage()
        self.changes.truncate(lsn)

    def stage(self) -> None:
        if self.changes:
            self.replica.stage_changes(self.changes)
        self.changes, self.bytes = self.replica.new_changes(), 0
        gc.collect(0)  # Staging, unlike reading, can leave cycles.

    def _captured(self, row: Row) -> Row:
        return [row[place] for place in self._places or ()]


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Held rows form no cycles, and searching them for one takes as long as decoding them."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@_collector_paused()
def follow(
    messages: Iterable[Message],
    replicas: Sequence[Replica],
    end: int,
    stats: CdcStats,
    report: Callable[[], None],
) -> None:
    """Stage the changes of these tables, and pass over those of any others."""
    tables = {replica.source.oid: _Table(replica) for replica in replicas}
    begin = Begin(end, time.time())
    counted, held = None, 0
    described: _Table | None = None  # A partition's description comes right after its table's.
    counts: Counter[str] = Counter()

    def update_stats() -> None:
        stats.inserts, stats.updates, stats.deletes, stats.truncates = (counts[k] for k in "IUDT")
        stats.lag_bytes = end - begin.commit_lsn
        stats.lag_seconds = max(0.0, time.time() - begin.committed_at)
        report()

    for number, message in enumerate(messages, 1):
        touched = False
        if type(message) is Change:
            described = None
            if table := tables.get(message.oid):
                held += table.add(message, begin.commit_lsn)
                counts[message.kind] += 1
                touched = True
                if held > MEMORY_BYTES:
                    max(tables.values(), key=lambda table: table.bytes).stage()
                    held = sum(table.bytes for table in tables.values())
        elif type(message) is Begin:
            begin = message
        elif type(message) is Relation:
            if described:
                described.check_partition(message.oid)
            if described := tables.get(message.oid):
                described.describe(message)
        elif type(message) is Truncate:
            described = None
            for oid in tables.keys() & message.oids:
                tables[oid].truncate(begin.commit_lsn)
                counts["T"] += 1
                touched = True
        if touched and counted is not begin:
            counted = begin
            stats.transactions += 1
        if number % _MESSAGES_BETWEEN_REPORTS == 0:
            update_stats()
    for table in tables.values():
        table.stage()
    update_stats()
