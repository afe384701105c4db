"""Which masks a table's rows have, so that clear and masked values never stand side by side."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from typing import Any, TypeAlias

import pyarrow as pa

from airflow_ferry.core.errors import ConfigError, FerryError, Option
from airflow_ferry.core.tables.load.pipeline import Pipeline
from airflow_ferry.core.tables.names import TableName, snake_case
from airflow_ferry.core.tables.options import LoadOptions
from airflow_ferry.core.tables.schema import Schema
from airflow_ferry.core.tables.source import TableSource
from airflow_ferry.core.tables.state import FILLED, Entry, StateKey
from airflow_ferry.core.tables.store import StoredTable, TableStore
from airflow_ferry.core.values.mask_names import Mask
from airflow_ferry.core.values.masks import looks_masked

MASKS = StateKey("masks")
REFRESH = Option("full_refresh", True)
KEEP = Option("excluded_values", "keep")

Origins: TypeAlias = Mapping[str, str | None]
"""The source's name for each of a table's columns that earlier runs filled."""


class NotYetMasked(FerryError):
    """The table has rows from before a mask. `mask_stored_rows` mends that, outside any session.

    :param options: have the new masks, by the table's own names for their columns.
    """

    def __init__(self, table: TableName, options: LoadOptions) -> None:
        names = ", ".join(map(repr, options.masks or ()))
        super().__init__(
            f"{table} has values in {names} from before their masks. Load it once with ",
            (REFRESH, "."),
        )
        self.table, self.options = table, options


class StoredMasks:
    """:param renews: the load leaves no row as it was, whatever masks that had.
    :param may_change: rows that the source no longer has may stay under an earlier mask.
    """

    def __init__(
        self,
        store: TableStore[Any],
        table: StoredTable,
        pipeline: Pipeline,
        *,
        renews: bool,
        may_change: bool = False,
    ) -> None:
        self._table, self._pipeline, self._renews = table, pipeline, renews
        self._may_change = may_change
        self._keeps_state = store.capabilities.keeps_state
        self._fold: Callable[[str], str] = store.types.fold if store.types else str
        self._masked = {
            self._fold(pipeline.renamed(name)): name
            for name in pipeline.masks.by_column
            if name not in pipeline.left_out
        }
        """The source's name for each of the table's columns that this load masks."""
        self.expected: dict[StateKey, Entry | None] = {}
        self._before: dict[str, str] = {}

    def check(self, existing: Schema | None, origins: Origins | None = None) -> None:
        """Refuse a mask that has changed or gone, and raise `NotYetMasked` for a new one.

        :param origins: by default, those that a load records.
        """
        if existing is None:
            return
        if not self._keeps_state:
            self._check_values()
            return
        given = self._pipeline.options
        if given.replaces:  # Which forgets the record.
            return
        entry = self.expected[MASKS] = self._table.state(MASKS)
        there = {self._fold(name): name for name in existing.names}
        before = entry["columns"] if entry else {}
        self._before = {name: mask for name, mask in before.items() if name in there}
        if not given.primary_key:  # Then rows are matched by the table's.
            key = map(self._fold, existing.primary_key)
            self._pipeline.masks.check_key([self._masked[n] for n in key if n in self._masked])
        if self._masked:
            new = [origin for name, origin in self._masked.items() if name not in before]
            self._refuse_strays(new, self._add_former_columns(there, origins))
        now = self._signatures
        watched = there.keys() - (before.keys() if self._may_change else ())
        # A run without rows may have no columns either, but its masks are recorded all the same.
        differing = [
            name
            for name in dict.fromkeys([*self._filled, *now])
            if name in watched and before.get(name) != now.get(name)
        ]
        if not differing or self._renews or not self._table.has_rows():
            return
        if changed := next((name for name in differing if name in before), None):
            raise ConfigError(
                f"The column {there[changed]!r} of {self._table.name} is masked with"
                f" {before[changed].partition(':')[0]}, and this load has another mask or key for"
                " it, or none. Give it that mask again, or load all rows anew with ",
                (REFRESH, "."),
            )
        raise NotYetMasked(
            self._table.name,
            LoadOptions(
                destination_table=given.destination_table,
                masks={there[name]: (given.masks or {})[self._masked[name]] for name in differing},
                mask_key=given.mask_key,
                full_refresh=self._may_change,
                excluded_values=given.excluded_values,
                lock_timeout=given.lock_timeout,
            ),
        )

    def entries(self) -> dict[StateKey, Entry]:
        """Columns that the load does not fill keep their masks."""
        others = {name: mask for name, mask in self._before.items() if name not in self._filled}
        columns = others | self._signatures
        is_needed = self._keeps_state and (columns or self._before)
        return {MASKS: {"columns": columns}} if is_needed else {}

    @property
    def _filled(self) -> list[str]:
        return list(map(self._fold, self._pipeline.schema.names))

    @property
    def _signatures(self) -> dict[str, str]:
        signature = self._pipeline.masks.signature
        return {name: signature(origin) for name, origin in self._masked.items()}

    def _add_former_columns(self, there: Mapping[str, str], origins: Origins | None) -> list[str]:
        """A mask also holds for a column that its values went to before a rename.

        Returns the table's columns of which nothing says what they hold.
        """
        if origins is None:
            entry = self._table.state(StateKey(FILLED, self._pipeline.identity))
            origins = entry["columns"] if entry else {}
        known = {self._fold(name): origin for name, origin in origins.items() if origin}
        others = there.keys() - {*self._filled, *self._masked, *self._before}
        masked = set(self._masked.values())
        self._masked |= {name: known[name] for name in others if known.get(name) in masked}
        return [there[name] for name in others if name not in known]

    def _refuse_strays(self, new: Sequence[str], unknown: Sequence[str]) -> None:
        """Refuse a new mask if old values may be where it does not reach.

        Those columns may be someone else's, so they are not masked on a guess.
        """
        options = self._pipeline.options
        if options.excluded_values == "keep" or (self._renews and self._may_change):
            return
        for origin in new:
            names = self._fold(origin), self._fold(snake_case(origin))
            places = [f"its column {name!r}" for name in unknown if self._fold(name) in names]
            if options.transform and not self._renews:
                places.append("a column that the transform fills")
            if places and self._table.has_rows():
                raise ConfigError(
                    f"{self._table.name} may have clear values of {origin!r} in {places[0]}, which"
                    " the new mask does not reach. Clear or drop any such column, and then pass ",
                    (KEEP, " once."),
                    "" if options.keeps_history else (" Or load all rows anew with ", REFRESH, "."),
                )

    def _check_values(self) -> None:
        """Without a record, all that can be asked is whether the values look masked."""
        if not self._masked or self._renews or self._pipeline.options.excluded_values == "keep":
            return
        masks = {name: self._pipeline.masks.by_column[own] for name, own in self._masked.items()}
        clear = list(masks)
        if source := self._table.source():
            with closing(source):
                clear = [name for name, seen in looks_of(source, masks).items() if False in seen]
        if clear:
            raise ConfigError(
                f"{self._table.name} may have values in {clear[0]!r} from before its mask. Load it"
                " anew with ",
                (Option("strategy", "replace"), ". If its values are masked or may stay, pass "),
                (KEEP, "."),
            )


def looks_of(source: TableSource, masks: Mapping[str, Mask]) -> dict[str, set[bool]]:
    """For each column that is there, whether its values look masked: some, none or all."""
    columns = [
        column.as_text() if column.guessed else column
        for column in source.describe().columns
        if column.name in masks
    ]
    looks: dict[str, set[bool]] = {column.name: set() for column in columns}
    for batch in source.read(columns) if columns else ():
        assert isinstance(batch, pa.RecordBatch)
        for name, seen in looks.items():
            seen.update(looks_masked(batch[name].drop_null(), masks[name]).unique().to_pylist())
    return looks
