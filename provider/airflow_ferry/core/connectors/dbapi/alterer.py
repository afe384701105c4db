"""Adds columns in another system, whose DDL may commit what a preoperator did."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from airflow_ferry.core.connectors.dbapi.database import DbApiDatabase
from airflow_ferry.core.sql.alterer import Alterer
from airflow_ferry.core.tables.names import TableName
from airflow_ferry.core.tables.plan import TablePlan


class DbApiAlterer(Alterer[DbApiDatabase]):
    @contextmanager
    def altering(self, table: TableName, plan: TablePlan) -> Iterator[None]:
        self.db.preoperator.undo()
        with super().altering(table, plan):
            self.db.preoperator.redo()
            yield
