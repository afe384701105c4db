"""The two ways in which a run finds that it cannot go on as planned."""

from __future__ import annotations

from airflow_ferry.core.errors import FerryError


class NeedsFullRefresh(FerryError):
    """Going on would leave a gap in the copy, or overwrite what is not the capture's own."""

    def __init__(self, reason: str) -> None:
        super().__init__(f"{reason} Run once with full_refresh=True to copy the tables anew.")


class StartOver(FerryError):
    """Something changed under the run. Nothing is committed, so it plans again."""
