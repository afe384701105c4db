"""`SharedStages` as real tables, beside the one that they are for."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from typing import Any

from airflow_ferry.core.sql import state
from airflow_ferry.core.sql.database import Database
from airflow_ferry.core.sql.divisible import DivisibleSource
from airflow_ferry.core.sql.stage import Stage
from airflow_ferry.core.sql.staging import Staging
from airflow_ferry.core.sql.writer import SqlWriter
from airflow_ferry.core.tables.names import TableName
from airflow_ferry.core.tables.rows import Rows
from airflow_ferry.core.tables.schema import Column
from airflow_ferry.core.tables.shared_stages import SharedStages
from airflow_ferry.core.tables.source import Part


class SqlSharedStages(SharedStages[Stage]):
    """:param source_class: reads the stages back."""

    def __init__(self, writer: SqlWriter[Any], source_class: type[DivisibleSource]) -> None:
        self.writer, self.dialect = writer, writer.dialect
        self.db: Database = writer.db
        self._source_class = source_class

    def create(self, name: TableName, rows: Rows) -> None:
        stage = Stage(name, rows.columns, shared=True)
        stage.name = name
        self.drop([name])
        stage.sql = self.writer.create_stage(stage)
        self.add(name, rows)
        self.writer.finish_stage(stage)

    def add(self, name: TableName, rows: Rows) -> None:
        Staging(self.writer).write(self.dialect.qualified(name), rows)

    def delete(self, name: TableName, column: Column, numbers: Iterable[int]) -> None:
        where = self._source_class.range_dialect.is_among(self.dialect.quote(column.name), numbers)
        self.db.execute(f"DELETE FROM {self.dialect.qualified(name)} WHERE {where}")

    def count(self, name: TableName) -> int:
        return int(self.db.execute(f"SELECT COUNT(*) FROM {self.dialect.qualified(name)}")[0][0])

    def read(self, name: TableName, columns: Sequence[Column]) -> Part:
        return self.reader(name).read(columns)

    def combine(self, table: TableName, names: Sequence[TableName], rows: Rows) -> Stage:
        return CombinedStage(self, table, names, rows)

    def drop(self, names: Sequence[TableName]) -> None:
        self.db.execute(f"DROP TABLE IF EXISTS {', '.join(map(self.dialect.qualified, names))}")

    def names_with_state(self, beside: TableName, kind: str) -> list[TableName]:
        rows = self.db.execute(
            f"SELECT table_name FROM {self.dialect.qualified(beside.sibling(state.TABLE))}"
            f" WHERE kind = {self.dialect.literal(kind)}"
        )
        return [beside.sibling(name) for (name,) in rows]

    @contextmanager
    def waiting_at_most(self, seconds: float) -> Iterator[None]:
        usual = self.db.settings
        self.db.settings = replace(usual, lock_timeout=min(usual.lock_timeout, seconds))
        try:
            yield
        finally:
            self.db.settings = usual

    def reader(self, table: TableName) -> DivisibleSource:
        """It uses the store's connections, so closing it would end the session."""
        return self._source_class(self.db, str(table), None)

    def gather(self, stage: Stage, selects: Sequence[str]) -> str:
        """Return, as SQL, a relation with the rows of these queries. The stage is new and empty."""
        # MySQL's UNION changes types, and copies the rows for each statement that reads it.
        names = self.dialect.name_list(stage.columns)
        for select in selects:
            self.db.execute(f"INSERT INTO {stage.sql} ({names}) {select}")
        return stage.sql


class CombinedStage(Stage):
    """Stands for several shared stages. It has no table of its own until it is `gathered`.

    :param source: the rows that they hold, which are not read again.
    """

    def __init__(
        self, stages: SqlSharedStages, table: TableName, names: Sequence[TableName], source: Rows
    ) -> None:
        super().__init__(table, source.columns)
        self.source, self._stages = source, stages
        columns, qualified = stages.dialect.name_list(self.columns), stages.dialect.qualified
        self._selects = [f"SELECT {columns} FROM {qualified(name)}" for name in names]

    def gathered(self) -> Stage:
        writer = self._stages.writer
        self.sql = writer.create_stage(self)
        self.sql = self._stages.gather(self, self._selects)
        writer.finish_stage(self)
        return self

    def refill(self) -> None:
        """A refill takes its rows from the client, so they make a round trip."""
        union, columns = " UNION ALL ".join(self._selects), self.source.columns
        with closing(self._stages.reader(self.target).fetch(union, columns, True)) as batches:
            self._stages.writer.refill(self.target, columns, batches)
