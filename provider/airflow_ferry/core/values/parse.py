"""Reading text as a type. Arrow's own casts accept `0x10`, round floats and wrap long decimals."""

from __future__ import annotations

import json
from decimal import Decimal
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types as is_

from airflow_ferry.core.values.misfit import attempt, refuse
from airflow_ferry.core.values.text import check_years, each, refuse_each, to_text
from airflow_ferry.core.values.types import (
    TEXT,
    decimal,
    digits,
    has_zone,
    is_number,
    type_name,
)

_NUMBER = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,4})?$"
_NOT_FINITE = r"(?i)^[-+]?(nan|inf|infinity)$"
_ZONE = r":\d\d(\.\d+)?(Z|[-+]\d\d(:?\d\d)?)$"
# Text of this length has too few digits for a float to round.
_SAFE_LENGTH = {pa.float32(): 6, pa.float64(): 15}


def parse(text: pa.Array, type_: pa.DataType, *, asked: bool = False) -> pa.Array:
    """Read text as `type_`, or raise `Misfit`.

    :param asked: the user named this type, so `007` may become 7 and a zone may be assumed.
    """
    reason = f"does not fit {type_name(type_)}"
    if is_number(type_):
        if not asked:
            check_no_code(text, type_name(type_))
        return _number(text, type_, reason)
    if is_.is_boolean(type_):
        _require(text, "(?i)^(true|t|1|false|f|0)$", reason)
        return pc.match_substring_regex(text, "^[tT1]")
    if is_.is_timestamp(type_):
        return _timestamp(text, type_, asked, reason)
    if is_.is_date(type_):
        days = pc.replace_substring_regex(text, r"[ T]00:00(:00(\.0+)?)?$", "")
        dates = attempt(lambda part: part.cast(type_), days, reason)
        check_years(dates)
        return dates
    if is_.is_time(type_):
        _require(text, r"^([01]\d|2[0-3]):\d\d(:\d\d(\.\d+)?)?$", reason)
        return attempt(lambda part: _time(part, type_), text, reason)
    if is_.is_binary(type_):
        _require(text, r"^\\x([0-9a-fA-F]{2})*$", "is not bytes, which are written as \\x and hex")
        return each(text, lambda value: bytes.fromhex(value[2:]), type_)
    return attempt(lambda part: _nested(part, type_), text, reason)


def check_no_code(text: pa.Array, type_name: str | None = None) -> None:
    """Refuse `007`, `+4420` and `12E3`, which are codes that a number would respell."""
    is_code = pc.match_substring_regex(text, r"^(\+|-?0\d|\d+[eE]\d+$)")
    refuse(text, is_code, "would be spelt otherwise as a number", or_as=type_name)


def _require(text: pa.Array, pattern: str, reason: str) -> None:
    refuse(text, pc.invert(pc.match_substring_regex(text, pattern)), reason)


def _number(text: pa.Array, type_: pa.DataType, reason: str) -> pa.Array:
    if is_.is_floating(type_):
        _require(text, f"{_NUMBER}|{_NOT_FINITE}", reason)
        return parse_float(text, type_, may_be_float=True)
    if is_.is_integer(type_) and not pc.match_substring_regex(text, r"^-?\d+$").false_count:
        return attempt(lambda part: part.cast(type_), text, reason)

    whole, scale = digits(type_)
    fraction = rf"(\.\d{{1,{scale}}})?" if scale else ""
    whole_part = rf"\d{{1,{whole}}}" if whole else "0"
    exact = decimal(whole + scale, scale)
    if pc.match_substring_regex(text, f"^-?{whole_part}{fraction}$").false_count:
        _require(text, _NUMBER, reason)
        refuse_each(text, lambda value: not _fits(Decimal(value), whole, scale), reason)
        text = each(text, lambda value: f"{Decimal(value):.{scale}f}")
    return attempt(lambda part: part.cast(exact).cast(type_), text, reason)


def _fits(number: Decimal, whole: int, scale: int) -> bool:
    if number.is_zero():
        return True
    return number.adjusted() < whole and Decimal(f"{number:.{scale}f}") == number


def parse_float(text: pa.Array, type_: pa.DataType, *, may_be_float: bool = False) -> pa.Array:
    """:param may_be_float: the text may be a float printed to more digits than it needs."""
    numbers = attempt(lambda part: part.cast(type_), text, f"does not fit {type_name(type_)}")
    is_long = pc.greater(pc.binary_length(text), _SAFE_LENGTH[type_])
    is_doubtful = pc.or_(is_long, pc.match_substring(text, "e", ignore_case=True))
    if is_doubtful.true_count:
        shortest = numbers.cast(TEXT)
        is_doubtful = pc.and_(is_doubtful, pc.not_equal(text, shortest))
        doubtful = [array.filter(is_doubtful) for array in (text, shortest, numbers)]
        is_rounded = map(
            partial(_is_rounded, may_be_float), *(array.to_pylist() for array in doubtful)
        )
        reason = f"would be rounded as a {type_name(type_)}"
        refuse(doubtful[0], pa.array(is_rounded, pa.bool_()), reason)
    return numbers


def _is_rounded(may_be_float: bool, text: str, shortest: str, number: float) -> bool:
    given = Decimal(text)
    if not given.is_finite() or given in (Decimal(shortest), number):
        return False
    return not may_be_float or given != Decimal(f"{number:.{len(given.as_tuple().digits) - 1}e}")


def _timestamp(text: pa.Array, type_: pa.DataType, asked: bool, reason: str) -> pa.Array:
    is_zoned = pc.match_substring_regex(text, _ZONE)
    if not asked and has_zone(type_):
        refuse(text, pc.invert(is_zoned), f"{reason}: it has no time zone", or_as="timestamptz")
    elif not asked:
        refuse(text, is_zoned, f"{reason}: it has a time zone", or_as="timestamp")
    if type_.unit == "us" and pc.match_substring_regex(text, r"\.\d{7}").true_count:
        text = pc.replace_substring_regex(text, r"(\.\d{6})0+(\D|$)", r"\1\2")

    def read(zone: str | None, is_chosen: pa.Array) -> pa.Array:
        chosen = pc.if_else(is_chosen, text, None)
        return attempt(lambda part: part.cast(pa.timestamp(type_.unit, zone)), chosen, reason)

    moments = pc.coalesce(
        read("UTC", is_zoned).view(type_), read(None, pc.invert(is_zoned)).view(type_)
    )
    check_years(moments)
    return moments


def _time(text: pa.Array, type_: pa.DataType) -> pa.Array:
    on_first_day = pc.binary_join_element_wise("1970-01-01", text, " ")
    return on_first_day.cast(pa.timestamp("ns")).view(pa.time64("ns")).cast(type_)


def _nested(text: pa.Array, type_: pa.DataType) -> pa.Array:
    def load(part: pa.Array) -> list[object]:
        return [value and json.loads(value, parse_float=Decimal) for value in part.to_pylist()]

    nested = each(text, json.loads, type_)
    if load(to_text(nested)) != load(text):
        raise ValueError("Arrow dropped or rounded something")
    return nested
