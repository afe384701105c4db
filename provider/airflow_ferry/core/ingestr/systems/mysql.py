"""How ingestr connects to MySQL and MariaDB, and names their tables."""

from __future__ import annotations

from typing import TYPE_CHECKING

from airflow_ferry.core.errors import ConfigError, Message, Option
from airflow_ferry.core.ingestr.request import Request
from airflow_ferry.core.ingestr.systems.base import KeyFiltered
from airflow_ferry.core.uri import parse, with_params

if TYPE_CHECKING:
    from airflow_ferry.core.ingestr.preflight.scan import Scan

# ingestr takes a TIMESTAMP to be in UTC, but MySQL reads and writes it in the session's zone. And
# unlike MySQL's own client, it would not take the TLS that a server offers.
_DEFAULTS = {"time_zone": "'+00:00'", "tls": "preferred"}
_ONLY_MARIADB_SAYS = "Unknown system variable 'server_uuid'"


class MySql(KeyFiltered):
    has_schemas = False
    shared_params = ("tls",)

    def source_uri(self, uri: str) -> str:
        # ingestr knows few of SQLAlchemy's driver suffixes, and needs none.
        uri = self.without_driver(self.checked(uri))
        return with_params(uri, {k: v for k, v in _DEFAULTS.items() if k not in parse(uri).params})

    def checked(self, uri: str) -> str:
        # ingestr would log in without TLS, and only then trip over the parameter.
        if lost := [n for n in parse(uri).params if n.startswith("ssl") or n == "unix_socket"]:
            raise ConfigError(
                f"ingestr cannot use the MySQL setting {', '.join(map(repr, lost))}. It connects "
                "by TCP; with tls=true (ssl_mode VERIFY_IDENTITY in a connection) it trusts the "
                "authorities in the worker's SSL_CERT_FILE."
            )
        # Without a charset, text travels as Unicode; with one, ingestr would lose characters.
        return with_params(uri, {"charset": None})

    def retry(self, uri: str, error: str) -> tuple[str, Message] | None:
        # Airflow has one connection type for both servers.
        if _ONLY_MARIADB_SAYS not in error or "flavor" in parse(uri).params:
            return None
        flavor = {"flavor": "mariadb"}
        remedy = Option("cdc_options", flavor)
        reason = "The server is MariaDB. Starting again; ", remedy, " saves this."
        return with_params(uri, flavor), reason

    def place(self, uri: str, table: str) -> tuple[object, ...]:
        parts = parse(uri)
        qualified = table if "." in table else f"{parts.database}.{table}"
        return parts.hostname, parts.port or 3306, qualified

    def scan_class(self) -> type[Scan]:
        from airflow_ferry.core.ingestr.preflight.mysql import MySqlScan

        return MySqlScan

    def endangers_destination(self, request: Request) -> bool:
        return request.replaces or request.cdc or request.strategy == "delete+insert"
