"""One load, shared among machines: plan key ranges, stage each on its own, publish them together.

Each step is a destination for `copy_table`, and takes the same source and options.
"""

from airflow_ferry.core.ranges.copying import CopyRange
from airflow_ferry.core.ranges.planning import PlanRanges
from airflow_ferry.core.ranges.publishing import PublishRanges
from airflow_ferry.core.ranges.staging import KeyRange

__all__ = ["CopyRange", "KeyRange", "PlanRanges", "PublishRanges"]
