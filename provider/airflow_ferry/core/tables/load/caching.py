"""`cached_property` for values that take long."""

from __future__ import annotations

import functools
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, TypeVar

T = TypeVar("T")


class cached_property(functools.cached_property[T]):
    """Python 3.11's has one lock for all instances, so a sync's tables would take turns."""

    def __init__(self, func: Callable[[Any], T]) -> None:
        super().__init__(func)
        vars(self)["lock"] = nullcontext()
