"""The errors that Ferry raises on purpose. Each message names the cause and the remedy."""

from __future__ import annotations

from collections.abc import Iterable
from difflib import get_close_matches

DOUBLE_QUOTED = r'"(?:[^"\\]|\\.)*"'
QUOTED = rf"(?<!\w)'(?:[^'\\]|\\.)*'|{DOUBLE_QUOTED}"
"""Matches a name or a value in a message. Whatever rewords a message leaves those alone."""


class FerryError(Exception):
    """A failure whose message is all that the user needs; it never holds a secret."""


class ConfigError(FerryError, ValueError):
    """The request is wrong as written, so trying again cannot help."""


class SourceChanged(FerryError):
    """The source was altered between being looked at and being read, so the load starts over."""


class AttemptTooOld(FerryError):
    """It can no longer be told whether an earlier try committed."""


def suggest(name: str, known: Iterable[str]) -> str:
    """Return a sentence that offers the names nearest to a mistyped one, or nothing."""
    by_lowercase = {candidate.lower(): candidate for candidate in known}
    nearest = get_close_matches(name.lower(), by_lowercase)
    if not nearest:
        return ""
    return f" Did you mean {' or '.join(repr(by_lowercase[match]) for match in nearest)}?"
