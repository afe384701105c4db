"""Masks a source's values as they are read, before anything else has them."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from airflow_ferry.core.errors import ConfigError, Option
from airflow_ferry.core.mover import Batch
from airflow_ferry.core.tables.names import digest
from airflow_ferry.core.tables.options import LoadOptions
from airflow_ferry.core.tables.schema import Column, Schema, plain_array
from airflow_ferry.core.tables.source import Part, TableSource
from airflow_ferry.core.tables.window import Window
from airflow_ferry.core.values.convert import convert
from airflow_ferry.core.values.mask_names import HASHES, KEY_REMEDY, OF_DATES, OF_NUMBERS, Mask
from airflow_ferry.core.values.masks import looks_masked, masked, masked_type
from airflow_ferry.core.values.misfit import Misfit, exclude_option, in_column
from airflow_ferry.core.values.python import array_of
from airflow_ferry.core.values.text import each
from airflow_ferry.core.values.types import TEXT


class Masks:
    """The masks of one load, by the source's names for their columns."""

    def __init__(self, options: LoadOptions) -> None:
        self.by_column = {
            name: Mask.parse(name, text) for name, text in (options.masks or {}).items()
        }
        self.spared: Collection[str] = ()
        """The columns of text in which a value that looks masked stays as it is."""
        self._key = options.mask_key
        self._seen: dict[str, None] = {}
        if not self._key and any(mask.method == "hmac" for mask in self.by_column.values()):
            raise ConfigError("An hmac mask needs a key. ", KEY_REMEDY)

    def __bool__(self) -> bool:
        return bool(self.by_column)

    def signature(self, name: str) -> str:
        """Equal only for masks that give the same results. It does not give the key away."""
        mask = self.by_column[name]
        probe = masked(pa.array(["ferry"]), mask, self._key) if mask.method == "hmac" else None
        return f"{mask.method}:{digest(probe[0].as_py(), length=12) if probe else mask.parameter}"

    def of_schema(self, schema: Schema) -> Schema:
        for name in self.by_column:
            schema.column(name, "masks")
        columns = tuple(map(self._masked_column, schema.columns))
        return replace(schema, columns=columns)

    def check_key(self, key: Sequence[str]) -> None:
        for name in key:
            if name in self.by_column and self.by_column[name].method not in HASHES:
                raise ConfigError(
                    f"The column {name!r} is part of the key, and its mask would make different"
                    " rows alike. Pass ",
                    (Option("masks", {name: "hmac"}), ", or another ", Option("primary_key"), "."),
                )

    def apply(self, values: pa.Array, column: Column) -> pa.Array:
        """:param column: as the source has it."""
        with self.hiding_values(), in_column(column.name):
            if column.meaning == "uuid":
                values = each(values, str.lower)
            mask = self.by_column[column.name]
            hidden = masked(values, mask, self._key, is_number=column.unbounded)
        if column.name in self.spared:
            return pc.if_else(looks_masked(values, mask), values, hidden)
        return hidden

    def of_batch(self, batch: Any) -> Batch:
        """For a source without a schema. `check_names` follows the last batch."""
        if not self:
            return batch
        if not isinstance(batch, list | tuple):
            self._seen.update(dict.fromkeys(batch.schema.names))
            for place, field in enumerate(batch.schema):
                if field.name in self.by_column:
                    with self.hiding_values(), in_column(field.name):
                        values = self.apply(plain_array(batch[place]), Column.of_field(field))
                    batch = batch.set_column(place, field.name, values)
            return batch
        self._seen.update(dict.fromkeys(name for row in batch for name in row))
        rows = [dict(row) for row in batch]
        for name in self.by_column:
            having = [row for row in rows if row.get(name) is not None]
            with self.hiding_values(), in_column(name):
                values, meaning = array_of([row[name] for row in having])
            hidden = self.apply(values, Column(name, values.type, meaning=meaning))
            for row, value in zip(having, hidden.to_pylist(), strict=True):
                row[name] = value
        return rows

    def check_names(self) -> None:
        if self._seen:
            self.of_schema(Schema(tuple(Column(name, TEXT) for name in self._seen)))

    @contextmanager
    def hiding_values(self) -> Iterator[None]:
        """Keep a masked column's values out of an error, and out of those that caused it."""
        try:
            yield
        except Misfit as misfit:
            if misfit.column not in self.by_column:
                raise
            reason = misfit.reason if misfit.value is None else f"a value {misfit.reason}"
            remedy = "Mend it at the source, mask it otherwise, or pass "
            hidden = Misfit(
                reason, column=misfit.column, remedy=(remedy, exclude_option(misfit.column), ".")
            )
            misfit.value = None
            raise hidden from None

    def _masked_column(self, column: Column) -> Column:
        if (mask := self.by_column.get(column.name)) is None:
            return column
        # A key needs a length in some systems.
        length = (32 if mask.method == "md5" else 64) if mask.method in HASHES else None
        return Column(column.name, masked_type(mask), column.nullable, length=length)


class MaskedSource(TableSource):
    """Another source with its masks applied. Its owner still closes the other one."""

    def __init__(self, source: TableSource, masks: Masks) -> None:
        self._source, self._masks = source, masks
        self.name, self.table, self.knows_types = source.name, source.table, source.knows_types

    def describe(self) -> Schema:
        with self._masks.hiding_values():
            return self._masks.of_schema(self._source.describe())

    def read(self, columns: Sequence[Column]) -> Part:
        clear = list(map(self._clear, columns))
        return self._masked(self._source.read(clear), clear, columns)

    def key_column(self, name: str) -> Column:
        return self._source.key_column(name)

    def can_filter(self, key: Column) -> bool:
        return self._source.can_filter(key)

    def split(
        self,
        columns: Sequence[Column],
        *,
        window: Window | None = None,
        readers: int = 1,
        native: bool = False,
    ) -> list[Part]:
        clear = list(map(self._clear, columns))
        native = native and not any(column.name in self._masks.by_column for column in columns)
        parts = self._source.split(clear, window=window, readers=readers, native=native)
        return parts if native else [self._masked(part, clear, columns) for part in parts]

    def estimate(self) -> int | None:
        return self._source.estimate()

    def interrupt(self) -> None:
        self._source.interrupt()

    def _clear(self, column: Column) -> Column:
        """A file's own spelling is masked, since its type may be guessed otherwise tomorrow."""
        if (mask := self._masks.by_column.get(column.name)) is None:
            return column
        own = self._source.describe().column(column.name)
        is_spelt = own.guessed and mask.method not in (*OF_NUMBERS, *OF_DATES)
        return replace(own.as_text(), asked=True) if is_spelt or own.unbounded else own

    def _masked(self, part: Part, clear: Sequence[Column], wanted: Sequence[Column]) -> Part:
        with self._masks.hiding_values(), closing(part):
            for batch in part:
                assert isinstance(batch, pa.RecordBatch)
                for own, column in zip(clear, wanted, strict=True):
                    place = batch.schema.get_field_index(own.name)
                    if own.name in self._masks.by_column and place >= 0:
                        values = convert(self._masks.apply(batch[place], own), column.type)
                        batch = batch.set_column(place, own.name, values)
                yield batch
