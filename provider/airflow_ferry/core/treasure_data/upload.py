"""The destination that uploads a load's rows as the parts of a bulk import."""

from __future__ import annotations

import itertools
import zlib
from collections.abc import Callable, Iterator
from contextlib import closing

import pyarrow as pa

from airflow_ferry.core.errors import ConfigError
from airflow_ferry.core.tables.load.pipeline import Pipeline
from airflow_ferry.core.tables.options import as_list
from airflow_ferry.core.tables.source import TableSource
from airflow_ferry.core.tables.store import Sink, TableDestination
from airflow_ferry.core.treasure_data.calls import Call, api_path
from airflow_ferry.core.treasure_data.catalog import Table
from airflow_ferry.core.treasure_data.client import Client
from airflow_ferry.core.treasure_data.columns import Field, by_any_name, plain_name
from airflow_ferry.core.treasure_data.intervals import HeldKeys
from airflow_ferry.core.treasure_data.jobs import Job
from airflow_ferry.core.treasure_data.records import Records
from airflow_ferry.core.treasure_data.results import read_rows
from airflow_ferry.core.values.misfit import Misfit

PART_BYTES = 16 << 20
_GZIP = 31


class Upload(TableDestination):
    """Only stages: nothing that it sends is visible until the session is committed.

    :param existing: The table's columns, which the rows must fit. None if there is no table.
    :param key_counts: The job that has counted the table's incremental keys.
    """

    def __init__(
        self,
        client: Client,
        session: str,
        target: Table,
        existing: list[Field] | None,
        time_column: str | None,
        default_time: int,
        key_counts: Job | None,
    ) -> None:
        self.name = str(target)
        self.fields: list[Field] = []
        """The columns that were sent."""
        # A client of its own, so that a failed move can stop it and leave the task's working.
        self._client = Client(client.account, deadline=client.deadline)
        self._session = session
        self._existing = existing
        self._time_column = time_column
        self._default_time = default_time
        self._key_counts = key_counts
        self._part_numbers = itertools.count()
        self._part_rows: list[int] = []

    @property
    def rows(self) -> int:
        return sum(self._part_rows)

    def load(self, pipeline: Pipeline) -> None:
        options = pipeline.options
        time_column = self._time_column and pipeline.renamed(self._time_column)
        records = Records(
            pipeline.schema,
            self._existing or [],
            options.rename_columns or {},
            time_column,
            self._default_time,
        )
        self.fields = list(records.fields.values())
        self._check_columns(pipeline, records)
        try:
            with closing(self._client):
                if options.incremental_key:
                    self._send_interval(pipeline, records)
                else:
                    self._send(pipeline, records, records.encode)
        except Misfit as misfit:
            field = records.fields.get(pipeline.renamed(misfit.column or ""))
            if field and field in (self._existing or []) and field.type != "string":
                misfit.remedy = misfit.remedy or (
                    f"That column of {self.name} is a {field.type}. Change its type in Treasure"
                    " Data, or load into a new column with rename_columns."
                )
            raise

    def interrupt(self) -> None:
        self._client.stop.set()

    def _check_columns(self, pipeline: Pipeline, records: Records) -> None:
        options = pipeline.options
        if records.new and self._existing is not None and options.schema_contract == "freeze":
            raise ConfigError(
                f"{self.name} has no column {records.new[0]!r}, and schema_contract is 'freeze'."
                " Add the column, or leave it out with exclude_columns."
            )
        if options.incremental_key and options.excluded_values != "keep":
            known = by_any_name(self._existing or [])
            for name in _left_out(pipeline):
                field = known.get(name) or known.get(plain_name(name, ()))
                if field and field not in self.fields:
                    raise ConfigError(
                        f"{self.name} has the column {field.sql_name!r}, which this load leaves"
                        ' out. An append cannot clear its old values. Pass excluded_values="keep"'
                        " to leave them as they are. To be rid of them, first run this load once"
                        " as a replace without incremental_key."
                    )

    def _send_interval(self, pipeline: Pipeline, records: Records) -> None:
        with closing(HeldKeys(self.name, pipeline, records)) as held:

            def encode(batch: pa.RecordBatch) -> tuple[bytes, int]:
                held.refuse_repeats(batch)
                return records.encode(batch)

            if self._key_counts:
                held.add(read_rows(self._client, self._key_counts))
            self._send(pipeline, records, encode)
            if self.rows:
                held.refuse_moved_rows()

    def _send(
        self, pipeline: Pipeline, records: Records, encode: Callable[[pa.RecordBatch], object]
    ) -> None:
        writers = [self._write] * pipeline.options.destination_parallelism
        pipeline.write(
            Sink(columns=records.columns, writers=writers, encode=encode, interrupt=self.interrupt)
        )

    def _write(self, batches: Iterator[tuple[bytes, int]]) -> None:
        while True:
            compressor, part, rows = zlib.compressobj(1, wbits=_GZIP), bytearray(), 0
            for records, count in batches:
                part += compressor.compress(records)
                rows += count
                if len(part) >= PART_BYTES:
                    break
            if not rows:
                return
            name = f"part{next(self._part_numbers):06}"
            path = api_path("/v3/bulk_import/upload_part", self._session, name)
            body = bytes(part) + compressor.flush()
            self._client.call(Call(f"upload rows for {self.name}", "PUT", path, body=body))
            self._part_rows.append(rows)


def _left_out(pipeline: Pipeline) -> list[str]:
    """The source's columns that are not taken, as far as it names them before it is read."""
    if isinstance(pipeline.source, TableSource):
        return [
            name for name in pipeline.source.describe().names if name not in pipeline.selected.names
        ]
    return as_list(pipeline.options.exclude_columns)
