"""What becomes of a table's key, and of the rows that went by it, when its source's key changes."""

from __future__ import annotations

from collections.abc import Sequence

from pyarrow import types as is_

from airflow_ferry.core.errors import ConfigError, Option
from airflow_ferry.core.tables.load.columns import ColumnMatch
from airflow_ferry.core.tables.load.pipeline import Pipeline
from airflow_ferry.core.tables.load.shape import Shape
from airflow_ferry.core.tables.plan import listed
from airflow_ferry.core.tables.store import StoredTable
from airflow_ferry.core.tables.strategies import Mirror


class KeyChange:
    """Names are the table's.

    :param before: the source's shape at the last run, if that is remembered.
    :param matches_rows: stored rows stay, and the strategy must know them by their key.
    """

    def __init__(
        self,
        table: StoredTable,
        match: ColumnMatch,
        pipeline: Pipeline,
        before: Shape | None,
        *,
        matches_rows: bool,
    ) -> None:
        assert match.existing is not None
        self._table, self._pipeline, self._fold = table, pipeline, match.types.fold
        columns = (*match.existing.columns, *match.added)
        self._names = {self._fold(column.name): column.name for column in columns}
        self._integers = {column.name for column in columns if is_.is_integer(column.type)}
        self._now, self._filled, self._own = Shape.of(pipeline), match.names, match.key
        # A strategy may add to the source's key, as scd2 adds the start of a version.
        self._new = self._in_table(match.incoming.primary_key)
        source_key = self._in_table(self._now.key)
        self._extra = tuple(name for name in self._new if name not in source_key)

        self.key: tuple[str, ...] | None = None
        """The table's new key, if it gets one."""
        self.withheld: tuple[str, ...] | None = None
        """The key that it would get, were it Ferry's to change."""
        self.is_stuck = False
        """Without that key, the strategy could take one row for another."""
        self.former: tuple[str, ...] = ()
        self.seeded: dict[str, str] = {}

        if before and before.key:
            former = self._in_table(before.key)
            # A load may leave the key to the table, once it has given it one.
            is_comparable = self._now.is_key_asked or not before.is_key_asked
            has_changed = is_comparable and self._new and set(former) != set(source_key)
            if not has_changed or (self._own and set(self._own) != {*former, *self._extra}):
                return
            self._follow(is_allowed=self._evolves and table.is_own())
            self.is_stuck = bool(self.key is None and self._own and not self._now.is_key_asked)
        elif self._may_have_changed(is_remembered=bool(before), matches_rows=matches_rows):
            former = tuple(name for name in self._own if name not in self._extra)
            self._follow(is_allowed=table.is_own(() if self._now.is_key_asked else self._own))
        else:
            return
        self._may_refuse = matches_rows
        is_mirror = pipeline.options.effective_strategy is Mirror
        if (matches_rows or is_mirror) and former and (self.key or not self._own):
            self._carry(former, source_key, before or self._shape_of(match))

    @property
    def _evolves(self) -> bool:
        return self._pipeline.options.schema_contract == "evolve"

    def _follow(self, *, is_allowed: bool) -> None:
        self.key, self.withheld = (self._new, None) if is_allowed else (None, self._new)

    def _may_have_changed(self, *, is_remembered: bool, matches_rows: bool) -> bool:
        """Without a memory of the source's key, the table's own shows what it was."""
        options, source = self._pipeline.options, self._pipeline.source
        if not self._evolves or set(self._new) == set(self._own):
            return False
        if not self._new:
            # A strategy that needs a key goes on by the table's, and a query never tells of one.
            is_keyless = getattr(source, "table", None) and not source.describe().primary_key  # type: ignore[union-attr]
            return bool(is_keyless and not matches_rows and not options.full_refresh)
        if self._now.is_key_asked:
            return options.replaces
        return bool(self._own or options.replaces or is_remembered)

    def _carry(self, former: Sequence[str], key: Sequence[str], before: Shape) -> None:
        """See to it that each stored row is known by its new key."""
        for name in self._now.key:
            if (old := self._old_name(name, before)) and old in former:
                self.seeded[self._in_table([name])[0]] = old
        new_names = {old: new for new, old in self.seeded.items()}
        former = [new_names.get(name, name) for name in former]
        lacking = set(key) - set(self._in_table(list(before.types))) - set(self.seeded)
        is_bridged = set(former) <= self._filled
        if is_bridged and not self._pipeline.bounds:
            self.former = tuple(former) if set(former) != set(key) else ()
        elif lacking and self._may_refuse:
            interval = (
                " Load it once without ",
                Option("interval_start"),
                " and its end, or pass ",
            )
            raise ConfigError(
                f"The key of {self._table.name} changes from {listed(former)} to {listed(key)}, and"
                " this load cannot tell which new key each old row has.",
                interval if is_bridged else " To keep only the source's rows, pass ",
                (Option("full_refresh", True), "."),
            )

    def _old_name(self, name: str, before: Shape) -> str | None:
        """An integer key may have been widened too. Any other new type makes it another column."""
        if old := self._now.old_name(name, before):
            return self._in_table([old])[0]
        names = self._in_table([name, self._now.old_name(name, before, of_any_type=True) or ""])
        return names[1] if self._integers.issuperset(names) else None

    def _shape_of(self, match: ColumnMatch) -> Shape:
        """The source as the table shows it, with the types that it has now where they suit."""
        assert match.existing is not None
        pairs = zip(match.incoming.names, match.columns, strict=True)
        given = {column.name: name for name, column in pairs}
        types = {match.column(name).native: self._now.types.get(name, "") for name in self._now.key}
        columns = match.existing.columns
        return Shape(
            {given.get(c.name, c.name): types.get(c.native, "") for c in columns}, (), False
        )

    def _in_table(self, names: Sequence[str]) -> tuple[str, ...]:
        return tuple(self._names.get(self._fold(name), name) for name in names)
