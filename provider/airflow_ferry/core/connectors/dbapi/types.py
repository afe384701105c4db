"""The types that most systems have, under the names that sqlglot gives them."""

from __future__ import annotations

from dataclasses import replace

import pyarrow as pa
from pyarrow import types as is_
from sqlglot import exp

from airflow_ferry.core.tables.schema import Column
from airflow_ferry.core.tables.types import TypeSystem
from airflow_ferry.core.values.types import TEXT, plain_type, type_name

_DECIMAL_LIMITS = {"postgres": (76, 76), "mysql": (65, 30), "sqlite": (15, 15)}


class DbApiTypes(TypeSystem):
    """It has no family: DB-API does not tell a column's type, so no source's is taken as it is."""

    def __init__(self, system: str) -> None:
        self._system = system

    def column_for(self, column: Column, *, is_key: bool) -> Column:
        type_ = plain_type(column.type)
        if column.unbounded and self._system == "postgres":
            return replace(column.as_text(), native="numeric")
        if is_.is_integer(type_):
            name = "decimal(20,0)" if type_ == pa.uint64() else "bigint"
        elif is_.is_nested(type_) or is_.is_null(type_) or self._is_too_long(type_):
            type_, name = TEXT, "text"
        elif is_.is_timestamp(type_) or is_.is_time(type_):
            name = f"{type_name(type_)}(6)"
        elif type_ == TEXT and (column.length or is_key):
            name = f"varchar({column.length or 255})"
        else:
            name = "varbinary" if is_.is_binary(type_) else type_name(type_)
        native = exp.DataType.build(name, "postgres").sql(self._system)
        if native == "VARBINARY" and self._system == "mysql":  # It would need a length.
            native = "LONGBLOB"
        return replace(column, type=type_, native=native, fraction=None, unbounded=False)

    def wider(self, column: Column, there: Column, *, is_key: bool) -> None:
        """No statement changes a type everywhere, nor can every system roll one back."""

    def can_retype(self, column: Column) -> bool:
        return False

    def fold(self, name: str) -> str:
        return name.lower()

    def _is_too_long(self, type_: pa.DataType) -> bool:
        precision, scale = _DECIMAL_LIMITS.get(self._system, (38, 38))
        return bool(is_.is_decimal(type_) and (type_.precision > precision or type_.scale > scale))
