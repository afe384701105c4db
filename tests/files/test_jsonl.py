import json
from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from airflow_ferry.core.errors import FerryError

LONG = "1234567890" * 5


@pytest.mark.parametrize(
    ("tokens", "expected"),
    [
        (["123456789012345678", "null"], [123456789012345678, None]),
        (["123456789012345678", "0.5"], [Decimal(123456789012345678), Decimal("0.5")]),
        (["0.1234567890123456789012"], [Decimal("0.1234567890123456789012")]),
        (["1E5", "-0.0"], [1e5, -0.0]),
        ([LONG, "1e999"], [LONG, "1e999"]),
        (['"007"', '""', '"null"', r'"a\n\u00e9\ud83d\ude00"'], ["007", "", "null", "a\né😀"]),
        (["true", "false"], [True, False]),
        (["1", '"1"'], ["1", '"1"']),
        ([f'{{"n": {LONG}.10}}', "[1, 2]"], [f'{{"n": {LONG}.10}}', "[1, 2]"]),
    ],
)
def test_values_are_read_whole_and_written_back_alike(folder, tokens, expected):
    text = "".join(f'{{"v": {token}}}\n' for token in tokens)
    folder.put("a.jsonl", text)
    found = folder.table("a.jsonl")["v"].to_pylist()
    assert [(type(v), v) for v in found] == [(type(v), v) for v in expected]

    folder.load("a.jsonl", "b.jsonl")
    before, after = (
        [json.loads(line, parse_float=Decimal) for line in lines.splitlines()]
        for lines in (text, (folder / "b.jsonl").read_text())
    )
    assert after == before


def test_a_late_key_and_a_late_kind_are_kept(folder):
    folder.put("a.jsonl", f'{{"v": 1, "pad": "{"x" * 1000}"}}\n' * 2000 + '{"v": "a", "late": 5}')
    table = folder.table("a.jsonl", exclude_columns="pad")
    assert table.take([0, 2000]).to_pylist() == [{"v": "1", "late": None}, {"v": '"a"', "late": 5}]


def test_a_file_as_windows_saves_it(folder):
    folder.put("a.jsonl", '\ufeff{"v": 1}\r\n\r\n{}\r\n{"v": 2}')
    assert folder.rows("a.jsonl") == [{"v": 1}, {"v": None}, {"v": 2}]


def test_column_types_read_strings(folder):
    folder.put("a.jsonl", '{"at": "2024-01-01T00:00:00Z", "n": 1.50}\n')
    assert folder.rows("a.jsonl", column_types={"at": "timestamptz", "n": "text"}) == [
        {"at": datetime(2024, 1, 1, tzinfo=UTC), "n": "1.50"}
    ]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (b'{"v": NaN}', "JSON has no NaN"),
        (b'{"v": 1', "not a JSON object"),
        (b"[1]", "not a JSON object"),
        (b'{"v": 1}{"v": 2}', "not a JSON object"),
        (rb'{"v": "\ud800"}', "half of a character"),
        (b'{"v": ' + b"[" * 100_000, "not a JSON object"),
        (b'{"v": 1, "v": 2}', "the key 'v' twice"),
        (b'{"v": "\xe9"}', "not UTF-8.*encoding"),
    ],
    ids=range(8),
)
def test_a_broken_line_is_named(folder, line, message):
    folder.put("a.jsonl", b'{"v": 1}\n\n' + line)
    with pytest.raises(FerryError, match=f"Line 3 .*{message}"):
        folder.rows("a.jsonl")


def test_keys_that_are_data_are_refused(folder):
    folder.put("a.jsonl", "".join(f'{{"k{n}": 1}}\n' for n in range(5000)))
    with pytest.raises(FerryError, match="more than 4,096 different keys"):
        folder.rows("a.jsonl")


def test_each_type_is_written_as_json_has_it(folder):
    table = pa.table(
        {
            "doc": pa.array(['{"a":\n1.10}'], pa.json_()),
            "text": ['{"a": 1}'],
            "list": [[1, None]],
            "n": [Decimal("12345678901234567890.10")],
            "day": [date(2024, 1, 2)],
        }
    )
    folder.load(table, "a.jsonl")
    assert (folder / "a.jsonl").read_text() == (
        '{"doc":{"a": 1.10},"text":"{\\"a\\": 1}","list":[1,null],'
        '"n":12345678901234567890.10,"day":"2024-01-02"}\n'
    )


@pytest.mark.parametrize(
    ("values", "as_text"),
    [(pa.array([float("nan")]), "NaN"), (pa.array(["null"], pa.json_()), "null")],
)
def test_what_json_cannot_hold_is_refused_with_a_remedy_that_works(folder, values, as_text):
    with pytest.raises(FerryError, match=r"""column 'v'.*column_types=\{"v": "text"\}"""):
        folder.load(pa.table({"v": values}), "a.jsonl")
    folder.load(pa.table({"v": values}), "a.jsonl", column_types={"v": "text"})
    assert folder.rows("a.jsonl") == [{"v": as_text}]


@given(st.dictionaries(st.text(), st.none() | st.text(), min_size=1, max_size=4))
@settings(max_examples=30, suppress_health_check=list(HealthCheck))
def test_any_text_reads_back_the_same(folder, row):
    folder.load([row], "a.jsonl")
    assert folder.rows("a.jsonl") == [row]


@pytest.mark.parametrize("value", [r'"cut\ud83d"', r'["\ud83d\ude00", "\\ud800", "\ud83d!"]'])
def test_half_a_character_is_named(folder, value):
    folder.put("a.jsonl", f'{{"v": {value}}}')
    with pytest.raises(FerryError, match=r"Line 1 .*\\ud83d, which is half.*\\ufffd") as raised:
        folder.rows("a.jsonl")
    assert "commas" not in str(raised.value)
    folder.put("a.jsonl", r'{"v": "cut\ufffd"}')
    assert folder.rows("a.jsonl") == [{"v": "cut\ufffd"}]
