import pytest

from airflow_ferry.core.diff.options import DiffOptions
from airflow_ferry.core.diff.run import diff_tables
from tests.tables.conftest import db, load, new_database, system

__all__ = ["db", "load", "new_database", "system"]


@pytest.fixture
def diff():
    """Compares test databases, URIs and lists of batches, by default table `t` with `t`."""

    def diff(source, destination, **options):
        if hasattr(source, "uri") and "sql" not in options:
            options.setdefault("table", "t")
        if hasattr(destination, "uri") and "destination_sql" not in options:
            options.setdefault("destination_table", options.get("table") or "t")
        ends = (getattr(end, "uri", end) for end in (source, destination))
        [table] = diff_tables(*ends, DiffOptions(**options)).tables
        return table

    return diff
