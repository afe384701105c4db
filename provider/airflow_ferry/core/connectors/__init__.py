"""One module for each system, found by the scheme of a URI."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from importlib.metadata import EntryPoint, entry_points
from typing import TYPE_CHECKING, cast

from airflow_ferry.core.errors import ConfigError, suggest
from airflow_ferry.core.mover import StopSignal
from airflow_ferry.core.uri import normalize, parse

if TYPE_CHECKING:
    from airflow_ferry.core.tables.destination import TableDestination
    from airflow_ferry.core.tables.source import TableSource

ENTRY_POINT_GROUP = "airflow_ferry.connectors"

_BUILT_IN = {
    "postgresql": "postgres:Postgres",
    "postgres": "postgres:Postgres",
    "mysql": "mysql:MySql",
    "mariadb": "mysql:MySql",
    "sqlite": "sqlite:Sqlite",
    "duckdb": "duckdb:DuckDb",
    "csv": "files:Files",
    "jsonl": "files:Files",
    "ndjson": "files:Files",
    "parquet": "files:Files",
}
_WORKBOOKS = ("xlsx", "xls", "xlsm", "excel", "ods")
_EXTRAS = {"psycopg": "postgres", "MySQLdb": "mysql"}


class Connector(ABC):
    """Opens one end of one load. Its class is called with the URI, and connects to nothing yet."""

    stop = StopSignal()
    """The load's own signal, set before `source` or `destination` is called."""
    lock_timeout = 600.0
    """How many seconds to wait for a lock, set likewise."""
    visible_rows_only = False
    """Whether a source may be read although row-level security hides rows, set likewise."""
    exclude_children: Sequence[str] = ()
    """The tables whose rows to leave out of one that they inherit from, set likewise."""
    conn_id: str | None = None
    """The Airflow connection that it was made from, for messages."""

    @abstractmethod
    def source(self, table: str | None, sql: str | None) -> TableSource:
        """Return the table or query to read, or raise `ConfigError` if it cannot be one."""

    @abstractmethod
    def destination(self, table: str | None, source: TableSource | None) -> TableDestination:
        """Return the table to write. Without a name, it takes that of the source."""


def connector_for(uri: str) -> Connector:
    uri = normalize(uri)
    return _connector_class(parse(uri).scheme)(uri)  # type: ignore[call-arg]


def has_connector(uri: str) -> bool:
    return _entry_point(parse(normalize(uri)).scheme) is not None


def _connector_class(scheme: str) -> type[Connector]:
    entry_point = _entry_point(scheme)
    if entry_point is None and scheme in _WORKBOOKS:
        raise ConfigError(
            "Ferry neither reads nor writes workbooks. Save the sheet as CSV, and name that file,"
            " as in csv:///data/x.csv."
        )
    if entry_point is None:
        known = sorted({*_BUILT_IN, *entry_points(group=ENTRY_POINT_GROUP).names})
        raise ConfigError(
            f"Ferry's mover has no connector for the scheme {scheme!r}.{suggest(scheme, known)}"
            f" It has {', '.join(known)}; IngestrOperator reaches many more."
        )
    try:
        return cast("type[Connector]", entry_point.load())
    except ModuleNotFoundError as error:
        if error.name not in _EXTRAS:
            raise
        raise ConfigError(
            f"The driver for {scheme} is missing."
            f" Run: pip install 'airflow-provider-ferry[{_EXTRAS[error.name]}]'"
        ) from None


def _entry_point(scheme: str) -> EntryPoint | None:
    system, _, driver = scheme.lower().partition("+")
    # `postgresql+psycopg2` names a driver, which is Ferry's choice; `+cdc` is another kind of load.
    if system in _BUILT_IN and "cdc" not in driver:
        return EntryPoint(system, f"{__name__}.{_BUILT_IN[system]}", ENTRY_POINT_GROUP)
    return next(iter(entry_points(group=ENTRY_POINT_GROUP, name=scheme.lower())), None)
