"""MySQL's types in a destination, and the values that it would change."""

from __future__ import annotations

import re
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types as is_

from airflow_ferry.core.connectors.mysql.columns import column_for, holding_both, kind_of
from airflow_ferry.core.connectors.mysql.database import MySqlDatabase
from airflow_ferry.core.tables.schema import Column
from airflow_ferry.core.tables.types import TypeSystem
from airflow_ferry.core.values.misfit import refuse
from airflow_ferry.core.values.text import refuse_each


class MySqlTypes(TypeSystem):
    family = "mysql"

    def __init__(self, db: MySqlDatabase) -> None:
        self._db = db

    def column_for(self, column: Column, *, is_key: bool) -> Column:
        return column_for(column, is_key, self._binary_collation)

    def wider(self, column: Column, there: Column, *, is_key: bool) -> Column | None:
        if column.type == there.type and kind_of(there.native) == "timestamp":
            # As a DATETIME, the old rows would show other times to readers outside UTC.
            return replace(there, native="timestamp(6)", fraction=None)
        return super().wider(column, there, is_key=is_key)

    def holding_both(self, column: Column, there: Column) -> Column | None:
        return holding_both(column, there)

    def can_retype(self, column: Column) -> bool:
        """ALTER commits, so the column is text until the rows have. Not all values survive that."""
        is_float = column.type == pa.float32()
        return not (is_float or is_.is_binary(column.type) or kind_of(column.native) == "bit")

    def adopt(self, column: Column) -> Column:
        """MySQL and MariaDB each have collations that the other lacks."""
        kind, _, collation = str(column.native).rpartition(" COLLATE ")
        lookup = f"SHOW COLLATION WHERE Collation = {self._db.dialect.literal(collation)}"
        if kind and not self._db.execute(lookup):
            return replace(column, native=f"{kind} COLLATE {self._binary_collation}")
        return column

    def check(self, values: pa.Array, column: Column) -> None:
        """What MySQL changes without a warning. Any warning fails the load anyway."""
        native, kind = str(column.native), kind_of(column.native)
        reason = f"would not stay as it is in a {native.partition(' COLLATE')[0]} column"
        if is_.is_floating(values.type):
            refuse(values, pc.invert(pc.is_finite(values)), "is not a number that MySQL holds")
            if places := re.match(r"\w+\(\d+,(\d+)\)", native):
                refuse(values, pc.not_equal(pc.round(values, int(places[1])), values), reason)
        elif kind == "mediumint":
            low = 0 if "unsigned" in native else -(1 << 23)
            refuse(
                values,
                pc.or_(pc.less(values, low), pc.greater_equal(values, low + (1 << 24))),
                reason,
            )
        elif kind == "year":
            refuse_each(values, lambda year: 0 != year < 1901, reason)
        elif kind == "char":
            refuse(values, pc.ends_with(values, " "), reason)
        elif kind == "binary":
            refuse(values, pc.not_equal(pc.binary_length(values), column.length), reason)
        elif kind.endswith("text") and column.length:
            refuse(values, pc.greater(pc.binary_length(values), column.length), reason)
        elif kind in ("enum", "set"):
            members = [m.replace("''", "'") for m in re.findall(r"'((?:[^']|'')*)'", native)]

            def is_respelt(value: str) -> bool:
                chosen = value.split(",") if kind == "set" and value else [value] * (kind == "enum")
                return [member for member in members if member in chosen] != chosen

            refuse_each(values, is_respelt, reason)

    def fold(self, name: str) -> str:
        return name.lower()

    @property
    def _binary_collation(self) -> str:
        return "utf8mb4_nopad_bin" if self._db.is_mariadb else "utf8mb4_0900_bin"
