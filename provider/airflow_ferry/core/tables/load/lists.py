"""Chooses a list for an array by its values, since its type does not say what shapes it has."""

from __future__ import annotations

from collections.abc import Generator, Sequence
from contextlib import closing

import pyarrow as pa
import pyarrow.compute as pc

from airflow_ferry.core.tables.schema import Column
from airflow_ferry.core.tables.types import TypeSystem
from airflow_ferry.core.values import arrays
from airflow_ferry.core.values.convert import convert
from airflow_ferry.core.values.digits import Digits
from airflow_ferry.core.values.misfit import Misfit
from airflow_ferry.core.values.types import TEXT


def new_column(types: TypeSystem, given: Column) -> Column | None:
    """The store's list for an array, if it has lists and every value fits one."""

    def own(type_: pa.DataType | None) -> Column | None:
        if type_ is None:
            return None
        column = types.column_for(Column(given.name, type_, given.nullable), is_key=False)
        return column if pa.types.is_list(column.type) else None

    # The store is asked first, which spares reading the source.
    if given.item and given.find_list and own(pa.list_(given.item.type)):
        return own(given.find_list())
    return None


def list_types(
    columns: Sequence[Column], batches: Generator[pa.RecordBatch, None, None]
) -> dict[str, pa.DataType | None]:
    """For each of these arrays, the list that holds all of its values, if one does."""
    fitting = {column.name: _Survey(column.item) for column in columns if column.item}
    with closing(batches):
        for batch in batches:
            for name, survey in list(fitting.items()):
                try:
                    survey.add(batch[name])
                except Misfit:
                    del fitting[name]
            if not fitting:
                break
    return {c.name: fitting[c.name].type if c.name in fitting else None for c in columns}


class _Survey:
    def __init__(self, item: Column) -> None:
        self._item, self._digits = item, Digits()
        self._depth: int | None = None

    def add(self, text: pa.Array) -> None:
        self._depth = self._depth or arrays.depth_of(text)
        if self._depth is None:
            return
        if self._item.type == TEXT and not self._item.unbounded:
            arrays.check_shape(text, self._depth)
            return
        items = pc.list_flatten(arrays.split(text, self._depth), recursive=True)
        if self._item.unbounded:
            self._digits = self._digits.including(Digits.of(items))
        if (type_ := self._item_type) is None:
            raise Misfit("no decimal holds its numbers")
        convert(items, type_, asked=True)

    @property
    def type(self) -> pa.DataType:
        return arrays.list_type(self._item_type, self._depth or 1)

    @property
    def _item_type(self) -> pa.DataType | None:
        if not self._item.unbounded:
            return self._item.type
        return self._digits.with_room().as_decimal(38) or self._digits.as_decimal(38)
