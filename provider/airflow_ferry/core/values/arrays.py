"""SQL's arrays, which are spelt in braces, as Arrow's lists."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from airflow_ferry.core.values.misfit import refuse
from airflow_ferry.core.values.text import each
from airflow_ferry.core.values.types import TEXT

_MOST_DIMENSIONS = 6
_ITEM = r'"(?:[^"\\]|\\.)*"|[^{},"\\ ]+'
_TOKEN = re.compile(rf"(?s){_ITEM}|[{{}}]")
_ESCAPE = re.compile(r"(?s)\\(.)")


def list_type(item: pa.DataType, depth: int) -> pa.DataType:
    return pa.list_(list_type(item, depth - 1)) if depth else item


def shape_of(type_: pa.DataType) -> tuple[pa.DataType, int]:
    """The type within a list, and how many lists are round it."""
    if not pa.types.is_list(type_):
        return type_, 0
    item, depth = shape_of(type_.value_type)
    return item, depth + 1


def depth_of(text: pa.Array) -> int | None:
    """The dimensions of the first array that is not empty."""
    filled = text.filter(pc.not_equal(text, "{}"))
    if not len(filled):
        return None
    first = filled[0].as_py()
    return min(max(1, len(first) - len(first.lstrip("{"))), _MOST_DIMENSIONS)


def check_shape(text: pa.Array, depth: int) -> None:
    refuse(text, pc.starts_with(text, "["), "does not start at 1, as a list does")
    pattern = _ITEM
    for _ in range(min(depth, _MOST_DIMENSIONS + 1)):
        pattern = rf"\{{(?:{pattern})(?:,(?:{pattern}))*\}}"
    fits = pc.match_substring_regex(text, rf"(?s)^(?:\{{\}}|{pattern})$")
    dimensions = "one dimension" if depth == 1 else f"{depth} dimensions"
    refuse(text, pc.invert(fits), f"does not fit a list of {dimensions}")


def split(text: pa.Array, depth: int) -> pa.Array:
    """Lists of the items' texts. Raises `Misfit` for an array of another shape."""
    check_shape(text, depth)
    if depth > 1 or pc.match_substring(text, '"').true_count:
        return each(text, _nested, list_type(TEXT, depth))
    lists = pc.split_pattern(pc.ascii_trim(text, "{}"), ",")
    lists = pc.if_else(pc.equal(text, "{}"), pa.scalar([], lists.type), lists)
    return with_items(lists, lambda items: pc.if_else(pc.equal(items, "NULL"), None, items))


def with_items(lists: pa.Array, change: Callable[[pa.Array], pa.Array]) -> pa.Array:
    """The same lists, with all of their innermost values changed at once."""
    if not pa.types.is_list(lists.type):
        return change(lists)
    ends = pc.cumulative_sum(pc.list_value_length(lists).fill_null(0))
    offsets = pa.concat_arrays([pa.array([0], ends.type), ends])
    items = with_items(lists.flatten(), change)
    return pa.ListArray.from_arrays(offsets, items, mask=lists.is_null())


def _nested(array: str) -> Any:
    stack: list[list[Any]] = [[]]
    for token in _TOKEN.findall(array):
        if token == "{":
            stack.append([])
        elif token == "}":
            stack[-2].append(stack[-1])
            stack.pop()
        elif token[0] == '"':
            stack[-1].append(_ESCAPE.sub(r"\1", token[1:-1]) if "\\" in token else token[1:-1])
        else:
            stack[-1].append(None if token == "NULL" else token)
    return stack[0][0]
