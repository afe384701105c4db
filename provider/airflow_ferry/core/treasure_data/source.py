"""A finished job's result as a source for the mover."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from contextlib import closing
from functools import cached_property
from itertools import accumulate, islice
from typing import Any

import pyarrow as pa

from airflow_ferry.core.errors import ConfigError
from airflow_ferry.core.interval import Bound
from airflow_ferry.core.tables.schema import Column, Schema
from airflow_ferry.core.tables.settling import Memo
from airflow_ferry.core.tables.source import BATCH_BYTES, Part, TableSource
from airflow_ferry.core.tables.window import Window
from airflow_ferry.core.treasure_data.client import Client
from airflow_ferry.core.treasure_data.jobs import JobInfo
from airflow_ferry.core.treasure_data.results import check_readable, read_rows
from airflow_ferry.core.treasure_data.values import has_decimals, refuse_rounded
from airflow_ferry.core.values.misfit import Misfit, in_column
from airflow_ferry.core.values.python import array_of
from airflow_ferry.core.values.types import TEXT, TIMESTAMP, decimal

_FIRST_BATCH_ROWS = 100
_MOST_BATCH_ROWS = 20_000
_ELEMENTS = {
    "boolean": pa.bool_(),
    **dict.fromkeys(("tinyint", "smallint"), pa.int16()),
    **dict.fromkeys(("int", "integer"), pa.int32()),
    **dict.fromkeys(("bigint", "long"), pa.int64()),
    "double": pa.float64(),
    **dict.fromkeys(("varchar", "string"), TEXT),
}
_SCALARS = {
    **_ELEMENTS,
    **dict.fromkeys(("real", "float"), pa.float32()),
    **dict.fromkeys(("varbinary", "binary"), pa.binary()),
    "date": pa.date32(),
    "timestamp": TIMESTAMP,
}


class ResultSource(TableSource):
    """Reads by job id and never waits. A short result raises before the load can publish."""

    def __init__(self, client: Client, job_id: str) -> None:
        self.name = f"Treasure Data job {job_id}"
        self._client = client
        self._job_id = job_id

    @cached_property
    def _job(self) -> JobInfo:
        job = self._client.job(self._job_id)
        check_readable(job)
        if not job.columns and job.num_records != 0:
            raise ConfigError(f"{self.name} has no result to read. Give the id of a SELECT.")
        job.refuse_repeated_names()
        return job

    @property
    def identity(self) -> str:  # type: ignore[override]
        """The query and not its job, so that a destination knows which columns it has filled."""
        account, digest = self._client.account, self._job.query_digest
        return digest and " ".join([*account.identity, digest])

    def settled(self, window: Window, highest: Bound, memo: Memo) -> tuple[None, None]:
        """Skip no row by a watermark: one query gives other rows for each scheduled time."""
        return None, None

    def describe(self) -> Schema:
        return Schema(tuple(column_of(*each) for each in self._job.columns), system="treasure_data")

    def estimate(self) -> int | None:
        return self._job.num_records

    def read(self, columns: Sequence[Column]) -> Part:
        places = [self._job.names.index(column.name) for column in columns]
        schema = pa.schema(column.field for column in columns)
        size = _FIRST_BATCH_ROWS
        with closing(read_rows(self._client, self._job)) as stream:
            while rows := list(islice(stream, size)):
                values = list(zip(*rows, strict=True))
                arrays = [_array(values[at], c) for at, c in zip(places, columns, strict=True)]
                batch = pa.record_batch(arrays, schema=schema)
                size = max(1, min(_MOST_BATCH_ROWS, BATCH_BYTES * size // (batch.nbytes + 1)))
                yield batch

    def interrupt(self) -> None:
        self._client.stop.set()

    def close(self) -> None:
        self._client.close()


def column_of(name: str, sql_type: str) -> Column:
    """Type a column. What has no exact type here, such as a time with a zone, stays TD's text."""
    plain = re.sub(r"\(\d+\)", "", sql_type.lower())
    if sized := re.fullmatch(r"decimal\((\d+)(?:, ?(\d+))?\)", sql_type.lower()):
        return Column(name, decimal(int(sized[1]), int(sized[2] or 0)), native=sql_type)
    if (array := re.fullmatch(r"array[(<](\w+)[)>]", plain)) and array[1] in _ELEMENTS:
        return Column(name, pa.list_(_ELEMENTS[array[1]]), native=sql_type)
    meaning = "json" if _is_nested(sql_type) else ""
    return Column(name, _SCALARS.get(plain, TEXT), native=sql_type, meaning=meaning)


def _is_nested(sql_type: str) -> bool:
    return sql_type.lower().startswith(("array", "map", "row", "struct"))


def _array(values: Sequence[Any], column: Column) -> pa.Array:
    sql_type = column.native or ""
    with in_column(column.name):
        if has_decimals(sql_type):
            refuse_rounded(values, column.name, sql_type)
        try:
            if pa.types.is_list(column.type):
                return _lists(values, column.type.value_type)
            if _is_nested(sql_type):
                values = [_json(value, strictly=not column.asked) for value in values]
            return array_of(values, column.type, asked=column.asked)[0]
        except (ValueError, TypeError, OverflowError) as error:
            raise Misfit(f"a value is no {sql_type} that Ferry can carry ({error})") from None
        except Misfit as misfit:
            if "UnicodeEncodeError" in misfit.reason:
                misfit.reason = "a value is not valid UTF-8"
                misfit.remedy = "Select it as to_hex(to_utf8(...)) to keep its bytes."
            raise


def _lists(values: Sequence[Any], element_type: pa.DataType) -> pa.Array:
    # Not `pa.array(values, list_type)`, which would cut 1.5 to 1.
    if not all(isinstance(value, list | None) for value in values):
        raise TypeError("it is no array")
    elements, _ = array_of([item for value in values for item in value or ()], element_type)
    offsets = pa.array(accumulate((len(value or ()) for value in values), initial=0), pa.int32())
    is_null = pa.array([value is None for value in values])
    return pa.ListArray.from_arrays(offsets, elements, mask=is_null)


def _json(value: Any, strictly: bool) -> str | None:
    if value is None or isinstance(value, str):
        return value
    return json.dumps(
        value,
        ensure_ascii=False,
        allow_nan=not strictly,
        separators=(",", ":"),
        default=lambda raw: "\\x" + raw.hex(),
    )
