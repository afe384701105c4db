"""The ways in which a run finds that it cannot go on as planned."""

from __future__ import annotations

from airflow_ferry.core.errors import FerryError
from airflow_ferry.core.tables.names import TableName
from airflow_ferry.core.values.digits import Digits


class NeedsFullRefresh(FerryError):
    """Going on would leave a gap in the copy, or overwrite what is not the capture's own."""

    def __init__(self, reason: str) -> None:
        super().__init__(f"{reason} Run once with full_refresh=True to copy the tables anew.")


class StartOver(FerryError):
    """Something changed under the run. Nothing is committed, so it plans again."""


class UnreadableLog(StartOver):
    """The log has a table's rows in a form that the run cannot use, so it takes a snapshot."""

    def __init__(self, table: TableName) -> None:
        super().__init__(f"The log cannot bring {table} up to date.")
        self.table = table


class Outgrown(StartOver):
    """The log has numbers with more digits than the copy's columns, which must be widened."""

    def __init__(self, table: TableName, needed: dict[str, Digits]) -> None:
        super().__init__(f"{table} needs wider columns.")
        self.table, self.needed = table, needed
