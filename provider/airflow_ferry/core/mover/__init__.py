"""The mover: any `Source` to any `Destination`, in parallel, through a bounded queue."""

from airflow_ferry.core.mover.contracts import (
    Batch,
    BatchFormat,
    Destination,
    IterableSource,
    NativeBatch,
    Rows,
    Source,
    as_source,
)
from airflow_ferry.core.mover.engine import DataMover, ErrorHandler, Transform
from airflow_ferry.core.mover.stats import MoveStats
from airflow_ferry.core.mover.stop import MoveStopped, StopSignal

__all__ = [
    "Batch",
    "BatchFormat",
    "DataMover",
    "Destination",
    "ErrorHandler",
    "IterableSource",
    "MoveStats",
    "MoveStopped",
    "NativeBatch",
    "Rows",
    "Source",
    "StopSignal",
    "Transform",
    "as_source",
]
