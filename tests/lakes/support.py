"""Lakes for tests, as ClickHouse and each format's own library find them."""

import json
import re
from contextlib import chdir
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import pyarrow as pa

from airflow_ferry.core.connectors.files.location import Location
from airflow_ferry.core.tables.copy import copy_table
from airflow_ferry.core.tables.options import LoadOptions

FORMATS = ("delta", "iceberg")
KEY = SECRET = "testing-key"
REGION = "eu-west-1"


def by_id(rows):
    return sorted(rows, key=lambda row: (row["id"], str(row)))


@cache
def _clickhouse():
    import chdb

    return chdb.connect(":memory:")


def clickhouse(query, folder):
    """ClickHouse reads local files only below the working directory."""
    with chdir(folder):
        return _clickhouse().query(query, "ArrowTable")


@dataclass
class Lake:
    """Under a local folder. With an endpoint, its files are in that S3 server instead."""

    format: str
    folder: Path
    endpoint: str | None = None
    bucket: str = ""

    @property
    def uri(self):
        return f"{self.format}://{self.folder}"

    @property
    def filesystem(self):
        import fsspec

        if not self.endpoint:
            return fsspec.filesystem("file")
        login = {"key": KEY, "secret": SECRET, "client_kwargs": {"region_name": REGION}}
        return fsspec.filesystem("s3", endpoint_url=self.endpoint, **login)

    def end(self):
        if not self.endpoint:
            return self.uri
        if self.format == "delta":
            from airflow_ferry.core.connectors.lake.delta.connector import Delta

            return Delta.on(self.filesystem, self.bucket)
        from airflow_ferry.core.connectors.lake.iceberg.connector import Iceberg

        self.folder.mkdir(exist_ok=True)
        return Iceberg.named({"uri": self._catalog_uri}, Location.of(self.filesystem, self.bucket))

    def load(self, source, strategy="append", **options):
        source = [source] if isinstance(source, list) else source
        options = LoadOptions(**{"destination_table": "t", "strategy": strategy, **options})
        return copy_table(source, self.end(), options)

    def path(self, table="t"):
        root = self.bucket if self.endpoint else self.folder
        if self.format == "delta":
            return f"{root}/{table}"
        return f"{root}/{table.replace('.', '/') if '.' in table else f'default/{table}'}"

    def paths(self, table="t"):
        self.filesystem.invalidate_cache()
        return self.filesystem.find(self.path(table))

    def catalog(self):
        from pyiceberg.catalog.sql import SqlCatalog

        s3 = {"s3.endpoint": self.endpoint, "s3.region": REGION}
        s3 |= {"s3.access-key-id": KEY, "s3.secret-access-key": SECRET}
        properties = {"warehouse": f"file://{self.folder}", **(s3 if self.endpoint else {})}
        return SqlCatalog("default", uri=self._catalog_uri, **properties)

    def native(self, table="t"):
        """The table as the format's library has it."""
        if self.format == "iceberg":
            return self.catalog().load_table(table if "." in table else f"default.{table}")
        from deltalake import DeltaTable

        if not self.endpoint:
            return DeltaTable(self.path(table))
        options = {"endpoint_url": self.endpoint, "region": REGION, "allow_http": "true"}
        options |= {"access_key_id": KEY, "secret_access_key": SECRET}
        return DeltaTable(f"s3://{self.path(table)}", storage_options=options)

    def tables(self):
        if self.format == "iceberg":
            is_there = (self.folder / "catalog.db").exists() and self.catalog().list_namespaces()
            return [name for _, name in self.catalog().list_tables("default")] if is_there else []
        self.filesystem.invalidate_cache()
        logs = self.filesystem.glob(self.path("*/_delta_log/*.json"))
        return sorted({Path(log).parents[1].name for log in logs})

    def live_files(self, table="t"):
        native = self.native(table)
        if self.format == "delta":
            return {Path(uri).name for uri in native.file_uris()}
        return {Path(task.file.file_path).name for task in native.scan().plan_files()}

    def strays(self, table="t"):
        """Ferry's files that no version of the table has ever used."""
        paths = self.paths(table)
        if self.format == "delta":
            logs = (self.filesystem.cat_file(p) for p in paths if re.search(r"log/\d+\.json", p))
            actions = (json.loads(line) for log in logs for line in log.splitlines())
            used = [action["add"]["path"] for action in actions if "add" in action]
            used += [path for path in paths if re.search(r"_ferry/\d+-\d+\.json", path)][-1:]
        else:
            native, used = self.native(table), []
            for snapshot in native.snapshots():
                used.append(snapshot.manifest_list)
                for manifest in snapshot.manifests(native.io):
                    entries = manifest.fetch_manifest_entry(native.io)
                    used += [manifest.manifest_path, *(e.data_file.file_path for e in entries)]
            used += [native.metadata_location]
            used += [entry.metadata_file for entry in native.metadata.metadata_log]
        names = {Path(path).name for path in used}
        return [p for p in paths if "_delta_log" not in p and Path(p).name not in names]

    def by_clickhouse(self, table="t", select="*", rest=""):
        if self.endpoint:
            name = {"delta": "deltaLakeS3", "iceberg": "icebergS3"}[self.format]
            source = f"{name}('{self.endpoint}/{self.path(table)}', '{KEY}', '{SECRET}'"
        else:
            name = {"delta": "deltaLakeLocal", "iceberg": "icebergLocal"}[self.format]
            source = f"{name}('{self.path(table)}'"
        if self.format == "iceberg":  # Only the catalog knows which metadata was committed.
            current = Path(self.native(table).metadata_location).name
            source += f", SETTINGS iceberg_metadata_file_path = 'metadata/{current}'"
        return clickhouse(f"SELECT {select} FROM {source}) {rest}", self.folder.parent)

    def stored(self, table):
        """The names and rows of a table, as ClickHouse reads them in the table's own types."""
        found, native = self.by_clickhouse(table, rest="ORDER BY id"), self.native(table)
        own = pa.table(native.scan() if self.format == "delta" else native.scan().to_arrow())
        columns = []
        for field in own.schema if len(found) else ():
            if field.type.num_fields:  # ClickHouse has no null array.
                columns.append([row[field.name] for row in by_id(own.to_pylist())])
            else:
                columns.append(found[field.name].cast(field.type).to_pylist())
        return found.column_names, list(zip(*columns, strict=True))

    def rows(self, table="t", select="*"):
        return by_id(self.by_clickhouse(table, select).to_pylist())

    @property
    def _catalog_uri(self):
        return f"sqlite:///{self.folder}/catalog.db"
