"""How ingestr finds files on the worker, databases among them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING
from urllib.parse import quote

from airflow_ferry.core.errors import ConfigError, Option
from airflow_ferry.core.ingestr.intervals import START
from airflow_ferry.core.ingestr.systems.base import KeyFiltered, System
from airflow_ferry.core.uri import local_path, parse

if TYPE_CHECKING:
    from airflow_ferry.core.ingestr.preflight.scan import Scan


@dataclass(frozen=True)
class Local(System):
    decodes_source: bool = False
    """Whether ingestr percent-decodes the path, or takes it literally."""
    decodes_destination: bool = False

    is_local = True

    def source_uri(self, uri: str) -> str:
        return self._absolute(uri, encoded=self.decodes_source)

    def destination_uri(self, uri: str) -> str:
        return self._absolute(uri, encoded=self.decodes_destination)

    def path(self, uri: str) -> str:
        """What follows `://`, before it is encoded."""
        return str(local_path(uri).absolute())

    def _absolute(self, uri: str, *, encoded: bool) -> str:
        parts, path = parse(uri), self.path(uri)
        base = f"{parts.scheme}://{quote(path) if encoded else path}"
        return f"{base}?{parts.query}" if parts.query else base


class File(Local):
    is_file = True

    def path(self, uri: str) -> str:
        if ignored := parse(uri).params.keys() - {"encoding"}:
            raise ConfigError(
                f"ingestr would ignore the file option {', '.join(map(repr, sorted(ignored)))}. "
                "Use DataMoverOperator."
            )
        return super().path(uri)

    def default_table(self, uri: str) -> str:
        # ingestr wants a table's name even for a file.
        return local_path(uri).stem.replace(".", "_")

    def place(self, uri: str, table: str) -> tuple[object, ...]:
        return local_path(uri).resolve(), None

    def check_interval(self, incremental_key: str | None) -> None:
        raise ConfigError(
            f"ingestr does not keep to an interval in a {self.name} file. Use DataMoverOperator."
        )


class Embedded(Local, KeyFiltered):
    def path(self, uri: str) -> str:
        if "?" in (path := super().path(uri)):
            raise ConfigError(
                f"ingestr cannot open {path!r}, because of the ? in it. Rename the file."
            )
        return f"/{path}"

    def place(self, uri: str, table: str) -> tuple[object, ...]:
        return local_path(uri).resolve(), table.lower()


class Sqlite(Embedded):
    has_schemas = False

    def check_destination_name(self, name: str) -> None:
        if "." in name:
            raise ConfigError(
                f"ingestr would put {name!r} in another SQLite file. ",
                ("Pass a ", Option("destination_table"), " without a dot."),
            )

    def check_interval(self, incremental_key: str | None) -> None:
        raise ConfigError(
            "ingestr compares SQLite's times as text, and so misses rows. Use DataMoverOperator, ",
            ("or ", Option("sql"), f" with julianday(key) >= julianday({START})"),
            " and likewise for the end.",
        )

    def scan_class(self) -> type[Scan]:
        from airflow_ferry.core.ingestr.preflight.sqlite import SqliteScan

        return SqliteScan
