from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from uuid import UUID

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from airflow_ferry.core.values.convert import convert
from airflow_ferry.core.values.misfit import Misfit
from airflow_ferry.core.values.python import array_of
from airflow_ferry.core.values.types import TEXT, TIME, TIMESTAMP, TIMESTAMPTZ, decimal

NOON = datetime(2024, 1, 1, 12)


def converted(value, type_, **options):
    return convert(array_of([None, value])[0], type_, **options).to_pylist()[1]


@pytest.mark.parametrize(
    ("value", "type_", "expected"),
    [
        ("1.50", decimal(5, 1), Decimal("1.5")),
        ("1e+3", pa.int32(), 1000),
        ("0.10000000000000001", pa.float64(), 0.1),
        (0.1, decimal(5, 2), Decimal("0.10")),
        (0.5, pa.float32(), 0.5),
        (2.0, pa.int8(), 2),
        (1, pa.bool_(), True),
        (2**63, pa.uint64(), 2**63),
        (Decimal("1E-10"), TEXT, "0.0000000001"),
        ("2024-01-01T14:00:00+02:00", TIMESTAMPTZ, NOON.replace(tzinfo=UTC)),
        ("2024-01-01 12:00:00.000000000", TIMESTAMP, NOON),
        (datetime(2024, 1, 1), pa.date32(), date(2024, 1, 1)),
        (timedelta(hours=-25, microseconds=-500), TEXT, "-25:00:00.0005"),
        (timedelta(hours=5), TIME, time(5)),
        (time(1, tzinfo=timezone(timedelta(hours=2))), TEXT, "01:00:00+02:00"),
        ({"a": [Decimal("1.10"), 10**30]}, TEXT, '{"a":[1.10,1' + "0" * 30 + "]}"),
        ([1, None], pa.list_(pa.int8()), [1, None]),
        (UUID(int=1), TEXT, "00000000-0000-0000-0000-000000000001"),
    ],
)
def test_a_value_that_fits(value, type_, expected):
    assert converted(value, type_) == expected


@pytest.mark.parametrize(
    ("value", "type_"),
    [
        ("0x10", pa.int64()),
        ("", pa.int64()),
        ("1.5", pa.int64()),
        (str(2**128 + 1), decimal(38, 0)),
        ("1.239", decimal(5, 2)),
        ("1e400", pa.float64()),
        ("1e-400", pa.float64()),
        ("123456789012345677", pa.float64()),
        (2**53 + 1, pa.float64()),
        (0.1 + 0.2, pa.float32()),
        (1e300, pa.float32()),
        (1.192092896e-07, pa.float32()),
        (Decimal("0.10000000000000001"), pa.float64()),
        (0.1 + 0.2, decimal(10, 2)),
        (float("nan"), pa.int64()),
        (float("nan"), decimal(10, 2)),
        (128, pa.int8()),
        (-1, pa.uint64()),
        (2, pa.bool_()),
        ("yes", pa.bool_()),
        (NOON, pa.date32()),
        (NOON, pa.int64()),
        ("2024-02-30", pa.date32()),
        ("0000-01-01", pa.date32()),
        ("2024-01-01 12:00:00.0000001", TIMESTAMP),
        ("24:00:00", TIME),
        (timedelta(hours=25), TIME),
        ({"a": 1, "b": 2}, pa.struct({"a": pa.int8()})),
        ([1.5], pa.list_(pa.int8())),
    ],
)
@pytest.mark.parametrize("asked", [False, True])
def test_a_value_that_would_change(value, type_, asked):
    with pytest.raises(Misfit):
        converted(value, type_, asked=asked)


@pytest.mark.parametrize(
    ("value", "type_", "expected"),
    [
        ("007", pa.int64(), 7),
        ("+44", pa.int64(), 44),
        ("12E3", pa.int64(), 12000),
        (NOON, TIMESTAMPTZ, NOON.replace(tzinfo=UTC)),
        ("2024-01-01 14:00+02", TIMESTAMP, NOON),
        (b"\0", TEXT, "\\x00"),
    ],
)
def test_a_meaning_that_only_the_user_can_settle(value, type_, expected):
    with pytest.raises(Misfit):
        converted(value, type_)
    assert converted(value, type_, asked=True) == expected


@pytest.mark.parametrize(
    "values",
    [
        [1, "a"],
        [True, 2],
        ["a", b"a"],
        [NOON.date(), NOON],
        [NOON, NOON.replace(tzinfo=UTC)],
        [2**53 + 1, 0.5],
        [{"a": 1}, "a"],
        [Decimal("NaN")],
        [object()],
    ],
)
def test_python_values_that_share_no_type_are_refused_and_pass_as_text(values):
    with pytest.raises(Misfit):
        array_of(values)
    assert len(set(array_of(values, TEXT, asked=True)[0].to_pylist())) == len(values)


NUMBER_TYPES = [pa.int8(), pa.int64(), pa.uint64(), pa.float32(), pa.float64(), TEXT]
NUMBER_TYPES += [decimal(5, 2), decimal(3, 3), decimal(38, 0), decimal(38, 30), decimal(65, 30)]
FINITE = {"allow_nan": False, "allow_infinity": False}


@given(st.integers() | st.floats(**FINITE) | st.decimals(-(10**40), 10**40, places=4))
def test_a_number_is_kept_or_refused_by_every_type(number):
    for type_ in NUMBER_TYPES:
        try:
            result = convert(array_of([number])[0], type_)
        except Misfit:
            continue
        printed = Decimal(convert(result, TEXT)[0].as_py())
        assert printed == Decimal(str(number)) or result[0].as_py() == number
