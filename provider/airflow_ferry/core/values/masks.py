"""Hides values. Each method gives one value the same result, from any source and in any run."""

from __future__ import annotations

import hashlib
import hmac
import math
import re
from collections.abc import Callable
from decimal import Decimal
from fractions import Fraction

import pyarrow as pa
from pyarrow import types as is_

from airflow_ferry.core.values.mask_names import HASHES, OF_DATES, OF_NUMBERS, Mask
from airflow_ferry.core.values.misfit import Misfit
from airflow_ferry.core.values.text import each, to_text
from airflow_ferry.core.values.types import TEXT

_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d{1,3})?")
_DATE = re.compile(r"(\d{4})-(0[1-9]|1[0-2])-\d\d")
_PADDED_FRACTION = re.compile(r"(\.\d*[1-9])0+(?!\d)")
_RESULTS = {
    **dict.fromkeys(HASHES, "[0-9a-f]{64}"),
    "md5": "[0-9a-f]{32}",
    "range": r"-?\d+--?\d+",
    "year_only": r"\d{1,4}",
    "month_year": r"\d{4}-\d\d",
}
"""What a method gives, where that is not something that it would leave as it is."""


def masked_type(mask: Mask) -> pa.DataType:
    return pa.int64() if mask.method in ("round", "year_only") else TEXT


def masked(values: pa.Array, mask: Mask, key: str | None, *, is_number: bool = False) -> pa.Array:
    """Nulls stay null. A `Misfit` from here may hold a value, which the caller must not show.

    :param is_number: even if they travel as text, so that zeros after the point do not count.
    """
    hide, type_ = _function(mask, key), values.type
    if is_number or is_.is_decimal(type_) or is_.is_floating(type_):
        spell = _plain_number
    elif is_.is_timestamp(type_) or is_.is_time(type_):
        spell = _plain_time
    else:
        return each(to_text(values), hide, masked_type(mask))
    return each(to_text(values), lambda text: hide(spell(text)), masked_type(mask))


def looks_masked(values: pa.Array, mask: Mask) -> pa.Array:
    """Which values this mask could have given."""
    if result := _RESULTS.get(mask.method):
        return each(to_text(values), lambda text: bool(re.fullmatch(result, text)), pa.bool_())
    hide = _function(mask, None)
    return each(to_text(values), lambda text: str(hide(text)) == text, pa.bool_())


def _function(mask: Mask, key: str | None) -> Callable[[str], object]:
    method, parameter = mask
    if method == "hmac":
        secret = str(key).encode()
        return lambda text: hmac.digest(secret, text.encode(), "sha256").hex()
    if method in HASHES:
        return lambda text: hashlib.new(method, text.encode(), usedforsecurity=False).hexdigest()
    if method in OF_NUMBERS:
        return lambda text: _coarse(text, int(parameter), is_range=method == "range")
    if method in OF_DATES:
        return lambda text: _period(text, with_month=method == "month_year")
    functions: dict[str, Callable[[str], object]] = {
        "redact": lambda text: "REDACTED",
        "fixed": lambda text: parameter,
        "stars": lambda text: _starred(text, 0, 0),
        "partial": lambda text: _starred(text, int(parameter), int(parameter)),
        "first_letter": lambda text: _starred(text, 1, 0),
        "email": _email,
        "phone": lambda text: _last_digits(text, 2),
        "credit_card": lambda text: _last_digits(text, 4),
        "ssn": lambda text: _last_digits(text, 4),
    }
    return functions[method]


def _plain_number(text: str) -> str:
    """Without an exponent or zeros at the end, which depend on the type."""
    if not _NUMBER.fullmatch(text):
        return text
    digits = format(Decimal(text), "f")
    return digits.rstrip("0").removesuffix(".") if "." in digits else digits


def _plain_time(text: str) -> str:
    """How many digits a fraction of a second has depends on the type too."""
    return _PADDED_FRACTION.sub(r"\1", text)


def _starred(text: str, first: int, last: int) -> str:
    """A value so short that all of it would show is hidden whole."""
    if (hidden := len(text) - first - last) <= 0:
        return "*" * len(text)
    return text[:first] + "*" * hidden + text[first + hidden :]


def _email(text: str) -> str:
    """What is not one plain address may hold others, or a name, after its last `@`."""
    if address := re.fullmatch(r"([^@\s]+)(@[\w.-]+)", text):
        return _starred(address[1], 1, 0) + address[2]
    return _starred(text, 0, 0)


def _last_digits(text: str, shown: int) -> str:
    """Punctuation is left out, so that a number masks alike however it was typed."""
    digits = re.sub(r"[^\w*]", "", text)
    return _starred(digits, 0, shown if digits[-shown:].isdecimal() else 0)


def _coarse(text: str, step: int, *, is_range: bool) -> object:
    if not _NUMBER.fullmatch(text.strip()):
        raise Misfit("a value is no number, so this mask cannot take it")
    steps = Fraction(text) / step
    if is_range:
        return f"{math.floor(steps) * step}-{(math.floor(steps) + 1) * step}"
    if abs(nearest := math.floor(steps + Fraction(1, 2)) * step) >= 2**63:
        raise Misfit("a value is too large to round")
    return nearest


def _period(text: str, *, with_month: bool) -> object:
    if not (date := _DATE.match(text)):
        raise Misfit("a value is no date, so this mask cannot take it")
    return f"{date[1]}-{date[2]}" if with_month else int(date[1])
