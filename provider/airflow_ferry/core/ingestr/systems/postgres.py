"""How ingestr connects to PostgreSQL, and names its tables."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, ClassVar

from airflow_ferry.core.errors import ConfigError, Option
from airflow_ferry.core.ingestr.request import Request
from airflow_ferry.core.ingestr.systems.base import KeyFiltered
from airflow_ferry.core.uri import parse, with_params

if TYPE_CHECKING:
    from airflow_ferry.core.ingestr.preflight.scan import Scan

# ingestr's driver would send these libpq options to the server, which refuses them. Without
# client_encoding, text travels as Unicode; with it, ingestr would lose characters.
_CLIENT_ONLY = (
    *("keepalives", "keepalives_idle", "keepalives_interval", "keepalives_count"),
    *("fallback_application_name", "sslcompression", "load_balance_hosts", "client_encoding"),
)
# It would log in without these, and only then trip over them.
_UNKNOWN_SAFEGUARDS = (
    *("sslcrl", "sslcrldir", "sslcertmode", "ssl_min_protocol_version", "ssl_max_protocol_version"),
    *("require_auth", "requirepeer", "hostaddr"),
)
# It takes these as parameters of the URI, and they decide which rows it reads.
_SESSION_SETTINGS = ("search_path", "role")


class PostgresProtocol(KeyFiltered):
    """A system that ingestr reaches with its driver for PostgreSQL."""

    def checked(self, uri: str) -> str:
        params = parse(uri).params
        lost = [name for name in params if name in _UNKNOWN_SAFEGUARDS]
        if params.get("gssencmode") == "require":
            lost.append("gssencmode")
        if lost:
            raise ConfigError(
                f"ingestr cannot use the PostgreSQL setting {', '.join(map(repr, lost))}. "
                "Use DataMoverOperator, or a connection without it."
            )
        return with_params(uri, dict.fromkeys((*_CLIENT_ONLY, "gssencmode")))


class Postgres(PostgresProtocol):
    # The log's values come as text in the session's style, and ingestr reads only this one.
    cdc_params: ClassVar[Mapping[str, str]] = {"datestyle": "ISO", "timezone": "UTC"}
    shared_params = (
        *("host", "port", "dbname", "user", "password", "passfile", "service", "options"),
        *("connect_timeout", "target_session_attrs", "channel_binding", "krbsrvname"),
        *("sslmode", "sslrootcert", "sslcert", "sslkey", "sslpassword", "sslsni", "sslnegotiation"),
    )

    def source_uri(self, uri: str) -> str:
        # ingestr knows few of SQLAlchemy's driver suffixes, and needs none.
        return self.without_driver(self.checked(uri))

    def mover_uri(self, uri: str) -> str:
        params = parse(uri).params
        given = {k: re.sub(r"[\s\\]", r"\\\g<0>", v) for k, v in params.items()}
        settings = [f" -c {name}={given[name]}" for name in _SESSION_SETTINGS if name in given]
        options = (params.get("options", "") + "".join(settings)).strip()
        return with_params(super().mover_uri(uri), {"options": options or None})

    def check_destination_name(self, name: str) -> None:
        # ingestr creates such a table in lower case, and then writes to it as spelled.
        if "." not in name and name != name.lower():
            raise ConfigError(
                f"ingestr keeps the capitals of {name!r} only if the name has a schema. ",
                ("Pass ", Option("destination_table", f"public.{name}"), "."),
            )

    def place(self, uri: str, table: str) -> tuple[object, ...]:
        parts = parse(uri)
        server = parts.hostname or parts.query, parts.port or 5432
        return *server, parts.database, table.removeprefix("public.")

    def scan_class(self) -> type[Scan]:
        from airflow_ferry.core.ingestr.preflight.postgres import PostgresScan

        return PostgresScan

    def endangers_destination(self, request: Request) -> bool:
        return not request.appends
