"""Gives a new mask to the rows that a table has from before it, in a commit of its own.

The source may no longer have those rows, as with a history, so they are read from the table.
"""

from __future__ import annotations

import logging
from contextlib import closing
from dataclasses import replace
from functools import partial

from airflow_ferry.core.errors import ConfigError
from airflow_ferry.core.tables.connector import Connector
from airflow_ferry.core.tables.load.masking import Masks
from airflow_ferry.core.tables.load.pipeline import Pipeline
from airflow_ferry.core.tables.load.rows import PipelineRows
from airflow_ferry.core.tables.load.stored_masks import KEEP, MASKS, REFRESH, NotYetMasked, looks_of
from airflow_ferry.core.tables.load.table_load import TableLoad
from airflow_ferry.core.tables.source import TableSource
from airflow_ferry.core.tables.store import Change, commit
from airflow_ferry.core.tables.strategies import Merge
from airflow_ferry.core.values.mask_names import HASHES

log = logging.getLogger(__name__)


def mask_stored_rows(destination: Connector | None, found: NotYetMasked) -> None:
    if destination is None:
        raise found
    name, masks = str(found.table), Masks(found.options)
    with closing(destination.source(name, None)) as source:
        store, schema = destination.store(source), source.describe()
        clear = _clear_columns(source, found)
        key = schema.primary_key
        # By its key, only those columns change, and no row is deleted.
        can_update = key and not set(key) & set(clear) and Merge in store.capabilities.strategies
        options = replace(
            found.options,
            masks={column: (found.options.masks or {})[column] for column in clear},
            destination_table=name,
            strategy="merge" if can_update else "replace",
            include_columns=[c.name for c in schema.columns if not c.generated],
        )
        signatures = {column: masks.signature(column) for column in masks.by_column}
        with closing(Pipeline(source, options, destination.stop)) as pipeline:
            load = TableLoad(store, pipeline)
            load.checks_masks = False
            load.retrying(partial(_rewrite, load, signatures))
    for column in clear:
        log.info("Masked the values that %s already had in %r.", name, column)


def _clear_columns(source: TableSource, found: NotYetMasked) -> list[str]:
    masks, clear = Masks(found.options).by_column, []
    for name, seen in looks_of(source, masks).items():
        if masks[name].method in HASHES and True in seen:
            # Hashed twice, they would no longer match the same values elsewhere.
            if found.options.excluded_values != "keep":
                raise ConfigError(
                    f"{found.table} has no record of a mask on {name!r}, but has values there that"
                    " look like hashes. If they are masked already, pass ",
                    (KEEP, " once. If not, load all rows anew with ", REFRESH, "."),
                )
        elif False in seen:
            clear.append(name)
    return clear


def _rewrite(load: TableLoad, signatures: dict[str, str]) -> None:
    store, table = load.store, load.table
    assert store.types
    store.prepare_state(table.name)
    store.lock([table.name])  # Before the rows are read, so that no other load adds any.
    entry = table.state(MASKS)
    before = entry["columns"] if entry else {}
    new = {store.types.fold(name): signature for name, signature in signatures.items()}
    if new.keys() & before.keys():
        return  # Another run has just done this.
    change: Change[object] = Change(table=table.name)
    if load.options.masks:
        match = load.match(load.describe())
        change = load.change(match, PipelineRows(load.pipeline, match))
    state = {MASKS: {"columns": before | new}}
    commit(store, [replace(change, resets_state=False, state=lambda _: state)])
