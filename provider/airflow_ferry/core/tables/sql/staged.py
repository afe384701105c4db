"""A full stage, seen as rows with at most one for each key."""

from __future__ import annotations

from collections.abc import Sequence

from airflow_ferry.core.errors import FerryError
from airflow_ferry.core.interval import Interval
from airflow_ferry.core.tables.names import TableName
from airflow_ferry.core.tables.schema import Column
from airflow_ferry.core.tables.sql.database import ROW, Database
from airflow_ferry.core.tables.window import Window
from airflow_ferry.core.values.types import TEXT


class StagedRows:
    """Making one checks the keys: none is null, and a repeated one has a newest row.

    No statement made here names the stage twice, which MySQL forbids for a temporary table.
    """

    def __init__(
        self,
        db: Database,
        stage: str,
        columns: Sequence[Column],
        key: Sequence[Column] = (),
        incremental_key: Column | None = None,
    ) -> None:
        self.db, self.stage, self.columns = db, stage, columns
        self.key, self.incremental_key = key, incremental_key
        self.relation = f"{stage} {ROW}"
        """The rows, with the alias `ROW`."""
        if key:
            self.refuse_nulls(key)
            if repeated := self._repeated_key(self.relation):
                self.relation = self._newest(repeated)

    @property
    def select(self) -> str:
        return f"SELECT {self.db.name_list(self.columns, ROW)} FROM {self.relation}"

    def add_nulls(self, table: TableName, columns: Sequence[Column]) -> None:
        """Give every row a null in these columns of the table, which the stage lacks."""
        db = self.db
        # The join gives each null its column's type.
        none = f"(SELECT {db.name_list(columns)} FROM {db.qualified(table)} WHERE 1 = 0) ferry_none"
        both = f"{db.name_list(self.columns, ROW)}, {db.name_list(columns, 'ferry_none')}"
        self.relation = f"(SELECT {both} FROM {self.relation} LEFT JOIN {none} ON 1 = 1) {ROW}"
        self.columns = [*self.columns, *columns]

    def matches(self, table: str) -> str:
        """The condition that a row of the table has the key of the staged row."""
        names = (self.db.quote(column.name) for column in self.key)
        return " AND ".join(f"{table}.{name} = {ROW}.{name}" for name in names)

    def supersedes(self, table: str, unsettled: Interval | None = None) -> str:
        """The condition that a row of the table has the key of the staged row, and is not newer.

        :param unsettled: keys that may be out of order. The last of two transactions to change a
            row may have been the first to start, and so have the older stamp.
        """
        db, newness = self.db, self.incremental_key
        if newness is None:
            return self.matches(table)
        stored, staged = (self._value(of, newness) for of in (table, ROW))
        is_not_newer = f"{stored} <= {staged} OR {stored} IS NULL OR {staged} IS NULL"
        if unsettled:
            both = {">=": f"{staged} >=", "<": f"{stored} <="}
            is_not_newer += " OR " + " AND ".join(
                f"{both[operator]} {db.ordered(db.literal(value), newness)}"
                for operator, value in Window(newness, unsettled.start, unsettled.end).comparisons()
            )
        return f"{self.matches(table)} AND ({is_not_newer})"

    def refuse_nulls(self, key: Sequence[Column]) -> None:
        for column in key:
            if self._first(
                f"SELECT 1 FROM {self.stage} WHERE {self.db.quote(column.name)} IS NULL"
            ):
                raise FerryError(
                    f"A row has no value in {column.name!r}, which is part of the primary key."
                    " Leave such rows out with sql or a transform, or choose another primary_key."
                )

    def refuse_lookalikes(self, table: TableName) -> None:
        """Refuse a key that the table's collation takes for another, such as `a` for `A`."""
        db, target = self.db, self.db.qualified(table)
        for column in self.key:
            stored, staged = (f"{of}.{db.quote(column.name)}" for of in (target, ROW))
            if column.type == TEXT and db.exact(stored, column) != stored:
                differs = f"{db.exact(stored, column)} <> {db.exact(staged, column)}"
                if pair := self._first(
                    f"SELECT {staged}, {stored} FROM {self.relation}"
                    f" JOIN {target} ON {self.matches(target)} WHERE {differs}"
                ):
                    raise FerryError(
                        f"The column {column.name!r} of {table} cannot tell the keys {pair[0]!r}"
                        f" and {pair[1]!r} apart. Give it a binary collation."
                    )
            # SQLite keeps times and decimals as text, which another program may spell otherwise.
            value = self._value(target, column)
            if value != stored and (
                respelt := self._first(
                    f"SELECT {stored} FROM {target}"
                    f" WHERE {value} IN (SELECT {self._value(ROW, column)} FROM {self.stage} {ROW})"
                    f" AND {stored} NOT IN (SELECT {staged} FROM {self.stage} {ROW})"
                )
            ):
                raise FerryError(
                    f"The column {column.name!r} of {table} spells the key {respelt[0]!r} otherwise"
                    " than Ferry does, so it would be added again. Load once with full_refresh."
                )

    def _newest(self, repeated: tuple[object, ...]) -> str:
        db, newness = self.db, self.incremental_key
        for column in self.key:
            name = f"{ROW}.{db.quote(column.name)}"
            if column.type == TEXT and (
                alike := self._first(
                    f"SELECT MIN({name}) FROM {self.relation} GROUP BY {self._keys()}"
                    f" HAVING COUNT(DISTINCT {db.exact(name, column)}) > 1"
                )
            ):
                raise FerryError(
                    f"The destination's column {column.name!r} cannot tell several keys like"
                    f" {alike[0]!r} apart. Give it a binary collation."
                )
        if newness is None:
            raise self._repeats(repeated, "Pass incremental_key, so that the newest row wins")
        value = self._value(ROW, newness)
        window = (
            f"OVER (PARTITION BY {self._keys()}"
            f" ORDER BY CASE WHEN {value} IS NULL THEN 1 ELSE 0 END, {value} DESC)"
        )

        def first_by(function: str) -> str:
            ranked = f"SELECT {ROW}.*, {function}() {window} AS ferry_rank FROM {self.stage} {ROW}"
            return f"({ranked}) {ROW} WHERE ferry_rank = 1"

        # Rows that tie for newest are one row if nothing in them differs.
        everything = ", ".join(
            db.exact(f"{ROW}.{db.quote(column.name)}", column) + f" AS ferry_{number}"
            for number, column in enumerate(self.columns)
        )
        newest = f"(SELECT DISTINCT {self._keys()}, {everything} FROM {first_by('RANK')}) {ROW}"
        if tied := self._repeated_key(newest):
            raise self._repeats(tied, f"They differ, but not in {newness.name!r}. Remove one")
        return f"(SELECT {db.name_list(self.columns, ROW)} FROM {first_by('ROW_NUMBER')}) {ROW}"

    def _repeated_key(self, relation: str) -> tuple[object, ...]:
        keys = self._keys()
        return self._first(f"SELECT {keys} FROM {relation} GROUP BY {keys} HAVING COUNT(*) > 1")

    def _repeats(self, values: tuple[object, ...], remedy: str) -> FerryError:
        key = ", ".join(f"{c.name}={value}" for c, value in zip(self.key, values, strict=True))
        return FerryError(f"Several rows have the key {key}. {remedy}, or widen primary_key.")

    def _keys(self) -> str:
        return self.db.name_list(self.key, ROW)

    def _value(self, relation: str, column: Column) -> str:
        return self.db.ordered(f"{relation}.{self.db.quote(column.name)}", column)

    def _first(self, select: str) -> tuple[object, ...]:
        return next(iter(self.db.execute(self.db.first_row(select))), ())
