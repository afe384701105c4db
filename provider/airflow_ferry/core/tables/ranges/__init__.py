"""One load, shared among machines: plan key ranges, stage each on its own, publish them together.

Each step is a destination for `copy_table`, and takes the same source and options.
"""

from airflow_ferry.core.tables.ranges.copying import CopyRange
from airflow_ferry.core.tables.ranges.planning import PlanRanges
from airflow_ferry.core.tables.ranges.publishing import PublishRanges
from airflow_ferry.core.tables.ranges.staging import KeyRange

__all__ = ["CopyRange", "KeyRange", "PlanRanges", "PublishRanges"]
