"""The destination that uploads a load's rows as the parts of a bulk import."""

from __future__ import annotations

import itertools
import zlib
from collections.abc import Iterator
from contextlib import closing

from airflow_ferry.core.errors import ConfigError
from airflow_ferry.core.tables.destination import Sink, TableDestination
from airflow_ferry.core.tables.intake import Intake
from airflow_ferry.core.treasure_data.calls import Call, api_path
from airflow_ferry.core.treasure_data.catalog import Table
from airflow_ferry.core.treasure_data.client import Client
from airflow_ferry.core.treasure_data.records import Records
from airflow_ferry.core.values.misfit import Misfit

PART_BYTES = 16 << 20
_GZIP = 31


class Upload(TableDestination):
    """Only stages: nothing that it sends is visible until the session is committed.

    :param existing: The types of the columns that the rows must fit.
    """

    def __init__(
        self,
        client: Client,
        session: str,
        target: Table,
        existing: dict[str, str] | None,
        time_column: str | None,
        default_time: int,
    ) -> None:
        self.name = str(target)
        self.types: dict[str, str] = {}
        """The TD type of each column that was sent."""
        # A client of its own, so that a failed move can stop it and leave the task's working.
        self._client = Client(client.account, deadline=client.deadline)
        self._session = session
        self._existing = existing
        self._time_column = time_column
        self._default_time = default_time
        self._part_numbers = itertools.count()
        self._part_rows: list[int] = []

    @property
    def rows(self) -> int:
        return sum(self._part_rows)

    def load(self, intake: Intake) -> None:
        existing = self._existing or {}
        time_column = self._time_column and intake.renamed(self._time_column)
        records = Records(intake.schema, existing, time_column, self._default_time)
        self.types = records.types
        new = [name for name in self.types if name not in existing]
        if new and self._existing is not None and intake.options.schema_contract == "freeze":
            raise ConfigError(
                f"{self.name} has no column {new[0]!r}, and schema_contract is 'freeze'."
                " Add the column, or leave it out with exclude_columns."
            )
        sink = Sink(
            columns=records.columns,
            writers=[self._write] * intake.options.destination_parallelism,
            encode=records.encode,
            interrupt=self.interrupt,
        )
        try:
            with closing(self._client):
                intake.write(sink)
        except Misfit as misfit:
            kind = existing.get(intake.renamed(misfit.column or ""), "string")
            if kind != "string" and not misfit.remedy:
                misfit.remedy = (
                    f"That column of {self.name} is a {kind}. Change its type in Treasure Data,"
                    " or load into a new column with rename_columns."
                )
            raise

    def interrupt(self) -> None:
        self._client.stop.set()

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
