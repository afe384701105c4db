"""What PostgreSQL needs for a copy in ranges."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from airflow_ferry.core.sql.divisible import RangeDialect
from airflow_ferry.core.sql.shared_stages import SqlSharedStages
from airflow_ferry.core.sql.source import SqlSource
from airflow_ferry.core.sql.stage import Stage
from airflow_ferry.core.tables.schema import Column

_VIEW = "pg_temp._ferry_ranges"


class PostgresRangeDialect(RangeDialect):
    random = "random()"

    def fingerprint(self, source: SqlSource, columns: Sequence[Column]) -> str:
        return str(source.db.dialect.row_hash(columns))

    def is_among(self, sql: str, numbers: Iterable[int]) -> str:
        return f"{sql} IN (SELECT unnest('{{{','.join(map(str, numbers))}}}'::bigint[]))"


class PostgresSharedStages(SqlSharedStages):
    def gather(self, stage: Stage, selects: Sequence[str]) -> str:
        """A view, which copies no rows. It names the stage, so that the commit drops them both."""
        nothing = f"SELECT {self.dialect.name_list(stage.columns)} FROM {stage.sql} WHERE false"
        self.db.execute(f"CREATE VIEW {_VIEW} AS {' UNION ALL '.join([*selects, nothing])}")
        return _VIEW
