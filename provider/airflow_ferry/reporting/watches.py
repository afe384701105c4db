"""Writes what the core tells of its work into a task's report."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import asdict
from typing import TYPE_CHECKING, Self

from airflow_ferry.core.tables.watch import CapturedTable, Comparison, Stats, Watch, Work
from airflow_ferry.reporting.live import LiveReport
from airflow_ferry.reporting.report import Report, few, label
from airflow_ferry.reporting.sparing import sparing_the_task

if TYPE_CHECKING:
    from airflow_ferry.core.tables.load.pipeline import Pipeline


class OwnWatch(Watch):
    """For the work that an operator is named after, which fills the task's own row."""

    is_wanted = True

    def __init__(self, live: LiveReport, source: str | None, destination: str | None) -> None:
        """Each end is given as its connection's id, if it has one."""
        self._live, self._report = live, live.report
        self._source, self._destination = source, destination
        # Airflow asks only an operator for its lineage.
        self._has_lineage = live.report.kind != "task"

    def progress(self, stats: Stats, expected: int | None = None) -> None:
        report = self._report
        with sparing_the_task("update the Ferry tab"):
            (report.note_capture if report.kind == "cdc" else report.note_move)(stats.to_json())
            if report.kind != "range":  # The estimate is that of the whole table.
                report.rows_expected = expected

    def committing(self) -> None:
        self._report.commit = "begun"

    def loaded(self, pipeline: Pipeline, target: object) -> None:
        from airflow_ferry.reporting.loads import inputs_of, outputs_of

        report = self._report
        if report.kind == "plan":
            return
        self.progress(pipeline.stats)
        if report.kind == "range":
            return
        # Treasure Data's commit is still to come.
        if report.kind != "treasure_data" and not pipeline.options.dry_run:
            report.commit = "done"
            with sparing_the_task("name the destination's asset"):
                self._live.outputs.extend(outputs_of(pipeline, target, self._destination))
        if self._has_lineage:
            with sparing_the_task("name the source for lineage"):
                self._live.inputs.extend(inputs_of(pipeline, self._source))

    def captured(self, changed: Sequence[CapturedTable]) -> None:
        """A capture runs often, so a table in which it found nothing starts no other DAG."""
        from airflow_ferry.reporting.loads import captured_to, read_from

        self._report.commit = "done"
        for table in changed:
            with sparing_the_task("name a table's asset"):
                self._live.outputs.extend(captured_to(table, self._destination))
                if self._has_lineage:
                    self._live.inputs.extend(read_from(table.source, table.schema, self._source))

    def compared(self, result: Comparison, source: object = None, copy: object = None) -> None:
        from airflow_ferry.reporting.loads import read_from

        lists = {"columns": few(result.columns), "notes": few(result.notes)}
        self._report.rows, self._report.diff = result.rows, asdict(result) | lists
        if self._has_lineage:
            with sparing_the_task("name the tables for lineage"):
                self._live.inputs.extend(read_from(source, None, self._source))
                self._live.inputs.extend(read_from(copy, None, self._destination))


class PartWatch(OwnWatch):
    """For any other work in a task, which gets a row of its own."""

    def __init__(self, live: LiveReport, work: Work) -> None:
        super().__init__(live, _conn_id(work.source), _conn_id(work.destination))
        self._report = part = Report(work.kind, strategy=work.strategy, dry_run=work.dry_run)
        self._block = ExitStack()
        with sparing_the_task("describe the load"):
            part.source = label(self._source, work.source, work.table)
            part.destination = label(self._destination, work.destination, work.destination_table)

    def __enter__(self) -> Self:
        self._live.parts.append(self._report)
        self._block.enter_context(self._live.working())
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        # Once a table is compared, an error is that of another table, or the verdict on all.
        self._report.end(None if self._report.diff else error)
        self._block.close()


def _conn_id(end: object) -> str | None:
    """A connector knows it, as do an SQL source's settings and a URI from `for_connection`."""
    conn_id = getattr(getattr(getattr(end, "db", None), "settings", end), "conn_id", None)
    return conn_id if isinstance(conn_id, str) else None
