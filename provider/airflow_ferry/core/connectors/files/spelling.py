"""A way in which a text file may write the values of one type."""

from __future__ import annotations

from abc import ABC, abstractmethod

import pyarrow as pa
import pyarrow.compute as pc

from airflow_ferry.core.values.lines import joined
from airflow_ferry.core.values.parse import parse
from airflow_ferry.core.values.text import to_text
from airflow_ferry.core.values.types import TEXT, TIME


class Spelling(ABC):
    """Each instance follows one column. No method is given a batch that holds only nulls."""

    is_standard = True
    """Every value so far is written as Ferry itself would read it under `column_types`."""

    @abstractmethod
    def accepts(self, text: pa.Array) -> bool:
        """Whether these values, none of them null, and all before them convert without loss."""

    @property
    @abstractmethod
    def type(self) -> pa.DataType:
        """The type that holds every value so far."""

    def standard(self, text: pa.Array) -> pa.Array:
        return text

    def read(self, text: pa.Array) -> pa.Array:
        return (text if self.is_standard else self.standard(text)).cast(self.type)

    def write(self, values: pa.Array) -> pa.Array:
        return to_text(values)


class Flags(Spelling):
    """`T`, `yes` and `1` may as well be a grade, an answer and a count."""

    type = pa.bool_()

    def accepts(self, text: pa.Array) -> bool:
        return all_match(text, "true|false|True|False|TRUE|FALSE")


class Times(Spelling):
    type = TIME

    def accepts(self, text: pa.Array) -> bool:
        return all_match(text, r"([01]\d|2[0-3]):[0-5]\d:[0-5]\d(\.\d{1,6})?")

    def read(self, text: pa.Array) -> pa.Array:
        return parse(text, TIME)


def all_match(text: pa.Array, pattern: str) -> bool:
    """Whether every value that is not null is the pattern, which matches no line break."""
    if pc.match_substring_regex(text[:8], f"^(?:{pattern})$").false_count:
        return False
    text = text.drop_null()
    if b"\n" in bytes(joined(text)):
        return False
    # One search through all the values is several times faster than one for each.
    whole = f"^(?:{pattern})(?:\n(?:{pattern}))*$"
    return not len(text) or bool(pc.match_substring_regex(one_value(text, "\n"), whole).true_count)


def one_value(text: pa.Array, separator: str) -> pa.Array:
    """An array of one value: all of these, none of them null."""
    return pc.binary_join(
        pa.ListArray.from_arrays([0, len(text)], text), pa.scalar(separator, TEXT)
    )
