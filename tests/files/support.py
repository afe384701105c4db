import pyarrow as pa

from airflow_ferry.core.mover import Destination
from airflow_ferry.core.tables.copy import copy_table
from airflow_ferry.core.tables.options import LoadOptions

FORMATS = ["csv", "jsonl", "parquet"]


class Collected(Destination):
    batch_format = "arrow"

    def __init__(self):
        self.batches = []

    def persist(self, batch):
        self.batches.append(batch)


def table_of(source, **options):
    collected = Collected()
    copy_table(source, collected, LoadOptions(**options))
    return pa.Table.from_batches(collected.batches) if collected.batches else pa.table({})


class Folder:
    """Files by name. The suffix gives the scheme, and options may follow as in a URI."""

    def __init__(self, path):
        self.path = path

    def __truediv__(self, name):
        return self.path / name

    def uri(self, name):
        scheme = next(format_ for format_ in FORMATS if f".{format_}" in name)
        return f"{scheme}://{self.path}/{name}"

    def put(self, name, content):
        (self / name).write_bytes(content.encode() if isinstance(content, str) else content)

    def table(self, name, **options):
        return table_of(self.uri(name), **options)

    def rows(self, name, **options):
        return self.table(name, **options).to_pylist()

    def load(self, rows, name, strategy="replace", **options):
        source = self.uri(rows) if isinstance(rows, str) else rows
        source = [source] if isinstance(source, list) else source
        return copy_table(source, self.uri(name), LoadOptions(strategy=strategy, **options))

    def names(self):
        return sorted(path.name for path in self.path.iterdir())
