"""Finds the rows in which two sides differ. No hash stands in for a row, so none can collide.

Each row is a line that counts +1 in the source and -1 in the destination. Lines that are spelt
alike cancel out first, which is cheap. Only what is left is parsed, and cancelled by its meaning.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from heapq import nsmallest
from typing import NamedTuple

from airflow_ferry.core.diff.in_step import tally_in_step
from airflow_ferry.core.diff.meanings import plain_text
from airflow_ferry.core.diff.pairs import Pair
from airflow_ferry.core.diff.result import TableDiff
from airflow_ferry.core.diff.side import NULL, SEPARATOR, Lines, Side
from airflow_ferry.core.diff.tally import Tally

Counts = dict[bytes, int]
"""How many times more the source has each line than the destination."""


class Unmatched(NamedTuple):
    """How many rows with one key each side has that the other lacks, and one of each."""

    missing: int = 0
    extra: int = 0
    source_line: bytes = b""
    copy_line: bytes = b""

    def __add__(self, other: Unmatched, /) -> Unmatched:  # type: ignore[override]
        return Unmatched(
            self.missing + other.missing,
            self.extra + other.extra,
            self.source_line or other.source_line,
            self.copy_line or other.copy_line,
        )


class RowComparison:
    """Fills in the counts and the keys of `found`.

    :param on_progress: called whenever more rows have been read.
    """

    def __init__(
        self,
        source: Side,
        copy: Side,
        pairs: Sequence[Pair],
        found: TableDiff,
        samples: int,
        on_progress: Callable[[TableDiff], None],
    ) -> None:
        self._source, self._copy, self._pairs = source, copy, pairs
        self._found, self._samples, self._on_progress = found, samples, on_progress
        self._stop = source.pipeline.stop

    def run(self) -> None:
        source, copy, found = self._source, self._copy, self._found
        is_raw = source.line_form is not None and source.line_form == copy.line_form
        spelt, meant = Tally(0, self._stop, room=3), Tally(0, self._stop)
        with closing(spelt), closing(meant):
            if is_raw:
                self._read(source.read_raw(), copy.read_raw(), spelt)
            else:
                self._read(source.read(), copy.read(), spelt)
            for counts in spelt.drain():
                for lines, amounts in self._respelt(counts) if is_raw else [_apart(counts)]:
                    meant.add(self._by_meaning(lines), amounts)
            if found.key:
                self._count_by_key(meant.drain())
                return
            for counts in meant.drain():
                found.missing += sum(count for count in counts.values() if count > 0)
                found.extra -= sum(count for count in counts.values() if count < 0)

    def _read(self, source: Lines, copy: Lines, tally: Tally[int]) -> None:
        found = self._found

        def counted(side: Lines, field: str) -> Iterator[list[bytes]]:
            for lines in side:
                self._stop.check()
                setattr(found, field, getattr(found, field) + len(lines))
                self._on_progress(found)
                yield lines

        with closing(source), closing(copy):
            tally_in_step(counted(source, "source_rows"), counted(copy, "destination_rows"), tally)

    def _respelt(self, counts: Counts) -> Iterator[tuple[list[bytes], list[int]]]:
        for side, sign in ((self._source, 1), (self._copy, -1)):
            if own := {line: count for line, count in counts.items() if count * sign > 0}:
                yield side.respell(list(own)), list(own.values())

    def _by_meaning(self, lines: list[bytes]) -> list[bytes]:
        as_text = self._source.as_text | self._copy.as_text
        meanings = [
            (place, meaning)
            for place, pair in enumerate(self._pairs)
            if (meaning := pair.meaning) is not plain_text
            and (pair.name in as_text or not pair.is_spelt_alike)
        ]

        def meant(line: bytes) -> bytes:
            fields = line.split(SEPARATOR)
            for place, meaning in meanings:
                if fields[place] != NULL:
                    fields[place] = meaning(fields[place].decode()).encode()
            return SEPARATOR.join(fields)

        return list(map(meant, lines)) if meanings else lines

    def _count_by_key(self, unmatched: Iterable[Counts]) -> None:
        found, width = self._found, len(self._found.key)
        columns: Counter[int] = Counter()
        samples: dict[str, list[bytes]] = {"missing": [], "extra": [], "changed": []}
        with closing(Tally(Unmatched(), self._stop, _weigh)) as tally:
            for counts in unmatched:
                tally.add(
                    [SEPARATOR.join(line.split(SEPARATOR, width)[:width]) for line in counts],
                    [
                        Unmatched(count, 0, line, b"")
                        if count > 0
                        else Unmatched(0, -count, b"", line)
                        for line, count in counts.items()
                    ],
                )
            for by_key in tally.drain():
                for key, rows in by_key.items():
                    # Among several rows with one key, nothing tells which became which.
                    if rows.missing == rows.extra == 1:
                        found.changed += 1
                        samples["changed"].append(key)
                        columns.update(_differing(rows.source_line, rows.copy_line))
                        continue
                    found.missing += rows.missing
                    found.extra += rows.extra
                    samples["missing"] += [key] * bool(rows.missing)
                    samples["extra"] += [key] * bool(rows.extra)
                for keys in samples.values():
                    keys[:] = nsmallest(self._samples, keys, key=lambda key: (len(key), key))
        found.changed_columns = {self._pairs[n].name: columns[n] for n in sorted(columns)}
        found.sample_keys = {
            kind: [
                [None if v == NULL else v.decode() for v in key.split(SEPARATOR)] for key in keys
            ]
            for kind, keys in samples.items()
            if keys
        }


def _apart(counts: Counts) -> tuple[list[bytes], list[int]]:
    return list(counts), list(counts.values())


def _weigh(amounts: Iterable[Unmatched]) -> int:
    return sum(len(rows.source_line) + len(rows.copy_line) + 150 for rows in amounts)


def _differing(one: bytes, other: bytes) -> list[int]:
    fields = zip(one.split(SEPARATOR), other.split(SEPARATOR), strict=True)
    return [place for place, (a, b) in enumerate(fields) if a != b]
