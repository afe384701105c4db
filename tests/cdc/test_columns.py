"""Numbers without a precision, and the columns that a capture does not fill."""

from decimal import Decimal

import pytest

from airflow_ferry.core.errors import ConfigError
from airflow_ferry.core.values.misfit import Misfit
from tests.cdc.test_operator import ferry_cdc
from tests.cdc.test_types import remedy

AMOUNTS = """
    CREATE TABLE t (id int PRIMARY KEY, total numeric);
    INSERT INTO t VALUES (1, 99.80), (2, 221.55)"""


@pytest.mark.parametrize("system", ["duckdb", "mariadb", "mysql"])
def test_numbers_without_a_precision_are_decimals_that_widen(make_pipe, system):
    pipe = make_pipe(system)
    pipe.source.run(AMOUNTS)
    pipe.run(rename_columns={"total": "amount"})
    assert pipe.rows("max(amount)") == [(Decimal("221.55"),)]
    pipe.source.run("INSERT INTO t VALUES (3, 0.123456789012345678901), (4, 1e12)")
    stats = pipe.run(rename_columns={"total": "amount"})
    assert (stats.snapshots, stats.inserts) == ([], 2)
    assert pipe.rows() == pipe.source.run("SELECT * FROM t ORDER BY 1")


def test_a_number_that_no_decimal_holds(make_pipe):
    pipe = make_pipe("duckdb")
    pipe.source.run(AMOUNTS)
    pipe.run()
    pipe.source.run("INSERT INTO t VALUES (3, 'NaN')")
    with pytest.raises(Misfit, match="column 'total'") as refused:
        pipe.run()
    pipe.run(column_types=remedy(refused.value))
    assert pipe.rows("total") == [("221.55",), ("99.80",), ("NaN",)]


@pytest.mark.parametrize(("choice", "left"), [("clear", None), ("keep", "a")])
def test_a_newly_excluded_column(make_pipe, t, choice, left):
    pipe = make_pipe("sqlite")
    pipe.run(rename_columns={"v": "email"})
    with pytest.raises(ConfigError, match=f"filled 'email'.*excluded_values=\"{choice}\""):
        pipe.run(exclude_columns="v")
    assert pipe.rows() == [(1, "a"), (2, "b")]
    pipe.source.run("DELETE FROM t WHERE id = 2")
    done = ferry_cdc(pipe, "--table", "t", "--exclude-column", "v", "--excluded-values", choice)
    assert done.returncode == 0
    pipe.source.run("INSERT INTO t VALUES (3, 'c')")
    pipe.run(exclude_columns="v")
    assert pipe.rows() == [(1, left), (3, None)]


def test_a_table_that_is_taken_over_keeps_no_excluded_value(make_pipe, t):
    pipe = make_pipe("sqlite")
    pipe.run()
    pipe.remove()
    pipe.run(exclude_columns="v", full_refresh=True)
    assert pipe.rows() == [(1, None), (2, None)]


def test_a_snapshot_leaves_the_columns_of_others_alone(each_pipe, t):
    pipe = each_pipe
    pipe.source.run("ALTER TABLE t ADD n int DEFAULT 1")
    pipe.run()
    pipe.copy.run("ALTER TABLE t ADD note varchar(9)")
    pipe.copy.run("UPDATE t SET note = 'mine'")
    pipe.source.run("""
        ALTER TABLE t DROP v, ALTER n TYPE bigint, ALTER id TYPE bigint;
        DELETE FROM t WHERE id = 2; INSERT INTO t VALUES (3, 3)""")
    assert pipe.run().snapshots == ["public.t"]
    assert pipe.rows("id, v, n, note") == [(1, None, 1, "mine"), (3, None, 3, None)]


@pytest.mark.parametrize("system", ["postgres", "sqlite"])
def test_a_deleted_row_keeps_a_dropped_column_until_it_comes_back(make_pipe, t, system):
    pipe = make_pipe(system)
    pipe.run(soft_delete=True)
    pipe.source.run("DELETE FROM t WHERE id = 1; ALTER TABLE t DROP v")
    pipe.run(soft_delete=True)
    assert pipe.rows("id, v, _cdc_deleted") == [(1, "a", True), (2, None, False)]
    pipe.source.run("INSERT INTO t VALUES (1)")
    pipe.run(soft_delete=True)
    assert pipe.rows("id, v, _cdc_deleted") == [(1, None, False), (2, None, False)]
