"""Which tables a capture has: none leaves unasked, and no row belongs to two."""

import re
import shlex

import pytest

from airflow_ferry.core.errors import ConfigError
from tests.cdc.test_operator import ferry_cdc


@pytest.fixture
def pipe(make_pipe):
    return make_pipe("sqlite")


@pytest.fixture
def both(pipe, t):
    pipe.source.run("CREATE TABLE u (id int PRIMARY KEY)")
    pipe.run(["t", "u"])
    pipe.source.run("INSERT INTO u VALUES (1)")


@pytest.mark.parametrize("options", [{"full_refresh": True}, {}])
def test_a_run_that_forgets_a_table_is_refused(pipe, both, options):
    with pytest.raises(ConfigError, match=r"also keeps \S*u current"):
        pipe.run("t", **options)
    stats = pipe.run(["t", "u"])
    assert (stats.snapshots, stats.inserts) == ([], 1)


def test_a_removal_that_forgets_a_table_is_refused(pipe, both):
    with pytest.raises(ConfigError, match=r"also keeps \S*u current"):
        pipe.remove("t")
    assert pipe.run(["t", "u"]).inserts == 1


def test_a_table_leaves_when_it_is_named(pipe, both):
    refused = ferry_cdc(pipe, "--table", "t", "--full-refresh")
    remedy = shlex.split(re.search(r"--release-table \S+", refused.stderr)[0])
    assert ferry_cdc(pipe, "--table", "t", *remedy).returncode == 0
    assert pipe.run("t").snapshots == []
    assert pipe.source.run("SELECT tablename FROM pg_publication_tables") == [("t",)]
    assert pipe.rows(table="u") == []


def test_each_row_of_a_family_is_in_one_copy(pipe, t):
    pipe.source.run("""
        CREATE TABLE heir (PRIMARY KEY (id)) INHERITS (t); INSERT INTO heir VALUES (1, 'heir')""")
    with pytest.raises(ConfigError, match=r"public\.heir inherits.*Add it to tables"):
        pipe.run("t")
    pipe.run(["t", "heir"])
    pipe.source.run("UPDATE t SET v = v || '!' WHERE id = 1")
    assert pipe.run(["t", "heir"]).updates == 2
    assert (pipe.rows(), pipe.rows(table="heir")) == ([(1, "a!"), (2, "b")], [(1, "heir!")])

    pipe.source.run("CREATE TABLE keyless () INHERITS (heir); INSERT INTO keyless VALUES (7)")
    with pytest.raises(ConfigError, match=r"public\.keyless inherits"):
        pipe.run(["t", "heir"])
    assert pipe.source.run("DELETE FROM t WHERE id = 7 RETURNING id") == [(7,)]
