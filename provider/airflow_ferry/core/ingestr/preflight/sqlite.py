"""SQLite stores any value in any column, and ingestr forces each into the declared type."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import pyarrow as pa
from pyarrow import types as is_

from airflow_ferry.core.ingestr.preflight.casts import Cast
from airflow_ferry.core.ingestr.preflight.scan import NAME_THE_DECIMAL, Hazard, Scan
from airflow_ferry.core.tables.schema import Column

_MISFITS = "change values that do not fit the declared type"


class SqliteScan(Scan):
    def run(self) -> None:
        self.check(hazard for column in self.columns for hazard in _hazards(self, column))
        # What a column declares says nothing of its values.
        self.check_casts(replace(column, type=pa.null()) for column in self.columns)


def _hazards(scan: Scan, column: Column) -> Iterator[Hazard]:
    name, declared = scan.db.dialect.quote(column.name), (column.native or "").lower()
    kind = declared.partition("(")[0].strip()
    misfit = f"typeof({name}) IN ('text', 'blob')"
    if kind in ("decimal", "numeric") or "int" in declared:
        places = column.type.scale if is_.is_decimal(column.type) else 0
        # Adding 0.1 and 0.2 leaves a trace beyond the 15 digits that SQLite itself shows.
        is_finer = f"{name} || '' <> round({name}, {places}) || ''"
        misfit += f" OR typeof({name}) = 'real' AND {is_finer}"
        yield Hazard(column, _MISFITS, misfit, NAME_THE_DECIMAL)
    elif kind in ("json", "jsonb"):
        yield from scan.json_hazard(column)
    elif (cast := Cast.of(kind)) and (is_.is_temporal(cast.type) or is_.is_boolean(cast.type)):
        if not all(map(cast.holds, scan.texts(column))):
            yield Hazard(column, _MISFITS, None)
    elif declared and is_.is_floating(column.type):
        yield Hazard(column, _MISFITS, misfit, NAME_THE_DECIMAL)
