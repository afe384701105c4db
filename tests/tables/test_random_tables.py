"""Random tables go from each system to each other and come back the same."""

import itertools
from datetime import UTC

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from airflow_ferry.testing.conformance import Collector
from tests.tables.conftest import SYSTEMS

TEXT = st.text(st.characters(exclude_categories=["Cs"], exclude_characters="\0"), max_size=20)
VALUES = {
    "text": TEXT | st.sampled_from(["", "NULL", "\\N", "\\.", '""', "\r"]),
    "boolean": st.booleans(),
    "smallint": st.integers(-(2**15), 2**15 - 1),
    "bigint": st.integers(-(2**63), 2**63 - 1),
    "real": st.floats(width=32, allow_nan=False, allow_infinity=False),
    "double": st.floats(allow_nan=False, allow_infinity=False),
    "decimal(9,3)": st.decimals("-999999.999", "999999.999", places=3),
    "decimal(38,9)": st.decimals(-(10**28), 10**28, places=9),
    "decimal(60,0)": st.decimals(-(10**59), 10**59, places=0),
    "date": st.dates(),
    "time": st.times(),
    "timestamp": st.datetimes(),
    "timestamptz": st.datetimes(timezones=st.just(UTC)),
    "binary": st.binary(max_size=20),
    "uuid": st.uuids().map(str),
}


@st.composite
def tables(draw):
    types = draw(st.lists(st.sampled_from(list(VALUES)), min_size=1, max_size=8))
    row = st.tuples(*(st.none() | VALUES[type_] for type_ in types))
    rows = draw(st.lists(row, min_size=1, max_size=12))
    names = [f"c{number}" for number in range(len(types))]
    as_dicts = [{"id": n, **dict(zip(names, row, strict=True))} for n, row in enumerate(rows)]
    return dict(zip(names, types, strict=True)), as_dicts


@pytest.mark.parametrize("other_system", SYSTEMS)
def test_a_random_table_survives_two_systems(db, other_system, new_database, load):
    other, numbers = new_database(other_system), itertools.count()

    @settings(max_examples=10, suppress_health_check=list(HealthCheck))
    @given(tables())
    def check(table):
        (types, rows), name, back = table, f"t{next(numbers)}", Collector()
        load([rows], db, destination_table=name, column_types=types)
        load(db, other, table=name)
        load(other, back, table=name, column_types=types)
        assert sorted(back.rows, key=lambda row: row["id"]) == rows

    check()
