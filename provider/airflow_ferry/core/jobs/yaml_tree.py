"""YAML as text, lists and maps with line numbers. Nothing in a file can make any other object.

The tree is built from the parser's events. PyYAML's own loaders would turn `no` and `175` into
other types, drop a repeated key unseen, and overflow the stack on deep nesting.
"""

from __future__ import annotations

from pathlib import Path
from typing import Any, NamedTuple

import yaml

MAX_FILE_BYTES = 1_000_000
MAX_EXPANDED_BYTES = 2_000_000
MAX_NESTING = 32
_BYTES_PER_VALUE = 10  # about what a value's indentation and punctuation take

_NULLS = frozenset({"", "~", "null", "Null", "NULL"})
_Parser = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


class Value(NamedTuple):
    content: str | list[Value] | dict[str, Value] | None
    line: int  # of the key, for a value in a map


class UnreadableYaml(Exception):
    def __init__(self, line: int, message: str) -> None:
        super().__init__(message)
        self.line = line


def read_yaml(path: Path) -> tuple[Value, list[tuple[str, int]]]:
    """Return a file's document, and each key that repeats an earlier one with its line."""
    try:
        with path.open("rb") as file:
            source = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise UnreadableYaml(1, f"The file cannot be read: {error.strerror}.") from None
    if len(source) > MAX_FILE_BYTES:
        raise UnreadableYaml(1, f"The file is over {MAX_FILE_BYTES:,} bytes. Split it.")
    try:
        builder = _Builder(source)
        return builder.document(), builder.repeated_keys
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        start = error.context_mark
        context = f" ({error.context} from line {start.line + 1})" if start else ""
        raise UnreadableYaml(
            line,
            f"This is not valid YAML: {error.problem}{context}. Indent with spaces, close "
            "brackets and quotes, and quote text that holds ': ' or starts with a symbol.",
        ) from None
    except yaml.reader.ReaderError as error:
        line = source.count(b"\n", 0, error.position) + 1
        raise UnreadableYaml(line, f"This is not text: {error.reason}. Save it as UTF-8.") from None


class _Builder:
    def __init__(self, source: bytes) -> None:
        self._next: Any = _Parser(source).get_event
        self._anchors: dict[str, tuple[Value, int]] = {}
        self._size = 0
        self.repeated_keys: list[tuple[str, int]] = []

    def document(self) -> Value:
        found = Value(None, 1)
        while not isinstance(event := self._next(), yaml.StreamEndEvent):
            if isinstance(event, yaml.NodeEvent):
                value = self._value(event, depth=0)
                if found.content is None:
                    found = value
                elif value.content is not None:
                    raise UnreadableYaml(
                        value.line, "A second YAML document starts here. Give it its own file."
                    )
        return found

    def _value(self, event: Any, depth: int) -> Value:
        line = event.start_mark.line + 1
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise UnreadableYaml(line, f"*{event.anchor} needs a whole &{event.anchor} above.")
            value, size = self._anchors[event.anchor]
            self._grow(size, line)
            return value
        if event.tag is not None:
            raise UnreadableYaml(line, f"Specs take no YAML tags. Remove {event.tag!r}.")
        if depth > MAX_NESTING:
            raise UnreadableYaml(line, f"This is nested over {MAX_NESTING} deep. Flatten it.")

        size_before = self._size
        if isinstance(event, yaml.ScalarEvent):
            # PostgreSQL would refuse every DAG that is stored with this one.
            if "\0" in event.value:
                raise UnreadableYaml(line, r"Text cannot hold \0. Put it in single quotes.")
            self._grow(_BYTES_PER_VALUE + len(event.value), line)
            value = Value(None if not event.style and event.value in _NULLS else event.value, line)
        else:
            self._grow(_BYTES_PER_VALUE, line)
            is_map = isinstance(event, yaml.MappingStartEvent)
            value = Value(self._map(depth + 1) if is_map else self._list(depth + 1), line)
        if event.anchor:
            self._anchors[event.anchor] = value, self._size - size_before
        return value

    def _list(self, depth: int) -> list[Value]:
        items = []
        while not isinstance(event := self._next(), yaml.SequenceEndEvent):
            items.append(self._value(event, depth))
        return items

    def _map(self, depth: int) -> dict[str, Value]:
        entries: dict[str, Value] = {}
        merged: dict[str, Value] = {}
        while not isinstance(event := self._next(), yaml.MappingEndEvent):
            key, line = self._value(event, depth)
            if key is None:  # as a key, `null` is a word like any other
                key = getattr(event, "value", "")
            if not isinstance(key, str):
                raise UnreadableYaml(line, "A key must be text. Quote text that starts with {.")
            value = self._value(self._next(), depth)
            if key == "<<":
                for source in value.content if isinstance(value.content, list) else [value]:
                    if not isinstance(source.content, dict):
                        raise UnreadableYaml(line, "`<<` merges maps only. Name one: `<<: *base`.")
                    merged = source.content | merged
                continue
            if key in entries:
                self.repeated_keys.append((key, line))
            entries[key] = Value(value.content, line)
        return merged | entries if merged else entries

    def _grow(self, size: int, line: int) -> None:
        self._size += size
        if self._size > MAX_EXPANDED_BYTES:
            raise UnreadableYaml(
                line,
                f"With its aliases written out, the file is over {MAX_EXPANDED_BYTES:,} bytes. "
                "Call a shared sequence instead of repeating it.",
            )
