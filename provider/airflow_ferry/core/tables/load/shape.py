"""What a source looked like to a load, by which the next one sees a migration."""

from __future__ import annotations

from dataclasses import dataclass

from airflow_ferry.core.tables.load.pipeline import Pipeline
from airflow_ferry.core.tables.options import as_list
from airflow_ferry.core.tables.schema import Column
from airflow_ferry.core.tables.state import Entry


@dataclass(frozen=True)
class Shape:
    """Its names are those that the load gives the columns."""

    types: dict[str, str]
    """In the source's order. A type that was guessed is empty, since a guess may differ any day."""
    key: tuple[str, ...]
    is_key_asked: bool
    nullable: tuple[str, ...] = ()

    @classmethod
    def of(cls, pipeline: Pipeline) -> Shape:
        options, selected = pipeline.options, pipeline.selected

        def type_of(column: Column) -> str:
            own = "" if column.guessed else column.native or str(column.type)
            return (options.column_types or {}).get(column.name, own)

        types = {pipeline.renamed(column.name): type_of(column) for column in selected.columns}
        key = as_list(options.primary_key) or selected.primary_key
        nullable = tuple(pipeline.renamed(c.name) for c in selected.columns if c.nullable)
        return cls(types, tuple(map(pipeline.renamed, key)), bool(options.primary_key), nullable)

    @classmethod
    def in_entry(cls, entry: Entry) -> Shape | None:
        """Version 1 has none."""
        if not (stored := entry.get("shape")):
            return None
        key, nullable = tuple(stored["key"]), tuple(stored.get("nullable", ()))
        return cls(dict(stored["types"]), key, stored["asked"], nullable)

    def as_entry(self) -> Entry:
        types = [list(pair) for pair in self.types.items()]
        key = {"key": list(self.key), "asked": self.is_key_asked}
        return {"shape": {"types": types, **key, "nullable": list(self.nullable)}}

    def retyped_since(self, old: Shape) -> list[str]:
        return [
            name
            for name, now in self.types.items()
            if now and old.types.get(name, "") not in ("", now)
        ]

    def required_since(self, old: Shape) -> list[str]:
        """A column's nulls are filled in before it becomes NOT NULL."""
        return [name for name in old.nullable if name in self.types and name not in self.nullable]

    def moved_since(self, old: Shape) -> list[str]:
        """A column that was dropped and added again, or that swapped its name, has moved."""
        now, then = ([n for n in a.types if n in b.types] for a, b in ((self, old), (old, self)))
        return [name for name, other in zip(now, then, strict=True) if name != other]

    def old_name(self, name: str, old: Shape, *, of_any_type: bool = False) -> str | None:
        """What a new column was called, if one that has gone had its type and its place."""

        def place(shape: Shape, column: str) -> tuple[str, set[str]]:
            before = list(shape.types)[: list(shape.types).index(column)]
            type_ = "" if of_any_type else shape.types[column]
            return type_, set(before) & set(self.types) & set(old.types)

        if name in old.types or name not in self.types:
            return None
        gone, new = (
            [n for n in a.types if n not in b.types and place(a, n) == place(self, name)]
            for a, b in ((old, self), (self, old))
        )
        return gone[new.index(name)] if len(gone) == len(new) else None
