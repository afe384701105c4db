"""Finds the rows in which two sets differ, by a number that the source computes for each row."""

from __future__ import annotations

from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc

from airflow_ferry.core.mover import Source, StopSignal
from airflow_ferry.core.tables.batch_file import BatchFile
from airflow_ferry.core.tables.source import BATCH_BYTES, gathered

SOURCE = -1
"""The origin of the source's rows. The other side may have several, from 0 up."""
MOST_CHANGES = 500_000
"""Their fingerprints go in one statement, which MariaDB limits to 16 MB by default."""

_ROWS_IN_A_PILE = 1 << 20
_MOST_PILES = 256


class Comparison:
    """The fingerprints wait on disk, in piles that are compared one at a time.

    :param rows: roughly how many each side has.
    """

    def __init__(self, rows: int, stop: StopSignal) -> None:
        count = min(1 << (rows // _ROWS_IN_A_PILE).bit_length(), _MOST_PILES)
        self._piles = [BatchFile() for _ in range(count)]
        self._stop = stop

    def add(self, origin: int, rows: Source) -> None:
        """:param rows: have the fingerprint as their first column."""
        for run in gathered(self._fingerprints(rows), BATCH_BYTES):
            numbers = pa.concat_batches(run).column(0)
            places = pc.bit_wise_and(numbers, len(self._piles) - 1)
            for place, pile in enumerate(self._piles):
                mine = numbers.filter(pc.equal(places, place))
                origins = pa.repeat(pa.scalar(origin, pa.int16()), len(mine))
                pile.add(pa.record_batch({"fingerprint": mine, "origin": origins}))

    def differences(self, most: int) -> dict[int, list[int]] | None:
        """By origin, the fingerprints that one side has more often than the other.

        None if there are over `most` of them on either side.
        """
        found: dict[int, list[int]] = {}
        for batches in filter(None, map(list, self._piles)):
            self._stop.check()
            odd = _unmatched(pa.Table.from_batches(batches))
            for origin in pc.unique(odd["origin"]).to_pylist():
                numbers = odd["fingerprint"].filter(pc.equal(odd["origin"], origin))
                found.setdefault(origin, []).extend(numbers.to_pylist())
            new = len(found.get(SOURCE, ()))
            if max(new, sum(map(len, found.values())) - new) > most:
                return None
        return found

    def close(self) -> None:
        for pile in self._piles:
            pile.close()

    def _fingerprints(self, rows: Source) -> Iterator[pa.RecordBatch]:
        while len(batch := rows.get_data()):
            assert isinstance(batch, pa.RecordBatch)
            self._stop.check()
            yield batch.select([0])


def _unmatched(rows: pa.Table) -> pa.Table:
    weighed = rows.append_column("weight", pc.if_else(pc.equal(rows["origin"], SOURCE), 1, -1))
    sums = weighed.group_by("fingerprint", use_threads=False).aggregate([("weight", "sum")])
    odd = sums["fingerprint"].filter(pc.not_equal(sums["weight_sum"], 0))
    return rows.filter(pc.is_in(rows["fingerprint"], odd.combine_chunks()))
