"""Decides which of its source's defaults, constraints and indexes a copy gets, and loses."""

from __future__ import annotations

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from typing import Any

from airflow_ferry.core.errors import ConfigError, Option
from airflow_ferry.core.tables.design import (
    Builder,
    Counter,
    Design,
    Furnishing,
    Key,
    Kind,
    Name,
    Part,
)
from airflow_ferry.core.tables.load.pipeline import Pipeline
from airflow_ferry.core.tables.names import TableName, digest
from airflow_ferry.core.tables.schema import Column, Schema
from airflow_ferry.core.tables.source import TableSource
from airflow_ferry.core.tables.state import Entry, StateKey
from airflow_ferry.core.tables.store import Change, StoredTable, TableStore, commit
from airflow_ferry.core.values.mask_names import HASHES

log = logging.getLogger(__name__)

BUILT = StateKey("full_schema")
"""The parts that Ferry gave a table, each with a digest of what it stood for."""


@dataclass
class _Copies:
    """Tables that are committed together, and so can have foreign keys to each other."""

    of: Mapping[TableName, tuple[TableName, Pipeline]]
    """By the source's table."""
    told: set[str] = field(default_factory=set)
    """What belongs to none of them, and has been listed for one."""


class FullSchema:
    """Without the option, it does nothing and asks nothing."""

    _design: Design
    _builder: Builder
    table: StoredTable

    def __init__(self, store: TableStore[Any], pipeline: Pipeline) -> None:
        self._store, self._pipeline, self._options = store, pipeline, pipeline.options
        self.is_on = pipeline.options.full_schema
        self._copies: _Copies | None = None
        self._planned: list[str] = []
        self._built: dict[Key, str] = {}
        self._is_own, self._is_alone = True, False

    def alone(self, table: TableName) -> AbstractContextManager[object]:
        """The block of a load by itself, whose table may get foreign keys to its own rows."""
        self._is_alone = self.is_on
        return self._store.together([table]) if self.is_on else nullcontext()

    def begin(self, table: StoredTable) -> list[str]:
        """Read the source's design, and drop from the copy what Ferry built for an earlier one.

        That commits, so it comes before the transaction and before the source's snapshot.
        Returns a sentence for each part that has gone.
        """
        self.table = table
        if not self.is_on:
            return []
        if not hasattr(self, "_design"):
            self._read_design()
        if self._is_alone:
            link({self._design.table: self})
        exists = table.describe() is not None
        self._is_own = not exists or table.is_own()
        entry = table.state(BUILT) if exists and self._is_own else None
        stored = entry["parts"] if entry else ()
        self._built = {Key(Kind(kind), name): meaning for kind, name, meaning in stored}
        now = {self._key(part): self._meaning(part) for part in self._design.parts}
        is_frozen = self._options.schema_contract == "freeze"
        stale = [] if is_frozen else [k for k, was in self._built.items() if now.get(k) != was]
        there = self._builder.found(table.name, stale)
        self._planned = [f"Would drop the {key} of {table.name}." for key in there]
        if there and not self._options.dry_run:
            gone = self._builder.drop(table.name, there)
            stale = [key for key in stale if key in gone or key not in there]
        self._built = {key: was for key, was in self._built.items() if key not in stale}
        lost = [] if self._options.dry_run else [key for key in stale if key in there]
        changes = [f"{table.name} loses the {k}, which has changed at its source." for k in lost]
        for sentence in changes:
            log.info("%s", sentence)
        return changes

    def furnishing(self, table: StoredTable, schema: Schema, *, is_new: bool) -> Furnishing | None:
        """:param schema: the copy's columns that the load fills, and its key."""
        if not self.is_on:
            return None
        design, stats, types = self._design, self._pipeline.stats, self._store.types
        assert types is not None
        by_name = {types.fold(column.name): column for column in schema.columns}
        columns = {
            renamed: by_name[types.fold(renamed)]
            for renamed in map(self._pipeline.renamed, self._pipeline.selected.names)
            if types.fold(renamed) in by_name
        }
        stats.not_carried = []
        parts = {self._key(p): p for p in design.parts if self._matters(p, columns, schema)}
        there = {} if is_new else self._builder.found(table.name, parts)
        wanted = []
        for key, part in parts.items():
            reason = self._hindrance(part, columns) or self._refusal(key, is_new)
            if not reason:
                wanted.append(self._for_copy(part, table.name, schema))
            if key in there:
                continue
            if reason:
                self._lack(str(part.key), reason)
                continue
            self._planned.append(f"Would give {table.name} the {key}.")
            if key.kind is not Kind.REQUIRED:  # That goes when a null comes.
                self._built[key] = self._meaning(part)
        for other in design.others:
            self._lack(other)
        told = self._copies.told if self._copies else set()
        for other in (other for other in design.around if other not in told):
            told.add(other)
            self._list(f"The {other}.")

        def on_built(key: Key) -> None:
            if not is_new:
                stats.schema_changes.append(f"{table.name} gains the {key}.")
                log.info("%s", stats.schema_changes[-1])

        return Furnishing(
            table=table.name,
            source=design.table,
            is_new=is_new,
            is_foreign=self._pipeline.selected.system != types.family,
            columns=columns,
            parts=wanted,
            on_built=on_built,
            on_lacking=self._lack,
        )

    def entries(self) -> dict[StateKey, Entry]:
        parts = [[str(key.kind), key.name, meaning] for key, meaning in self._built.items()]
        return {BUILT: {"parts": parts}} if self.is_on else {}

    def rehearsal(self) -> Iterator[str]:
        yield from self._planned
        yield from (f"Would not carry over: {each}" for each in self._pipeline.stats.not_carried)

    def _read_design(self) -> None:
        store, source, design = self._store, self._pipeline.source, None
        builder, family = store.builder, store.types and store.types.family
        if builder and family and isinstance(source, TableSource):
            is_known = source.describe().system in builder.families
            design = source.design(family) if is_known else None
        if not (builder and design):
            raise ConfigError(
                Option("full_schema"),
                " takes a table from PostgreSQL to PostgreSQL, or from MySQL or MariaDB to any of"
                f" the three. It cannot take {getattr(source, 'name', 'these rows')} to"
                f" {store.name}. Leave it out.",
            )
        self._builder, self._design = builder, design

    def _key(self, part: Part) -> Key:
        kind, name = part.key
        return Key(kind, self._pipeline.renamed(name) if kind.is_of_column else name)

    def _meaning(self, part: Part) -> str:
        """Changes with whatever would make the copy's part another, or none."""
        pipeline, taken = self._pipeline, self._pipeline.selected.names
        uses = [(pipeline.renamed(c), c in taken, _mask(pipeline, c)) for c in part.columns]
        counters = [counter.options for counter in part.counters]
        spelt = [each if isinstance(each, str) else each.text for each in part.sql]
        facts = part.variant, part.parent, part.hindrance, self._options.keeps_history
        # A foreign key keeps its columns from changing their type, so it goes while they do.
        linked = (c for c in pipeline.selected.columns if part.parent and c.name in part.columns)
        return digest(spelt, uses, counters, *facts, *(c.native for c in linked), length=12)

    def _matters(self, part: Part, columns: Mapping[str, Column], schema: Schema) -> bool:
        """Not if the copy has it by its columns and key, or lacks the column that it is of."""
        kind, name = self._key(part)
        if part.is_primary:
            return set(map(self._pipeline.renamed, part.columns)) != set(schema.primary_key)
        if kind.is_of_column and name not in columns:
            return False
        return kind is not Kind.REQUIRED or columns[name].nullable

    def _hindrance(self, part: Part, columns: Mapping[str, Column]) -> str:
        pipeline = self._pipeline
        for name in part.columns:
            if name not in pipeline.selected.names or pipeline.renamed(name) not in columns:
                return f"the column {name!r} is left out"
            if mask := pipeline.masks.by_column.get(name):
                tells_apart = mask.method in HASHES or not (part.is_unique or part.parent)
                if not (part.is_plain and tells_apart):
                    return f"the column {name!r} is masked"
        if self._options.keeps_history and (part.is_unique or part.parent):
            return "the copy keeps old rows, which would break it"
        return part.hindrance or (self._parents_hindrance(part, part.parent) if part.parent else "")

    def _parents_hindrance(self, part: Part, parent: TableName) -> str:
        if not (self._copies and parent in self._copies.of):
            return f"only a sync that also takes {parent} can keep it"
        _, its = self._copies.of[parent]
        if its.options.keeps_history:
            return f"the copy of {parent} keeps old rows"
        for own, referred in zip(part.names("column"), part.names("parent's column"), strict=False):
            if referred not in its.selected.names:
                return f"the column {referred!r} of {parent} is left out"
            if _mask(self._pipeline, own) != _mask(its, referred):
                return "its two ends are not masked alike"
        return ""

    def _refusal(self, key: Key, is_new: bool) -> str:
        if not (is_new or self._is_own):
            return "Ferry did not make the copy, so it leaves that to you"
        is_frozen = self._options.schema_contract == "freeze"
        return "the copy is frozen" if is_frozen and not (is_new or key in self._built) else ""

    def _for_copy(self, part: Part, table: TableName, schema: Schema) -> Part:
        copies = {self._design.table: (table, self._pipeline)}
        known = self._copies.of if self._copies else copies
        parent, its = known[part.parent] if part.parent else (None, self._pipeline)

        def renamed(piece: str | Name) -> str | Name:
            if isinstance(piece, Name) and piece.role in ("column", "parent's column"):
                pipeline = self._pipeline if piece.role == "column" else its
                return piece._replace(text=pipeline.renamed(piece.text))
            return piece

        def for_copy(counter: Counter) -> Counter:
            if not (counter.name and counter.owner and counter.owner[0] in known):
                return counter
            (owner, column), (copy, pipeline) = counter.owner, known[counter.owner[0]]
            column, name = pipeline.renamed(column), counter.name
            if copy.name != owner.name:
                name = name.sibling(f"{copy.name}_{column}_seq")
            return replace(counter, name=name, owner=(copy, column))

        key, variant = self._key(part), part.variant
        if variant == "ALWAYS" and key.name not in schema.primary_key:
            self._lack(f"ALWAYS of the {part.key}", "a load may have to update that column")
            variant = "BY DEFAULT"
        sql, counters = tuple(map(renamed, part.sql)), tuple(map(for_copy, part.counters))
        return replace(part, key=key, sql=sql, variant=variant, parent=parent, counters=counters)

    def _lack(self, what: str, reason: str = "") -> None:
        self._list(f"The {what} of {self._design.table}{reason and ': '}{reason.rstrip('.')}.")

    def _list(self, sentence: str) -> None:
        self._pipeline.stats.not_carried.append(sentence)
        log.warning("Not carried over: %s", sentence)


def link(loads: Mapping[TableName, FullSchema]) -> None:
    """Tell loads that are committed together of each other, by their sources' tables."""
    copies = _Copies({name: (each.table.name, each._pipeline) for name, each in loads.items()})
    for each in loads.values():
        each._copies = copies


def finish_building(store: TableStore[Any], loads: Sequence[FullSchema]) -> None:
    """For loads whose rows an earlier try has committed, and which it may have left unfinished."""
    changes: list[Change[Any]] = []
    for each in (each for each in loads if each.is_on):
        table = store.table(each.table.name)
        if schema := table.describe():
            furnishing = each.furnishing(table, schema, is_new=False)
            changes.append(Change(table=table.name, furnishing=furnishing))
    if changes:
        commit(store, changes)


def _mask(pipeline: Pipeline, column: str) -> str:
    return pipeline.masks.signature(column) if column in pipeline.masks.by_column else ""
