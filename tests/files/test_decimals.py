"""Numbers whose type has no precision stay numbers in a file."""

import json
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from airflow_ferry.core.errors import FerryError
from airflow_ferry.core.tables.copy import copy_table
from airflow_ferry.core.tables.options import LoadOptions


@pytest.fixture
def load(postgres, folder):
    def load(name, *numbers, **options):
        sql = f"SELECT unnest('{{{','.join(numbers)}}}'::numeric[]) AS v"
        copy_table(
            postgres.uri, folder.uri(name), LoadOptions(strategy="append", sql=sql, **options)
        )

    return load


def stored(folder):
    values = pq.read_table(folder / "a.parquet")["v"]
    return str(values.type), values.to_pylist()


def test_the_scale_widens_when_a_later_load_needs_it(load, folder):
    numbers = []
    for number, type_ in [
        ("99.80", "decimal128(38, 2)"),
        ("221.5", "decimal128(38, 2)"),
        ("-0.125", "decimal128(38, 3)"),
        ("1e30", "decimal128(38, 3)"),
        ("1e-20", "decimal256(76, 20)"),
    ]:
        load("a.parquet", number)
        numbers.append(Decimal(number))
        assert stored(folder) == (type_, numbers)


def test_text_is_only_for_what_no_decimal_holds(load, folder):
    load("a.parquet", "1.5", "NaN")
    assert stored(folder) == ("string", ["1.5", "NaN"])


@pytest.mark.parametrize("old", ["1", 1])
def test_a_column_that_is_there_keeps_its_type(load, folder, old):
    pq.write_table(pa.table({"v": [old]}), folder / "a.parquet")
    load("a.parquet", "2")
    assert stored(folder)[1] == [old, type(old)(2)]


def test_a_number_that_no_decimal_holds_is_not_appended(load, folder):
    load("a.parquet", "1.5")
    with pytest.raises(FerryError, match=r"column 'v'.*NaN"):
        load("a.parquet", "NaN")
    assert stored(folder)[1] == [Decimal("1.5")]


def test_json_lines_has_them_as_numbers_unless_it_began_with_strings(load, folder):
    load("a.jsonl", "99.80")
    assert (folder / "a.jsonl").read_text() == '{"v":99.80}\n'
    with pytest.raises(FerryError, match=r'no number in JSON.*column_types=\{"v": "text"\}'):
        load("b.jsonl", "NaN")
    load("b.jsonl", "NaN", column_types={"v": "text"})
    load("b.jsonl", "1.5")
    lines = (folder / "b.jsonl").read_text().splitlines()
    assert [json.loads(line)["v"] for line in lines] == ["NaN", "1.5"]
