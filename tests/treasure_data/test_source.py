"""A job's result through the mover."""

import gzip
import math
from datetime import date, datetime
from decimal import Decimal

import msgpack
import pyarrow as pa
import pytest

from airflow_ferry.core.errors import ConfigError
from airflow_ferry.core.mover import Destination
from airflow_ferry.core.tables.copy import copy_table
from airflow_ferry.core.tables.options import LoadOptions
from airflow_ferry.core.treasure_data.errors import TreasureDataError
from airflow_ferry.core.values.misfit import Misfit
from airflow_ferry.hooks.treasure_data import TreasureDataHook


class Collect(Destination):
    def __init__(self):
        self.rows = []

    def persist(self, batch):
        self.rows += batch


def rows_of(job_id, **options):
    copy_table(TreasureDataHook().result_source(job_id), into := Collect(), LoadOptions(**options))
    return into.rows


@pytest.fixture
def canned(td, query):
    def run(sql_type, *values):
        td.answer("canned", {"x": sql_type}, [[value] for value in values])
        return query("canned").run()

    return run


@pytest.mark.parametrize(
    ("sql_type", "sent", "expected"),
    [
        ("bigint", 2**63 - 1, 2**63 - 1),
        ("boolean", False, False),
        ("double", math.inf, math.inf),
        ("double", 1, 1.0),
        ("real", 0.5, 0.5),
        ("varchar(3)", "007", "007"),
        ("string", "", ""),
        ("decimal(38,2)", "9" * 36 + ".10", Decimal("9" * 36 + ".10")),
        ("decimal(38, 2)", 19.99, Decimal("19.99")),
        ("date", "2026-01-02", date(2026, 1, 2)),
        ("timestamp(3)", "2026-01-02 03:04:05.678", datetime(2026, 1, 2, 3, 4, 5, 678000)),
        ("timestamp with time zone", *["2026-01-02 03:04:05.000 Asia/Tokyo"] * 2),
        ("varbinary", b"\xff", b"\xff"),
        ("array(bigint)", [1, None], [1, None]),
        ("array<string>", ["é"], ["é"]),
        ("map(bigint,array(varchar))", {1: ["é"]}, '{"1":["é"]}'),
    ],
)  # fmt: skip
def test_values_arrive_exactly(canned, sql_type, sent, expected):
    assert rows_of(canned(sql_type, sent, None)) == [{"x": expected}, {"x": None}]


@pytest.mark.parametrize(
    ("sql_type", "sent", "text"),
    [
        ("integer", 2**40, "1099511627776"),
        ("timestamp(9)", "2026-01-02 03:04:05.123456789", "2026-01-02 03:04:05.123456789"),
        ("varbinary", "/w==", "/w=="),
        ("map(varchar,double)", {"a": math.nan}, '{"a":NaN}'),
        ("array(bigint)", [1.5], "[1.5]"),
    ],
)
def test_what_does_not_fit_is_refused_and_then_kept_as_text(canned, sql_type, sent, text):
    job_id = canned(sql_type, sent)
    with pytest.raises(Misfit, match=r"job \d+', column 'x'.*column_types"):
        rows_of(job_id)
    assert rows_of(job_id, column_types={"x": "text"}) == [{"x": text}]


def test_a_decimal_that_a_float_may_have_rounded_is_refused(canned):
    with pytest.raises(Misfit, match="Cast its decimals to varchar"):
        rows_of(canned("decimal(38,2)", 1234567890123456.7))


def test_text_that_is_not_utf8_is_refused(td, canned):
    job_id = canned("varchar", "a")
    td.jobs[0].result.path.write_bytes(gzip.compress(msgpack.packb([b"\xff"], use_bin_type=False)))
    with pytest.raises(Misfit, match="not valid UTF-8"):
        rows_of(job_id)


def test_zero_rows_still_have_their_types(query):
    source = TreasureDataHook().result_source(query("SELECT path, ms FROM visits LIMIT 0").run())
    columns = source.describe().columns
    assert [(c.name, c.type) for c in columns] == [("path", pa.string()), ("ms", pa.int64())]
    assert list(source.read(columns)) == []


def test_many_batches_and_chosen_columns(query):
    job_id = query("SELECT 'a' AS a, n FROM UNNEST(sequence(1, 30000)) AS t(n)").run()
    assert rows_of(job_id, include_columns=["n"]) == [{"n": n} for n in range(1, 30001)]


def test_what_cannot_be_read_is_named(td, query):
    with pytest.raises(ConfigError, match="two columns named 'a'"):
        rows_of(query("SELECT 1 AS a, 2 AS a").run())
    with pytest.raises(ConfigError, match="no result to read"):
        rows_of(query(insert_into="counts").run())
    td.hold()
    with pytest.raises(TreasureDataError, match="TreasureDataJobSensor"):
        rows_of(query(wait_for_completion=False).run())
