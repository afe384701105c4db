"""What the tests of a sync share."""

from airflow_ferry.core.sync.options import SyncOptions
from airflow_ferry.core.sync.run import sync_database


def sync(source, destination, stop=None, **options):
    ends = (getattr(end, "uri", end) for end in (source, destination))
    return sync_database(*ends, SyncOptions(**options), stop=stop)


def rows(db, table, columns="*"):
    return sorted(db.run(f"SELECT {columns} FROM {table}"), key=repr)


def contents(db, *tables):
    return {table: rows(db, table) for table in tables}


def meanwhile(action):
    """The options of a table whose first batch does something, after the snapshot is taken."""
    waiting = [action]

    def transform(batch):
        while waiting:
            waiting.pop()()
        return batch

    return {"transform": transform, "transform_format": "arrow"}
