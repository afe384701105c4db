"""Tables and files, named as Airflow's assets and OpenLineage name them. No name holds a login."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from urllib.parse import quote, urlsplit

from airflow_ferry.core.tables.names import TableName
from airflow_ferry.core.uri import local_path, normalize, parse
from airflow_ferry.core.uri_syntax import EMBEDDED_SCHEMES, FILE_SCHEMES

_SYSTEMS = {
    "postgresql": "postgres",
    "mariadb": "mysql",
    "sqlserver": "mssql",
    "gcs": "gs",
    "s3a": "s3",
}
_PORTS = {
    "postgres": 5432,
    "mysql": 3306,
    "mssql": 1433,
    "oracle": 1521,
    "redshift": 5439,
    "trino": 8080,
    "mongodb": 27017,
}
_DEFAULT_SCHEMAS = {"postgres": "public", "redshift": "public", "mssql": "dbo", "duckdb": "main"}
# Here `a.b` is the table b in the database a.
_WITHOUT_SCHEMAS = ("mysql", "mongodb", "clickhouse", "bigquery", "treasuredata")
_OBJECT_STORES = ("s3", "gs")


@dataclass(frozen=True)
class Dataset:
    system: str
    server: str = ""
    """The host and port, or the bucket."""
    path: str = ""
    """A file's path, also that of an embedded database."""
    names: tuple[str, ...] = ()
    """A table's name, from its database down."""
    table: TableName | None = None
    in_usual_schema: bool = False
    """Whether its name alone means this table."""
    columns: tuple[tuple[str, str], ...] = ()
    """Names and types."""
    rows: int | None = None
    """How many the load wrote."""

    @property
    def uri(self) -> str:
        names = "".join(f"/{escape(name)}" for name in self.names)
        return f"{self.system}://{self.server}{escape(self.path, '/')}{names}"

    @property
    def lineage_name(self) -> tuple[str, str]:
        """OpenLineage's namespace and name."""
        if self.system == "file":
            return "file", self.path
        if self.system == "bigquery":
            return "bigquery", ".".join([self.server, *self.names])
        if not self.names:
            return f"{self.system}://{self.server}", self.path.removeprefix("/")
        return f"{self.system}://{self.server}{self.path}", ".".join(self.names)

    @property
    def spellings(self) -> list[str]:
        """What people call its table: with its schema, and without if that is the usual one."""
        if self.table is None:
            return []
        bare = [str(TableName(self.table.name))] if self.in_usual_schema else []
        return list(dict.fromkeys([str(self.table), *bare]))


def escape(text: str, also_safe: str = "") -> str:
    return quote(text, safe=f"!$&'()*+,;=:@{also_safe}", errors="replace")


def file_dataset(path: str) -> Dataset:
    """An absolute path, or the URL of an object."""
    scheme, _, rest = path.partition("://")
    if path.startswith("/"):
        return Dataset("file", path=path)
    bucket, slash, key = rest.partition("/")
    return Dataset(_SYSTEMS.get(scheme, scheme), bucket.rpartition("@")[2], slash + key)


def embedded_dataset(system: str, path: str, table: TableName) -> Dataset:
    schema = table.schema or "main" if system == "duckdb" else None
    names = tuple(filter(None, (schema, table.name)))
    table, is_usual = TableName(table.name, schema), schema == _DEFAULT_SCHEMAS.get(system)
    return Dataset(system, path=path, names=names, table=table, in_usual_schema=is_usual)


def server_dataset(
    system: str, host: str | None, port: int | None, database: str | None, table: TableName
) -> Dataset:
    system = _SYSTEMS.get(system, system).replace("_", "-")
    host = (host or "").partition(",")[0].lower()
    # A socket's folder is on this machine, and a connection string may hold a password.
    if not re.fullmatch(r"[\w.-]+(:\d+)?|[\da-f:]+", host):
        host = "localhost" if host[:1] in ("", "/") else "unknown"
    if host.count(":") > 1:
        host = f"[{host}]"
    elif ":" in host:
        host, port = host.partition(":")[0], int(host.partition(":")[2])
    port = port or _PORTS.get(system)
    if system in _WITHOUT_SCHEMAS:
        database, usual = None, database or table.schema
    else:
        usual = _DEFAULT_SCHEMAS.get(system)
    table = replace(table, schema=table.schema or usual)
    names = tuple(filter(None, (database, table.schema, table.name)))
    server = f"{host}:{port}" if port else host
    return Dataset(system, server, names=names, table=table, in_usual_schema=table.schema == usual)


def treasure_data_dataset(endpoint: str, table: str) -> Dataset:
    url = urlsplit(endpoint)
    return server_dataset("treasuredata", url.hostname, url.port, None, TableName.parse(table))


def uri_dataset(uri: str, table: str | None) -> Dataset | None:
    """What one of ingestr's URIs and a table name, as far as can be told without connecting."""
    uri = normalize(uri)
    parts = parse(uri)
    system = parts.scheme.partition("+")[0]
    if system in FILE_SCHEMES:
        return file_dataset(str(local_path(uri).absolute()))
    if not table or table == "*":
        return None
    if _SYSTEMS.get(system, system) in _OBJECT_STORES:
        return file_dataset(f"{system}://{'/'.join(filter(None, (parts.hostname, table)))}")
    name = TableName.parse(table) if table.count(".") == 1 else TableName(table)
    if system in EMBEDDED_SCHEMES:
        return embedded_dataset(system, str(local_path(uri).resolve()), name)
    database = parts.database.partition("/")[0]
    return server_dataset(system, parts.hostname or system, parts.port, database, name)
