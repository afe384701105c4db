"""A snapshot and a stretch of changes as sources, so that both take a load's way to their types."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from typing import Any

import pyarrow as pa

from airflow_ferry.core.cdc.catalogue import SourceTable
from airflow_ferry.core.cdc.changes import Changes, Fate
from airflow_ferry.core.cdc.pgoutput import UNCHANGED
from airflow_ferry.core.cdc.server import Reader, lsn_text
from airflow_ferry.core.cdc.slot import Snapshot
from airflow_ferry.core.connectors.postgres.source import PostgresSource
from airflow_ferry.core.errors import SourceChanged
from airflow_ferry.core.mover import NativeBatch
from airflow_ferry.core.tables.schema import Column, Schema
from airflow_ferry.core.tables.source import Part, TableSource
from airflow_ferry.core.tables.window import Window
from airflow_ferry.core.values.lines import to_lines
from airflow_ferry.core.values.misfit import in_column
from airflow_ferry.core.values.parse import parse
from airflow_ferry.core.values.types import TEXT, TIMESTAMPTZ

SOFT_COLUMNS = (
    Column("_cdc_lsn", TEXT, native="text"),
    Column("_cdc_deleted", pa.bool_(), native="boolean"),
    Column("_cdc_synced_at", TIMESTAMPTZ, native="timestamp with time zone"),
)
FATE = Column("_ferry_fate", pa.int16(), native="smallint")
UNCHANGED_PLACES = Column("_ferry_unchanged", TEXT, native="text")
"""Which of a staged row's values are yet to be taken from its origin, as in `,2,5,`."""


def origin_of(column: Column, number: int) -> Column:
    """The staged column that holds a part of the origin's key."""
    return replace(column, name=f"_ferry_origin_{number}", nullable=True)


class SnapshotSource(PostgresSource):
    def __init__(self, db: Reader, table: SourceTable, synced_at: datetime | None) -> None:
        super().__init__(db, str(table.name), None)
        self._source, self._synced_at = table, synced_at
        self._described = table.whole

    def describe(self) -> Schema:
        """Only the key is NOT NULL: the source can drop that rule, or the column, any day."""
        schema, key = self._source.schema, self._source.schema.primary_key
        columns = tuple(replace(c, nullable=c.name not in key) for c in schema.columns)
        return replace(schema, columns=columns + SOFT_COLUMNS if self._synced_at else columns)

    def read_at(self, snapshot: Snapshot) -> None:
        db, self.snapshot = self.db, snapshot.name
        selected = [db.dialect.name_list(self._source.schema.columns)]
        if self._synced_at:
            values = lsn_text(snapshot.position), False, self._synced_at
            marks = zip(SOFT_COLUMNS, values, strict=True)
            selected += [
                f"{db.dialect.literal(value)}::{c.native} AS {c.name}" for c, value in marks
            ]
        table = db.dialect.qualified(self._source.name)
        only = "" if self._source.is_partitioned else "ONLY "
        self.relation = f"(SELECT {', '.join(selected)} FROM {only}{table}) source_rows"

    def _check_snapshot(self, connection: Any) -> None:
        """A query reads the partitions that the table has now, whatever its snapshot."""
        super()._check_snapshot(connection)
        table = self._source
        now = self.db.execute(f"SELECT relid::oid FROM pg_partition_tree({table.oid})", connection)
        if {oid for (oid,) in now} - {table.oid} != table.partition_oids:
            raise SourceChanged(f"The partitions of {table.name} changed after its snapshot.")


class ChangeSource(TableSource):
    """One row for each key: the captured columns, then what `apply` needs to know of it."""

    def __init__(self, schema: Schema, changes: Changes, synced_at: datetime | None) -> None:
        """:param synced_at: given if the schema ends in the columns of a soft delete."""
        self.name = "the log"
        rows, fates, lsns, origins = zip(*changes.outcomes.values(), strict=True)
        self.fates: set[Fate] = set(fates)
        self.unchanged: set[int] = set()
        """The places of the columns in which some row lacks its value."""
        places = [origin and self._unchanged_in(r) for r, origin in zip(rows, origins, strict=True)]

        self._texts = [self._text(values, n) for n, values in enumerate(zip(*rows, strict=True))]
        if synced_at:
            self._texts += [
                pa.array(map(lsn_text, lsns), TEXT),
                pa.array(("f" if fate == Fate.WRITTEN else "t" for fate in fates), TEXT),
                pa.repeat(synced_at.isoformat(" "), len(rows)),
            ]
        columns = [*schema.columns, FATE]
        self._texts.append(pa.array(fates, FATE.type).cast(TEXT))
        if self.unchanged:
            columns.append(UNCHANGED_PLACES)
            self._texts.append(pa.array(places, TEXT))
            for number, name in enumerate(schema.primary_key):
                place = schema.names.index(name)
                columns.append(origin_of(schema.column(name), number))
                self._texts.append(pa.array([row and row[place] for row in origins], TEXT))
        self._schema = replace(schema, columns=tuple(columns))

    def describe(self) -> Schema:
        return self._schema

    def read(self, columns: Sequence[Column]) -> Part:
        typed = {}
        for column in columns:
            text = self._texts[self._schema.names.index(column.name)]
            with in_column(column.name):
                is_text = column.type == TEXT
                typed[column.name] = text if is_text else parse(text, column.type, asked=True)
        yield pa.record_batch(typed)

    def split(
        self,
        columns: Sequence[Column],
        *,
        window: Window | None = None,
        readers: int = 1,
        native: bool = False,
    ) -> list[Part]:
        return [self._lines() if native else self.read(columns)]

    def _lines(self) -> Part:
        yield NativeBatch("text", to_lines(self._texts), len(self._texts[0]))

    def _unchanged_in(self, row: Sequence[Any]) -> str:
        places = [place for place, value in enumerate(row) if value is UNCHANGED]
        self.unchanged.update(places)
        return f",{','.join(map(str, places))},"

    def _text(self, values: Sequence[Any], place: int) -> pa.Array:
        if place in self.unchanged:
            values = [None if value is UNCHANGED else value for value in values]
        return pa.array(values, TEXT)
