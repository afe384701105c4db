"""A table's rows as the records that bulk import takes."""

from __future__ import annotations

import logging
import re
from collections.abc import Mapping, Sequence

import msgpack
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types as is_

from airflow_ferry.core.errors import ConfigError, Message, Option
from airflow_ferry.core.tables.options import ReadOptions
from airflow_ferry.core.tables.schema import Column, Schema
from airflow_ferry.core.treasure_data.columns import Field, by_any_name, check_new_names
from airflow_ferry.core.treasure_data.times import LAST_TIME
from airflow_ferry.core.treasure_data.timing import Timing, time_text
from airflow_ferry.core.treasure_data.values import DIGITS_OF_A_FLOAT
from airflow_ferry.core.values.convert import convert
from airflow_ferry.core.values.misfit import Misfit, in_column, refuse, type_option
from airflow_ferry.core.values.types import TEXT, TIMESTAMPTZ, is_moment

log = logging.getLogger(__name__)

_YYYYMMDD = r"^(19[7-9]|2\d\d)\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])$"
_DIGITS_OF_A_LONG = 18
_RENAME_TIME = Option("rename_columns", {"time": "source_time"})
_ARROW_TYPES = {
    "long": pa.int64(),
    "int": pa.int32(),
    "double": pa.float64(),
    "float": pa.float32(),
    "string": TEXT,
}


class Records:
    """Gives each column a TD type, and each row its `time`.

    :param existing: The columns that the table already has.
    :param options: For the renames, which `schema` has been through and `timing` has not.
    """

    def __init__(
        self, schema: Schema, existing: Sequence[Field], options: ReadOptions, timing: Timing
    ) -> None:
        time_column = timing.column or (None if "time" in schema.names else timing.spare_column)
        time_column = time_column and options.renamed(time_column)
        known = by_any_name(existing)
        columns = [column for column in schema.columns if column.name != "time"]
        self.new = [column.name for column in columns if column.name not in known]
        check_new_names(self.new, [*known, *schema.names], options.rename_columns or {})
        if time_column not in (None, "time") and "time" in schema.names:
            raise ConfigError(
                Option("time_column", time_column),
                " would overwrite the source's own column 'time'. Keep that under another name: ",
                (_RENAME_TIME, "."),
            )
        if time_column and schema.columns:
            schema.column(time_column, "time_column")
        self._time_column = time_column or ("time" if "time" in schema.names else None)
        self._timing = timing
        self.fields = {c.name: known.get(c.name) or Field(c.name, _new_type(c)) for c in columns}
        """The table's column for each of the source's."""
        _check_distinct(self.fields)
        self._arrow_types = {name: _arrow_type(name, f.type) for name, f in self.fields.items()}
        # The time's column arrives as it is, and is made to fit after its time has been read.
        self.columns = [
            Column(c.name, c.type if c.name == self._time_column else self._arrow_types[c.name])
            for c in schema.columns
        ]

    def encode(self, batch: pa.RecordBatch) -> tuple[bytes, int]:
        """Return a batch as msgpack maps, and how many they are."""
        values = {}
        for name, field in self.fields.items():
            values[field.name] = self.stored(name, batch[name]).to_pylist()
        values["time"] = self._times(batch)
        self._refuse_strays(values["time"])
        pack, names = msgpack.Packer().pack, list(values)
        rows = zip(*values.values(), strict=True)
        return b"".join(pack(dict(zip(names, row, strict=True))) for row in rows), len(batch)

    def stored(self, name: str, values: pa.Array) -> pa.Array:
        """Return a source column's values as the table holds them."""
        with in_column(name):
            if name == "time":
                return _epoch_seconds(values, is_only_copy=True)
            return convert(values, self._arrow_types[name])

    def _refuse_strays(self, times: list[int]) -> None:
        """No run for the interval would delete a row outside it, so each would add it anew."""
        period = self._timing.period
        for time in (min(times), max(times)) if period and times else ():
            if period and not period.holds(time):
                remedy: Message = ("Give ", Option("time_column"), " or ", Option("scheduled_time"))
                if self._time_column:
                    remedy = ("Leave such rows out with ", Option("incremental_key"), " or ")
                    remedy = (remedy, Option("sql"))
                raise ConfigError(
                    f"A row's time is {time_text(time)}, and this load replaces only the rows"
                    f" {period}. The table is unchanged. ",
                    (remedy, ", or widen the interval."),
                )

    def _times(self, batch: pa.RecordBatch) -> list[int]:
        if self._time_column is None:
            return [self._timing.default] * len(batch)
        is_only_copy = self._time_column == "time"
        try:
            return list(_epoch_seconds(batch[self._time_column], is_only_copy).to_pylist())
        except Misfit as misfit:
            misfit.column = self._time_column
            way_out: Message = ("Keep this column under another name: ", _RENAME_TIME, ".")
            if not is_only_copy:
                another = ("choose another ", Option("time_column"), " or none.")
                way_out = ("Make the column a date or a timestamp, or ", another)
            misfit.remedy = ("Treasure Data's `time` is whole epoch seconds. ", way_out)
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


def _new_type(column: Column) -> str:
    """Go by the declared type, since TD cannot widen a column. A text file declares none."""
    if column.guessed and column.measure and is_.is_decimal(column.type):
        whole, scale, _ = column.measure()
        if whole + scale <= DIGITS_OF_A_FLOAT:
            return "double"
    kind = "string" if column.unbounded else _td_type(column.type)
    if kind == "string" and (column.unbounded or is_.is_decimal(column.type)):
        log.warning(
            "%r may have more digits than Treasure Data's numbers, so it becomes a string. For a"
            " number, drop the table and declare up to 15 digits, as in %s.",
            column.name,
            type_option(column.name, "decimal(15,2)"),
        )
    return kind


def _td_type(type_: pa.DataType) -> str:
    """TD stores integers, floats, text and arrays of them. The rest keeps its exact text."""
    if is_.is_integer(type_):
        return "long"
    if is_.is_floating(type_):
        return "double"
    if is_.is_decimal(type_):
        if type_.scale == 0 and type_.precision <= _DIGITS_OF_A_LONG:
            return "long"
        if type_.precision <= DIGITS_OF_A_FLOAT:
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
            " Leave it out with ",
            (Option("exclude_columns"), "."),
        )
    return _ARROW_TYPES[td_type]


def _check_distinct(fields: Mapping[str, Field]) -> None:
    filled_by: dict[str, str] = {}
    for name, field in fields.items():
        if (other := filled_by.setdefault(field.name, name)) != name:
            raise ConfigError(
                f"{other!r} and {name!r} are the two names of one column in Treasure Data."
                " Leave one out with ",
                (
                    Option("exclude_columns"),
                    ", or give it another with ",
                    Option("rename_columns"),
                    ".",
                ),
            )
