"""The methods that a mask can name. Operators import this, so it stays light."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from airflow_ferry.core.errors import ConfigError, Option, suggest

HASHES = ("sha256", "md5", "hmac")
"""These keep different values apart, so a key may be masked with them."""
OF_NUMBERS = ("round", "range")
OF_DATES = ("year_only", "month_year")
_OF_TEXT = ("redact", "fixed", "stars", "partial", "first_letter", "email", "phone")
_METHODS = (*HASHES, *_OF_TEXT, "credit_card", "ssn", *OF_NUMBERS, *OF_DATES)
_DEFAULT_SIZES = {"partial": 2, "round": 10, "range": 100}
_UNREPEATABLE = ("uuid", "sequential", "random", "noise", "date_shift")


class Mask(NamedTuple):
    method: str
    parameter: str = ""

    @classmethod
    def parse(cls, column: str, text: str) -> Mask:
        """No error repeats the parameter, which may be a key that was put there by mistake."""
        method, colon, parameter = text.partition(":")
        method = method.strip().lower()
        method = "sha256" if method == "hash" else method
        about = f"The mask of {column!r}"
        if method in _UNREPEATABLE:
            raise ConfigError(
                f"{about} is {method}, which would give a value another mask in every run. Use"
                " hmac, which hides it as well and keeps joins working."
            )
        if method not in _METHODS:
            hint = suggest(method, _METHODS) or f" Use one of {', '.join(_METHODS)}."
            raise ConfigError(f"{about} names no method that Ferry has.{hint}")
        if method in _DEFAULT_SIZES:
            size = parameter.strip() if colon else str(_DEFAULT_SIZES[method])
            if not (size.isdecimal() and 0 < int(size) < 10**18):
                raise ConfigError(f"{about} needs a whole number above 0, as in {method}:4.")
            return cls(method, str(int(size)))
        if method == "fixed":
            return cls(method, parameter if colon else "MASKED")
        if colon:
            raise ConfigError(
                f"{about} takes nothing after {method}.",
                (" ", KEY_REMEDY) if method == "hmac" else "",
            )
        return cls(method)


KEY_REMEDY = (
    "Put the key in the password of a connection that ",
    Option("mask_key_conn_id"),
    " names, or in a terminal in the variable FERRY_MASK_KEY.",
)


def check_masks(masks: object) -> None:
    for column, text in masks.items() if isinstance(masks, Mapping) else ():
        if isinstance(text, str):
            Mask.parse(column, text)
        else:
            check_masks(text)  # A capture has them by table.
