"""Large rows, and the memory and temporary files that they take."""

import random
import subprocess
import sys

import pyarrow as pa
import pytest

from airflow_ferry.core.mover import Destination
from tests.tables.generic import generic


class Sizes(Destination):
    batch_format = "arrow"

    def __init__(self):
        self.rows = self.largest = 0

    def persist(self, batch):
        self.rows += len(batch)
        self.largest = max(self.largest, batch.get_total_buffer_size())


def test_large_rows_go_into_duckdb_and_stay_workable(new_database, load):
    db = new_database("duckdb")
    chance = random.Random(0)  # So that they cannot be compressed.
    values = [chance.randbytes(5_000_000) for _ in range(80)]
    for _ in range(2):
        load(pa.table({"id": range(80), "v": values}).to_batches(1), db, strategy="replace")
    load([[{"id": 0, "v": b""}]], db, strategy="merge", primary_key="id")
    assert db.run("SELECT count(*), sum(octet_length(v)) FROM t") == [(80, 79 * 5_000_000)]


@pytest.mark.parametrize("system", ["sqlite", "duckdb"])
def test_a_batch_is_bounded_though_small_rows_come_first(db, system, load):
    text = {"sqlite": "hex(zeroblob(250000))", "duckdb": "repeat('x', 500000)"}[system]
    db.run(f"""
        CREATE TABLE t AS
        WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 142)
        SELECT CASE WHEN a.i < 142 THEN '' ELSE {text} END AS v FROM n a, n b ORDER BY a.i""")
    for source in [db, generic(db, system)] if system == "sqlite" else [db]:
        load(source, sizes := Sizes(), table="t")
        assert sizes.rows == 142**2
        assert sizes.largest < 20_000_000


def test_psycopg2_leaves_the_rows_on_the_server(postgres, load):
    """The last row fails, so a driver that reads all of them first would deliver none."""
    sql = "SELECT 1 / (40000 - n) AS v FROM generate_series(1, 40000) n"
    with pytest.raises(Exception, match="division by zero"):
        load(generic(postgres, "postgres"), sizes := Sizes(), sql=sql)
    assert sizes.rows


# A limit on the size of files stands for a full disk.
NO_ROOM = """
import resource, sys
from airflow_ferry.core.errors import FerryError
from airflow_ferry.core.tables.copy import copy_table
from airflow_ferry.core.tables.options import LoadOptions

resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))
source = sys.argv[1] or [[{"v": "x" * 1000}] * 5000]
try:
    table = "t" if sys.argv[1] else None
    copy_table(source, sys.argv[2], LoadOptions(table=table, destination_table="t"))
except FerryError as error:
    print(error)
"""


@pytest.mark.parametrize("is_spooled", [True, False])
def test_a_full_temporary_folder_is_named(new_database, is_spooled):
    (source := new_database("sqlite")).run("CREATE TABLE t AS SELECT zeroblob(5000000) AS v")
    uris = ["" if is_spooled else source.uri, new_database("sqlite").uri]
    said = subprocess.check_output([sys.executable, "-c", NO_ROOM, *uris], text=True)
    assert "set TMPDIR" in said
