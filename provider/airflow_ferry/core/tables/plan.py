"""What a table's columns and key must become, as data that a store applies and a user can read."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from airflow_ferry.core.tables.schema import Column, Schema


@dataclass(frozen=True, kw_only=True)
class TablePlan:
    existing: Schema | None
    """The table as it was found."""
    schema: Schema
    """The columns that the rows fill, as they will be, and the key. A new table gets just these."""
    added: Sequence[Column] = ()
    widened: Sequence[Column] = ()
    """These take a type that holds any value of their old one."""
    converted: Sequence[Column] = ()
    """These take a type that holds the values that they have, as `can_convert` has found."""
    retyped: Sequence[Column] = ()
    """These lose their values, which the rows replace."""
    loosened: Sequence[str] = ()
    """These are NOT NULL no more."""
    abandoned: Sequence[str] = ()
    """The source has stopped filling these since the last run. They stay."""
    seeded: Mapping[str, str] = field(default_factory=dict)
    """Renamed columns that rows are told apart by. Each first takes the values of its old self."""
    key: tuple[str, ...] | None = None
    """The table's new primary key, if that changes. The old one goes before the rows are applied.

    The new one comes after them, unless a row that has stayed lacks it or repeats it.
    """
    former_key: Sequence[str] = ()
    """What the stored rows were matched by, if that is not the strategy's key.

    Each first takes its new key from a row that comes with its former one.
    """
    rebuilds: bool = False
    """The table is dropped and made again."""
    withheld: TablePlan | None = None
    """What would let a table that is not Ferry's take any row of its source. For errors to give."""

    @property
    def is_new(self) -> bool:
        return self.existing is None or self.rebuilds

    @property
    def alters(self) -> bool:
        """Whether the definition of a table that is there changes."""
        return bool(self.added or self.new_types or self.loosened or self.key is not None)

    @property
    def new_types(self) -> list[Column]:
        return [*self.widened, *self.converted, *self.retyped]

    @property
    def altered(self) -> Schema:
        """The whole table, as it will be."""
        if self.existing is None or self.rebuilds:
            return self.schema
        new = {column.name: column for column in self.new_types}

        def changed(old: Column) -> Column:
            nullable = old.nullable or old.name in self.loosened
            is_new_key = old.name in (self.key or ())
            return replace(new.get(old.name, old), nullable=nullable and not is_new_key)

        columns = tuple(map(changed, (*self.existing.columns, *self.added)))
        key = self.existing.primary_key if self.key is None else self.key
        return replace(self.existing, columns=columns, primary_key=key)

    def sentences(self, table: object) -> list[str]:
        """One for each change to a table that is there, true both before it is made and after."""
        return list(self._sentences(self.existing, table)) if self.existing else []

    def _sentences(self, old: Schema, table: object) -> Iterator[str]:
        for column in self.added:
            yield f"{table} gains the column {column.name!r}, as {column.native}."
        for name in self.abandoned:
            yield f"The column {name!r} of {table} stays, but no longer comes from the source."
        for name, origin in self.seeded.items():
            yield f"The column {name!r} of {table} takes the values of {origin!r}, its old name."
        for column in self.new_types:
            verb = "is widened" if column in self.widened else "changes"
            was = old.column(column.name).native
            yield f"The column {column.name!r} of {table} {verb} from {was} to {column.native}."
        for name in self.loosened:
            yield f"The column {name!r} of {table} loses its NOT NULL."
        if self.key is not None or self.former_key:
            before = old.primary_key if self.key is not None else self.former_key
            after = self.schema.primary_key if self.key is None else self.key
            yield f"The key of {table} changes from {listed(before)} to {listed(after)}."


def listed(key: Sequence[str]) -> str:
    return f"({', '.join(key)})" if key else "none"
