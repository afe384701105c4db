"""What the three steps share. Each is an ordinary SQL load, with a part of it changed."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable
from decimal import Decimal

from airflow_ferry.core.connectors import Connector, connector_for
from airflow_ferry.core.errors import ConfigError
from airflow_ferry.core.interval import Bound, Interval
from airflow_ferry.core.tables.copy import DestinationEnd
from airflow_ferry.core.tables.destination import TableDestination
from airflow_ferry.core.tables.intake import Intake
from airflow_ferry.core.tables.names import TableName
from airflow_ferry.core.tables.ranges.cuts import RANDOM
from airflow_ferry.core.tables.ranges.staging import Staging
from airflow_ferry.core.tables.source import TableSource
from airflow_ferry.core.tables.sql.database import Database, digest
from airflow_ferry.core.tables.sql.load import Load, SqlDestination
from airflow_ferry.core.tables.sql.plan import Plan
from airflow_ferry.core.tables.sql.source import SqlSource


class Step(Connector):
    """Stands in for the destination's own connector."""

    def __init__(self, destination: DestinationEnd) -> None:
        db = connector_for(destination) if isinstance(destination, str) else destination
        if not (isinstance(db, Database) and db.shares_stages):
            raise ConfigError(
                "A copy in ranges needs a destination that several tasks can write to at once:"
                " PostgreSQL, MySQL or MariaDB. For this one, use DataMoverOperator."
            )
        self.db = db

    @abstractmethod
    def load(self, table: TableName, intake: Intake) -> None: ...

    def source(self, table: str | None, sql: str | None) -> TableSource:
        raise ConfigError("A step of a copy in ranges is a destination.")

    def destination(self, table: str | None, source: TableSource | None) -> TableDestination:
        if not (isinstance(source, SqlSource) and source.db.system in RANDOM):
            raise ConfigError(
                "A copy in ranges reads PostgreSQL, MySQL or MariaDB."
                " For this source, use DataMoverOperator."
            )
        self.db.stop, self.db.lock_timeout = self.stop, self.lock_timeout
        ordinary = self.db.destination(table, source)
        assert isinstance(ordinary, SqlDestination)
        return _StepDestination(self.db, ordinary.table, self.load)


class _StepDestination(SqlDestination):
    def __init__(
        self, db: Database, table: TableName, load: Callable[[TableName, Intake], None]
    ) -> None:
        super().__init__(db, table)
        self._load = load

    def load(self, intake: Intake) -> None:
        with self.db.reporting(f"load {self.name!r}"):
            self._load(self.table, intake)


class RangedLoad(Load):
    def __init__(self, db: Database, table: TableName, intake: Intake, staging_id: str) -> None:
        super().__init__(db, table, intake)
        assert isinstance(intake.source, SqlSource)
        self.source = intake.source
        self._identity = self.source.identity  # Before a range narrows the source.
        self.staging = Staging(db, self.table, staging_id)
        self.receipt = None  # Only publishing changes the table.

    def shape(self, plan: Plan) -> str:
        """Staged rows can be published only by a load of the same shape."""
        steps = zip(self.intake.selected.columns, plan.incoming.columns, plan.columns, strict=True)
        columns = [(c.name, c.native, c.type, c.asked) for step in steps for c in step]
        bounds = self.intake.bounds or Interval(None, None)
        window = self.options.incremental_key, to_stored(bounds.start), to_stored(bounds.end)
        return digest(self._identity, window, columns)


def to_stored(bound: Bound | None) -> str | None:
    if isinstance(bound, Decimal):
        return format(bound, "f")
    return None if bound is None else bound.isoformat()


def from_stored(text: str | None) -> Bound | None:
    interval = Interval.of(text, None)
    return interval.start if interval else None
