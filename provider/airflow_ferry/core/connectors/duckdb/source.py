"""Reads DuckDB."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

import pyarrow as pa

from airflow_ferry.core.connectors.duckdb.database import DuckDbDatabase
from airflow_ferry.core.connectors.duckdb.memory import VECTOR_ROWS
from airflow_ferry.core.connectors.duckdb.types import FAMILY, HUGE, check_finite, column_of
from airflow_ferry.core.connectors.embedded import fold
from airflow_ferry.core.sql.source import SqlSource
from airflow_ferry.core.tables.names import TableName
from airflow_ferry.core.tables.schema import Column, Schema, batch_of, plain_array
from airflow_ferry.core.tables.source import BATCH_BYTES, BATCH_ROWS, Part
from airflow_ferry.core.values.convert import convert
from airflow_ferry.core.values.misfit import Misfit
from airflow_ferry.core.values.python import check_unique
from airflow_ferry.core.values.times import outside_the_day
from airflow_ferry.core.values.types import TEXT, TIME


class DuckDbSource(SqlSource):
    db: DuckDbDatabase

    def describe_query(self, query: str) -> Schema:
        described = self.db.execute(f"DESCRIBE {query}")
        check_unique([fold(name) for name, *_ in described])
        relation = self.db.session.sql(f"SELECT * FROM {self.relation}")
        columns = map(column_of, relation.columns, relation.types)
        return Schema(tuple(columns), system=FAMILY)

    def edition(self, table: TableName) -> object:
        view = "(SELECT *, view_name AS table_name FROM duckdb_views())"
        return [self.db.about(table, "sql", kind) for kind in ("duckdb_tables()", view)]

    def expression(self, column: Column, native: bool) -> str:
        name = self.db.dialect.quote(column.name)
        declared = self.describe().column(column.name).type
        # Bytes and lists get the same text as from any other source.
        has_own_text = pa.types.is_binary(declared) or pa.types.is_nested(declared)
        is_text = (column.type == TEXT and not has_own_text) or column.native in HUGE
        return f"CAST({name} AS VARCHAR)" if is_text else name

    def fetch(self, select: str, columns: Sequence[Column], native: bool) -> Part:
        with self.reading() as connection:
            for batch in _evened(connection.sql(select).to_arrow_reader(VECTOR_ROWS)):
                yield batch_of(columns, _checked, batch.columns)


def _evened(vectors: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Join the vectors of small rows, and cut those of large ones."""
    run: list[pa.RecordBatch] = []
    size = 0
    for vector in vectors:
        added = vector.nbytes
        if run and (size + added > BATCH_BYTES or len(run) * VECTOR_ROWS >= BATCH_ROWS):
            yield pa.concat_batches(run)
            run, size = [], 0
        if added > BATCH_BYTES:
            yield from _cut(vector)
        else:
            run.append(vector)
            size += added
        del vector
    if run:
        yield pa.concat_batches(run)


def _cut(batch: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
    if batch.nbytes <= BATCH_BYTES or len(batch) == 1:
        yield pa.concat_batches([batch])  # A copy, or it would keep the whole vector alive.
    else:
        yield from _cut(batch[: len(batch) // 2])
        yield from _cut(batch[len(batch) // 2 :])


def _checked(column: Column, values: pa.Array) -> pa.Array:
    values = plain_array(values)
    if values.type == TIME and outside_the_day(values).true_count:
        raise Misfit("does not fit time", "24:00:00")
    check_finite(values, "a timestamp is infinite")
    return convert(values, column.type, asked=True)
