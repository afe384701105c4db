"""A drop folder, and the stores that it is loaded into, read without Ferry."""

import io
import json
import os
import time
import zipfile

import pyarrow as pa
import pyarrow.parquet as pq

from airflow_ferry.core.tables.copy import copy_table
from airflow_ferry.core.tables.options import LoadOptions
from tests.support import manual
from tests.support.embedded import DuckDbFile, SqliteFile

DATABASES = ["sqlite", "duckdb", "postgres", "mariadb"]


class Drop:
    def __init__(self, path):
        self.path = path / "drop"
        self.path.mkdir()
        self._age = 100_000

    def uri(self, pattern="*.csv"):
        return f"{pattern.partition('?')[0].rpartition('.')[2]}://{self.path}/{pattern}"

    def put(self, name, content, age=None):
        """A file that was finished a while ago, and later than the last."""
        file, self._age = self.path / name, self._age - 1
        file.parent.mkdir(exist_ok=True)
        file.write_bytes(content.encode() if isinstance(content, str) else content)
        os.utime(file, (time.time() - (age or self._age),) * 2)
        return file

    def load(self, store, pattern="*.csv", strategy="append", **options):
        options = LoadOptions(destination_table="t", strategy=strategy, **options)
        return copy_table(self.uri(pattern), store.uri, options)

    def load_new(self, store, pattern="*.csv", **options):
        return self.load(store, pattern, new_files_only=True, **options).rows_written


class Parquets:
    def __init__(self, path):
        self.path, self.uri = path / "lake", f"parquet://{path}/lake/"

    def table(self):
        files = sorted(self.path.glob("t/*.parquet"))
        return pa.concat_tables(map(pq.read_table, files)) if files else pa.table({"id": []})


class Archive:
    def __init__(self, path):
        self.path = path

    @property
    def uri(self):
        return manual.archive(self.path)

    def table(self):
        with zipfile.ZipFile(self.path / "tables.zip") as archive:
            names = [about["name"] for about in json.loads(archive.read("tables.json"))]
            content = archive.read(f"{names.index('t')}.arrow")
        return pa.ipc.open_stream(io.BytesIO(content)).read_all()


def store_of(system, request, path):
    embedded = {"sqlite": SqliteFile, "duckdb": DuckDbFile}
    if system in embedded:
        return embedded[system](path / f"store.{system}")
    others = {"folder": Parquets, "archive": Archive}
    return others[system](path) if system in others else request.getfixturevalue(system)


def ids(store):
    if hasattr(store, "table"):
        return sorted(store.table()["id"].to_pylist())
    return [id_ for (id_,) in store.run("SELECT id FROM t ORDER BY id")]
