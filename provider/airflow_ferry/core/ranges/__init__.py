"""One load, shared among machines: plan key ranges, stage each on its own, publish them together.

Each step is the work of a `run_load`, and they all take the same ends and options.
"""

from airflow_ferry.core.ranges.copying import copy_range
from airflow_ferry.core.ranges.planning import plan_ranges
from airflow_ferry.core.ranges.publishing import publish_ranges
from airflow_ferry.core.ranges.staging import KeyRange

__all__ = ["KeyRange", "copy_range", "plan_ranges", "publish_ranges"]
