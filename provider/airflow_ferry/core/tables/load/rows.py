"""A pipeline's rows, as they are handed to a store."""

from __future__ import annotations

import logging
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace

import pyarrow as pa

from airflow_ferry.core.mover import MoveStats
from airflow_ferry.core.tables.load.columns import ColumnMatch
from airflow_ferry.core.tables.load.pipeline import Pipeline
from airflow_ferry.core.tables.options import LoadOptions
from airflow_ferry.core.tables.rows import Rows, Sink
from airflow_ferry.core.tables.schema import Column, Schema
from airflow_ferry.core.tables.source import TableSource
from airflow_ferry.core.values.misfit import Misfit

log = logging.getLogger(__name__)


class TooNarrow(Exception):
    """A value needs a wider column, so the load plans again with `column` in `widen`."""

    def __init__(self, column: str) -> None:
        self.column = column


class PipelineRows:
    """:param match: what the values must fit, unless the store sees to that itself.
    :param columns: those to write, if they are not just the match's.
    :param may_widen: if not, a value that needs a wider column is a `Misfit` too.
    """

    def __init__(
        self,
        pipeline: Pipeline,
        match: ColumnMatch | None = None,
        columns: Sequence[Column] | None = None,
        *,
        may_widen: bool = True,
    ) -> None:
        self._may_widen = may_widen
        self._pipeline, self._match = pipeline, match
        self._columns = columns or (match.written if match else None)

    @property
    def columns(self) -> Sequence[Column]:
        return self._columns or self.schema.columns

    @property
    def schema(self) -> Schema:
        return self._pipeline.schema

    @property
    def options(self) -> LoadOptions:
        return self._pipeline.options

    @property
    def stats(self) -> MoveStats:
        return self._pipeline.stats

    @property
    def name(self) -> str:
        return f"{self._pipeline.identity} {self.options.interval}"

    @property
    def left_out(self) -> set[str]:
        return self._pipeline.left_out

    def write(self, sink: Sink) -> None:
        pipeline, match = self._pipeline, self._match
        measured = dict(pipeline.survey.known)

        def is_widenable(error: Exception) -> bool:
            if not (self._may_widen and isinstance(error, Misfit)) or error.remedy:
                return False
            if match:
                return bool(match.room_for(pipeline.renamed(error.column or ""), error))
            return any(pipeline.survey.known[name] != old for name, old in measured.items())

        try:
            pipeline.write(
                replace(sink, columns=sink.columns or self.columns),
                check=self._check,
                native=bool(match and match.is_verbatim),
                fatal=is_widenable,
            )
        except Misfit as misfit:
            name = pipeline.renamed(misfit.column or "")
            if is_widenable(misfit):
                raise TooNarrow((match and match.room_for(name, misfit)) or name) from misfit
            usual = match.remedy(name, misfit.column or "", misfit) if match else None
            misfit.remedy = misfit.remedy or sink.remedy(name) or usual
            raise
        finally:
            # Its snapshot may hold a lock that the load needs, and a failed move cuts its session.
            if isinstance(pipeline.source, TableSource):
                pipeline.source.release()

    @contextmanager
    def source_keys(self) -> Iterator[Rows | None]:
        source, given, name = self._pipeline.source, self.options, str(self.options.incremental_key)
        if not isinstance(source, TableSource):
            yield None
            return
        log.info("There is no primary key, so every %r is read, to see that none has moved.", name)
        options = LoadOptions(
            include_columns=name,
            column_types={k: v for k, v in (given.column_types or {}).items() if k == name},
            rename_columns={name: self._pipeline.renamed(name)},
            lock_timeout=given.lock_timeout,
        )
        column = self.columns[self.schema.names.index(self._pipeline.renamed(name))]
        with closing(Pipeline(source, options, self._pipeline.stop)) as keys:
            yield PipelineRows(keys, columns=[replace(column, nullable=True)])

    def _check(self, values: pa.Array, column: Column) -> None:
        if self._match and column.name in self._match.names:
            self._match.check(values, column)
