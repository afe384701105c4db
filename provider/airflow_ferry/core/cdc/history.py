"""Tells the log that a copy was made from, from another that a restored source has written since.

A disk image has the slot in it, so the server would go on from the copy's position without a word.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import closing

from airflow_ferry.core.cdc.bookmark import Bookmark
from airflow_ferry.core.cdc.ends import Ends
from airflow_ferry.core.cdc.errors import NeedsFullRefresh
from airflow_ferry.core.cdc.pgoutput import Begin, Change, Message, Truncate
from airflow_ferry.core.cdc.server import lsn_of
from airflow_ferry.core.cdc.stream import read_log


class Trail:
    """Notes the last transaction that changed a published table. Its time is in no other log."""

    def __init__(self, last: Begin | None = None) -> None:
        self.last = last

    @classmethod
    def before(cls, position: int) -> Trail:
        """For a new slot. One that is found further back is an older slot of that name."""
        return cls(Begin(position - 1, 0.0))

    def along(self, messages: Iterable[Message]) -> Iterator[Message]:
        begin = None
        for message in messages:
            if type(message) is Begin:
                begin = message
            elif begin and type(message) in (Change, Truncate):
                self.last, begin = begin, None
            yield message


def check_history(ends: Ends, mark: Bookmark) -> None:
    """A crash leaves the slot behind the copy too, but then the log between them is the same."""
    confirmed, position = ends.slot.confirmed, lsn_of(mark.position)
    if mark.last_commit is None or confirmed is None or confirmed >= position:
        return
    trail = Trail(mark.last_commit if mark.last_commit.commit_lsn < confirmed else None)
    again = read_log(ends.reader, ends.slot, mark.publication, confirmed, position)
    with closing(again):
        deque(trail.along(again), maxlen=0)
    if trail.last != mark.last_commit:
        raise NeedsFullRefresh(
            f"The log of {ends.server.name} is not the one that the copies were made from, as after"
            " a restore or a failover. They may have rows that the source has lost."
        )
