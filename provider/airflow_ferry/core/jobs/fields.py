"""Typed access to a spec's YAML. A wrong value is reported and read as absent, so that one pass
finds every problem."""

from __future__ import annotations

import re
from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path

from airflow_ferry.core.errors import suggest
from airflow_ferry.core.jobs.spec import Name, Problem, Severity
from airflow_ferry.core.jobs.yaml_tree import Value

_BOOLEANS = dict.fromkeys(("true", "yes", "y", "on"), True) | dict.fromkeys(
    ("false", "no", "n", "off"), False
)
_SECONDS = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "μs": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600}
_MAX_HOURS = 2_562_047  # Go's limit, which also keeps the time of a retry within the calendar
_DURATION_PART = re.compile(rf"([0-9]{{1,9}}(?:\.[0-9]*)?|\.[0-9]+)({'|'.join(_SECONDS)})")
_DURATION = re.compile(rf"\+?(0|(?:{_DURATION_PART.pattern}){{1,8}})")


@dataclass
class Place:
    """A file, a sequence or a node, as the subject of problems."""

    problems: list[Problem]
    file: Path
    sequence: str = ""
    node: str = ""

    def at_node(self, name: str) -> Place:
        return replace(self, node=name)

    def report(self, severity: Severity, line: int, message: str) -> None:
        subject = "".join(f"{name}: " for name in (self.sequence, self.node) if name)
        self.problems.append(Problem(self.file, line, severity, subject + message, self.sequence))

    def error(self, line: int, message: str) -> None:
        self.report("error", line, message)

    def warning(self, line: int, message: str) -> None:
        self.report("warning", line, message)


class Fields:
    """One YAML map. A key with nothing after it is the same as no key."""

    def __init__(
        self, place: Place, value: Value, what: str, known: Collection[str] | None = None
    ) -> None:
        self.place = place
        self.line = value.line
        self.is_map = value.content is None or isinstance(value.content, dict)
        self.entries = value.content if isinstance(value.content, dict) else {}
        if not self.is_map:
            keys = f" with the keys {', '.join(known)}" if known else " from names to values"
            place.error(value.line, f"{what} must be a map{keys}.")
        for key, entry in self.entries.items():
            if known is not None and key not in known:
                remedy = suggest(key, known) or f" The keys here are {', '.join(known)}."
                place.warning(entry.line, f"The key {key!r} is unknown and has no effect.{remedy}")

    def __contains__(self, key: str) -> bool:
        return self[key].content not in (None, [], {})

    def __getitem__(self, key: str) -> Value:
        return self.entries.get(key) or Value(None, self.line)

    def error(self, key: str, message: str) -> None:
        self.place.error(self[key].line, message)

    def map(self, key: str, known: Collection[str] | None = None) -> Fields:
        value = self[key] if key in self else Value(None, self[key].line)
        return Fields(self.place, value, f"`{key}`", known)

    def text(self, key: str) -> str | None:
        content = self[key].content
        if content is None or isinstance(content, str):
            return content
        self.error(key, f"`{key}` must be text, not a list or a map. Put it in quotes.")
        return None

    def name(self, key: str, missing: str | None = None) -> Name | None:
        """Read a name. If `missing` is given, it is the error for leaving the name out."""
        if missing and self[key].content in (None, ""):
            self.error(key, missing)
        text = self.text(key)
        return Name(text, self[key].line) if text else None

    def flag(self, key: str) -> bool:
        text = (self.text(key) or "false").lower()
        if text not in _BOOLEANS:
            self.error(key, f"`{key}` must be true or false, not {text!r}.")
        return _BOOLEANS.get(text, False)

    def number(self, key: str, least: int) -> int | None:
        text = self.text(key)
        if text is None:
            return None
        if re.fullmatch("[0-9]{1,9}", text) and int(text) >= least:
            return int(text)
        self.error(key, f"`{key}` must be a whole number of {least} or more, not {text!r}.")
        return None

    def seconds(self, key: str) -> float:
        """Read a duration as Go writes it."""
        text = self.text(key) or "0"
        if not _DURATION.fullmatch(text):
            self.error(key, f"`{key}` must be a duration such as 500ms or 1m30s, not {text!r}.")
            return 0.0
        seconds = sum((float(n) * _SECONDS[unit] for n, unit in _DURATION_PART.findall(text)), 0.0)
        if seconds > _MAX_HOURS * _SECONDS["h"]:
            self.error(key, f"`{key}` is over {_MAX_HOURS}h. Shorten it.")
            return 0.0
        return seconds

    def names(self, key: str) -> list[Name]:
        names = []
        for content, line in self._items(key):
            if isinstance(content, str):
                names.append(Name(content, line))
            else:
                self.place.error(line, f"An entry of `{key}` must be text. Remove any ': ' in it.")
        return names

    def maps(self, key: str, known: Collection[str]) -> list[Fields]:
        maps = [
            Fields(self.place, item, f"An entry of `{key}`", known) for item in self._items(key)
        ]
        return [fields for fields in maps if fields.is_map]

    def _items(self, key: str) -> list[Value]:
        content = self[key].content
        if not isinstance(content, list):
            if content is not None:
                self.error(key, f"`{key}` must be a list. Start each entry with '- ', or use [ ].")
            return []
        for item in content:
            if item.content is None:
                self.place.error(item.line, f"An entry of `{key}` is empty. Fill or remove it.")
        return [item for item in content if item.content is not None]
