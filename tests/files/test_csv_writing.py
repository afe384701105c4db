import csv
import gzip
from datetime import UTC, date, datetime, time
from decimal import Decimal

import pyarrow as pa
import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from airflow_ferry.core.errors import FerryError

TEXT = st.text('a,;|\t"\r\n #\ufeff\\é', max_size=4) | st.sampled_from(["NULL", "1,5", "1/2/2024"])


@st.composite
def text_tables(draw):
    names = draw(st.lists(TEXT.filter(bool), min_size=1, max_size=3, unique=True))
    row = st.fixed_dictionaries(dict.fromkeys(names, st.none() | TEXT))
    return draw(st.lists(row, min_size=1, max_size=4))


@given(text_tables(), st.sampled_from(["a.csv", "a.csv?null=NULL", "a.csv?delimiter=;"]))
@example([{"v": None}, {"v": ""}, {"v": None}], "a.csv")
@example([{"a": None, "b": None}, {"a": "x", "b": ""}], "a.csv")
@example([{"sep=;": "Total"}], "a.csv")
@settings(max_examples=60, suppress_health_check=list(HealthCheck))
def test_text_reads_back_the_same(folder, rows, name):
    folder.load(rows, name)
    assert folder.rows(name.replace("?delimiter=;", "")) == rows


def test_typed_values_read_back_the_same(folder):
    columns = {
        "n": [-(2**63), None],
        "f": [1 / 3, 1e300],
        "d": [Decimal("12345678901234567890.123"), Decimal("-0.001")],
        "b": [True, None],
        "day": [date(1, 1, 1), date(9999, 12, 31)],
        "t": [time(0, 0), time(1, 2, 3, 4)],
        "ts": [datetime(2024, 1, 1), datetime(2024, 1, 1, 0, 0, 0, 1)],
        "tz": [datetime(2024, 1, 1, tzinfo=UTC), None],
    }
    folder.load(pa.table(columns), "a.csv")
    assert folder.table("a.csv").to_pydict() == columns


def test_other_programs_read_it(folder):
    folder.load([{"id": 1, "v": 'a,"b"\nc'}, {"id": 2, "v": None}], "a.csv.gz")
    with gzip.open(folder / "a.csv.gz", "rt", newline="") as file:
        assert list(csv.reader(file)) == [["id", "v"], ["1", 'a,"b"\nc'], ["2", ""]]


def test_options_choose_the_spelling(folder):
    rows = [{"n": Decimal("1.5"), "day": date(2024, 3, 4), "v": "é", "none": None}]
    name = "a.csv?delimiter=;&decimal=,&date_format=%d.%m.%Y&encoding=cp1252&null=NA"
    folder.load(rows, name)
    assert (folder / "a.csv").read_bytes() == b'"n";"day";"v";"none"\n1,5;04.03.2024;\xe9;NA\n'
    assert folder.rows(name) == rows


@pytest.mark.parametrize(
    ("value", "option", "message"),
    [
        ("漢", "encoding=cp1252", "cannot be written in cp1252"),
        (date(1950, 1, 1), "date_format=%d/%m/%y", "cannot be written whole"),
        (datetime(2024, 1, 1, 1, 1, 1), "date_format=%Y%m%d%H%M", "cannot be written whole"),
    ],
)
def test_a_value_that_an_option_would_change_is_refused(folder, value, option, message):
    with pytest.raises(FerryError, match=f"column 'v'.*{message}"):
        folder.load([{"v": value}], f"a.csv?{option}")
    assert folder.names() == []


def test_an_append_goes_on_as_the_file_is_written(folder):
    old = "\ufeffUmsatz;;;\r\nid;price;day;note\r\n1;0,5;25.12.2024;a"
    folder.put("a.csv", old)
    folder.load([{"day": date(2024, 3, 4), "price": 1.25, "id": 2}], "a.csv", "append")
    assert (folder / "a.csv").read_bytes().decode() == old + "\r\n2;1,25;04.03.2024;\r\n"


def test_an_append_adds_a_column_to_the_old_rows(folder):
    folder.put("a.csv", 'id,v\n1,"a\nb"\n\n2,c\n')
    folder.load([{"id": 3, "new": "x"}], "a.csv", "append")
    assert (folder / "a.csv").read_text() == 'id,v,new\n1,"a\nb",\n\n2,c,\n3,,x\n'


@pytest.mark.parametrize(
    ("old", "row", "message"),
    [
        ('id,v\n1,"open\n', {"id": 2}, "quote that is not closed"),
        ("id,v\n1,03/04/2024\n", {"v": date(2024, 1, 2)}, "ambiguous.*date_format"),
        ("id;v\n1;1,5\n", {"v": "1.234"}, "'1.234' is text.*column_types"),
        ("id,v\n1,25/12/2024\n", {"v": "2024-03-04"}, "is text.*column_types"),
        ("id,v\n1,a\n", {"id": None}, "empty_rows=keep"),
    ],
)
def test_an_append_that_would_be_misread_is_refused(folder, old, row, message):
    folder.put("a.csv", old)
    with pytest.raises(FerryError, match=message):
        folder.load([row], "a.csv", "append")
    assert (folder / "a.csv").read_text() == old
