"""`_ferry_state`: what loads remember, kept beside their tables and committed with their rows."""

from __future__ import annotations

import json
from typing import Any

import pyarrow as pa

from airflow_ferry.core.errors import FerryError
from airflow_ferry.core.tables.names import TableName
from airflow_ferry.core.tables.schema import Column, Schema
from airflow_ferry.core.tables.sql.database import Database, digest
from airflow_ferry.core.values.types import TEXT

TABLE = "_ferry_state"
FORMAT_VERSION = 1
RECEIPT = "append"
"""The kind of entry that records a committed append. It outlives the rows, unlike the others."""

_COLUMNS = (
    Column("id", TEXT, nullable=False, length=64),
    Column("table_name", TEXT, nullable=False),
    Column("kind", TEXT, nullable=False, length=32),
    Column("format_version", pa.int32(), nullable=False),
    Column("entry", TEXT, nullable=False),
)


class State:
    """The entries of one table. Each is a JSON object, known by its kind and a name."""

    def __init__(self, db: Database, table: TableName) -> None:
        self._db = db
        self._owner = table.name
        self._table = table.sibling(TABLE)
        self._sql = db.qualified(self._table)

    def prepare(self) -> None:
        """Create the table if it is missing. This commits, so it comes before the load's own."""
        db = self._db
        if self._exists():
            return
        with db.transaction(self._table):
            if not self._exists():
                columns = tuple(db.column_for(c, is_key=c.name == "id") for c in _COLUMNS)
                with db.creating(self._table, Schema(columns, ("id",))):
                    pass

    def get(self, kind: str, name: str) -> dict[str, Any] | None:
        if not self._exists():
            return None
        rows = self._select("format_version", "entry", where=self._is("id", self._id(kind, name)))
        for version, entry in rows:
            if version > FORMAT_VERSION:
                raise FerryError(f"{self._table} was written by a newer Ferry. Upgrade this one.")
            return dict(json.loads(entry))
        return None

    def put(self, kind: str, name: str, entry: dict[str, Any]) -> None:
        db, id_ = self._db, self._id(kind, name)
        if self._select("id", where=self._is("id", id_)):
            self._delete(id_)
        values = (id_, self._owner, kind, FORMAT_VERSION, json.dumps(entry))
        db.insert(self._table, _COLUMNS, f"VALUES ({', '.join(map(db.literal, values))})")

    def start_over(self) -> None:
        """Forget how far loads had come, because the table's rows are new."""
        if self._exists():
            mine = f"{self._db.quote('id')} LIKE '{digest(self._owner)}%'"
            for (id_,) in self._select("id", where=f"{mine} AND NOT {self._is('kind', RECEIPT)}"):
                self._delete(id_)

    def _exists(self) -> bool:
        return self._db.describe(self._table) is not None

    def _id(self, kind: str, name: str) -> str:
        return digest(self._owner) + digest(kind, name)

    def _is(self, column: str, value: str) -> str:
        return f"{self._db.quote(column)} = {self._db.literal(value)}"

    def _select(self, *columns: str, where: str) -> list[tuple[Any, ...]]:
        names = ", ".join(map(self._db.quote, columns))
        return self._db.execute(f"SELECT {names} FROM {self._sql} WHERE {where}")

    def _delete(self, id_: str) -> None:
        # One existing row by its key, or MySQL would lock the rows of other tables' loads too.
        self._db.execute(f"DELETE FROM {self._sql} WHERE {self._is('id', id_)}")
