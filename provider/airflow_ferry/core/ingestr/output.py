"""Reads what ingestr prints: JSON events, with plain lines among them."""

from __future__ import annotations

import json
import logging
import time
from collections import deque
from collections.abc import Callable, Collection
from typing import Any, TypeAlias

from airflow_ferry.core.secrets import scrub

Log: TypeAlias = Callable[[int, str], object]
"""Gets a level and a line."""
Progress: TypeAlias = Callable[[int, float], object]
"""Gets the rows and the seconds so far."""

_SECONDS_BETWEEN_PROGRESS_LINES = 10
_LEVELS = {"WARN": logging.WARNING, "ERROR": logging.ERROR}


class Output:
    """Logs each line with its secrets masked, and keeps how the run ended."""

    def __init__(self, log: Log, secrets: Collection[str], on_progress: Progress | None) -> None:
        self.end: dict[str, Any] = {}
        self._log = log
        self._secrets = secrets
        self._on_progress = on_progress
        self._last_plain_lines: deque[str] = deque(maxlen=10)
        self._next_progress = 0.0

    @property
    def error(self) -> str:
        text = self.end.get("error") or "\n".join(self._last_plain_lines)
        return scrub(str(text), self._secrets)

    def read(self, line: str) -> None:
        try:
            event = json.loads(line)
        except ValueError:
            event = None
        match event:
            case {"event": "progress"}:
                rows, seconds = event.get("rows", 0), event.get("elapsed_sec", 0)
                if self._on_progress:
                    self._on_progress(rows, seconds)
                if time.monotonic() >= self._next_progress:
                    self._next_progress = time.monotonic() + _SECONDS_BETWEEN_PROGRESS_LINES
                    self.say(f"{rows:,} rows after {seconds:.0f} s")
            case {"event": kind, "msg": message}:
                if kind == "end":
                    self.end = event
                details = [
                    f"{name}={value}"
                    for name, value in event.items()
                    if name not in ("ts", "level", "msg", "event") and value not in (None, "")
                ]
                level = _LEVELS.get(event.get("level", ""), logging.INFO)
                self.say(" ".join([str(message), *details]), level)
            case _ if line.strip():
                self._last_plain_lines.append(line.rstrip())
                self.say(line.rstrip())

    def say(self, text: str, level: int = logging.INFO) -> None:
        self._log(level, scrub(text, self._secrets))
