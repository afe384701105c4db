"""MySQL's types, and the Arrow types that they travel in."""

from __future__ import annotations

import re
from dataclasses import replace

import pyarrow as pa
from pyarrow import types as is_

from airflow_ferry.core.tables.schema import Column
from airflow_ferry.core.values.types import TEXT, TIME, TIMESTAMP, TIMESTAMPTZ, decimal

_INTEGER_BITS = {"tinyint": 8, "smallint": 16, "mediumint": 32, "int": 32, "bigint": 64}
_INTEGER_NAMES = {bits: name for name, bits in _INTEGER_BITS.items()}
_TYPES = {
    "float": pa.float32(),
    "double": pa.float64(),
    "year": pa.int16(),
    "date": pa.date32(),
    "time": TIME,
    "datetime": TIMESTAMP,
    "timestamp": TIMESTAMPTZ,
}
_BYTES = r"(var)?binary|\w*blob|geom\w+|(multi)?(point|linestring|polygon)|vector"
_CAPACITIES = {"tiny": 255, "": 65_535, "medium": 16_777_215}
_KEY_LENGTH = 255  # Three such columns fit InnoDB's longest index.
_LONGEST_VARCHAR = 768


def kind_of(native: str | None) -> str:
    return re.split(r"[ (]", native or "")[0]


def has_labels(column: Column) -> bool:
    return kind_of(column.native) in ("enum", "set")


def holding_both(column: Column, there: Column) -> Column | None:
    """See `TypeSystem.holding_both`."""
    new, old = kind_of(column.native), kind_of(there.native)
    if has_labels(column) and new == old:
        labels = _labels(column)
        collation = str(column.native).rpartition(")")[2]
        fold = str.casefold if collation.endswith("_ci") else str
        taken = set(map(fold, labels))
        labels += [label for label in _labels(there) if fold(label) not in taken]
        if labels == _labels(there):
            return there
        return column_of(there.name, f"{new}({','.join(labels)}){collation}")
    if old in ("mediumint", "year", "bit") and new != old and column.type == there.type:
        return column  # These hold less than the types that they travel in.
    is_unicode = [" COLLATE utf8mb4" in str(c.native) for c in (column, there)]
    if is_unicode == [True, False] and " COLLATE " in str(there.native) and not has_labels(there):
        longer = max(there, column, key=lambda c: c.length or 1 << 32)
        kind, collation = str(longer.native).split()[0], str(column.native).split()[-1]
        return None if has_labels(column) else column_of(there.name, f"{kind} COLLATE {collation}")
    return None


def _labels(column: Column) -> list[str]:
    return re.findall(r"'(?:[^']|'')*'", str(column.native))


def column_of(name: str, native: str) -> Column:
    """`native` is the column's type, with its character set and collation if it has them."""
    kind = kind_of(native)
    sizes = re.match(r"\w+\((\d+)(?:,(\d+))?\)", native)
    size, scale = (int(n or 0) for n in sizes.groups()) if sizes else (0, 0)
    column = Column(name, pa.binary() if re.fullmatch(_BYTES, kind) else TEXT, native=native)
    if kind in _INTEGER_BITS:
        sign = "u" if "unsigned" in native else ""
        return replace(column, type=pa.type_for_alias(f"{sign}int{_INTEGER_BITS[kind]}"))
    if kind == "bit":
        return replace(column, type=pa.uint64() if size == 64 else pa.int64())
    if kind == "decimal":
        return replace(column, type=decimal(size, scale))
    if kind in _TYPES:
        has_fraction = kind in ("time", "datetime", "timestamp") and size < 6
        return replace(column, type=_TYPES[kind], fraction=size if has_fraction else None)
    if kind in ("char", "varchar", "binary", "varbinary"):
        return replace(column, length=size)
    if kind.endswith(("text", "blob")):
        return replace(column, length=_CAPACITIES.get(kind[:-4]))
    return replace(column, meaning=kind if kind in ("json", "uuid") else "")


def column_for(column: Column, is_key: bool, collation: str) -> Column:
    """Text gets a binary collation, so that `a`, `A` and `a ` stay three values."""
    type_ = column.type
    length = column.length or (36 if column.meaning == "uuid" else _KEY_LENGTH if is_key else None)
    is_short = length and (length <= 255 or (is_key and length <= _LONGEST_VARCHAR))
    if is_.is_boolean(type_):
        native = "tinyint(1)"
    elif is_.is_integer(type_):
        native = _INTEGER_NAMES[type_.bit_width] + " unsigned" * is_.is_unsigned_integer(type_)
    elif is_.is_floating(type_):
        native = "float" if type_ == pa.float32() else "double"
    elif is_.is_decimal(type_) and type_.precision <= 65 and type_.scale <= 30:
        native = f"decimal({type_.precision},{type_.scale})"
    elif is_.is_timestamp(type_):
        # TIMESTAMP ends in 2038, so zoned times are kept in UTC in a DATETIME.
        zoned = TIMESTAMPTZ if type_.tz else TIMESTAMP
        return Column(column.name, zoned, column.nullable, "datetime(6)")
    elif is_.is_date(type_) or is_.is_time(type_):
        native = "date" if is_.is_date(type_) else "time(6)"
    elif is_.is_binary(type_):
        native = f"varbinary({length})" if is_short else "longblob"
    else:
        native = f"{f'varchar({length})' if is_short else 'longtext'} COLLATE {collation}"
    return replace(column_of(column.name, native), nullable=column.nullable)
