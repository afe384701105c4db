"""Finds the values that PostgreSQL would accept, but change."""

from __future__ import annotations

from collections.abc import Callable

import pyarrow as pa
import pyarrow.compute as pc

from airflow_ferry.core.connectors.postgres.types import PLAIN_TEXT, array_literal, kind_of
from airflow_ferry.core.tables.schema import Column
from airflow_ferry.core.values.lines import joined
from airflow_ferry.core.values.misfit import Misfit, refuse
from airflow_ferry.core.values.parse import check_no_code
from airflow_ferry.core.values.text import each, refuse_each, repeats_a_key


def spelt_for(text: pa.Array, column: Column) -> pa.Array:
    """Lists travel as JSON, but an array column wants them in braces."""
    is_list = str(column.native).endswith("[]") and pc.starts_with(text, "[").true_count
    return each(text, array_literal) if is_list else text


def check_text(text: pa.Array, column: Column, echo: Callable[[list[str], str], list[str]]) -> None:
    """:param echo: has the server read texts as a type, and print them again."""
    if b"\0" in bytes(joined(text)):
        raise Misfit(
            "a value has a NUL character, which PostgreSQL's text cannot hold",
            remedy="Take it out with a transform, or pass the column in exclude_columns.",
        )
    kind = kind_of(column.native)
    if column.meaning == "jsonb":
        refuse_each(text, repeats_a_key, "repeats a key, of which jsonb would keep the last")
    elif kind == "character":
        is_short = pc.less(pc.utf8_length(text), column.length)
        refuse(text, pc.and_(is_short, pc.ends_with(text, " ")), "would be lost among the padding")
    elif column.native == "numeric":
        check_no_code(text)
    elif kind not in PLAIN_TEXT and not column.meaning:
        # The server reads these itself, and some of its types round or cut without a word.
        distinct = spelt_for(text.drop_null().unique(), column)
        printed = pa.array(echo(distinct.to_pylist(), str(column.native)), pa.string())
        is_changed = pc.not_equal(distinct, printed)
        if is_changed.true_count:
            became = printed.filter(is_changed)[0].as_py()
            refuse(distinct, is_changed, f"would become {became[:60]!r} as {column.native}")
