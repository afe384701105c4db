"""Writes rows into new files that no reader sees yet."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import closing
from itertools import chain
from posixpath import basename

import pyarrow as pa

from airflow_ferry.core.connectors.files.dividing import BoundedFiles, partitioned
from airflow_ferry.core.connectors.files.folder import hive
from airflow_ferry.core.connectors.files.folder.commits import Committer
from airflow_ferry.core.connectors.files.folder.manifest import DataFile, Shape
from airflow_ferry.core.connectors.files.folder.spans import Span, has_spans
from airflow_ferry.core.connectors.files.folder.table import Folder
from airflow_ferry.core.connectors.files.writer import Writer
from airflow_ferry.core.errors import FerryError, Option
from airflow_ferry.core.tables.rows import Rows, Sink
from airflow_ferry.core.tables.schema import arrays_in, batch_of
from airflow_ferry.core.values.convert import convert
from airflow_ferry.core.values.text import to_text


def widened(batch: pa.RecordBatch, shape: Shape) -> pa.RecordBatch:
    """With nulls in the folder's columns that it lacks."""
    arrays = arrays_in(batch, shape.columns)
    return batch_of(shape.columns, lambda column, values: convert(values, column.type), arrays)


class Drafts:
    """:param keys: the columns whose spans the load will ask for."""

    def __init__(
        self,
        folder: Folder,
        committer: Committer,
        writer: type[Writer],
        shape: Shape,
        keys: Collection[str],
    ) -> None:
        self.shape, self._committer, self._disk = shape, committer, folder.disk
        self._suffix, self._partition_by = folder.options.format, shape.keys
        self._keys = [c for c in shape.columns if c.name in keys and has_spans(c)]
        self._files = BoundedFiles(
            writer(
                location=folder.disk.root,
                options=folder.options,
                columns=shape.inner,
                stop=folder.stop,
            ),
            folder.options.file_mb << 20,
        )
        self.paths: set[str] = set()

    def of_rows(self, rows: Rows) -> list[DataFile]:
        files: list[DataFile] = []

        def write(batches: Iterable[pa.RecordBatch]) -> None:
            files.extend(self.write(batches))

        rows.write(Sink(writers=[write], encode=lambda batch: widened(batch, self.shape)))
        return files

    def write(self, batches: Iterable[pa.RecordBatch]) -> list[DataFile]:
        """:param batches: with all of the folder's columns."""
        files = []
        with closing(partitioned(batches, self._texts, self._folder)) as partitions:
            for folder, rows in partitions:
                pieces = self._files.pieces(rows)
                for first in pieces:
                    files.append(self._file(folder, chain([first], pieces)))
        return files

    def empty_beside(self, files: Sequence[DataFile], spare: Iterable[DataFile]) -> list[DataFile]:
        """A file without rows, if readers need one to find the columns or their types.

        :param spare: files of this shape that are there, among which it may be.
        """
        texts = hive.stand_in(self._partition_by, [file.path for file in files])
        # In the other formats, some readers fail on an empty file among full ones.
        if files and (texts is None or self._suffix != "parquet"):
            return []
        folder = self._folder(texts or ())
        same = (f for f in spare if not f.rows and f.path.removesuffix(basename(f.path)) == folder)
        return [next(same, None) or self._file(folder, iter(()))]

    def _texts(self, batch: pa.RecordBatch) -> list[pa.Array]:
        return [to_text(batch[column.name]) for column in self._partition_by]

    def _folder(self, texts: Sequence[object]) -> str:
        return hive.folder_of(self._partition_by, texts)

    def _file(self, folder: str, pieces: Iterator[pa.RecordBatch]) -> DataFile:
        disk, path = self._disk, folder + self._committer.new_name(self._suffix)
        if len(disk.root.inside(path).path.encode()) > disk.most_path_bytes:
            raise FerryError(
                f"The path of the partition {folder[:80]}... would be longer than the"
                f" {disk.most_path_bytes:,} bytes that {disk.root} allows. Choose columns with",
                (" shorter values in ", Option("partition_by"), "."),
            )
        counts: list[int] = []
        spans: dict[str, list[Span]] = {column.name: [] for column in self._keys}

        def note(piece: pa.RecordBatch) -> None:
            counts.append(len(piece))
            for name, found in spans.items():
                found.append(Span.of(piece[name]))

        self.paths.add(draft := DataFile(path, 0).draft)
        with disk.root.writing(), disk.create(draft) as file:
            self._files.fill(file, pieces, note)
        return DataFile(
            path, sum(counts), {c.name: Span.over(spans[c.name], c) for c in self._keys}
        )
