"""DuckDB's types and values as TD names and sends them."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, cast

from airflow_ferry.testing.treasure_data.protocol import ApiError

if TYPE_CHECKING:
    from duckdb.sqltypes import DuckDBPyType

_STORED = {"long": "BIGINT", "int": "INTEGER", "double": "DOUBLE", "float": "FLOAT"}
_INTEGERS = r"u?(tiny|small|big|huge)int|uinteger"


def duckdb_type(td_type: str) -> str:
    """Return the type for a column of a table's schema."""
    if element := re.fullmatch("array<(.+)>", td_type):
        return f"{duckdb_type(element[1])}[]"
    if td_type != "string" and td_type not in _STORED:
        raise ApiError(422, f"Unknown column type {td_type!r}")
    return _STORED.get(td_type, "VARCHAR")


def schema_type(kind: DuckDBPyType) -> str:
    """Return the type that a table's schema gives a column."""
    if kind.id == "list":
        return f"array<{schema_type(_children(kind)[0])}>"
    if re.fullmatch(_INTEGERS, kind.id):
        return "long"
    return {"integer": "int", "double": "double", "float": "float"}.get(kind.id, "string")


def result_type(kind: DuckDBPyType, engine: str) -> str:
    """Return the type that a result's schema gives a column."""
    is_hive = engine == "hive"
    if kind.id in ("list", "map", "struct"):
        parts = [result_type(child, engine) for child in _children(kind)]
        if kind.id == "struct":
            joint = ":" if is_hive else " "
            parts = [f"{n}{joint}{p}" for (n, _), p in zip(kind.children, parts, strict=True)]
        name = {"list": "array", "map": "map", "struct": "struct" if is_hive else "row"}[kind.id]
        return f"{name}<{','.join(parts)}>" if is_hive else f"{name}({','.join(parts)})"
    if re.fullmatch(_INTEGERS, kind.id):
        return "bigint"
    if kind.id in ("boolean", "double", "decimal", "date", "timestamp with time zone"):
        return str(kind).lower()
    if kind.id.startswith("timestamp"):
        return "timestamp"
    names = {"integer": ("integer", "int"), "float": ("real", "float")}
    names |= {"blob": ("varbinary", "binary")}
    return names.get(kind.id, ("varchar", "string"))[is_hive]


def encoder(kind: DuckDBPyType, decimals_as_text: bool) -> Callable[[Any], Any] | None:
    """Return what turns a value that is not null into msgpack's terms, if it needs turning."""
    if kind.id in ("list", "map", "struct"):
        parts = [_or_null(encoder(child, decimals_as_text)) for child in _children(kind)]
        if kind.id == "list":
            return lambda items: [parts[0](item) for item in items]
        if kind.id == "map":
            return lambda pairs: {parts[0](key): parts[1](value) for key, value in pairs.items()}
        return lambda row: [
            part(value)
            for part, value in zip(
                parts, row.values() if isinstance(row, dict) else row, strict=True
            )
        ]
    if kind.id == "decimal":
        return "{:f}".format if decimals_as_text else float
    if kind.id.startswith("timestamp"):
        zone = " UTC" if kind.id.endswith("zone") else ""
        return lambda moment: moment.replace(tzinfo=None).isoformat(" ", "milliseconds") + zone
    is_native = re.fullmatch(f"{_INTEGERS}|integer|boolean|double|float|varchar|blob", kind.id)
    return None if is_native else str


def _or_null(encode: Callable[[Any], Any] | None) -> Callable[[Any], Any]:
    return lambda value: value if value is None or encode is None else encode(value)


def _children(kind: DuckDBPyType) -> list[DuckDBPyType]:
    return [cast("DuckDBPyType", child) for _, child in kind.children]
