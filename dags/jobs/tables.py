"""Jobs that copy tables. They pass row counts on in the job data, as `rows/<table>`."""

import logging
from typing import Any

from airflow_ferry.core.jobs import Job, JobId
from airflow_ferry.core.mover import MoveStats, StopSignal
from airflow_ferry.core.tables.copy import copy_table
from airflow_ferry.core.tables.options import LoadOptions
from airflow_ferry.hooks.connections import for_connection

log = logging.getLogger(__name__)

ROWS = "rows/"


class CopyTable(Job):
    """Copies `table` between two connections with the mover, all or nothing."""

    def __init__(self, job_id: JobId) -> None:
        super().__init__(job_id)
        self._stop = StopSignal()
        self._rows = 0

    def create(self, args: dict[str, Any]) -> None:
        if args["strategy"] not in ("replace", "merge"):
            raise ValueError("A job may be retried, so its strategy must be replace or merge.")
        # Looked up only to reject a wrong id early: a URI must never be stored in the plan.
        self._uris()

    def run(self, data: dict[str, Any]) -> None:
        options = LoadOptions(table=self.args["table"], strategy=self.args["strategy"])
        stats = copy_table(*self._uris(), options, stop=self._stop, on_progress=self._count)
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


class RequireRows(Job):
    """Fails if the copy of `table` was empty."""

    def run(self, data: dict[str, Any]) -> None:
        if not data[ROWS + self.args["table"]]:
            raise ValueError(f"The table {self.args['table']!r} is empty.")


class ReportRows(Job):
    """Logs how many rows each table had, and leaves the sum in `total_rows`."""

    def run(self, data: dict[str, Any]) -> None:
        counts = {key.removeprefix(ROWS): n for key, n in data.items() if key.startswith(ROWS)}
        for table, count in counts.items():
            log.info("%s: %d rows", table, count)
        data["total_rows"] = sum(counts.values())
