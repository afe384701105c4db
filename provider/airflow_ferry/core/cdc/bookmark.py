"""What the destination remembers of each captured table, in `_ferry_state` beside its rows."""

from __future__ import annotations

from dataclasses import asdict, dataclass

from airflow_ferry.core.cdc.pgoutput import Begin
from airflow_ferry.core.sql.database import Database
from airflow_ferry.core.sql.state import State
from airflow_ferry.core.tables.names import TableName

_KIND = "cdc"


@dataclass(frozen=True, kw_only=True)
class Shape:
    """All that can change a table's rows without showing in the log."""

    table: int
    columns: dict[str, str]
    """The type asked of each column of the copy."""
    layout: str
    """A digest of the source's columns and key."""
    partitions: str
    membership: str
    file: int
    definitions: str
    types: str

    def change_since(self, old: Shape) -> str | None:
        # Either alone is harmless: TRUNCATE makes a new file, and SET DEFAULT a new definition.
        is_converted = self.file != old.file and self.definitions != old.definitions
        changes = {
            "it is another table than before": self.table != old.table,
            "its columns have changed": self.columns != old.columns,
            "its columns or its key have changed": self.layout != old.layout,
            "ALTER TABLE has rewritten it": is_converted,
            "its partitions have changed": self.partitions != old.partitions,
            "its publication has changed": self.membership != old.membership,
            "a column's enum or composite type has changed": self.types != old.types,
        }
        return next((reason for reason, holds in changes.items() if holds), None)


@dataclass(frozen=True, kw_only=True)
class Bookmark:
    source: str
    slot: str | None
    """None once the table was taken out of its capture."""
    publication: str
    publication_oid: int | None
    position: str
    """The table has every transaction that committed before this place in the log, and no other."""
    members: list[str]
    """The destination's tables that share the slot."""
    shape: Shape
    generation: str
    has_rows: bool
    soft_delete: bool
    origins: dict[str, str | None]
    """The source's name for each column that the capture has filled, or None if that is gone."""
    last_commit: Begin | None
    """The last transaction that was read from the slot."""

    @classmethod
    def read(cls, db: Database, table: TableName) -> Bookmark | None:
        if not (entry := State(db, table).get(_KIND, "")):
            return None
        entry["shape"] = Shape(**entry["shape"])
        # The first format has neither of these.
        entry.setdefault("origins", {name: name for name in entry["shape"].columns})
        last = entry.pop("last_commit", None)
        return cls(**entry, last_commit=last and Begin(*last))

    def write(self, db: Database, table: TableName) -> None:
        State(db, table).put(_KIND, "", asdict(self))
