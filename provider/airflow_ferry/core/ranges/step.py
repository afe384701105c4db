"""What the three steps share. Each is an ordinary SQL load, with a part of it changed."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Mapping

from airflow_ferry.core.errors import ConfigError, FerryError
from airflow_ferry.core.interval import Interval, to_stored
from airflow_ferry.core.ranges.dialects import DIALECTS
from airflow_ferry.core.ranges.fingerprints import FINGERPRINT
from airflow_ferry.core.ranges.slices import Slice, with_fingerprint
from airflow_ferry.core.ranges.staging import Receipt, Staging
from airflow_ferry.core.sql.database import Database, digest
from airflow_ferry.core.sql.source import SqlSource
from airflow_ferry.core.tables.connector import Connector
from airflow_ferry.core.tables.copy import DestinationEnd
from airflow_ferry.core.tables.load.columns import Plan
from airflow_ferry.core.tables.load.pipeline import Pipeline
from airflow_ferry.core.tables.load.table_load import Load, SqlDestination
from airflow_ferry.core.tables.names import TableName
from airflow_ferry.core.tables.registry import connector_for
from airflow_ferry.core.tables.schema import Schema
from airflow_ferry.core.tables.source import TableSource
from airflow_ferry.core.tables.store import TableDestination
from airflow_ferry.core.values.digits import Digits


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
    def load(self, table: TableName, pipeline: Pipeline) -> None: ...

    def source(self, table: str | None, sql: str | None) -> TableSource:
        raise ConfigError("A step of a copy in ranges is a destination.")

    def destination(self, table: str | None, source: TableSource | None) -> TableDestination:
        if not (isinstance(source, SqlSource) and source.db.system in DIALECTS):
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
        self, db: Database, table: TableName, load: Callable[[TableName, Pipeline], None]
    ) -> None:
        super().__init__(db, table)
        self._load = load

    def load(self, pipeline: Pipeline) -> None:
        with self.db.reporting(f"load {self.name!r}"):
            self._load(self.table, pipeline)


class RangedLoad(Load):
    def __init__(self, db: Database, table: TableName, pipeline: Pipeline, staging_id: str) -> None:
        super().__init__(db, table, pipeline)
        assert isinstance(pipeline.source, SqlSource)
        self.source = pipeline.source
        self.staging = Staging(db, self.table, staging_id)
        self.receipt = None  # Only publishing changes the table.
        if manifest := self.staging.manifest():
            # Measured by itself, each range would give its decimals another scale.
            pipeline.survey.known = {name: Digits(*each) for name, each in manifest.digits.items()}
            self.widen |= set(manifest.widen)

    def shape(self, plan: Plan) -> str:
        """Staged rows can be published only by a load of the same shape."""
        steps = zip(
            self.pipeline.selected.columns, plan.incoming.columns, plan.columns, strict=True
        )
        own = [step for step in steps if step[0] != FINGERPRINT]
        columns = [(c.name, c.native, c.type, c.asked) for step in own for c in step]
        bounds = self.pipeline.bounds or Interval(None, None)
        window = self.options.incremental_key, to_stored(bounds.start), to_stored(bounds.end)
        return digest(self.source.identity, window, columns)

    def flaw_in(self, receipts: Mapping[int, Receipt], plan: Plan) -> str | None:
        """Why the staged ranges cannot be used, if so. They must be locked."""
        db, manifest = self.db, self.staging.manifest()
        if manifest is None:
            return "were published before, or dropped as abandoned"
        if missing := [str(index) for index in manifest.indexes if index not in receipts]:
            raise FerryError(
                f"{self.table} is unchanged, because these ranges have not been copied:"
                f" {', '.join(missing)}. Clear their tasks, and then this one."
            )
        if {receipt.shape for receipt in receipts.values()} != {self.shape(plan)}:
            return "do not all have the present arguments and column types"
        for index, receipt in receipts.items():
            table = self.staging.table(index)
            count, schema = (
                f"SELECT COUNT(*) FROM {db.dialect.qualified(table)}",
                db.describe(table),
            )
            if schema is None or db.execute(count) != [(receipt.rows,)]:
                return "have lost rows, as they do when PostgreSQL crashes"
            if FINGERPRINT.name not in schema.names:
                return "were copied by an older Ferry, and cannot be checked against the source"
        return None


class StagingLoad(RangedLoad):
    """Writes to the ranges' tables, where each row has its fingerprint as one more column."""

    source: Slice

    def __init__(self, db: Database, table: TableName, pipeline: Pipeline, staging_id: str) -> None:
        assert isinstance(pipeline.source, SqlSource)
        options = pipeline.options
        pipeline.source = source = Slice.of(pipeline.source.db, options.table, options.sql)
        selected = pipeline.selected
        source.fingerprint = DIALECTS[source.db.system].fingerprint(source, selected.columns)
        pipeline.selected = with_fingerprint(selected)
        super().__init__(db, table, pipeline, staging_id)
        if manifest := self.staging.manifest():
            pipeline.bounds = options.interval or Interval.of(manifest.start, None)

    def _plan(self, existing: Schema | None) -> Plan:
        """Values are made to fit the target's columns here, so publishing converts nothing."""
        return super()._plan(existing and with_fingerprint(existing))
