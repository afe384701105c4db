"""Looks through the rows of an SQL source that a run is about to read."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import closing
from datetime import datetime
from functools import cached_property
from typing import NamedTuple, NoReturn

from pyarrow import types as is_

from airflow_ferry.core.errors import ConfigError
from airflow_ferry.core.ingestr.load import Load
from airflow_ferry.core.ingestr.preflight.casts import Cast, is_spelt_as_jsonb
from airflow_ferry.core.sql.source import SqlSource
from airflow_ferry.core.tables.schema import Column
from airflow_ferry.core.values.misfit import type_option

TEXT_TYPES = ("text", "string", "varchar")
NAME_THE_DECIMAL = ', and name its type in column_types, such as "decimal(38,18)"'
RESPELL_JSON = "respace JSON, reorder its keys and drop those that repeat"


class Hazard(NamedTuple):
    column: Column
    harm: str
    """Completes the sentence "ingestr would"."""
    condition: str | None
    """True of a value that comes to harm. Without one, the column's type is reason enough."""
    advice: str = ""
    """What to add to the usual remedies."""


class Scan:
    def __init__(self, source: SqlSource, load: Load, is_one_of_many: bool = False) -> None:
        self.source, self.load, self.db = source, load, source.db
        self.is_one_of_many = is_one_of_many

    @cached_property
    def columns(self) -> list[Column]:
        """Those that the run copies."""
        schema = self.source.describe()
        self.load.check_columns(schema.names)
        return [column for column in schema.columns if self.load.copies(column.name)]

    @cached_property
    def key(self) -> Column | None:
        """The column that the interval applies to."""
        load = self.load
        if load.sql or not (load.interval and load.incremental_key):
            return None
        return self.source.key_column(load.incremental_key)

    @property
    def bounds(self) -> list[tuple[str, datetime]]:
        interval = self.load.interval
        given = [(">=", interval.start), ("<", interval.end)] if interval else []
        return [(operator, bound) for operator, bound in given if isinstance(bound, datetime)]

    @property
    def within(self) -> str:
        if self.key is None:
            return "1 = 1"
        # A MySQL session is in UTC, and MariaDB takes no offset.
        zone, key = "+00" * (self.db.system == "postgres"), self.db.dialect.quote(self.key.name)
        return " AND ".join(
            f"{key} {operator} '{bound.replace(tzinfo=None)}{zone}'"
            for operator, bound in self.bounds
        )

    def first(self, conditions: list[str]) -> int | None:
        """Read the rows once, and return the number of a condition that one of them meets."""
        cases = " ".join(f"WHEN {condition} THEN {n}" for n, condition in enumerate(conditions))
        rows = conditions and self.db.execute(
            f"SELECT CASE {cases} END FROM {self.source.relation}"
            f" WHERE {self.within} AND CASE {cases} END IS NOT NULL LIMIT 1"
        )
        return int(rows[0][0]) if rows else None

    def texts(self, column: Column) -> Iterator[str]:
        """Yield each of a column's values at least once."""
        columns = [column.with_type("text")]
        select = self.source.select(columns, self.within)
        with closing(self.source.fetch(select, columns, False)) as batches:
            for batch in batches:
                self.db.stop.check()
                yield from batch.column(0).unique().drop_null().to_pylist()  # type: ignore[union-attr]

    def check(self, hazards: Iterable[Hazard]) -> None:
        listed = list(hazards)
        for hazard in listed:
            if hazard.condition is None:
                self.refuse(hazard)
        if (found := self.first([str(hazard.condition) for hazard in listed])) is not None:
            self.refuse(listed[found])

    def check_casts(self, columns: Iterable[Column]) -> None:
        for column in columns:
            cast = Cast.of(self.load.type_of(column.name))
            # The snapshot of a capture has NULL for a time that is cast to text.
            is_nulled = self.load.cdc and is_.is_time(column.type)
            if cast is None or (cast.holds_all(column.type) and not is_nulled):
                continue
            if self.load.cdc:
                raise ConfigError(
                    f"ingestr would change any value of {column.name!r} that does not fit "
                    f"{cast.spelling}, and report success. Leave it out of column_types."
                )
            cast.check(column.name, self.texts(column))

    def json_hazard(self, column: Column, condition: str | None = None) -> Iterator[Hazard]:
        """For JSON that is stored as it was written. Without a condition, it is read here."""
        asked, cdc = self.load.type_of(column.name), self.load.cdc
        if asked == "jsonb" or (asked in TEXT_TYPES and not cdc):
            return
        advice = f"; or pass {type_option(column.name, 'jsonb')} if that does not matter"
        if cdc:
            yield Hazard(column, RESPELL_JSON, None, advice)
        elif condition or not all(map(is_spelt_as_jsonb, self.texts(column))):
            yield Hazard(column, RESPELL_JSON, condition, advice)

    def refuse(self, hazard: Hazard) -> NoReturn:
        name, load = hazard.column.name, self.load
        where, advice = repr(name), hazard.advice
        remedies = ["Use DataMoverOperator"]
        if load.cdc:
            remedies = ["Use CdcOperator"] if self.db.system == "postgres" else remedies
            remedies += ["mend those values at the source"] if hazard.condition else []
        if self.is_one_of_many:
            where, advice = f"{name!r} of {self.source.name}", ""
            remedies.append("give each table a task of its own, and exclude that column")
        else:
            remedies.append(f"pass exclude_columns={[*load.exclude_columns, name]}")
        if not load.cdc:
            quoted, text = (
                self.db.dialect.quote(name),
                "CHAR" if self.db.system == "mysql" else "text",
            )
            remedies.append(f"select CAST({quoted} AS {text}) AS {quoted} in sql")
        raise ConfigError(
            f"ingestr would {hazard.harm} in {where}, and report success. "
            f"{'; or '.join(remedies)}{advice}."
        )
