"""Looks through the rows of an SQL source that a run is about to read."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing
from datetime import datetime
from functools import cached_property
from typing import ClassVar, NamedTuple, NoReturn

from pyarrow import types as is_

from airflow_ferry.core.errors import ConfigError, Message, Option
from airflow_ferry.core.ingestr.preflight.casts import Cast, is_written_as_jsonb
from airflow_ferry.core.ingestr.request import ALL_TABLES, Request
from airflow_ferry.core.sql.database import Database
from airflow_ferry.core.sql.source import SqlSource
from airflow_ferry.core.tables.names import TableName
from airflow_ferry.core.tables.schema import Column
from airflow_ferry.core.values.misfit import type_option

TEXT_TYPES = ("text", "string", "varchar")
NAME_THE_DECIMAL = (", and name its type in ", Option("column_types"), ', such as "decimal(38,18)"')
RESPELL_JSON = "respace JSON, reorder its keys and drop those that repeat"


class Hazard(NamedTuple):
    column: Column
    harm: str
    """Completes the sentence "ingestr would"."""
    condition: str | None
    """True of a value that comes to harm. Without one, the column's type is reason enough."""
    advice: Message = ""
    """What to add to the usual remedies."""


class Scan(ABC):
    """One table or query. Each system's subclass knows what ingestr gets wrong there."""

    utc_suffix: ClassVar[str] = ""
    """What marks a time's literal as UTC, unless the session is in UTC."""
    text_type: ClassVar[str] = "text"
    """As CAST takes it."""
    cdc_operator: ClassVar[str] = "DataMoverOperator"
    """What to use in place of ingestr's capture."""

    def __init__(self, source: SqlSource, request: Request) -> None:
        self.source, self.request, self.db = source, request, source.db
        self.is_one_of_many = request.table == ALL_TABLES

    @abstractmethod
    def run(self) -> None:
        """Refuse a source whose values or rows ingestr would change."""

    @classmethod
    def as_ingestr_finds(cls, table: str) -> str:
        return table

    @classmethod
    def captured_tables(cls, db: Database, params: Mapping[str, str]) -> list[TableName]:
        """The tables that `*` stands for, given the parameters of the capture's URI."""
        return [TableName(name) for name in db.tables(None)]

    @classmethod
    def check_destination(cls, db: Database, table: TableName, request: Request) -> None:
        """Refuse a table in which ingestr would leave old rows, or harm other ones."""
        if children := ", ".join(map(str, db.cascades(table))):
            raise ConfigError(
                f"Deleting from {table} would also change {children}, whose foreign key has ON "
                "DELETE CASCADE or SET. Use the strategy merge, which deletes nothing."
            )

    @property
    def other_operator(self) -> str:
        return self.cdc_operator if self.request.cdc else "DataMoverOperator"

    @cached_property
    def columns(self) -> list[Column]:
        """Those that the run copies."""
        schema = self.source.describe()
        self.request.refuse_unknown_columns(schema.names)
        return [column for column in schema.columns if self.request.copies(column.name)]

    @cached_property
    def key(self) -> Column | None:
        """The column that the interval applies to."""
        request = self.request
        if request.sql or not (request.interval and request.incremental_key):
            return None
        return self.source.key_column(request.incremental_key)

    @property
    def bounds(self) -> list[tuple[str, datetime]]:
        interval = self.request.interval
        given = [(">=", interval.start), ("<", interval.end)] if interval else []
        return [(operator, bound) for operator, bound in given if isinstance(bound, datetime)]

    @property
    def within(self) -> str:
        if self.key is None:
            return "1 = 1"
        key = self.db.dialect.quote(self.key.name)
        return " AND ".join(
            f"{key} {operator} '{bound.replace(tzinfo=None)}{self.utc_suffix}'"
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
            cast = Cast.of(self.request.type_of(column.name))
            # The snapshot of a capture has NULL for a time that is cast to text.
            is_nulled = self.request.cdc and is_.is_time(column.type)
            if cast is None or (cast.holds_all(column.type) and not is_nulled):
                continue
            if self.request.cdc:
                raise ConfigError(
                    f"ingestr would change any value of {column.name!r} that does not fit "
                    f"{cast.spelling}, and report success. ",
                    ("Leave it out of ", Option("column_types"), "."),
                )
            cast.check(column.name, self.texts(column))

    def json_hazard(self, column: Column, condition: str | None = None) -> Iterator[Hazard]:
        """For JSON that is stored as it was written. Without a condition, it is read here."""
        asked, cdc = self.request.type_of(column.name), self.request.cdc
        if asked == "jsonb" or (asked in TEXT_TYPES and not cdc):
            return
        advice = "; or pass ", type_option(column.name, "jsonb"), " if that does not matter"
        if cdc:
            yield Hazard(column, RESPELL_JSON, None, advice)
        elif condition or not all(map(is_written_as_jsonb, self.texts(column))):
            yield Hazard(column, RESPELL_JSON, condition, advice)

    def refuse(self, hazard: Hazard) -> NoReturn:
        name, request = hazard.column.name, self.request
        where, advice = repr(name), hazard.advice
        remedies: list[Message] = [f"Use {self.other_operator}"]
        if request.cdc and hazard.condition:
            remedies.append("mend those values at the source")
        if self.is_one_of_many:
            where, advice = f"{name!r} of {self.source.name}", ""
            remedies.append("give each table a task of its own, and exclude that column")
        else:
            remedies.append(("pass ", request.excluding(name)))
        if not request.cdc:
            quoted = self.db.dialect.quote(name)
            select = f"select CAST({quoted} AS {self.text_type}) AS {quoted} in "
            remedies.append((select, Option("sql")))
        raise ConfigError(
            f"ingestr would {hazard.harm} in {where}, and report success. ",
            (any_of(remedies), advice, "."),
        )


def any_of(remedies: Iterable[Message]) -> Message:
    return tuple(("; or " if index else "", remedy) for index, remedy in enumerate(remedies))
