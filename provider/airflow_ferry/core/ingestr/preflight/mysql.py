"""The values of MySQL and MariaDB that ingestr changes."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from typing import cast

from pyarrow import types as is_

from airflow_ferry.core.connectors.mysql.catalogue import references
from airflow_ferry.core.connectors.mysql.charsets import charset_of
from airflow_ferry.core.connectors.mysql.database import MySqlDatabase
from airflow_ferry.core.errors import ConfigError, Option
from airflow_ferry.core.ingestr.preflight.scan import NAME_THE_DECIMAL, Hazard, Scan
from airflow_ferry.core.ingestr.request import Request
from airflow_ferry.core.sql.database import Database
from airflow_ferry.core.tables.names import TableName
from airflow_ferry.core.tables.schema import Column
from airflow_ferry.core.values.misfit import Misfit

# ingestr takes the bytes in the log for UTF-8.
_LOGGED_AS_UTF8 = ("", "ascii", "utf8", "utf8mb3", "utf8mb4")


class MySqlScan(Scan):
    text_type = "CHAR"

    def run(self) -> None:
        self.check(hazard for column in self.columns for hazard in _hazards(self, column))
        for column in self.columns:
            _check_characters(self, column)
        self.check_casts(self.columns)

    @classmethod
    def check_destination(cls, db: Database, table: TableName, request: Request) -> None:
        if not request.replaces:
            super().check_destination(db, table, request)
        elif found := references(db, table):
            raise ConfigError(
                f"ingestr would swap {table} for a new table, and leave the foreign key of "
                f"{found[0].child} pointing at the old one. Use the strategy merge, without ",
                (Option("full_refresh"), "."),
            )


def _hazards(scan: Scan, column: Column) -> Iterator[Hazard]:
    name, type_, request = scan.db.dialect.quote(column.name), column.type, scan.request
    if is_.is_decimal(type_) and type_.scale and request.sql:
        yield Hazard(column, "round a query's decimals to whole numbers", None, NAME_THE_DECIMAL)
    elif is_.is_time(type_):
        outside = f"TIME_TO_SEC({name}) < 0 OR TIME_TO_SEC({name}) >= 86400"
        yield Hazard(column, "write NULL for times outside the day", outside)
        if column.fraction != 0:
            fractional = None if request.cdc else f"MICROSECOND({name}) <> 0"
            yield Hazard(column, "drop fractions of a second", fractional)
    elif is_.is_temporal(type_):
        # Only a day of the calendar comes back from its number.
        unreal = f"LEFT({name}, 10) <> COALESCE(LEFT(FROM_DAYS(TO_DAYS({name})), 10), '')"
        yield Hazard(column, "change dates that no calendar has, such as 0000-00-00,", unreal)
    elif column.is_json and cast(MySqlDatabase, scan.db).is_mariadb:
        yield from scan.json_hazard(column)
    elif request.cdc and (charset := charset_of(column)) not in _LOGGED_AS_UTF8:
        advice = "; or convert the column to utf8mb4"
        yield Hazard(column, f"misread the character set {charset}", None, advice)


def _check_characters(scan: Scan, column: Column) -> None:
    """The server sends `?` for bytes that are no character. The mover's reader watches for them."""
    if is_.is_string(column.type) and scan.source.expression(
        column, False
    ) != scan.db.dialect.quote(column.name):
        try:
            deque(scan.texts(column), maxlen=0)
        except Misfit as misfit:
            raise ConfigError(
                "ingestr would write ? and report success. ", misfit.message
            ) from None
