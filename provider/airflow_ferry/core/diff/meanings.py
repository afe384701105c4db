"""One spelling for each value of a kind. Text that is no such value stays as it is."""

from __future__ import annotations

import json
import re
from collections.abc import Callable
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any, TypeAlias

from airflow_ferry.core.values.text import JsonText

Meaning: TypeAlias = Callable[[str], str]

# As in a load, `007`, `+44` and `12E3` are codes.
_NUMBER = re.compile(r"(?!-?0\d|\d+[eE]\d+\Z)-?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,4})?", re.ASCII)
_NOT_FINITE = {
    "nan": "NaN",
    "-nan": "NaN",
    **dict.fromkeys(("inf", "infinity"), "Infinity"),
    **dict.fromkeys(("-inf", "-infinity"), "-Infinity"),
}
_FLAGS = {"true": "1", "t": "1", "false": "0", "f": "0"}
_CLOCK = r"(-?\d\d+:\d\d)(?:(:\d\d)(\.\d+)?)?"
_TIME = re.compile(_CLOCK, re.ASCII)
_MOMENT = re.compile(
    rf"(\d{{4}}-\d\d-\d\d)(?:[ T]{_CLOCK}(Z|[-+]\d\d(?::?\d\d){{0,2}})?)?", re.ASCII
)
_UUID = re.compile(r"[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}")
_ARRAY_PART = re.compile(r'"((?:[^"\\]|\\.)*)"|[^{},"]+|[{}]', re.DOTALL)
_UTC = "+00:00"


def plain_text(text: str) -> str:
    return text


def number(text: str) -> str:
    return _digits(text) if _NUMBER.fullmatch(text) else _NOT_FINITE.get(text.lower(), text)


def flag(text: str) -> str:
    return _FLAGS.get(text.lower(), text)


def time_of_day(text: str) -> str:
    if not (match := _TIME.fullmatch(text)):
        return text
    return f"{match[1]}{match[2] or ':00'}{_trimmed(match[3] or '')}"


def moment(text: str) -> str:
    """A date is its midnight. A time with a zone never equals one without."""
    if not (match := _MOMENT.fullmatch(text)):
        return text
    day, minutes, seconds, fraction, zone = match.groups("")
    whole = f"{day} {minutes or '00:00'}{seconds or ':00'}"
    if zone not in ("", _UTC):
        try:
            whole = str(datetime.fromisoformat(whole + zone).astimezone(UTC)).removesuffix(_UTC)
        except (ValueError, OverflowError):
            return text
    return f"{whole}{_trimmed(fraction)}{zone and _UTC}".removesuffix(" 00:00:00")


def moment_in_utc(text: str) -> str:
    """For a system that keeps zoned times in UTC, without their zone."""
    spelt = moment(text)
    return moment(spelt.removesuffix(_UTC)) if _MOMENT.fullmatch(spelt) else spelt


def uuid(text: str) -> str:
    return text.lower() if _UUID.fullmatch(text) else text


def document(text: str) -> str:
    """Spacing, escapes and the order of different keys mean nothing. Every digit is kept."""
    try:
        return _written(_DOCUMENTS.decode(text))
    except (ValueError, RecursionError):
        return text


def list_of(meaning: Meaning) -> Meaning:
    """For a list of plain values, which is spelt either in JSON or as an SQL array in braces."""

    def items(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(items, value))
        if isinstance(value, dict):
            raise ValueError("not a plain value")
        if value is None:
            return None
        return meaning(value if isinstance(value, str) else json.dumps(value))

    def spelt(text: str) -> str:
        is_array = text.startswith("{")
        try:
            found = json.loads(_as_json(text) if is_array else text, parse_int=str, parse_float=str)
            return json.dumps(items(found)) if isinstance(found, list) else text
        except (ValueError, RecursionError):
            return text

    return spelt


def _as_json(array: str) -> str:
    def element(match: re.Match[str]) -> str:
        if match[1] is not None:
            return json.dumps(re.sub(r"\\(.)", r"\1", match[1], flags=re.DOTALL))
        return {"{": "[", "}": "]", "NULL": "null"}.get(match[0]) or json.dumps(match[0])

    return _ARRAY_PART.sub(element, array)


def _digits(text: str) -> str:
    digits = _trimmed(format(Decimal(text), "f"))
    return "0" if digits == "-0" else digits


def _trimmed(digits: str) -> str:
    return digits.rstrip("0").rstrip(".") if "." in digits else digits


def _json_number(text: str) -> JsonText:
    is_vast = len(text.lower().partition("e")[2].lstrip("+-")) > 4
    return JsonText(text if is_vast else _digits(text))


def _json_object(pairs: list[tuple[str, Any]]) -> JsonText:
    members = (f"{json.dumps(k)}:{_written(v)}" for k, v in sorted(pairs, key=lambda p: p[0]))
    return JsonText("{" + ",".join(members) + "}")


def _written(value: Any) -> str:
    if isinstance(value, list):
        return "[" + ",".join(map(_written, value)) + "]"
    return value.text if isinstance(value, JsonText) else json.dumps(value)


_DOCUMENTS = json.JSONDecoder(
    parse_int=_json_number, parse_float=_json_number, object_pairs_hook=_json_object
)
