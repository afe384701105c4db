"""Reads two sides in step, since a copy tends to have its rows in about its source's order.

That only saves work: a line is either dropped with an equal one of the other side, or tallied.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import chain, compress, count
from operator import ne

from airflow_ferry.core.diff.tally import Tally

_PIECE_LINES = 512
_LAST_LINES = 32
_MOST_MISSES = 4
"""After so many lines in a row that meet no other, the sides are taken to be out of step."""


def tally_in_step(
    source: Iterable[list[bytes]], copy: Iterable[list[bytes]], tally: Tally[int]
) -> None:
    """Count +1 for each line of the source, and -1 for each of the copy."""
    feeds = {1: _pieces(source), -1: _pieces(copy)}
    heads: dict[int, list[bytes]] = {1: [], -1: []}
    behind, misses = 1, 0

    def has_lines(sign: int) -> bool:
        heads[sign] = heads[sign] or next(feeds[sign], [])
        return bool(heads[sign])

    def take(sign: int, number: int) -> list[bytes]:
        lines, heads[sign] = heads[sign][:number], heads[sign][number:]
        tally.add(lines, [sign] * len(lines))
        return lines

    while has_lines(1) and has_lines(-1):
        ours, theirs = heads.values()
        if alike := next(compress(count(), map(ne, ours, theirs)), min(len(ours), len(theirs))):
            del ours[:alike], theirs[:alike]
            misses = 0
        elif theirs[0] in ours:
            take(1, ours.index(theirs[0]))
        elif ours[0] in theirs:
            take(-1, theirs.index(ours[0]))
        elif (misses := misses + 1) <= _MOST_MISSES:
            take(1, 1)
            take(-1, 1)
        # A side whose last lines have met no others is ahead.
        elif all(line in tally for line in take(behind, _PIECE_LINES)[-_LAST_LINES:]):
            behind = -behind
    for sign, feed in feeds.items():
        for lines in chain([heads[sign]], feed):
            tally.add(lines, [sign] * len(lines))


def _pieces(batches: Iterable[list[bytes]]) -> Iterator[list[bytes]]:
    for lines in batches:
        for start in range(0, len(lines), _PIECE_LINES):
            yield lines[start : start + _PIECE_LINES]
