"""Rewrites a URI so that ingestr understands by it what Ferry does."""

from __future__ import annotations

from collections.abc import Mapping
from urllib.parse import quote

from airflow_ferry.core.errors import ConfigError, suggest
from airflow_ferry.core.ingestr.load import Load
from airflow_ferry.core.uri import cdc, local_path, parse, with_params
from airflow_ferry.core.uri_syntax import EMBEDDED_SCHEMES, LOCAL_SCHEMES

POSTGRES = ("postgres", "postgresql")
MYSQL = ("mysql", "mariadb")

_XA_LIMITS = ("xa_buffer_limit", "xa_buffer_bytes_limit", "xa_pending_limit")
_CDC_OPTIONS = {
    **dict.fromkeys(POSTGRES, ("publication", "slot", "discover_interval", "binary")),
    **dict.fromkeys(MYSQL, ("server_id", "flavor", "tls", *_XA_LIMITS)),
    **dict.fromkeys(("vitess", "ps_mysql"), ("tls", "grpc_host", "grpc_port", "grpc_tls")),
    "mongodb": ("max_await_time", "schema_sample_size"),
    **dict.fromkeys(
        ("mssql", "sqlserver", "azuresql", "azure-sql"),
        ("capture_instance", "poll_interval", "sql_capture"),
    ),
}
# ingestr's driver would send these libpq options to the server, which refuses them. Without
# client_encoding and charset, text travels as Unicode; with them, ingestr would lose characters.
_CLIENT_ONLY = (
    *("keepalives", "keepalives_idle", "keepalives_interval", "keepalives_count"),
    *("fallback_application_name", "sslcompression", "load_balance_hosts", "client_encoding"),
)
# It would log in without these, and only then trip over them.
_UNKNOWN_SAFEGUARDS = (
    *("sslcrl", "sslcrldir", "sslcertmode", "ssl_min_protocol_version", "ssl_max_protocol_version"),
    *("require_auth", "requirepeer", "hostaddr"),
)
# ingestr percent-decodes the paths of these, and takes the others literally.
_DECODED_SOURCES = ("csv", "parquet", "duckdb")
_DECODED_DESTINATIONS = ("csv", "parquet", "jsonl", "ndjson")


def system(uri: str) -> str:
    """Return the scheme without its driver or mode: `mysql` for `mysql+pymysql+cdc://...`."""
    return uri.partition(":")[0].partition("+")[0]


def reads_changes(uri: str) -> bool:
    return uri.partition(":")[0].endswith(("+cdc", "+ct"))


def source(uri: str, load: Load) -> str:
    if load.cdc:
        return _capturing(_checked(uri), load.cdc_options)
    if system(uri) in LOCAL_SCHEMES:
        return _local(uri, encoded=system(uri) in _DECODED_SOURCES)
    return _for_a_copy(_checked(uri))


def destination(uri: str) -> str:
    if system(uri) in LOCAL_SCHEMES:
        return _local(uri, encoded=system(uri) in _DECODED_DESTINATIONS)
    return _for_a_copy(_checked(uri))


def _capturing(uri: str, options: Mapping[str, object]) -> str:
    scheme, _, rest = uri.partition("://")
    tracking = scheme.endswith("+ct") or options.get("sql_capture") == "change_tracking"
    uri = cdc(f"{scheme.removesuffix('+ct')}://{rest}")
    known = (*_CDC_OPTIONS.get(system(uri), options), "dest_schema", "state_id")
    for name in options:
        if name not in known:
            raise ConfigError(
                f"{system(uri)} has no CDC option {name!r}. It has {', '.join(known)}."
                + suggest(name, known)
            )
    params = {
        name: str(value).lower() if isinstance(value, bool) else str(value)
        for name, value in options.items()
    }
    if params.pop("sql_capture", "cdc") not in ("cdc", "change_tracking"):
        raise ConfigError('The CDC option sql_capture is "cdc" or "change_tracking".')
    if tracking:
        if params:
            raise ConfigError(f"Change Tracking takes no other option. Drop {', '.join(params)}.")
        return f"{system(uri)}+ct://{rest}"
    if system(uri) in POSTGRES:
        # The log's values come as text in the session's style, and ingestr reads only this one.
        params |= {"datestyle": "ISO", "timezone": "UTC"}
    return with_params(uri, params)


def _checked(uri: str) -> str:
    """Refuse a setting that ingestr would not honour, unless it is only the client's business."""
    params = parse(uri).params
    if system(uri) in (*POSTGRES, "redshift"):
        lost = [name for name in params if name in _UNKNOWN_SAFEGUARDS]
        if params.get("gssencmode") == "require":
            lost.append("gssencmode")
        if lost:
            raise ConfigError(
                f"ingestr cannot use the PostgreSQL setting {', '.join(map(repr, lost))}. "
                "Use DataMoverOperator, or a connection without it."
            )
        return with_params(uri, dict.fromkeys((*_CLIENT_ONLY, "gssencmode")))
    if system(uri) in MYSQL:
        # ingestr would log in without TLS, and only then trip over the parameter.
        if lost := [name for name in params if name.startswith("ssl") or name == "unix_socket"]:
            raise ConfigError(
                f"ingestr cannot use the MySQL setting {', '.join(map(repr, lost))}. It connects "
                "by TCP; with tls=true (ssl_mode VERIFY_IDENTITY in a connection) it trusts the "
                "authorities in the worker's SSL_CERT_FILE."
            )
        return with_params(uri, {"charset": None})
    if system(uri) == "gs" and "credentials_base64" in params:
        raise ConfigError(
            "ingestr reads Cloud Storage keys only from a file, and would use the worker's own "
            "identity. Set key_path in the connection instead of keyfile_dict."
        )
    return uri


def _for_a_copy(uri: str) -> str:
    kind = system(uri)
    if kind in (*POSTGRES, *MYSQL):
        # ingestr knows few of SQLAlchemy's driver suffixes, and needs none.
        uri = f"{kind}://{uri.partition('://')[2]}"
    if kind in MYSQL:
        # ingestr takes a TIMESTAMP to be in UTC, but MySQL reads and writes it in the session's
        # zone. And unlike MySQL's own client, it would not take the TLS that a server offers.
        defaults = {"time_zone": "'+00:00'", "tls": "preferred"}
        return with_params(uri, {k: v for k, v in defaults.items() if k not in parse(uri).params})
    return uri


def _local(uri: str, *, encoded: bool) -> str:
    parts, path = parse(uri), str(local_path(uri).absolute())
    embedded = parts.scheme in EMBEDDED_SCHEMES
    if embedded and "?" in path:
        raise ConfigError(f"ingestr cannot open {path!r}, because of the ? in it. Rename the file.")
    if not embedded and (ignored := parts.params.keys() - {"encoding"}):
        raise ConfigError(
            f"ingestr would ignore the file option {', '.join(map(repr, sorted(ignored)))}. "
            "Use DataMoverOperator."
        )
    base = f"{parts.scheme}://{'/' if embedded else ''}{quote(path) if encoded else path}"
    return f"{base}?{parts.query}" if parts.query else base
