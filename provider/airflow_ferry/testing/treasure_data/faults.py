"""Faults that a test asks for."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal


@dataclass
class Fault:
    """What happens to the next `times` requests whose path holds `path`."""

    path: str
    times: int = 1
    status: int | None = None
    """Answer with this status, and do nothing."""
    retry_after: int | str | None = None
    location: str | None = None
    drop: Literal["request", "reply"] | None = None
    """Hang up before the request is carried out, or after."""
    twice: bool = False
    """Carry the request out twice and give the second answer, as TD's proxy can."""
    cut_after: int | None = None
    """Hang up after this many bytes of a result."""
    hide_length: bool = False
    """With `cut_after`, end the body as if it were whole."""


@dataclass
class Quirks:
    """Behaviour that TD does not document. The defaults are what its own clients expect."""

    linked_exports: bool = True
    """A query with a result target is followed by an export job of its own."""
    ranges: bool = True
    """A result can be asked for by range."""
    result_sizes: bool = True
    """A finished job gives `result_size` and `num_records`."""
    empty_schemas: bool = True
    """A result with no rows still has its columns."""
    decimals_as_text: bool = True
    """A decimal is sent as text, and not as a float."""
    failed_jobs_keep_keys: bool = True
    """The domain key of a job that failed stays taken."""
