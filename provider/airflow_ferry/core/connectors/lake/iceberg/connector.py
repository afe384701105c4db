"""The connector for `iceberg:` URIs."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Self

from fsspec.implementations.local import LocalFileSystem
from pyiceberg import exceptions
from pyiceberg.catalog import Catalog, load_catalog
from pyiceberg.partitioning import PartitionSpec
from pyiceberg.schema import Schema
from pyiceberg.table import CreateTableTransaction
from sqlalchemy import URL
from sqlalchemy.exc import IntegrityError, OperationalError, SQLAlchemyError

from airflow_ferry.core.connectors.files.location import Location
from airflow_ferry.core.connectors.lake.connector import LakeConnector
from airflow_ferry.core.connectors.lake.formats import DEFAULT_SCHEMA, Lake
from airflow_ferry.core.connectors.lake.iceberg.file_io import properties_for
from airflow_ferry.core.connectors.lake.iceberg.schema import TYPES
from airflow_ferry.core.connectors.lake.iceberg.version import IcebergVersion
from airflow_ferry.core.connectors.lake.storage import folder_name
from airflow_ferry.core.errors import ConfigError
from airflow_ferry.core.secrets import redact, scrub, secrets_in
from airflow_ferry.core.tables.names import TableName
from airflow_ferry.core.uri import local_path, parse

EMBEDDED_CATALOG = "catalog.db"

_ERRORS = tuple(
    each
    for each in vars(exceptions).values()
    if isinstance(each, type) and issubclass(each, Exception)
)
_NEW_TABLE = {"write.metadata.delete-after-commit.enabled": "true"}


class IcebergLake(Lake):
    """:param connect: is told whether it may create the catalog, and gives None if there is none.
    :param root: where new tables go, and through which filesystem all are reached.
    """

    types, errors = TYPES, (*_ERRORS, SQLAlchemyError)

    def __init__(
        self,
        connect: Callable[[bool], Catalog | None],
        name: str,
        location: str,
        root: Location | None,
        secrets: Collection[str] = (),
    ) -> None:
        self.name, self.location, self.secrets = name, f"iceberg:{location}", frozenset(secrets)
        self._connect, self._root = connect, root
        self._catalog: Catalog | None = None

    def open(self, name: TableName) -> IcebergVersion:
        table = None
        if catalog := self._connected(may_create=False):
            with suppress(exceptions.NoSuchTableError, exceptions.NoSuchNamespaceError):
                table = catalog.load_table(_identifier(name))
        return IcebergVersion(name, table, partial(self._create, name))

    def tables(self) -> list[TableName]:
        catalog = self._connected(may_create=False)
        found = _tables_in(catalog, ()) if catalog else ()
        return sorted((self.resolve(TableName(t[-1], ".".join(t[:-1]))) for t in found), key=str)

    def close(self) -> None:
        if self._catalog:
            self._catalog.close()

    def _connected(self, *, may_create: bool) -> Catalog | None:
        if self._catalog is None:
            try:
                self._catalog = self._connect(may_create)
            except (ValueError, exceptions.NotInstalledError) as error:
                raise ConfigError(f"Could not open {self.name}: {self.explain(error)}.") from None
            if self._catalog and self._root:
                self._catalog.properties.update(properties_for(self._root.filesystem))
        return self._catalog

    def _create(
        self, name: TableName, schema: Schema, spec: PartitionSpec
    ) -> CreateTableTransaction:
        catalog, identifier = self._connected(may_create=True), _identifier(name)
        assert catalog is not None
        if not catalog.namespace_exists(identifier[:-1]):
            with suppress(IntegrityError):  # Another load has just made it.
                catalog.create_namespace_if_not_exists(identifier[:-1])
        place = None
        if self._root:
            root = f"file://{self._root}" if self._root.is_local else str(self._root)
            place = "/".join([root, *map(folder_name, identifier)])
        return catalog.create_table_transaction(
            identifier, schema, place, spec, properties=_NEW_TABLE
        )


class Iceberg(LakeConnector):
    """Iceberg tables under a local folder that holds their catalog, or those of another catalog."""

    _lake: Callable[[], IcebergLake]

    def __init__(self, uri: str) -> None:
        parts = parse(uri)
        # A property may be a URI itself, such as that of a SQL catalog.
        inner = (value for value in parts.params.values() if "://" in value)
        if secrets := set().union(*map(secrets_in, (uri, *inner))):
            raise ConfigError(
                f"The URI {scrub(uri, secrets)!r} holds a secret. Put it in an Iceberg connection"
                " or in PyIceberg's configuration, and name that, as in iceberg://?catalog=NAME."
            )
        if (parts.host + parts.path).strip("/") or not parts.params:
            if parts.params:
                raise ConfigError(
                    f"A folder takes no options, but {uri} has {min(parts.params)!r}. For another"
                    " catalog, leave the path out, as in iceberg://?uri=http://localhost:8181."
                )
            root = Location.of(LocalFileSystem(), str(local_path(uri).resolve()))
            embedded = partial(_embedded, Path(root.path))
            self._lake = partial(IcebergLake, embedded, str(root), str(root), root)
        else:
            self._lake = self.named(parts.params)._lake

    @classmethod
    def named(cls, properties: Mapping[str, str], root: Location | None = None) -> Self:
        """PyIceberg's catalog with these properties. `catalog` names one that it has configured."""
        given = dict(properties)
        name = given.pop("catalog", None)
        shown = name or redact(given.get("uri", "default"))
        location = " ".join(filter(None, (shown, given.get("warehouse"))))
        return cls.of(partial(load_catalog, name, **given), f"the catalog {shown}", location, root)

    @classmethod
    def of(
        cls,
        connect: Callable[[], Catalog],
        name: str,
        location: str,
        root: Location | None = None,
        secrets: Collection[str] = (),
    ) -> Self:
        """Any catalog.

        :param name: what messages call it.
        :param location: equal for two only if they are the same catalog. Holds no credentials.
        :param root: where new tables go. All files are then reached through its filesystem.
        """
        iceberg = cls.__new__(cls)
        iceberg._lake = partial(IcebergLake, lambda _: connect(), name, location, root, secrets)
        return iceberg

    def lake(self) -> IcebergLake:
        return self._lake()


def _embedded(root: Path, may_create: bool) -> Catalog | None:
    from pyiceberg.catalog.sql import SqlCatalog

    if not (may_create or (root / EMBEDDED_CATALOG).exists()):
        return None
    root.mkdir(parents=True, exist_ok=True)
    uri = URL.create("sqlite", database=str(root / EMBEDDED_CATALOG), query={"timeout": "60"})
    connect = partial(SqlCatalog, "default", uri=uri)  # type: ignore[arg-type]
    for _ in range(2):  # Another load may be making one of its two tables.
        with suppress(OperationalError):
            return connect()
    return connect()


def _identifier(name: TableName) -> tuple[str, ...]:
    return *(name.schema or DEFAULT_SCHEMA).split("."), name.name


def _tables_in(catalog: Catalog, parent: tuple[str, ...]) -> Iterator[tuple[str, ...]]:
    for namespace in catalog.list_namespaces(parent):
        if len(namespace) > len(parent):
            yield from catalog.list_tables(namespace)
            yield from _tables_in(catalog, namespace)
