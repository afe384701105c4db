"""Finds the Parquet columns whose stored values stand for something else, as 648 for a month."""

from __future__ import annotations

import pyarrow.parquet as pq

from airflow_ferry.core.values.extensions import foreign_extension

UNWRITABLE = ("INTERVAL", "VARIANT")
"""Arrow reads and writes their stored values without the type."""


def coded_columns(file: pq.ParquetFile) -> dict[str, str]:
    """The name of the type that each such column has, at whatever depth."""
    found = {field.name: kind for field in file.schema_arrow if (kind := foreign_extension(field))}
    has_variants = "(Variant" in str(file.schema)  # Arrow tells of a group's type nowhere else.
    for leaf, path in zip(file.schema, file.reader.column_paths, strict=True):
        if leaf.converted_type == "INTERVAL":
            found[path[0]] = "INTERVAL"
        elif has_variants and path[1:][-1:] == ["metadata"] and leaf.converted_type == "NONE":
            found[path[0]] = "VARIANT"
    return found
