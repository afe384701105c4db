"""Reporting neither fails a task nor shows its secrets."""

from __future__ import annotations

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager

from airflow_ferry.core.errors import FerryError
from airflow_ferry.core.secrets import redact

log = logging.getLogger(__name__)

_LONGEST_ERROR = 4000


@contextmanager
def sparing_the_task(action: str) -> Iterator[None]:
    """Turn an error into a warning."""
    try:
        yield
    except Exception as error:
        log.warning("Could not %s, which does not affect the load. %s", action, error_text(error))


def error_text(error: BaseException) -> str:
    """The message as the log would show it, less the secrets of any URI in it."""
    from airflow.sdk.log import redact as mask  # type: ignore[attr-defined]

    try:
        text = str(error)
        if not isinstance(error, FerryError):
            text = f"{type(error).__name__}: {text}".removesuffix(": ")
        # Masked before it is cut, since half a secret would not be recognised.
        return fit_to_show(str(mask(text)))
    except Exception:
        return type(error).__name__


def fit_to_show(message: str) -> str:
    text = re.sub(r"\b[\w+]+://\S+", lambda uri: redact(uri[0]), message[: _LONGEST_ERROR * 2])
    return text[:_LONGEST_ERROR].encode(errors="replace").decode()
