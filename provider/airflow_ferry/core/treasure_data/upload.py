"""Uploading a load's rows as the parts of a bulk import."""

from __future__ import annotations

import itertools
import zlib
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial

import pyarrow as pa

from airflow_ferry.core.errors import ConfigError, Message, Option
from airflow_ferry.core.mover import StopSignal
from airflow_ferry.core.tables.rows import Rows, Sink
from airflow_ferry.core.treasure_data.bulk_import import Session
from airflow_ferry.core.treasure_data.catalog import Table
from airflow_ferry.core.treasure_data.client import Client
from airflow_ferry.core.treasure_data.columns import Field, by_any_name, plain_name
from airflow_ferry.core.treasure_data.intervals import HeldKeys
from airflow_ferry.core.treasure_data.jobs import JobInfo
from airflow_ferry.core.treasure_data.records import Records
from airflow_ferry.core.treasure_data.results import read_rows
from airflow_ferry.core.treasure_data.timing import Timing

PART_BYTES = 16 << 20
_GZIP = 31


@dataclass
class Upload:
    """Only stages: nothing that it sends is visible until the session is committed."""

    client: Client
    target: Table
    existing: list[Field] | None
    """The table's columns, which the rows must fit. None if there is no table."""
    timing: Timing
    key_counts: JobInfo | None
    """The job that has counted the table's incremental keys."""
    _stop: StopSignal = field(default_factory=StopSignal, init=False)

    def send(self, rows: Rows, session: str) -> tuple[list[Field], int]:
        """Return the columns that were sent, and the number of rows."""
        options = rows.options
        records = Records(rows.schema, self.existing or [], options, self.timing)
        self._check_columns(rows, records)
        # A client of its own, so that a failed move can stop it and leave the task's working.
        self._stop = StopSignal()
        with closing(Client(self.client.account, self._stop, self.client.deadline)) as client:
            parts = _Parts(Session(client, session), self.target)
            sink = Sink(
                columns=records.columns,
                writers=[parts.write] * options.destination_parallelism,
                encode=records.encode,
                interrupt=self.interrupt,
                remedy=partial(self._remedy, records),
            )
            if options.incremental_key:
                self._send_interval(rows, records, sink, parts)
            else:
                rows.write(sink)
        return list(records.fields.values()), sum(parts.counts)

    def interrupt(self) -> None:
        self._stop.set()

    def _check_columns(self, rows: Rows, records: Records) -> None:
        options = rows.options
        if records.new and self.existing is not None and options.schema_contract == "freeze":
            raise ConfigError(
                (
                    f"{self.target} has no column {records.new[0]!r}, and ",
                    Option("schema_contract"),
                ),
                " is 'freeze'. Add the column, or leave it out with ",
                (Option("exclude_columns"), "."),
            )
        if options.incremental_key and options.excluded_values != "keep":
            known = by_any_name(self.existing or [])
            for name in sorted(rows.left_out):
                there = known.get(name) or known.get(plain_name(name, ()))
                if there and there not in records.fields.values():
                    raise ConfigError(
                        f"{self.target} has the column {there.sql_name!r}, which this load leaves"
                        " out, and whose old values it cannot clear. Pass ",
                        Option("excluded_values", "keep"),
                        " to leave them as they are. To be rid of them, first run this load once"
                        " as a replace without ",
                        (Option("incremental_key"), "."),
                    )

    def _remedy(self, records: Records, column: str) -> Message | None:
        there = records.fields.get(column)
        if not there or there not in (self.existing or []) or there.type == "string":
            return None
        return (
            f"That column of {self.target} is a {there.type}. Change its type in Treasure Data, or"
            " load into a new column with ",
            (Option("rename_columns"), "."),
        )

    def _send_interval(self, rows: Rows, records: Records, sink: Sink, parts: _Parts) -> None:
        with closing(HeldKeys(self.target, rows, records)) as held:

            def encode(batch: pa.RecordBatch) -> tuple[bytes, int]:
                held.refuse_repeats(batch)
                return records.encode(batch)

            if self.key_counts:
                held.add(read_rows(parts.session.client, self.key_counts))
            rows.write(replace(sink, encode=encode))
            if parts.counts:
                held.refuse_moved_rows(sink.remedy)


class _Parts:
    """The parts of one session, which several threads may write."""

    def __init__(self, session: Session, target: Table) -> None:
        self.session = session
        self.counts: list[int] = []
        """The rows of each part that has arrived."""
        self._target = target
        self._numbers = itertools.count()

    def write(self, batches: Iterator[tuple[bytes, int]]) -> None:
        while True:
            compressor, part, rows = zlib.compressobj(1, wbits=_GZIP), bytearray(), 0
            for records, count in batches:
                part += compressor.compress(records)
                rows += count
                if len(part) >= PART_BYTES:
                    break
            if not rows:
                return
            body = bytes(part) + compressor.flush()
            self.session.upload(f"part{next(self._numbers):06}", body, self._target)
            self.counts.append(rows)
