"""A table's rows as the records that bulk import takes."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence

import msgpack
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types as is_

from airflow_ferry.core.errors import ConfigError
from airflow_ferry.core.tables.schema import Column, Schema
from airflow_ferry.core.treasure_data.times import LAST_TIME
from airflow_ferry.core.values.convert import convert
from airflow_ferry.core.values.misfit import Misfit, in_column, refuse
from airflow_ferry.core.values.types import TEXT, TIMESTAMPTZ, is_moment

_YYYYMMDD = r"^(19[7-9]|2\d\d)\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])$"
_ARROW_TYPES = {
    "long": pa.int64(),
    "int": pa.int32(),
    "double": pa.float64(),
    "float": pa.float32(),
    "string": TEXT,
}


class Records:
    """Gives each column a TD type, and each row its `time`.

    :param existing: The types of the columns that the table already has.
    :param time_column: Where `time` comes from, if not from a column of that name.
    :param default_time: The `time` of every row, if no column gives it.
    """

    def __init__(
        self, schema: Schema, existing: dict[str, str], time_column: str | None, default_time: int
    ) -> None:
        _check_names(schema.names)
        if time_column not in (None, "time") and "time" in schema.names:
            raise ConfigError(
                f"time_column={time_column!r} would overwrite the source's own column 'time'."
                ' Keep that under another name: rename_columns={"time": "source_time"}.'
            )
        if time_column and schema.columns:
            schema.column(time_column, "time_column")
        self._time_column = time_column or ("time" if "time" in schema.names else None)
        self._default_time = default_time
        self.types = {
            column.name: existing.get(column.name) or _td_type(column.type)
            for column in schema.columns
            if column.name != "time"
        }
        self._arrow_types = {name: _arrow_type(name, kind) for name, kind in self.types.items()}
        # The time's column arrives as it is, and is made to fit after its time has been read.
        self.columns = [
            Column(c.name, c.type if c.name == self._time_column else self._arrow_types[c.name])
            for c in schema.columns
        ]

    def encode(self, batch: pa.RecordBatch) -> tuple[bytes, int]:
        """Return a batch as msgpack maps, and how many they are."""
        values = {}
        for name, type_ in self._arrow_types.items():
            with in_column(name):
                values[name] = convert(batch[name], type_).to_pylist()
        values["time"] = self._times(batch)
        pack, names = msgpack.Packer().pack, list(values)
        rows = zip(*values.values(), strict=True)
        return b"".join(pack(dict(zip(names, row, strict=True))) for row in rows), len(batch)

    def _times(self, batch: pa.RecordBatch) -> list[int]:
        if self._time_column is None:
            return [self._default_time] * len(batch)
        is_only_copy = self._time_column == "time"
        try:
            return list(_epoch_seconds(batch[self._time_column], is_only_copy).to_pylist())
        except Misfit as misfit:
            misfit.column = self._time_column
            misfit.remedy = "Treasure Data's `time` is whole epoch seconds. " + (
                'Keep this column under another name: rename_columns={"time": "source_time"}.'
                if is_only_copy
                else "Make the column a date or a timestamp, or choose another time_column or none."
            )
            raise


def _epoch_seconds(values: pa.Array, is_only_copy: bool) -> pa.Array:
    if values.null_count:
        raise Misfit("a value is null")
    is_digits = values.type == TEXT and pc.all(pc.ascii_is_decimal(values)).as_py()
    if is_moment(values.type) or (values.type == TEXT and not is_digits):
        moments = convert(values, TIMESTAMPTZ, asked=True)
        whole = pc.floor_temporal(moments, unit="second")
        if is_only_copy:
            refuse(values, pc.not_equal(whole, moments), "has a fraction of a second")
        seconds = pc.divide(whole.cast(pa.int64()), 1_000_000)
    else:
        seconds = convert(values, pa.int64())
        if not is_only_copy:
            is_day = pc.match_substring_regex(seconds.cast(TEXT), _YYYYMMDD)
            refuse(values, is_day, "could be a YYYYMMDD date or epoch seconds in 1970")
    is_outside = pc.or_(pc.less(seconds, 0), pc.greater(seconds, LAST_TIME))
    refuse(values, is_outside, "is outside the years 1970 to 9999")
    return seconds


def _td_type(type_: pa.DataType) -> str:
    """TD stores integers, floats, text and arrays of them. The rest keeps its exact text."""
    if is_.is_integer(type_):
        return "long"
    if is_.is_floating(type_):
        return "double"
    if is_.is_list(type_) or is_.is_large_list(type_):
        element = _td_type(type_.value_type)
        if element != "string" or type_.value_type in (TEXT, pa.large_string()):
            return f"array<{element}>"
    return "string"


def _arrow_type(name: str, td_type: str) -> pa.DataType:
    if element := re.fullmatch("array<(.+)>", td_type):
        return pa.list_(_arrow_type(name, element[1]))
    if td_type not in _ARROW_TYPES:
        raise ConfigError(
            f"The table's column {name!r} has the type {td_type}, which Ferry cannot write."
            " Leave it out with exclude_columns."
        )
    return _ARROW_TYPES[td_type]


def _check_names(names: Sequence[str]) -> None:
    better = {}
    for name in names:
        plain = re.sub("^(?=[0-9]|v$|$)", "_", re.sub("[^a-z0-9_]", "_", name.lower()))
        if plain != name:
            better[name] = plain
    if better:
        raise ConfigError(
            "Treasure Data would rename some columns: a name has only lowercase letters, digits and"
            " underscores, starts with no digit, and is not 'v'."
            f" Pass rename_columns={json.dumps(better, ensure_ascii=False)}."
        )
