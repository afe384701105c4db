"""An example jobs package. All that Ferry asks of one is the variable `Factory`."""

from airflow_ferry.core.jobs import JobRegistry
from jobs.lists import Split
from jobs.tables import CopyTable, ReportRows

Factory = JobRegistry()
Factory.register("list/split")(Split)
Factory.register("table/copy")(CopyTable)
Factory.register("table/report")(ReportRows)
