"""The part of the conformance suite that tells changed rows from unchanged ones."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

import pytest

from airflow_ferry.core.errors import FerryError
from airflow_ferry.core.mover import MoveStats, Rows, StopSignal

TIMES = ("_scd_valid_from", "_scd_valid_to")


def rows_of(**values: str) -> Rows:
    """`a="x"` is the row with the id 1, and so on."""
    return [{"id": ord(name) - ord("a") + 1, "v": value} for name, value in values.items()]


def counts(stats: MoveStats) -> tuple[int | None, ...]:
    return stats.rows_inserted, stats.rows_updated, stats.rows_deleted


class ChangeSuite(ABC):
    """A test of a strategy that the connector does not take has nothing to do, and passes."""

    strategies: tuple[str, ...]

    @abstractmethod
    def load(
        self, uri: Any, batches: Any, stop: StopSignal | None = None, **options: Any
    ) -> MoveStats: ...

    @abstractmethod
    def read(self, uri: Any, **options: Any) -> Rows: ...

    def keyed(self, uri: Any, strategy: str, rows: Rows, **options: Any) -> tuple[int | None, ...]:
        """Load rows by their `id`, and return how many were inserted, updated and deleted."""
        key = "id" if strategy != "replace" or "merge" in self.strategies else None
        return counts(self.load(uri, [rows], strategy=strategy, primary_key=key, **options))

    def test_a_mirror_writes_every_change_and_nothing_else(self, uri: Any) -> None:
        if "mirror" not in self.strategies:
            return
        same: dict[str, Any] = {"v": "a", "x": 0.1}
        changes: Rows = [{"v": text} for text in ("A", "a ", "á", None)]
        changes.append({"x": math.nextafter(0.1, 1)})
        old = [{"id": n, **same} for n in range(7)] + [{"id": 7, **same, "v": ""}]
        new = [{"id": n, **same, **change} for n, change in enumerate([*changes, {}])]
        new += [{"id": 7, **same, "v": None}, {"id": 8, **same}]
        assert self.keyed(uri, "mirror", old) == (8, 0, 0)
        assert self.keyed(uri, "mirror", new) == (1, 6, 1)
        assert self.read(uri) == new
        assert self.keyed(uri, "mirror", new) == (0, 0, 0)
        assert self.keyed(uri, "mirror", []) == (0, 0, 8)
        assert self.read(uri) == []

    def test_a_soft_delete_keeps_the_row_until_its_key_comes_back(self, uri: Any) -> None:
        def found() -> list[tuple[object, ...]]:
            rows = self.read(uri, column_types={"_cdc_deleted": "boolean"})
            return [(row["v"], row["_cdc_deleted"]) for row in rows]

        if "mirror" not in self.strategies:
            return
        self.keyed(uri, "mirror", rows_of(a="1", b="2", c="3"), soft_delete=True)
        for expected in ((0, 0, 2), (0, 0, 0)):
            assert self.keyed(uri, "mirror", rows_of(a="1"), soft_delete=True) == expected
        assert found() == [("1", False), ("2", True), ("3", True)]
        assert self.keyed(uri, "mirror", rows_of(a="4", b="2"), soft_delete=True) == (1, 1, 0)
        with pytest.raises(FerryError, match="keeps deleted rows"):
            self.keyed(uri, "mirror", rows_of(a="4"))
        assert found() == [("4", False), ("2", False), ("3", True)]

    def test_scd2_keeps_a_version_for_each_change(self, uri: Any) -> None:
        def failing() -> Iterator[Rows]:
            yield rows_of(a="lost")
            raise ZeroDivisionError

        if "scd2" not in self.strategies:
            return
        assert self.keyed(uri, "scd2", rows_of(a="x", b="x", c="x")) == (3, 0, 0)
        for expected in ((1, 1, 1), (0, 0, 0)):
            assert self.keyed(uri, "scd2", rows_of(a="x", b="X", d="x")) == expected
        with pytest.raises(ZeroDivisionError):
            self.load(uri, failing(), strategy="scd2", primary_key="id")
        assert self.keyed(uri, "scd2", rows_of(a="x", b="x", c="x", d="x")) == (1, 1, 0)

        types = {"_scd_is_current": "boolean", **dict.fromkeys(TIMES, "timestamptz")}
        rows = self.read(uri, column_types=types)
        runs = [*sorted({row[TIMES[0]] for row in rows}), None]
        versions = [(row["id"], *(runs.index(row[t]) for t in TIMES), row["v"]) for row in rows]
        assert sorted(versions) == [
            (1, 0, 3, "x"),
            *[(2, 0, 1, "x"), (2, 1, 2, "X"), (2, 2, 3, "x")],
            *[(3, 0, 1, "x"), (3, 2, 3, "x")],
            (4, 1, 3, "x"),
        ]
        assert all(row["_scd_is_current"] == (row[TIMES[1]] is None) for row in rows)

    def test_only_changed_rows_are_stamped(self, uri: Any) -> None:
        def stamps() -> list[Any]:
            return [row["at"] for row in self.read(uri, column_types={"at": "timestamptz"})]

        self.keyed(uri, "replace", rows_of(a="0", b="0"), loaded_at_column="at")
        first, last = stamps()
        assert first == last is not None
        for strategy in sorted({"merge", "mirror"}.intersection(self.strategies)):
            new = rows_of(a="0", b=strategy)
            assert self.keyed(uri, strategy, new, loaded_at_column="at") == (0, 1, 0)
            kept, newer = stamps()
            assert kept == first and newer > last
            last = newer

    def test_a_tripped_guard_leaves_the_old_rows(self, uri: Any) -> None:
        old, new = rows_of(a="x", b="x", c="x", d="x"), rows_of(a="y", b="y")
        self.keyed(uri, "replace", old)
        for strategy in sorted({"replace", "mirror"}.intersection(self.strategies)):
            for name, limit in (("min_rows", 3), ("max_deleted", 1), ("max_deleted", "49%")):
                with pytest.raises(FerryError, match=name):
                    self.keyed(uri, strategy, new, **{name: limit})
        assert self.read(uri) == old
        if "mirror" in self.strategies:
            assert self.keyed(uri, "mirror", new, min_rows=2, max_deleted="50%") == (0, 2, 2)
