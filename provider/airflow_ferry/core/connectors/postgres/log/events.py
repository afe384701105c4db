"""Turns `pgoutput`'s messages into the events of a `ChangeLog`."""

from __future__ import annotations

from collections.abc import Generator, Hashable, Iterable
from contextlib import closing

from airflow_ferry.core.connectors.postgres.log.catalogue import SourceTable
from airflow_ferry.core.connectors.postgres.log.pgoutput import (
    Begin,
    Message,
    ProtocolError,
    Relation,
)
from airflow_ferry.core.connectors.postgres.log.server import lsn_text
from airflow_ferry.core.tables.log import Event, RowChange, Transaction, Truncate, UnreadableLog


class _Layout:
    """A table's rows are laid out as its latest `Relation` says."""

    def __init__(self, table: SourceTable) -> None:
        self.table = table
        self.width: int | None = None
        self.places: list[int] | None = None
        """Those of the captured columns, unless they are just the ones that are sent."""

    def describe(self, relation: Relation) -> None:
        table = self.table
        sent = {a.name: (place, a) for place, a in enumerate(relation.attributes)}
        for name, stored in table.stored.items():
            if name not in sent:
                raise UnreadableLog(table.name)
            _, attribute = sent[name]
            if (attribute.type_oid, attribute.modifier) != (stored.type_oid, stored.modifier) or (
                name in table.schema.primary_key and not attribute.is_identity
            ):
                raise UnreadableLog(table.name)
        places = [sent[name][0] for name in table.schema.names]
        self.width = len(sent)
        self.places = None if places == list(range(len(sent))) else places

    def check_partition(self, oid: int) -> None:
        """One that came and went between two runs took its rows along without a word in the log."""
        if self.table.is_partitioned and oid not in self.table.partition_oids:
            raise UnreadableLog(self.table.name)


class Translator:
    def __init__(self, last_commit: Begin | None = None) -> None:
        self.last_commit = last_commit
        """The last transaction that changed a published table. Its time is in no other log."""

    def events(
        self, messages: Generator[Message, None, None], tables: Iterable[SourceTable]
    ) -> Generator[Event, None, None]:
        layouts: dict[Hashable, _Layout] = {table.oid: _Layout(table) for table in tables}
        begin = self.last_commit
        described: _Layout | None = None  # A partition's description comes right after its table's.
        with closing(messages):
            for message in messages:
                if type(message) is RowChange:
                    self.last_commit, described = begin, None
                    kind, oid, old, new, size = message
                    if layout := layouts.get(oid):
                        if len(new or old or ()) != layout.width:
                            name = layout.table.name
                            raise ProtocolError(f"A logged row of {name} has the wrong width.")
                        if places := layout.places:
                            old = old and [old[place] for place in places]
                            new = new and [new[place] for place in places]
                            message = RowChange(kind, oid, old, new, size)
                    yield message
                elif type(message) is Begin:
                    begin = message
                    yield Transaction(lsn_text(begin.commit_lsn), begin.committed_at)
                elif type(message) is Relation:
                    if described:
                        described.check_partition(message.oid)
                    if described := layouts.get(message.oid):
                        described.describe(message)
                elif type(message) is Truncate:
                    self.last_commit, described = begin, None
                    yield message
