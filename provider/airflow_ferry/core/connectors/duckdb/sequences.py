"""The sequences that columns take their defaults from."""

from __future__ import annotations

import logging
import re

from airflow_ferry.core.connectors.duckdb.database import major_version
from airflow_ferry.core.sql.database import Database
from airflow_ferry.core.tables.names import TableName

log = logging.getLogger(__name__)

_MOST_STEPS = 10**9
"""About a minute's worth. Before version 2, stepping is the only way to move a sequence."""


def advance(db: Database, table: TableName, column: str, default: str) -> None:
    """Put the sequence past the column's values, in whole steps and never back."""
    call = re.fullmatch(r"nextval\(('(?:[^']|'')+')\)", default)
    if call is None:
        return
    [(catalogue,)] = db.execute("SELECT current_database() || '.'")
    # DuckDB looks for a default's sequence in the table's schema first.
    name = TableName.parse(call[1][1:-1].replace("''", "'").removeprefix(catalogue))
    found = db.execute(f"""
        SELECT schema_name, increment_by, min_value, max_value, sql FROM duckdb_sequences()
        WHERE database_name = current_database() AND NOT cycle
            AND sequence_name = {db.dialect.literal(name.name)} COLLATE NOCASE
        ORDER BY lower(schema_name) <> lower({db.dialect.literal(name.schema or table.schema)}),
            schema_name <> 'main'""")
    if not found:
        return
    schema, step, lowest, highest, definition = found[0]
    sequence = db.dialect.literal(db.dialect.qualified(TableName(name.name, schema)))
    coming = int(re.findall(r" START (-?\d+)", definition)[-1])  # Only this tells the next value.
    value = f"TRY_CAST({db.dialect.quote(column)} AS BIGINT)"
    [(loaded,)] = db.execute(
        f"SELECT {'max' if step > 0 else 'min'}({value}) FROM {db.dialect.qualified(table)}"
        f" WHERE {value} BETWEEN {lowest} AND {highest}"
    )
    steps = 0 if loaded is None else (loaded - coming) // step + 1
    if steps <= 0:
        return
    has_setval = major_version() >= 2
    if abs(coming + steps * step) >= 2**63 - 1 or not (has_setval or steps <= _MOST_STEPS):
        log.warning(
            "Could not advance the sequence %s past %d, which is in %r of %s. Give that column"
            " a new sequence that starts there.",
            *(sequence, loaded, column, table),
        )
    elif has_setval:
        db.execute(f"SELECT setval({sequence}, {coming + (steps - 1) * step})")
    else:
        db.execute(f"SELECT max(nextval({sequence})) FROM range({steps})")
