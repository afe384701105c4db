"""Arrays of objects, and nested objects as columns."""

import gzip
import json
import tracemalloc
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from airflow_ferry.core.connectors.files.json_array import items
from airflow_ferry.core.errors import ConfigError, FerryError
from airflow_ferry.core.tables.copy import copy_table
from tests.files.support import table_of

ROWS = [{"id": 1, "v": 'Zoë "]},{', "tags": ["a", {"b": 1}]}, {"id": 2, "v": None, "tags": []}]
LOADED = [{**row, "tags": json.dumps(row["tags"], separators=(",", ":"))} for row in ROWS]
PRETTY = json.dumps(ROWS, indent=2, ensure_ascii=False)


@pytest.fixture
def read(tmp_path):
    def read(content, name="a.json", query="", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return table_of(f"json://{tmp_path}/{name}{query}", **options).to_pylist()

    return read


@pytest.mark.parametrize(
    "content",
    [
        json.dumps(ROWS),
        PRETTY,
        f"\ufeff\n\n{PRETTY}\n\n",
        PRETTY.replace("\n", "\r\n").replace("  ", "\t"),
        PRETTY.replace("}\n]", "},\n]"),
        "\n".join(json.dumps(row, separators=(",", ":")) for row in ROWS),
    ],
)
def test_every_form_loads_like_the_clean_one(read, content):
    assert read(content) == LOADED


def test_packed_encoded_and_empty_arrays_and_long_numbers(read):
    assert read(gzip.compress(PRETTY.encode()), "a.json.gz") == LOADED
    assert read(PRETTY.encode("utf-16"), query="?encoding=utf-16") == LOADED
    assert read(" [ ] ") == []
    digits = "12345678901234567890.123456789"
    assert read(f'[{{"n": {digits}}}]') == [{"n": Decimal(digits)}]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (PRETTY[:-20], "Item 2 of .*, from line 12, does not end"),
        (PRETTY[:-1], "cut short"),
        (f"{PRETTY}\n{PRETTY}", "goes on after its array ends, on line 17"),
        ('[{"a": 1}}]', "closes nothing"),
        ('[{"a": 1}, 2]', "Item 2 of .* is not a JSON object"),
        ('[{"a": 1} {"a": 2}]', "Item 1 of .* is not a JSON object"),
        ('[{"a": NaN}]', "JSON has no NaN"),
        ('[{"a": 1, "a": 2}]', "has the key 'a' twice"),
        (json.dumps({"data": ROWS}, indent=2), "one array of objects"),
        (f"```json\n{PRETTY}\n```", "starts with neither"),
        (f"// Orders\n{PRETTY}", "starts with neither"),
        (PRETTY.encode("cp1252"), "Item 1 of .* is not UTF-8 text, in the column 'v'"),
        (PRETTY.encode("utf-16"), "encoding=utf-16"),
        ("", "is empty"),
    ],
)
def test_a_faulty_file_gets_its_cause(read, content, message):
    with pytest.raises(FerryError, match=message):
        read(content)


_TEXT = st.text('a"\\[]{},: é\n', max_size=4)
_VALUES = st.recursive(
    st.none() | st.integers() | _TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(_TEXT, inner, max_size=3),
    max_leaves=6,
)


@given(st.lists(_VALUES, max_size=5), st.integers(1, 9), st.sampled_from([None, 1]))
def test_items_are_found_wherever_a_block_ends(values, size, indent):
    text = json.dumps(values, indent=indent, ensure_ascii=False).encode()
    blocks = (text[start : start + size] for start in range(0, len(text), size))
    found = [item for _, run in items(blocks, None) for item in run if item]
    assert list(map(json.loads, found)) == values


def test_an_array_is_never_held_whole():
    block = (b'{"v": "%b"},' % (b"x" * 1000)) * 100
    tracemalloc.start()
    try:
        count = sum(len(run) for _, run in items(iter([b"[", *[block] * 100, b"{}]"]), None))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert count == 10_001
    assert peak < 10 * len(block)


def test_flatten(read):
    rows = [
        {"id": 1, "address": None, "note": "plain", "tags": [{"a": 1}]},
        {"id": 2, "address": {"city": "Oslo", "geo": {"lat": 1.5}}, "note": {"by": "me"}},
        {"id": 3, "address": {}},
    ]
    names = ["id", "address__city", "address__geo__lat", "note", "note__by", "tags"]
    assert [list(row.items()) for row in read(json.dumps(rows), flatten=True)] == [
        list(zip(names, values, strict=True))
        for values in (
            (1, None, None, "plain", None, '[{"a":1}]'),
            (2, "Oslo", Decimal("1.5"), None, "me", None),
            (3, None, None, None, None, None),
        )
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('[{"a": {"b": 1}}, {"a__b": 2}]', "would both be the column 'a__b'"),
        ('[{"a": {"b": 1, "b": 2}}]', "has the key 'b' twice"),
    ],
)
def test_flatten_loses_no_value(read, content, message):
    with pytest.raises(FerryError, match=message):
        read(content, flatten=True)


def test_flatten_takes_parquet_and_refuses_csv(folder):
    rows = [{"id": 1, "a": {"b": {"c": 2}, "d": "x"}}, {"id": 2, "a": None}]
    pq.write_table(pa.Table.from_pylist(rows), folder / "a.parquet")
    assert folder.rows("a.parquet", flatten=True, exclude_columns="a__d") == [
        {"id": 1, "a__b__c": 2},
        {"id": 2, "a__b__c": None},
    ]
    folder.put("a.csv", "id\n1\n")
    with pytest.raises(ConfigError, match="flatten is for JSON and Parquet"):
        folder.rows("a.csv", flatten=True)


@pytest.mark.parametrize("format_", ["json", "xlsx"])
def test_arrays_and_workbooks_are_not_written(tmp_path, format_):
    with pytest.raises(ConfigError, match="writes none"):
        copy_table([ROWS], f"{format_}://{tmp_path}/a.{format_}")
