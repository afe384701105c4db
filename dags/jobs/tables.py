"""Jobs that copy tables. They pass row counts on in the job data, as `rows/<table>`."""

import logging
from collections.abc import Sequence
from typing import Any

from airflow_ferry.core.jobs import Job, JobId
from airflow_ferry.core.mover import MoveStats, StopSignal
from airflow_ferry.core.tables.copy import copy_table
from airflow_ferry.core.tables.options import LoadOptions, as_list
from airflow_ferry.core.tables.registry import connector_for
from airflow_ferry.core.tables.schema import Column, Schema
from airflow_ferry.core.tables.source import Part, TableSource
from airflow_ferry.hooks.connections import for_connection

log = logging.getLogger(__name__)

ROWS = "rows/"


class CopyTable(Job):
    """Copies `table` between two connections with the mover, all or nothing.

    With `allow_empty` set to no, it fails rather than copy a table that has no rows.
    `visible_rows_only`, as yes or no, and `exclude_children` are those of `DataMoverOperator`.
    """

    def __init__(self, job_id: JobId) -> None:
        super().__init__(job_id)
        self._stop = StopSignal()
        self._rows = 0

    def create(self, args: dict[str, Any]) -> None:
        if args["strategy"] not in ("replace", "merge"):
            raise ValueError("A job may be retried, so its strategy must be replace or merge.")
        for name in ("allow_empty", "visible_rows_only"):
            if args.get(name, "yes") not in ("yes", "no"):
                raise ValueError(f"{name} is {args[name]!r}. Give yes or no.")
        # Looked up only to reject a wrong id early: a URI must never be stored in the plan.
        if len(set(self._uris())) == 1:
            raise ValueError("The source and the destination are the same. Give two connections.")

    def run(self, data: dict[str, Any]) -> None:
        source_uri, destination = self._uris()
        connector = connector_for(source_uri)
        connector.stop = self._stop
        connector.visible_rows_only = self.args.get("visible_rows_only") == "yes"
        connector.exclude_children = as_list(self.args.get("exclude_children"))
        source = connector.source(self.args["table"], None)
        if self.args.get("allow_empty") == "no":
            source = RequireRows(source)
        options = LoadOptions(strategy=self.args["strategy"])
        stats = copy_table(source, destination, options, stop=self._stop, on_progress=self._count)
        self._count(stats)
        data[ROWS + self.args["table"]] = stats.rows_written

    def stop(self) -> None:
        self._stop.set()

    def status(self) -> str:
        return f"{self._rows:,} rows written"

    def _count(self, stats: MoveStats, total: int | None = None) -> None:
        self._rows = stats.rows_written

    def _uris(self) -> tuple[str, str]:
        return (
            for_connection(self.args["source_conn_id"], "source"),
            for_connection(self.args["destination_conn_id"], "destination"),
        )


class RequireRows(TableSource):
    """A table that fails its load, and so leaves the copy as it was, if it gives no rows."""

    def __init__(self, source: TableSource) -> None:
        self._source = source
        self.name, self.table, self.knows_types = source.name, source.table, source.knows_types

    def describe(self) -> Schema:
        return self._source.describe()

    def read(self, columns: Sequence[Column]) -> Part:
        rows = 0
        for batch in self._source.read(columns):
            rows += len(batch)
            yield batch
        if not rows:
            raise ValueError(f"The table {self.name!r} is empty, so its copy is left as it was.")

    def default_schema(self) -> str | None:
        return self._source.default_schema()

    def interrupt(self) -> None:
        self._source.interrupt()

    def close(self) -> None:
        self._source.close()


class ReportRows(Job):
    """Logs how many rows each table had, and leaves the sum in `total_rows`."""

    def run(self, data: dict[str, Any]) -> None:
        counts = {key.removeprefix(ROWS): n for key, n in data.items() if key.startswith(ROWS)}
        for table, count in counts.items():
            log.info("%s: %d rows", table, count)
        data["total_rows"] = sum(counts.values())
