"""The systems that can be read in ranges, and the SQL that each needs for it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from pyarrow import types as is_

from airflow_ferry.core.sql.source import SqlSource
from airflow_ferry.core.tables.schema import Column
from airflow_ferry.core.values.types import is_moment, is_number


@dataclass(frozen=True)
class Dialect:
    random: str
    """Draws a number below 1."""
    fingerprint: Callable[[SqlSource, Sequence[Column]], str]
    """A bigint that changes when any of these columns does."""
    list_of: str
    """A list of bigints in which a value is looked up without a scan, given them with commas."""

    def is_among(self, sql: str, numbers: Iterable[int]) -> str:
        return f"{sql} IN {self.list_of.format(','.join(map(str, numbers)))}"


def _postgres_fingerprint(source: SqlSource, columns: Sequence[Column]) -> str:
    return f'hashtextextended(ROW({source.db.dialect.name_list(columns)})::text COLLATE "C", 0)'


def _mysql_fingerprint(source: SqlSource, columns: Sequence[Column]) -> str:
    def spelt(column: Column) -> str:
        if is_number(column.type) or is_moment(column.type) or is_.is_time(column.type):
            return f"CAST({source.expression(column, False)} AS CHAR)"
        # Each by itself, since CONCAT gives null past max_allowed_packet.
        return f"SHA2({source.db.dialect.quote(column.name)}, 224)"

    row = ", ".join(f"IFNULL({spelt(column)}, '-')" for column in columns)
    return f"CAST(CONV(LEFT(SHA2(CONCAT_WS(',', {row}), 224), 15), 16, 10) AS SIGNED)"


DIALECTS = {
    "postgres": Dialect("random()", _postgres_fingerprint, "(SELECT unnest('{{{}}}'::bigint[]))"),
    "mysql": Dialect("RAND()", _mysql_fingerprint, "({})"),
}
