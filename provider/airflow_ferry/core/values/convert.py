"""Casts that keep every value or raise `Misfit`."""

from __future__ import annotations

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types as is_

from airflow_ferry.core.values.misfit import Misfit, attempt, refuse
from airflow_ferry.core.values.parse import parse, parse_float
from airflow_ferry.core.values.text import check_years, to_text
from airflow_ferry.core.values.types import (
    TEXT,
    decimal,
    digits,
    has_zone,
    is_exact_number,
    is_moment,
    is_number,
    type_name,
)


def convert(values: pa.Array, type_: pa.DataType, *, asked: bool = False) -> pa.Array:
    """Return the same values as `type_`.

    :param asked: the user named this type, which settles what a value means but still loses
        nothing: `007` may become 7, bytes may become hex, and a time without a zone is in UTC.
    """
    given = values.type
    if not (asked and type_ == TEXT):
        check_years(values)
    if given == type_:
        return values
    if values.null_count == len(values):
        return pa.nulls(len(values), type_)
    if type_ == TEXT:
        if is_.is_binary(given) and not asked:
            raise Misfit("its values are bytes, not text")
        return to_text(values)
    if given == TEXT:
        return parse(values, type_, asked=asked)

    reason = f"does not fit {type_name(type_)}"
    if is_number(given) and is_number(type_):
        return _number(values, type_, reason)
    if is_moment(given) and is_moment(type_):
        if has_zone(given) != has_zone(type_) and not asked:
            reason += f": it has {'a' if has_zone(given) else 'no'} time zone"
            refuse(values, values.is_valid(), reason, or_as=type_name(type_))
        return _there_and_back(values, type_, reason)
    for is_kind in (is_.is_time, is_.is_duration, is_.is_nested, _is_flag):
        if is_kind(given) and is_kind(type_):
            return _there_and_back(values, type_, reason)
    if is_.is_duration(given) and is_.is_time(type_):
        return parse(to_text(values), type_)
    raise Misfit(f"its values are of type {type_name(given)}, not {type_name(type_)}")


def _is_flag(type_: pa.DataType) -> bool:
    return bool(is_.is_boolean(type_) or is_.is_integer(type_))


def _number(values: pa.Array, type_: pa.DataType, reason: str) -> pa.Array:
    given = values.type
    if is_.is_integer(given) and is_.is_integer(type_):
        return attempt(lambda part: part.cast(type_), values, reason)
    if is_exact_number(given) and is_.is_decimal(type_):
        (whole, scale), (room, places) = digits(given), digits(type_)
        if whole <= room and scale <= places:
            return values.cast(decimal(whole + scale, scale)).cast(type_)
    if is_.is_floating(given) and is_.is_floating(type_):
        cast = values.cast(type_)
        is_changed = pc.not_equal(cast.cast(given), values)
        # Failing the same bits, the same digits will do: the double 0.1 is the real 0.1.
        parse_float(to_text(values.filter(is_changed)), type_)
        return cast
    if is_.is_floating(given) and is_.is_integer(type_):
        return _there_and_back(values, type_, reason)
    return (parse_float if is_.is_floating(type_) else parse)(to_text(values), type_)


def _there_and_back(values: pa.Array, type_: pa.DataType, reason: str) -> pa.Array:
    def cast(part: pa.Array) -> pa.Array:
        result = part.cast(type_)
        if not result.cast(part.type).equals(part):
            raise ValueError("the cast changed a value")
        return result

    return attempt(cast, values, reason)
