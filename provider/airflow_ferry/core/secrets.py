"""Finds the secrets in a URI, and keeps them out of text that people will read."""

from __future__ import annotations

import re
from collections.abc import Iterable
from urllib.parse import quote, quote_plus, unquote, unquote_plus

from airflow_ferry.core.uri_syntax import split

MASK = "***"

_SECRET_NAME = re.compile(
    "pass(word|wd|phrase|code)|(^|[_.-])pass$|pwd|secret|token|credential|signature|^sig$|cookie"
    "|key(_?(base64|content|json))?$|keyfile_dict|connection_?string|odbc_connect|^dsn$"
    "|authorization|^auth$|authmechanismproperties",
    re.IGNORECASE,
)
_ONLY_NAMES_A_SECRET = re.compile(
    "(path|file|dir|url|type|endpoint)$|^ssl_?key$|(primary|partition|incremental|sort)_key$",
    re.IGNORECASE,
)
# A shorter secret is hidden only as a whole word, or it would blank out parts of every other word.
_LONG_ENOUGH_TO_STAND_OUT = 5


def secrets_in(uri: str) -> set[str]:
    """Return the password and secret query values of a URI, however malformed, in every form."""
    forms: set[str] = set()
    for start, end in _secret_spans(uri):
        typed = uri[start:end]
        for secret in (typed, unquote(typed), unquote_plus(typed)):
            forms |= spellings(secret)
    return forms


def spellings(secret: str) -> set[str]:
    """Return a secret as it is and as Python's and Go's URL libraries would encode it."""
    raw = secret.encode(errors="replace")
    return {secret, quote(raw, safe=""), quote(raw), quote_plus(raw), quote(raw, safe="$&+,;=")}


def redact(uri: str) -> str:
    """Return the URI, however malformed, with `***` in place of each secret."""
    shown, position = "", 0
    for start, end in sorted(_secret_spans(uri)):
        if start >= position:
            shown += uri[position:start] + MASK
        position = max(position, end)
    return shown + uri[position:]


def scrub(text: str, secrets: Iterable[str]) -> str:
    """Return the text with `***` in place of each secret, whichever characters are encoded."""
    # Longest first, so that a secret which starts with another leaves no tail.
    patterns = [_pattern(s) for s in sorted(secrets, key=len, reverse=True) if s.strip()]
    return re.sub("|".join(patterns), MASK, text) if patterns else text


def _pattern(secret: str) -> str:
    pattern = "".join(map(_raw_or_encoded, secret))
    return pattern if len(secret) >= _LONG_ENOUGH_TO_STAND_OUT else rf"(?<!\w){pattern}(?!\w)"


def _raw_or_encoded(character: str) -> str:
    if character.isascii() and character.isalnum():
        return character
    encoded = "".join(f"%{byte:02x}" for byte in character.encode(errors="replace"))
    return f"(?:(?i:{encoded})|{'[ +]' if character == ' ' else re.escape(character)})"


def _secret_spans(uri: str) -> list[tuple[int, int]]:
    authority = scheme.end() if (scheme := re.match("[^:@/?=]*://", uri)) else 0
    try:
        parts = split(uri)
    except ValueError:
        # Nothing says where the password ends, so it runs to the last @. The text may also be a
        # libpq or ODBC string: `host=db password=x`, `Server=db;Pwd=x`.
        end = uri.rfind("@")
        if end < 0 and re.match("[^:/?]*:(?![0-9]*([/?]|$))", uri[authority:]) and authority:
            end = len(uri)  # `u:password` with the host left out
        start = uri.find(":", authority) + 1
        spans = [(start, end)] if start else []
        separators = r"?&;\s"
    else:
        start = authority + len(parts.username or "") + 1
        spans = [(start, start + len(parts.password or ""))]
        separators = "?&;"
    spans += [
        setting.span(2)
        for setting in re.finditer(rf"(?<![^{separators}])(?=([\w.%-]+)=([^&]*))", uri)
        if _SECRET_NAME.search(name := unquote(setting[1]))
        and not _ONLY_NAMES_A_SECRET.search(name)
    ]
    return [(start, end) for start, end in spans if start < end]
