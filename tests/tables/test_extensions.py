"""Arrow's extension types, in a user's own batches."""

import pandas as pd
import pyarrow as pa
import pytest

from airflow_ferry.core.errors import FerryError
from airflow_ferry.testing.conformance import Collector

MONTHS = pd.period_range("2024-01", periods=2, freq="M")


def table_of(values):
    return pa.table({"id": [1, 2], "v": values})


def foreign_tables():
    months = pa.array(pd.Series(MONTHS))
    unregistered = pa.field("v", pa.int64(), metadata={"ARROW:extension:name": "shop.cents"})
    tensors = pa.array([[1, 2, 3, 4]] * 2, pa.list_(pa.int64(), 4))
    return {
        "period": table_of(months),
        "interval": table_of(pa.array(pd.Series(pd.interval_range(0, 2)))),
        "nested": table_of(pa.StructArray.from_arrays([months], ["month"])),
        "tensor": table_of(pa.fixed_shape_tensor(pa.int64(), [2, 2]).wrap_array(tensors)),
        "unregistered": pa.table([[1, 2], [3, 4]], pa.schema([("id", pa.int64()), unregistered])),
    }


@pytest.mark.parametrize("kind", foreign_tables())
def test_one_whose_storage_is_not_its_meaning_is_refused(new_database, load, kind):
    rows, db = foreign_tables()[kind].to_batches(), new_database("sqlite")
    for destination, options in [(db, {}), (db, {"transform": list}), (Collector(), {})]:
        with pytest.raises(FerryError, match=r"column 'v'.* extension type .*exclude_columns"):
            load(rows, destination, **options)
    load(rows, db, exclude_columns=["v"])
    assert db.run("SELECT * FROM t") == [(1,), (2,)]


def test_months_load_once_they_are_text(new_database, load):
    load(table_of(pa.array(MONTHS.astype(str))).to_batches(), db := new_database("sqlite"))
    assert db.run("SELECT v FROM t") == [("2024-01",), ("2024-02",)]


def test_a_boolean_of_eight_bits_is_a_boolean(new_database, load):
    flags = pa.bool8().wrap_array(pa.array([0, 7], pa.int8()))
    load(table_of(flags).to_batches(), db := new_database("duckdb"))
    assert db.run("SELECT v::text FROM t") == [("false",), ("true",)]
