"""Every change, made to a table that fits in memory. A small store needs nothing else."""

from airflow_ferry.core.memory.table import MemoryTable, collect

__all__ = ["MemoryTable", "collect"]
