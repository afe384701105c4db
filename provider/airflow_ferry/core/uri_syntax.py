"""Cuts a URI into its parts as they were typed, for `uri` to decode and `secrets` to hide."""

from __future__ import annotations

import re
from typing import NamedTuple

EMBEDDED_SCHEMES = frozenset({"sqlite", "duckdb"})
FILE_SCHEMES = frozenset({"csv", "json", "jsonl", "ndjson", "ods", "parquet", "xls", "xlsx"})
LAKE_SCHEMES = frozenset({"delta", "iceberg"})
LOCAL_SCHEMES = EMBEDDED_SCHEMES | FILE_SCHEMES | LAKE_SCHEMES

# In a file's name `#`, `@` and `:` are ordinary, and so is a `?` that no `option=` follows.
_LOCAL = re.compile(r"([^/]*?)(/.*?)?(?:\?(\w+=.*))?", re.DOTALL)
_REMOTE = re.compile(r"([^/?#]*)([^?#]*)\??([^#]*)#?(.*)", re.DOTALL)
_HOST_AND_PORT = re.compile(r"(\[[^\]]*\]|[^\[\]]*?)(?::([0-9]*))?")
_ESCAPE_IT = "percent-encode the user and the password (@ is %40, / is %2F, # is %23, ? is %3F)"


class Parts(NamedTuple):
    scheme: str
    username: str | None
    password: str | None
    host: str
    port: int | None
    path: str
    query: str


def split(uri: str) -> Parts:
    """Raise a ValueError that completes the sentence "The URI ..." and quotes none of it."""
    scheme, separator, rest = uri.partition("://")
    if not separator or re.search("[:@/?=]", scheme):
        raise ValueError("has no scheme; write it like postgresql://host/db or csv:///data/x.csv")
    if scheme in LOCAL_SCHEMES:
        host, path, query = _groups(_LOCAL, rest)
        return Parts(scheme, None, None, host, None, path, query)

    if re.search(r"[\x00-\x1f\x7f]", uri):
        raise ValueError("holds a control character, such as a tab or a line break")
    authority, path, query, fragment = _groups(_REMOTE, rest)
    # Read strictly, `u:12/ab@host` is the server `u`, and the next error would quote the password.
    if ":" in authority and ("@" in path + fragment or re.search("(^|&)[^=&]*@", query)):
        raise ValueError(f"has an @ after its host; {_ESCAPE_IT}")
    if query and fragment:
        raise ValueError("has a # that would cut a parameter short; write it as %23")
    if " " in authority:
        raise ValueError("has a space in its user, password or host; write it as %20")
    if re.search("%(?![0-9A-Fa-f]{2})", authority + path):
        raise ValueError("has a % that starts no escape; write it as %25")

    login, at, address = authority.rpartition("@")
    username, colon, password = login.partition(":")
    server = _HOST_AND_PORT.fullmatch(address)
    # Only the last server of `a:1,b:2` gives the port, as in Go.
    if server is None or ":" in re.sub(r"\[.*\]|:[0-9]+,", "", server[1]):
        raise ValueError(f"has a port that is not a number; correct it, or {_ESCAPE_IT}")
    port = int(server[2]) if server[2] else None
    return Parts(
        scheme, username if at else None, password if colon else None, server[1], port, path, query
    )


def _groups(pattern: re.Pattern[str], text: str) -> tuple[str, ...]:
    match = pattern.fullmatch(text)
    assert match, "both patterns match any text"
    return match.groups("")
