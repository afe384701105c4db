"""A capture's rows, as they are handed to a store."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import datetime
from typing import Any

import pyarrow as pa

from airflow_ferry.core.cdc.changes import Changes
from airflow_ferry.core.cdc.options import PER_TABLE
from airflow_ferry.core.errors import ConfigError, Message, Option, parts_of
from airflow_ferry.core.tables.load.columns import ColumnMatch
from airflow_ferry.core.tables.load.pipeline import Pipeline
from airflow_ferry.core.tables.load.rows import PipelineRows
from airflow_ferry.core.tables.load.stamps import DELETED, SYNCED_AT
from airflow_ferry.core.tables.log import UNCHANGED
from airflow_ferry.core.tables.rows import Sink
from airflow_ferry.core.tables.schema import Column, Schema
from airflow_ferry.core.tables.strategies import ApplyChanges, Operation
from airflow_ferry.core.values.misfit import Misfit
from airflow_ferry.core.values.types import TEXT

SOFT_COLUMNS = (Column("_cdc_lsn", TEXT), DELETED, SYNCED_AT)
OPERATION = Column(ApplyChanges.OPERATION, pa.int16())
UNCHANGED_PLACES = Column(ApplyChanges.UNCHANGED, TEXT)


class CapturedRows(PipelineRows):
    """:param table: the source's, as the options name it."""

    def __init__(
        self, table: str, pipeline: Pipeline, match: ColumnMatch, columns: Sequence[Column] = ()
    ) -> None:
        super().__init__(pipeline, match, columns, may_widen=False)
        self._table = table

    def write(self, sink: Sink) -> None:
        with in_table(self._table):
            super().write(sink)


class ChangeColumns:
    """Folded changes, column by column, in the form that `ApplyChanges` describes.

    :param synced_at: given if the schema ends in the columns of a soft delete.
    """

    def __init__(self, schema: Schema, changes: Changes, synced_at: datetime | None) -> None:
        rows, operations, positions, origins = zip(*changes.outcomes.values(), strict=True)
        self.operations: set[Operation] = set(operations)
        self.unchanged: set[int] = set()
        """The places of the columns in which some row lacks its value."""
        places = [origin and self._unchanged_in(r) for r, origin in zip(rows, origins, strict=True)]

        self.values: list[Sequence[Any] | pa.Array] = list(zip(*rows, strict=True))
        for place in self.unchanged:
            self.values[place] = [None if v is UNCHANGED else v for v in self.values[place]]
        codes = pa.array(operations, OPERATION.type)
        if synced_at:
            self.values += [
                pa.array(positions, TEXT),
                codes.cast(pa.bool_()).cast(TEXT),  # Only `WRITTEN` is zero.
                pa.repeat(synced_at.isoformat(" "), len(rows)),
            ]
        columns = [*schema.columns, OPERATION]
        self.values.append(codes.cast(TEXT))
        if self.unchanged:
            columns.append(UNCHANGED_PLACES)
            self.values.append(pa.array(places, TEXT))
            for number, name in enumerate(schema.primary_key):
                place = schema.names.index(name)
                columns.append(origin_of(schema.column(name), number))
                self.values.append([row and row[place] for row in origins])
        self.schema = replace(schema, columns=tuple(columns))

    def _unchanged_in(self, row: Sequence[Any]) -> str:
        places = [place for place, value in enumerate(row) if value is UNCHANGED]
        self.unchanged.update(places)
        return f",{','.join(map(str, places))},"


def origin_of(column: Column, number: int) -> Column:
    """The staged column that holds a part of the origin's key."""
    return replace(column, name=ApplyChanges.origin(number), nullable=True)


@contextmanager
def in_table(table: str) -> Iterator[None]:
    """A load's remedies are for its one table, and a capture's must say which that is."""

    def for_table(message: Message) -> tuple[Message, ...]:
        return tuple(
            replace(part, table=table)
            if isinstance(part, Option) and part.name in PER_TABLE and part.value
            else part
            for part in parts_of(message)
        )

    try:
        yield
    except Misfit as misfit:
        misfit.table = table
        misfit.remedy = for_table(misfit.message)[1:]  # All that follows the reason.
        raise
    except ConfigError as error:
        error.args = for_table(error.message)
        raise
