"""Joins the small files that frequent loads make, in a commit that changes no row."""

from __future__ import annotations

import logging
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from airflow_ferry.core.connectors.lake.committing import Committer, Draft
from airflow_ferry.core.connectors.lake.data_file import DataFile, Partition
from airflow_ferry.core.connectors.lake.formats import Lake
from airflow_ferry.core.connectors.lake.journal import Journal
from airflow_ferry.core.connectors.lake.reading import read
from airflow_ferry.core.connectors.lake.table import LakeTable
from airflow_ferry.core.connectors.lake.writing import FileWriter

log = logging.getLogger(__name__)

MOST_SMALL_FILES = 8
"""In one partition."""
_MOST_FULL_FILES = 4
"""How much of one partition a load writes again, so that none takes much longer than usual."""


def compact(lake: Lake, loaded: Draft) -> None:
    """Only where the load has added a file. A failure is left to the next one."""
    table, partitions = loaded.after, {file.partition for file in loaded.added}
    if not any(_groups(table, partitions)):
        return
    try:
        _compact(lake, LakeTable(lake.open(table.name), table.stop), partitions)
    except Exception as error:  # The rows are committed, so the load has succeeded.
        log.warning("Left the small files of %s as they are: %s.", table.name, lake.explain(error))


def _compact(lake: Lake, table: LakeTable, partitions: Collection[Partition]) -> None:
    table.version.check_writable(removes=False)
    layout, groups = table.layout, list(_groups(table, partitions))
    committer = Committer(lake, Journal(layout.storage, ""))
    writer = FileWriter(layout, committer.journal, table.stop)
    try:
        batches = ((b for f in files for b in read(layout, f, layout.columns)) for files in groups)
        added = [file for rows in batches for file in writer.write(rows)]
        removed = dict.fromkeys(file for files in groups for file in files)
        files = [*(file for file in table.files if file not in removed), *added]
        after = table.changed(layout, files, table.remembered)
        after.remembered = replace(after.remembered, compacted=[after.digest(), table.checksum()])  # type: ignore[list-item]
        draft = Draft(table, after, added, list(removed), changes_rows=False)
        if removed and committer.commit(draft) is None:
            log.info("Joined %d small files of %s into %d.", len(removed), table.name, len(added))
    finally:
        committer.end()


def _groups(table: LakeTable, partitions: Collection[Partition]) -> Iterator[Sequence[DataFile]]:
    full = table.layout.file_bytes
    small: dict[Partition, list[DataFile]] = defaultdict(list)
    for file in table.files:
        if file.partition in partitions and file.size < full // 2:
            small[file.partition].append(file)
    for files in (files for files in small.values() if len(files) > MOST_SMALL_FILES):
        chosen = sorted(files, key=lambda file: file.size)
        total = sum(file.size for file in chosen)
        # A row is written again only when its file can double, and so only a few times.
        while len(chosen) > 2 and (total > _MOST_FULL_FILES * full or total < 2 * chosen[-1].size):
            total -= chosen.pop().size
        yield list(filter(set(chosen).__contains__, files))
