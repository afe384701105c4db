"""Lets a table follow the migrations of a source that declares its columns."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace
from functools import cached_property
from typing import Any

from pyarrow import types as is_

from airflow_ferry.core.errors import ConfigError, Message, Option
from airflow_ferry.core.tables.load import retyping
from airflow_ferry.core.tables.load.columns import ColumnMatch
from airflow_ferry.core.tables.load.filled import FilledColumns
from airflow_ferry.core.tables.load.key_change import KeyChange
from airflow_ferry.core.tables.load.pipeline import Pipeline
from airflow_ferry.core.tables.load.shape import Shape
from airflow_ferry.core.tables.plan import TablePlan, listed
from airflow_ferry.core.tables.schema import Column, Schema
from airflow_ferry.core.tables.store import StoredTable, TableStore
from airflow_ferry.core.tables.strategies import Append, Mirror, Replace
from airflow_ferry.core.values.misfit import Misfit, NullMisfit, type_option
from airflow_ferry.core.values.types import TEXT

_NOT_OWN = (
    "The table is not marked as made by Ferry, so that change is left to you. To hand it over, see"
    " Tables that Ferry made, under Schema changes."
)


def not_null(name: str) -> str:
    """Stands in `widen` for a column that had no room for a null, as its name does for a value."""
    return f"{name} NOT NULL"


class HealingMatch(ColumnMatch):
    """A table that Ferry made follows its source. Another changes only if a value needs that.

    Whose table it is, is asked only when something differs.

    :param remembers: the load keeps a record of its source's columns.
    """

    def __init__(
        self,
        store: TableStore[Any],
        table: StoredTable,
        incoming: Schema,
        existing: Schema | None,
        pipeline: Pipeline,
        *,
        widen: Collection[str],
        remembers: bool,
    ) -> None:
        assert store.types is not None
        options = self._options = pipeline.options
        self._pipeline, self._widen, self._shape = pipeline, widen, Shape.of(pipeline)
        self.filled = None
        if remembers:
            self.filled = FilledColumns(table, existing, pipeline, store.types.fold)
        self._before = self.filled.shape if self.filled else None
        self._migrated = self._shape.retyped_since(self._before) if self._before else []
        self._has_source = bool(existing and pipeline.identity and pipeline.schema.columns)
        self._loosened: list[str] = []
        self._strict: set[str] = set()
        """The columns that are NOT NULL here, but not at the source."""
        self._remedies: dict[str, Message] = {}
        self._change: KeyChange | None = None
        super().__init__(
            store,
            table,
            incoming,
            existing,
            evolve=options.schema_contract == "evolve",
            trusted=pipeline.is_untouched,
            widen=widen,
        )
        self._change = self._key_change()
        self._required = self._loosen_unfilled()
        # A null must be seen on its way, for the table to lose a NOT NULL.
        self._looks_for_nulls = bool(self._strict and super().is_verbatim and self._is_own)

    @property
    def schema(self) -> Schema:
        return replace(super().schema, is_key_asked=self._shape.is_key_asked)

    @property
    def key(self) -> tuple[str, ...]:
        change = self._change
        return super().key if change is None or change.key is None else change.key

    @property
    def plan(self) -> TablePlan:
        plan = replace(
            super().plan,
            loosened=self._loosened,
            abandoned=self.filled.newly_gone if self.filled else (),
            seeded=self._seeded_incremental_key(),
        )
        if change := self._change:
            seeded = {**plan.seeded, **change.seeded}
            plan = replace(plan, key=change.key, former_key=change.former, seeded=seeded)
        key, loosened = change and change.withheld, [*sorted(self._strict), *self._required]
        if key is None and not loosened:
            return plan
        return replace(plan, withheld=self._alone(key=key, loosened=loosened))

    @property
    def is_verbatim(self) -> bool:
        return super().is_verbatim and not self._looks_for_nulls

    def room_for(self, name: str, misfit: Misfit) -> str | None:
        if not isinstance(misfit, NullMisfit):
            return super().room_for(name, misfit)
        is_strict = name in self.incoming.names and self.column(name).name in self._strict
        return not_null(name) if is_strict and not_null(name) not in self._widen else None

    def remedy(self, name: str, source_name: str, misfit: Misfit) -> Message | None:
        if remedy := self._remedies.get(not_null(name) if isinstance(misfit, NullMisfit) else name):
            return remedy
        return super().remedy(name, source_name, misfit)

    @cached_property
    def _is_own(self) -> bool:
        return self._stored.is_own()

    @cached_property
    def _rewrites(self) -> bool:
        """Whether every value of the table comes anew."""
        options = self._options
        is_mirror = options.strategy == Mirror.name and not options.keeps_history
        return options.replaces or bool(is_mirror and self.filled and not self.filled.has_others)

    @property
    def _matches_rows(self) -> bool:
        options = self._options
        is_plain = options.effective_strategy in (Append, Replace) and not options.incremental_key
        return not (is_plain or self._rewrites)

    def _follows(self, given: Column) -> bool:
        """Not if its type is a guess or comes from the values: then one bad value would count."""
        is_declared = self._pipeline.is_untouched or given.native or given.asked
        return bool(self._evolve and self._has_source and is_declared and not given.guessed)

    def _may_add_beside(self, given: Column, near: str) -> bool:
        was_filled = self._before and near in self._before.types
        return self._follows(given) and bool(was_filled or self._is_own)

    # Types and NOT NULL

    def _place(self, given: Column, widen: bool) -> Column:
        there = self._match(given.name)
        if there is None or there.generated or not self._follows(given):
            return super()._place(given, widen)
        column = self._typed(given, there, widen)
        if there.nullable or not given.nullable or given.name in self.incoming.primary_key:
            return column
        if not_null(given.name) in self._widen and self._is_own:
            self._loosened.append(there.name)
            return replace(column, nullable=True)
        if there.name not in self.key or self._may_lose_key:
            self._strict.add(there.name)
            if not_null(given.name) in self._widen:
                by_hand = self._by_hand(loosened=[there.name])
                self._remedies[not_null(given.name)] = f"{_NOT_OWN} To allow nulls: {by_hand}"
        return column

    @property
    def _may_lose_key(self) -> bool:
        """A key stays NOT NULL, unless the source has another by now."""
        return bool(self.incoming.primary_key or not self._matches_rows)

    def _typed(self, given: Column, there: Column, widen: bool) -> Column:
        own, is_migrated = self._own(given), given.name in self._migrated
        if own.native == there.native or is_.is_null(given.type) or is_.is_null(there.type):
            return super()._place(given, widen)
        if given.item and is_.is_list(there.type):
            return self._listed(given, there, widen)
        both = self.types.holding_both(own, there)
        if both and both.native == there.native:
            return there
        if not (both or retyping.differs(given, own, there)):
            is_news = is_migrated or not (self._before and given.name in self._before.types)
            is_due = not widen and is_news and self._has_grown(given, there) and self._is_own
            return super()._place(given, widen or is_due)

        holds = retyping.takes_any_text(there) and not is_.is_binary(given.type)
        may_hold = is_.is_floating(there.type) and is_.is_integer(given.type)
        if (is_migrated or self._rewrites) and not may_hold and self._is_own:
            return self._retyped(given, there, both, widen)
        if holds:
            return there
        if widen and (is_migrated or self._is_masked(given) or self._is_own):
            return self._retyped(given, there, both, widen)
        column = super()._place(given, widen)
        if not widen:
            self._narrow.add(given.name)
        elif column.native == there.native:
            by_hand = self._by_hand(converted=[replace(both or own, name=there.name)])
            self._remedies[given.name] = (
                (f"{_NOT_OWN} Pass ", type_option(given.name), " to keep it as text, or give the"),
                f" column the source's type: {by_hand}",
            )
        return column

    def _listed(self, given: Column, there: Column, widen: bool) -> Column:
        """An array's list becomes text only if no old row would stay in it, spelt otherwise."""
        if not widen:
            self._narrow.add(given.name)
        if not ((widen or given.name in self._migrated) and self._is_own):
            return there
        new = self._fresh(given)
        if new.native == there.native or not (is_.is_list(new.type) or self._rewrites):
            return there
        return self._retyping.give(there, new, may_lose_values=self._rewrites) or there

    def _has_grown(self, given: Column, there: Column) -> bool:
        has_digits = given.fraction is not None and given.fraction <= (there.fraction or 0)
        return not has_digits and self._wider(given, there) is not None

    def _retyped(self, given: Column, there: Column, both: Column | None, widen: bool) -> Column:
        new = self._fresh(given) if both is None else self.types.adopt(both)
        if new.native == there.native:
            return there
        is_matched = self._matches_rows and self._is_key(there)
        is_lost = is_matched and (retyping.respells(there, new) or self._has_new_ids(given, there))
        if not is_lost and (
            column := self._retyping.give(there, new, may_lose_values=self._rewrites)
        ):
            return column
        if is_matched:
            raise ConfigError(
                f"The key {there.name!r} of {self.table} must change from {there.native} to"
                f" {new.native}, and its old values might then not be the source's, so each row"
                " would be added again. To keep only the source's rows, pass ",
                Option("full_refresh", True),
                ". Or convert the keys as the source did, starting from: ",
                self._by_hand(converted=[replace(new, name=there.name)]),
            )
        if not widen and retyping.is_numeric(there) and retyping.is_numeric(given):
            self._narrow.add(given.name)  # The numbers that come may well fit.
            return there
        if retyping.takes_any_text(there):
            return there
        return self._retyping.give_common(there, given, is_key=self._is_key(there))

    def _has_new_ids(self, given: Column, there: Column) -> bool:
        """Such as UUIDs for numbers. A destination's text would take both without a word."""
        if not (is_.is_integer(there.type) and given.type == TEXT) or self._is_masked(given):
            return False
        return self._stored.has_rows() and retyping.has_only_words(self._pipeline.peek(given.name))

    def _is_masked(self, given: Column) -> bool:
        return given.name in map(self._pipeline.renamed, self._pipeline.masks.by_column)

    def _loosen_unfilled(self) -> list[str]:
        """Returns the columns that may keep a row out, and that stay NOT NULL."""
        columns = self.existing.columns if self.existing else ()
        names = [c.name for c in columns if not (c.nullable or c.generated or c.name in self.names)]
        if self.filled and not self._options.replaces:
            nulled = [*(column.name for column in self.filled.gone), *self.filled.cleared]
            self._loosen([name for name in names if name in nulled])
            return []
        # A merge of some columns may only ever update, and then the others are no hindrance.
        if self._matches_rows or not (names and any(map(self._follows, self.incoming.columns))):
            return []
        if not self._is_own:
            return names
        defaulted = self._stored.defaulted()
        self._loosened += [name for name in names if name not in (*defaulted, *self.key)]
        return []

    def _loosen(self, names: list[str]) -> None:
        if names and self._evolve and self._is_own and set(names).isdisjoint(self.key):
            self._loosened += names
        elif names:
            key = None if set(names).isdisjoint(self.key) else ()
            raise ConfigError(
                f"The column {names[0]!r} of {self.table} no longer comes from the source, but is"
                " NOT NULL. Let it hold nulls, or drop it. To do the first: ",
                self._by_hand(loosened=names, key=key),
            )

    # Keys

    def _key_change(self) -> KeyChange | None:
        if not (self._has_source and self._pipeline.selected.columns):
            return None
        change = KeyChange(
            self._stored, self, self._pipeline, self._before, matches_rows=self._matches_rows
        )
        if change.is_stuck:
            why = _NOT_OWN if self._evolve else "Its columns are frozen."
            added = [column for column in self.added if column.name in (change.withheld or ())]
            fill = " Fill the new columns in before the key is added." * bool(added)
            raise ConfigError(
                f"The source's key is now {listed(change.withheld or ())}, but {self.table} has the"
                f" old one, {listed(self.key)}. {why}{fill} To change it: ",
                self._by_hand(key=change.withheld, added=added),
            )
        return change

    def _seeded_incremental_key(self) -> dict[str, str]:
        """Without a key, only this column says which stored rows a load replaces."""
        name = self._pipeline.renamed(self._options.incremental_key or "")
        if not self._before or self.key or self.incoming.primary_key:
            return {}
        old = self._match(self._shape.old_name(name, self._before) or "")
        return {self.column(name).name: old.name} if old else {}

    def _alone(self, **changes: Any) -> TablePlan:
        assert self.existing is not None
        return TablePlan(existing=self.existing, schema=self.existing, **changes)

    def _by_hand(self, **changes: Any) -> str:
        return self._stored.statements(self._alone(**changes))
