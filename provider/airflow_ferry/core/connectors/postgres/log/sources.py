"""A snapshot and logged values as sources, so that both take a load's way to their types."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import psycopg
import pyarrow as pa

from airflow_ferry.core.connectors.postgres.encoding import Encoding
from airflow_ferry.core.connectors.postgres.log.catalogue import SourceTable
from airflow_ferry.core.connectors.postgres.log.server import Reader, Server
from airflow_ferry.core.connectors.postgres.source import PostgresSource
from airflow_ferry.core.errors import SourceChanged
from airflow_ferry.core.mover import NativeBatch
from airflow_ferry.core.tables.log import UnreadableLog
from airflow_ferry.core.tables.names import TableName
from airflow_ferry.core.tables.schema import Column, Schema, batch_of
from airflow_ferry.core.tables.source import Part, TableSource
from airflow_ferry.core.tables.window import Window
from airflow_ferry.core.values.lines import to_lines
from airflow_ferry.core.values.parse import parse
from airflow_ferry.core.values.types import TEXT

_CONVERT = "SELECT raw, convert(raw, %s, 'UTF8') FROM unnest(%b::bytea[]) raw"


class SnapshotSource(PostgresSource):
    """:param constants: the values of the columns that `schema` has after the table's own."""

    def __init__(
        self,
        db: Reader,
        table: SourceTable,
        snapshot: str,
        schema: Schema,
        constants: Sequence[object],
    ) -> None:
        super().__init__(db, str(table.name), None)
        self._source, self._shown = table, schema
        self.snapshot, self._described = snapshot, table.whole
        dialect, own = db.dialect, table.schema.columns
        added = zip(schema.columns[len(own) :], constants, strict=True)
        selected = [
            f"{dialect.literal(v)}::{c.native} AS {dialect.quote(c.name)}" for c, v in added
        ]
        columns = ", ".join([dialect.name_list(own), *selected])
        only = "" if table.is_partitioned else "ONLY "
        self.relation = f"(SELECT {columns} FROM {only}{self.relation}) source_rows"

    def describe(self) -> Schema:
        return self._shown

    def release(self) -> None:
        """The session holds nothing, and serves the next table too."""

    def _check_snapshot(self, connection: Any) -> None:
        """A query reads the partitions that the table has now, whatever its snapshot."""
        super()._check_snapshot(connection)
        table = self._source
        now = self.db.execute(f"SELECT relid::oid FROM pg_partition_tree({table.oid})", connection)
        if {oid for (oid,) in now} - {table.oid} != table.partition_oids:
            raise SourceChanged(f"The partitions of {table.name} changed after its snapshot.")


class TextSource(TableSource):
    """Values as PostgreSQL prints them, with an array for each column."""

    name = "the log"

    def __init__(self, schema: Schema, texts: Sequence[pa.Array]) -> None:
        self._schema, self._texts = schema, dict(zip(schema.names, texts, strict=True))

    def describe(self) -> Schema:
        return self._schema

    def read(self, columns: Sequence[Column]) -> Part:
        yield batch_of(columns, self._typed)

    def split(
        self,
        columns: Sequence[Column],
        *,
        window: Window | None = None,
        readers: int = 1,
        native: bool = False,
    ) -> list[Part]:
        return [self._lines() if native else self.read(columns)]

    def _typed(self, column: Column) -> pa.Array:
        text = self._texts[column.name]
        return text if column.type == TEXT else parse(text, column.type, asked=True)

    def _lines(self) -> Part:
        texts = list(self._texts.values())
        yield NativeBatch("text", to_lines(texts), len(texts[0]))


def recoded(server: Server, table: TableName, values: Sequence[Any]) -> Sequence[Any]:
    """Have an SQL_ASCII database turn logged bytes into UTF-8, as it does for a snapshot."""
    if not (odd := {value for value in values if value and not value.isascii()}):
        return values
    given = server.session.info.get_parameters().get("client_encoding")
    encoding = given if Encoding(server).is_recoded else "UTF8"
    with server.reporting("read the log"):
        try:
            in_utf8 = dict(server.session.execute(_CONVERT, [encoding, list(odd)]))
        except psycopg.DataError:
            raise UnreadableLog(table) from None  # A snapshot names the column, or finds it mended.
    return [in_utf8.get(value, value) for value in values]
