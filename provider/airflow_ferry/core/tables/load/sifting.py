"""Finds the rows of files that the destination would not take, before any is written."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import closing

import pyarrow as pa

from airflow_ferry.core.mover import Source, StopSignal
from airflow_ferry.core.tables.bad_rows import BadRows
from airflow_ferry.core.tables.load.reading import within
from airflow_ferry.core.tables.schema import Column
from airflow_ferry.core.tables.window import Window


def sift(
    bad: BadRows,
    rows: Source,
    window: Window | None,
    columns: Mapping[str, Column],
    *,
    fit: Callable[[pa.RecordBatch], object],
    fatal: Callable[[Exception], bool],
    stop: StopSignal,
) -> None:
    """Read the rows once, so that later reads leave out those for which `fit` raises `Misfit`.

    :param columns: for each of the source's, the first that its values must fit.
    """
    bad.wanted = {name: column.type for name, column in columns.items()}
    with closing(rows), bad.checking(lambda batch: fit(within(batch, window)), fatal):
        while len(rows.get_data()):
            stop.check()
