"""URIs as ingestr writes them. No message and no repr here shows a secret."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import parse_qsl, quote, unquote, unquote_plus, urlencode

from airflow_ferry.core.errors import ConfigError
from airflow_ferry.core.secrets import redact
from airflow_ferry.core.uri_syntax import EMBEDDED_SCHEMES, LOCAL_SCHEMES, split

_CDC_SCHEMES = {
    "postgresql": "postgres+cdc",
    "postgres": "postgres+cdc",
    **{
        engine: f"{engine}+cdc"
        for engine in (
            *("mysql", "mysql+pymysql", "mariadb", "vitess", "ps_mysql", "mongodb", "mongodb+srv"),
            *("mssql", "sqlserver", "azuresql", "azure-sql"),
        )
    },
}


@dataclass(frozen=True, repr=False)
class Uri:
    """The parts of a URI. All are percent-decoded except `query`; `host` includes the port."""

    scheme: str
    username: str | None
    password: str | None
    host: str
    hostname: str
    port: int | None
    path: str
    query: str

    @property
    def params(self) -> dict[str, str]:
        return dict(parse_qsl(self.query, keep_blank_values=True))

    @property
    def database(self) -> str:
        return self.path.removeprefix("/")

    def __repr__(self) -> str:
        login = "" if self.username is None else f"{quote(self.username, safe='')}@"
        query = f"?{self.query}" if self.query else ""
        return f"Uri({redact(f'{self.scheme}://{login}{self.host}{self.path}{query}')!r})"


def normalize(uri: str) -> str:
    """Put `//` after the first colon unless it is there: `s3:?a=1` becomes `s3://?a=1`."""
    scheme, colon, rest = uri.partition(":")
    return f"{scheme}://{rest}" if colon and not rest.startswith("//") else uri


def parse(uri: str) -> Uri:
    """Split a URI. Unlike `urlsplit`, this takes any scheme (`ps_mysql`) and strips nothing."""
    try:
        parts = split(uri)
    except ValueError as error:
        raise ConfigError(f"The URI {redact(uri)!r} {error}.") from None
    host = _decode(parts.host)
    return Uri(
        scheme=parts.scheme,
        username=None if parts.username is None else unquote(parts.username),
        password=None if parts.password is None else unquote(parts.password),
        host=host if parts.port is None else f"{host}:{parts.port}",
        hostname=host.removeprefix("[").removesuffix("]"),
        port=parts.port,
        path=_decode(parts.path),
        query=parts.query,
    )


def cdc_scheme(scheme: str) -> str | None:
    """Return the scheme that makes ingestr read this system's change log, or None."""
    if scheme.endswith("+cdc"):
        return scheme
    # A SQLAlchemy driver suffix means nothing to a log reader.
    return _CDC_SCHEMES.get(scheme) or _CDC_SCHEMES.get(scheme.partition("+")[0])


def cdc(uri: str) -> str:
    """Return the URI with its change data capture scheme, and all else byte for byte."""
    try:
        scheme = parse(uri).scheme
    except ConfigError as error:
        raise ConfigError(f"Cannot enable CDC. {error}") from None
    capturing = cdc_scheme(scheme)
    if capturing is None:
        raise ConfigError(
            f"The scheme {scheme!r} does not support change data capture. PostgreSQL, MySQL, "
            "MariaDB, Vitess, PlanetScale, MongoDB and SQL Server do."
        )
    return capturing + uri.removeprefix(scheme)


def with_params(uri: str, params: Mapping[str, str | None]) -> str:
    """Return the URI with these query parameters set (None removes one), and the others as is."""
    if not params:
        return uri
    query = parse(uri).query
    kept = [
        pair
        for pair in query.split("&")
        if pair and unquote_plus(pair.partition("=")[0]) not in params
    ]
    # A space is %20 because libpq, unlike Go, takes `+` literally.
    added = urlencode({k: v for k, v in params.items() if v is not None}, quote_via=quote)
    changed = "&".join(filter(None, [*kept, added]))
    return uri.removesuffix(f"?{query}") + (changed and f"?{changed}")


def local_path(uri: str) -> Path:
    """Return the file that the URI of an embedded database or of a file format names.

    A name may be typed as it is or percent-encoded. Glob characters are left to the caller.
    """
    scheme = parse(uri).scheme
    if scheme not in LOCAL_SCHEMES:
        raise ConfigError(f"The URI {redact(uri)!r} does not name a local file.")
    parts = split(uri)
    typed = parts.host + parts.path
    # As in ingestr, the third slash of `sqlite:///x.db` is not the root; that of `:///a/x.db` is.
    if scheme in EMBEDDED_SCHEMES and re.fullmatch(r"/([^/]*|/.*|(\.\.?|~)/.*)", typed, re.DOTALL):
        typed = typed[1:]
    if not typed.strip("/"):
        example = local_uri(scheme, Path(f"/data/orders.{scheme}"))
        raise ConfigError(f"The URI {redact(uri)!r} names no file. Write it like {example}")
    as_typed, decoded = _to_path(typed), _to_path(_decode(typed))
    if as_typed == decoded or not as_typed.exists():
        return decoded
    if decoded.exists():
        raise ConfigError(
            f"The URI {redact(uri)!r} could mean {str(as_typed)!r} or {str(decoded)!r}, and both "
            "exist. Write each % as %25 for the first, or write the second without escapes."
        )
    return as_typed


def local_uri(scheme: str, path: Path) -> str:
    """Return the URI from which `local_path` gets this file back, in any working directory."""
    slashes = "///" if scheme in EMBEDDED_SCHEMES else "//"
    return f"{scheme}:{slashes}{str(path.absolute()).replace('%', '%25').replace('?', '%3F')}"


def _to_path(name: str) -> Path:
    name = re.sub("^/+", "/", name)
    return Path(name).expanduser() if name.startswith("~/") else Path(name)


def _decode(text: str) -> str:
    """Undo percent-encoding, unless a `%` shows that there was none (`100%.csv`, `5%fee.csv`)."""
    if re.search("%(?![0-9A-Fa-f]{2})", text):
        return text
    try:
        return unquote(text, errors="strict")
    except UnicodeDecodeError:
        return text
