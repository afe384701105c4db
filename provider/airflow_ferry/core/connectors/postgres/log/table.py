"""A source table as a `LoggedTable`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import pyarrow as pa

from airflow_ferry.core.connectors.postgres.log.catalogue import inspect
from airflow_ferry.core.connectors.postgres.log.publication import Publication
from airflow_ferry.core.connectors.postgres.log.sources import TextSource, recoded
from airflow_ferry.core.tables.log import LoggedTable
from airflow_ferry.core.tables.names import digest
from airflow_ferry.core.tables.schema import Schema
from airflow_ferry.core.tables.state import Entry
from airflow_ferry.core.values.types import TEXT


class PostgresTable(LoggedTable):
    def __init__(
        self, publication: Publication, name: str, select: Callable[[Schema], Schema]
    ) -> None:
        self._publication, self._server = publication, publication.server
        self._inspect = partial(inspect, self._server, name, select)
        self.found = found = self._inspect()
        self.name, self.id, self.schema = found.name, found.oid, found.schema
        self.left_out = set(found.whole.names) - set(found.schema.names)

    def shape(self, columns: dict[str, str]) -> Entry:
        found = self.found
        layout = [(name, c.number, c.type_oid, c.modifier) for name, c in found.stored.items()]
        key = found.schema.primary_key, found.primary_key_oid
        return {
            "table": found.oid,
            "columns": columns,
            "layout": digest(layout, key, list(columns), length=16),
            "partitions": found.partitions,
            "membership": self._publication.membership(found),
            "file": found.file,
            "definitions": digest(*(c.altered_by for c in found.stored.values()), length=16),
            "types": found.types,
        }

    def difference(self, old: Entry, new: Entry) -> str | None:
        changed = {part for part in new if new[part] != old[part]}
        return next((reason for reason, parts in _REASONS.items() if parts <= changed), None)

    def was_altered(self, *, columns_only: bool) -> bool:
        then, now = self.found, self._inspect()
        return (now.oid, now.stored) != (then.oid, then.stored) if columns_only else now != then

    def decode(self, schema: Schema, values: Sequence[Sequence[Any] | pa.Array]) -> TextSource:
        return TextSource(schema, [v if isinstance(v, pa.Array) else self._text(v) for v in values])

    def _text(self, values: Sequence[Any]) -> pa.Array:
        is_raw = self._server.has_raw_text
        return pa.array(recoded(self._server, self.name, values) if is_raw else values, TEXT)


_REASONS = {
    "it is another table than before": {"table"},
    "its columns have changed": {"columns"},
    "its columns or its key have changed": {"layout"},
    # Either alone is harmless: TRUNCATE makes a new file, and SET DEFAULT a new definition.
    "ALTER TABLE has rewritten it": {"file", "definitions"},
    "its partitions have changed": {"partitions"},
    "its publication has changed": {"membership"},
    "a column's enum or composite type has changed": {"types"},
}
