"""Gives a new mask to the rows that a table has from before it, in a commit of its own.

The source may no longer have those rows, as with a history, so they are read from the table.
"""

from __future__ import annotations

import logging
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any

from airflow_ferry.core.errors import ConfigError, FerryError
from airflow_ferry.core.tables.changed_rows import FINGERPRINTS
from airflow_ferry.core.tables.connector import Connector
from airflow_ferry.core.tables.load.masking import Masks
from airflow_ferry.core.tables.load.pipeline import Pipeline
from airflow_ferry.core.tables.load.rows import PipelineRows
from airflow_ferry.core.tables.load.stored_masks import KEEP, MASKS, REFRESH, NotYetMasked, looks_of
from airflow_ferry.core.tables.load.table_load import TableLoad
from airflow_ferry.core.tables.names import TableName
from airflow_ferry.core.tables.source import TableSource
from airflow_ferry.core.tables.store import Change, TableStore, commit
from airflow_ferry.core.tables.strategies import Merge
from airflow_ferry.core.values.mask_names import HASHES

log = logging.getLogger(__name__)


def mask_stored_rows(destination: Connector | None, found: NotYetMasked) -> None:
    if destination is None:
        raise found
    own_rows, checksum = _look(destination.store(None), found.table)
    with closing(own_rows or destination.source(str(found.table), None)) as source:
        store, schema = destination.store(source), source.describe()
        clear, spared = _clear_columns(source, found)
        key = schema.primary_key
        # By its key, only those columns change, and no row is deleted.
        can_update = key and not set(key) & set(clear) and Merge in store.capabilities.strategies
        options = replace(
            found.options,
            masks={column: (found.options.masks or {})[column] for column in clear},
            strategy="merge" if can_update else "replace",
            full_refresh=False,
            include_columns=[c.name for c in schema.columns if not c.generated],
        )
        with closing(Pipeline(source, options, destination.stop)) as pipeline:
            pipeline.masks.spared = spared
            load = TableLoad(store, pipeline)
            load.checks_masks = False
            load.retrying(partial(_rewrite, load, Masks(found.options), checksum))
    for column in clear:
        log.info("Masked the values that %s already had in %r.", found.table, column)


def _look(store: TableStore[Any], name: TableName) -> tuple[TableSource | None, str | None]:
    """The table's own way to give its rows, if it has one, and its checksum before that."""
    with store.session(f"load {str(name)!r}"):
        store.prepare(name)
        table = store.table(name)
        return table.source(), table.checksum()


def _clear_columns(source: TableSource, found: NotYetMasked) -> tuple[list[str], list[str]]:
    """The columns to mask, and those of them in which some values are masked already."""
    masks, clear, spared = Masks(found.options).by_column, [], []
    for name, seen in looks_of(source, masks).items():
        # Hashed twice, they would no longer match the same values elsewhere.
        has_hashes = masks[name].method in HASHES and True in seen
        if has_hashes and found.options.excluded_values == "keep":
            spared.append(name)
        elif has_hashes and not found.options.full_refresh:
            raise ConfigError(
                f"{found.table} has no record of a mask on {name!r}, but has values there that"
                " look like hashes. If they are masked already, pass ",
                (KEEP, " once. If not, load all rows anew with ", REFRESH, "."),
            )
        if False in seen or (has_hashes and name not in spared):
            clear.append(name)
    return clear, spared


def _rewrite(load: TableLoad, masks: Masks, checksum: str | None) -> None:
    store, table = load.store, load.table
    assert store.types
    store.prepare_state(table.name)
    store.lock([table.name])  # Before the rows are read, so that no other load adds any.
    entry = table.state(MASKS)
    before = entry["columns"] if entry else {}
    new = {store.types.fold(name): masks.signature(name) for name in masks.by_column}
    if new.keys() & before.keys():
        return  # Another run has just done this.
    if checksum and table.checksum() != checksum:  # Its rows would stay clear, or be lost.
        raise FerryError(
            f"Something else wrote to {table.name} while its old values were being masked, so"
            " nothing was changed. Run the load again."
        )
    change: Change[object] = Change(table=table.name)
    if load.options.masks:
        match = load.match(load.describe())
        change = load.change(match, PipelineRows(load.pipeline, match))
    state = {MASKS: {"columns": before | new}}
    # The hash of a clear row could give a masked value away.
    change = replace(change, checksum=checksum, resets_state=False, forgets=[FINGERPRINTS])
    commit(store, [replace(change, state=lambda _: state)])
