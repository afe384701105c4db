"""One end of a diff, read as a line of bytes for each row."""

from __future__ import annotations

from collections.abc import Generator, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, cast

import pyarrow as pa
import pyarrow.compute as pc

from airflow_ferry.core.diff.pairs import Pair
from airflow_ferry.core.errors import Option
from airflow_ferry.core.mover import StopSignal
from airflow_ferry.core.mover.channel import Channel
from airflow_ferry.core.mover.stop import WIND_DOWN_SECONDS, settle, start_thread
from airflow_ferry.core.tables.lines import LineSource
from airflow_ferry.core.tables.load.pipeline import Pipeline
from airflow_ferry.core.tables.rows import Sink
from airflow_ferry.core.tables.schema import Column
from airflow_ferry.core.tables.source import TableSource
from airflow_ferry.core.values.convert import convert
from airflow_ferry.core.values.misfit import Misfit, in_column
from airflow_ferry.core.values.types import TEXT

# No text in UTF-8 has these bytes.
SEPARATOR = b"\xff"
NULL = b"\xfe"

Lines = Generator[list[bytes], None, None]


class Side:
    """:param flags: a row counts only if each of these columns is as given."""

    def __init__(
        self, pipeline: Pipeline, pairs: Sequence[Pair], flags: Mapping[str, bool], *, is_copy: bool
    ) -> None:
        self.pipeline, self._pairs, self._flags = pipeline, pairs, flags
        self._is_copy = is_copy
        self.columns = [pair.copy if is_copy else pair.source for pair in pairs]
        self._others = [pair.source if is_copy else pair.copy for pair in pairs]
        self.as_text = {c.name for c, p in zip(self.columns, pairs, strict=True) if p.wants_text(c)}
        """The columns to read as this end spells them."""

    @property
    def line_form(self) -> tuple[str, list[Any]] | None:
        """Equal for two sides whose servers' own lines can be matched."""
        pipeline, source = self.pipeline, self.pipeline.source
        if not (isinstance(source, LineSource) and self.columns and pipeline.is_untouched):
            return None
        # Whatever the pipeline would change must go through it.
        given = [replace(c, name=pipeline.renamed(c.name)) for c in pipeline.selected.columns]
        if pipeline.options.masks or given != list(pipeline.schema.columns):
            return None
        return source.line_form, [self._as_read(column).type for column in self.columns]

    def read_raw(self) -> Lines:
        """The server's own lines, which `respell` turns into those that `read` gives."""
        pipeline, source = self.pipeline, self.pipeline.source
        window = pipeline.window(cast(TableSource, source)) if pipeline.bounds else None
        return cast(LineSource, source).read_lines(self._declared, window, self._flags)

    def respell(self, raw: Sequence[bytes]) -> list[bytes]:
        with self._naming_the_table():
            batch = cast(LineSource, self.pipeline.source).parse_lines(raw, self._declared)
            return self._lines(batch.rename_columns([column.name for column in self.columns]))

    def read(self) -> Lines:
        """The pipeline pushes its rows, so it runs on a thread of its own."""
        halted = StopSignal()
        outcome: Future[None] = Future()

        def check() -> None:
            halted.check()
            if outcome.done():
                outcome.result()

        def pass_on(batches: Iterator[list[bytes]]) -> None:
            for lines in batches:
                channel.put(lines)

        def write() -> None:
            columns = list(map(self._as_read, self.pipeline.schema.columns))
            plain = [Column(column.name, column.type) for column in columns]
            sink = Sink(writers=[pass_on], encode=self._live_lines, columns=plain)
            with self._naming_the_table():
                self.pipeline.write(sink, check=lambda *_: None, native=False, fatal=lambda _: True)
            channel.end(1)

        channel = Channel(1, check)
        thread = start_thread("ferry_diff", settle, outcome, write)
        try:
            yield from channel
        except BaseException:
            halted.set()
            if not outcome.done() and isinstance(self.pipeline.source, TableSource):
                self.pipeline.source.interrupt()
            raise
        finally:
            thread.join(WIND_DOWN_SECONDS)

    @contextmanager
    def _naming_the_table(self) -> Iterator[None]:
        try:
            yield
        except Misfit as misfit:
            misfit.table = misfit.table or getattr(self.pipeline.source, "name", None)
            if self._is_copy and not misfit.remedy:  # The usual one changes only the source.
                misfit.remedy = (
                    ("Cast the column to text in ", Option("destination_sql")),
                    (", or pass it in ", Option("exclude_columns"), "."),
                )
            raise

    @property
    def _declared(self) -> list[Column]:
        names = {self.pipeline.renamed(name): name for name in self.pipeline.selected.names}
        return [replace(self._as_read(column), name=names[column.name]) for column in self.columns]

    def _as_read(self, column: Column) -> Column:
        is_text = column.name in self.as_text and not pa.types.is_binary(column.type)
        return column.as_text() if is_text or pa.types.is_null(column.type) else column

    def _live_lines(self, batch: pa.RecordBatch) -> list[bytes]:
        for name, wanted in self._flags.items():
            with in_column(name):
                flags = convert(batch[name], pa.bool_(), asked=True).fill_null(False)
            batch = batch.filter(pc.equal(flags, wanted))
        return self._lines(batch)

    def _lines(self, batch: pa.RecordBatch) -> list[bytes]:
        fields = []
        for pair, column, other in zip(self._pairs, self.columns, self._others, strict=True):
            with in_column(column.name):
                values = batch[column.name]
                text = values if values.type == TEXT else pair.spell(values, other)
            fields.append(text.view(pa.binary()))
        if not fields:
            return [b""] * len(batch)
        lines = pc.binary_join_element_wise(
            *(field.fill_null(NULL) for field in fields), pa.scalar(SEPARATOR)
        )
        return list(lines.to_pylist())
