"""Gives a batch the format that its receiver asks for."""

from __future__ import annotations

from collections.abc import Mapping

from airflow_ferry.core.errors import ConfigError
from airflow_ferry.core.mover.contracts import Batch, BatchFormat, NativeBatch


def check_batch(batch: object, origin: str) -> None:
    """Refuse what is no batch. A forgotten `return` must not pass for the end of the rows."""
    if isinstance(batch, NativeBatch) or hasattr(batch, "num_rows"):
        return
    if isinstance(batch, list | tuple):
        if not batch or isinstance(batch[0], Mapping):
            return
        found = f"a list of {type(batch[0]).__name__}"
    else:
        found = "None" if batch is None else f"a {type(batch).__name__}"
    raise ConfigError(
        f"{origin} gave {found}. A batch is a list of dicts or an Arrow record batch;"
        " give [] for no rows."
    )


def in_format(batch: Batch, wanted: BatchFormat) -> Batch:
    """Convert only where the formats differ, so that dicts to dicts never load Arrow."""
    is_rows = isinstance(batch, list | tuple)
    if wanted == "any" or is_rows == (wanted == "dicts"):
        return batch

    from airflow_ferry.core.values.python import batch_from_rows, rows_from_batch

    return batch_from_rows(batch) if isinstance(batch, list | tuple) else rows_from_batch(batch)
