"""The base of every operator that reports."""

from __future__ import annotations

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, ClassVar

from airflow.sdk import Asset, AssetAlias

from airflow_ferry.assets import table_asset
from airflow_ferry.operators.base import OptionsOperator
from airflow_ferry.operators.stoppable import StoppableOperator
from airflow_ferry.reporting.datasets import Dataset
from airflow_ferry.reporting.live import kept_current, sparing_the_task, stored_report
from airflow_ferry.reporting.report import Kind, Report

if TYPE_CHECKING:
    from airflow.sdk import Context

LOG_SECONDS = 10


class ReportingOperator(OptionsOperator, StoppableOperator):
    """Works inside `reporting`, keeps `report` current, and calls `announce` after its commit."""

    report_kind: ClassVar[Kind]
    input_datasets: Sequence[Dataset] = ()
    output_datasets: Sequence[Dataset] = ()
    _logged_at = 0.0

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.report = Report(self.report_kind)

    def describe(self, report: Report) -> None:
        """Fill in what is known before the work starts."""

    @contextmanager
    def reporting(self, context: Context, *, resumes: bool = False) -> Iterator[Report]:
        """Keep the stored report current while the block runs.

        :param resumes: the try may have begun in another process.
        """
        self._logged_at = time.monotonic()
        earlier = stored_report(context) if resumes else None
        self.report = earlier or Report(self.report_kind)
        with sparing_the_task("describe the task"):
            self.report.try_number = context["ti"].try_number
            if not earlier:
                self.describe(self.report)
        with kept_current(context, self.report):
            yield self.report

    def log_progress(self, message: str) -> None:
        """Log one message every `LOG_SECONDS`, and drop those between."""
        if time.monotonic() - self._logged_at >= LOG_SECONDS:
            self._logged_at = time.monotonic()
            self.log.info("%s", message)

    def announce(self, context: Context, conn_id: str | None) -> None:
        """Emit an asset event for each of `output_datasets`, once the task has succeeded.

        The outlets are added only now, and Airflow passes over those that no DAG refers to. An
        alias would create them, but Airflow fails one of two tasks that do so at the same moment.
        """
        if not self.output_datasets or (events := context.get("outlet_events")) is None:
            return
        with sparing_the_task("emit the asset event"):
            counts = [each.rows for each in self.output_datasets]
            given = [outlet for outlet in self.outlets if isinstance(outlet, Asset)]
            aliases = [outlet for outlet in self.outlets if isinstance(outlet, AssetAlias)]
            for asset in given:
                if None not in counts:
                    events[asset].extra.setdefault("row_count", sum(filter(None, counts)))
            for dataset in self.output_datasets:
                extra: dict[str, Any] = {} if dataset.rows is None else {"row_count": dataset.rows}
                assets = [table_asset(conn_id, name) for name in dataset.spellings if conn_id]
                # The database's own provider may refuse the URI, which `table_asset` does not need.
                with sparing_the_task(f"emit the asset event for {dataset.uri}"):
                    asset = Asset(dataset.uri)
                    for alias in aliases:
                        events[alias].add(asset, dict(extra))
                    # Only one asset may have a URI, so the user's own stands for the table.
                    if not (aliases or any(own.uri == asset.uri for own in given)):
                        assets.append(asset)
                for each in assets:
                    events[each].extra.update(extra)
                # A new list, because mapped tasks and the task's copies share the old one.
                self.outlets = [*self.outlets, *assets]

    def get_openlineage_facets_on_complete(self, task_instance: object) -> Any:
        from airflow_ferry.reporting.lineage import operator_lineage

        return operator_lineage(self.input_datasets, self.output_datasets)
