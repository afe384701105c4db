"""`_ferry_state`: what loads remember, kept beside their tables and committed with their rows."""

from __future__ import annotations

import json
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

import pyarrow as pa

from airflow_ferry.core.attempt import RECEIPT_LIFETIME
from airflow_ferry.core.errors import FerryError
from airflow_ferry.core.tables.names import TableName
from airflow_ferry.core.tables.schema import Column, Schema
from airflow_ferry.core.tables.sql.connections import is_denied
from airflow_ferry.core.tables.sql.database import Database, digest
from airflow_ferry.core.values.types import TEXT

TABLE = "_ferry_state"
FORMAT_VERSION = 2
"""Version 2 added to a watermark how far it had settled, and the kinds `columns` and `extent`."""
RECEIPT = "append"
"""The kind of entry that records a committed append. It outlives the rows, unlike the others."""
FILLED = "columns"
"""The kind that lists the columns that a source fills."""

_KEPT_FOR = RECEIPT_LIFETIME + timedelta(days=1)  # The workers' clocks may differ.
_DELETED_AT_ONCE = 500

_COLUMNS = (
    Column("id", TEXT, nullable=False, length=64),
    Column("table_name", TEXT, nullable=False),
    Column("kind", TEXT, nullable=False, length=32),
    Column("format_version", pa.int32(), nullable=False),
    Column("entry", TEXT, nullable=False),
)
_NAMES = [column.name for column in _COLUMNS]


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
            self._delete([id_])
        values = (id_, self._owner, kind, FORMAT_VERSION, json.dumps(entry))
        db.insert(self._table, _COLUMNS, f"VALUES ({', '.join(map(db.literal, values))})")

    def put_dated(self, kind: str, name: str, entry: dict[str, Any]) -> None:
        """For a kind that can have a new name in every run. Its old entries go."""
        now = datetime.now(UTC)
        self.put(kind, name, {**entry, "at": now.isoformat()})
        found = self._select("id", "entry", where=f"{self._is_mine} AND {self._is('kind', kind)}")
        times = {id_: datetime.fromisoformat(json.loads(text)["at"]) for id_, text in found}
        self._delete([id_ for id_, at in times.items() if now - at > _KEPT_FOR])

    def is_writable(self) -> bool:
        """Whether this role can have and use the table. Asked before the load's transaction."""
        db = self._db
        try:
            self.prepare()
            db.insert(self._table, _COLUMNS, self._selection(*_NAMES, where="1 = 0"))
            db.execute(f"DELETE FROM {self._sql} WHERE 1 = 0")
        except db.errors as error:
            if not is_denied(db.say(error)):
                raise
            return False
        finally:
            db.close()
        return True

    def start_over(self) -> None:
        """Forget how far loads had come, because the table's rows are new."""
        if self._exists():
            found = self._select("id", where=f"{self._is_mine} AND NOT {self._is('kind', RECEIPT)}")
            self._delete([id_ for (id_,) in found])

    @property
    def _is_mine(self) -> str:
        return f"{self._db.quote('id')} LIKE '{digest(self._owner)}%'"

    def _exists(self) -> bool:
        return self._db.describe(self._table) is not None

    def _id(self, kind: str, name: str) -> str:
        return digest(self._owner) + digest(kind, name)

    def _is(self, column: str, value: str) -> str:
        return f"{self._db.quote(column)} = {self._db.literal(value)}"

    def _select(self, *columns: str, where: str) -> list[tuple[Any, ...]]:
        return self._db.execute(self._selection(*columns, where=where))

    def _selection(self, *columns: str, where: str) -> str:
        return f"SELECT {', '.join(map(self._db.quote, columns))} FROM {self._sql} WHERE {where}"

    def _delete(self, ids: Sequence[str]) -> None:
        # Existing rows by their keys, or MySQL would lock the rows of other tables' loads too.
        db = self._db
        for start in range(0, len(ids), _DELETED_AT_ONCE):
            some = ", ".join(map(db.literal, ids[start : start + _DELETED_AT_ONCE]))
            db.execute(f"DELETE FROM {self._sql} WHERE {db.quote('id')} IN ({some})")
