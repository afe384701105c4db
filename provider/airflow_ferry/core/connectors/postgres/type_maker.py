"""Makes the enums, domains and composite types that a destination lacks, and completes the others.

That is committed before the load, since no transaction may use a label that it has added.
"""

from __future__ import annotations

import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import psycopg

from airflow_ferry.core.connectors.postgres import enum_order
from airflow_ferry.core.connectors.postgres.expressions import pieces
from airflow_ferry.core.connectors.postgres.locks import lock_key
from airflow_ferry.core.connectors.postgres.type_places import Place, Placed, Placer, is_marked
from airflow_ferry.core.connectors.postgres.user_types import (
    DOMAIN,
    ENUM,
    Catalogue,
    Declared,
    UserType,
)
from airflow_ferry.core.sql.connections import DatabaseError
from airflow_ferry.core.sql.database import Database
from airflow_ferry.core.tables.design import Name
from airflow_ferry.core.tables.names import TableName
from airflow_ferry.core.tables.schema import Column
from airflow_ferry.core.values.misfit import type_option

log = logging.getLogger(__name__)


class _Step(NamedTuple):
    sql: str
    sentence: str = ""
    is_optional: bool = False
    """A domain's rule may call a function that is not there."""


class TypeMaker:
    def __init__(self, db: Database) -> None:
        self._db, self._dialect = db, db.dialect
        self._changes = 0
        """What a sync recalls of the types is out of date after each."""

    def translated(
        self, columns: Sequence[Column], table: TableName, *, is_frozen: bool
    ) -> tuple[Column, ...]:
        placer = Placer(self._db, self._named, table, is_frozen=is_frozen)

        def own(column: Column) -> Column:
            if not isinstance(declared := column.user_type, Declared):
                return column
            native = placer.spelt(declared.use, declared.home)
            return replace(column, native=native, user_type=placer.placed(declared.use))

        return tuple(map(own, columns))

    def sentences(self, columns: Sequence[Column]) -> list[str]:
        places = places_of(columns)
        steps = (step for p in places if _may_change(p) for step in self._steps(p, places))
        reordered = map(_reordering, _out_of_order(places))
        return [*(step.sentence for step in steps if step.sentence), *reordered]

    def withheld(self, column: Column) -> list[str]:
        """The statements that a column's types need, and that this load may not run."""
        places = places_of([column])
        return [step.sql for p in places if not _may_change(p) for step in self._steps(p, places)]

    def make(self, columns: Sequence[Column]) -> list[str]:
        """Returns a sentence for each change."""
        sentences = self._complete(columns)
        for place in _out_of_order(places_of(columns)):
            self._changes += 1
            if enum_order.reorder(self._db, place):
                sentences.append(_reordering(place))
        for sentence in sentences:
            log.info("%s", sentence)
        return sentences

    def _complete(self, columns: Sequence[Column]) -> list[str]:
        db, places = self._db, places_of(columns)
        due = [place for place in places if _may_change(place) and any(self._steps(place, places))]
        if not due:
            return []
        self._changes += 1
        sentences = []
        with db.connection() as connection:
            db.execute("BEGIN", connection)
            for schema in sorted({str(place.name.schema) for place in due}):
                self._enter(schema, connection)
            names = {place.name.name for place in due}
            now = {type_.name: type_ for type_ in Catalogue.of_names(db, names, connection)}
            for planned in due:
                # Another load may have come first. A preoperator's type cannot be seen from here.
                place = replace(planned, found=now.get(planned.name))
                if _may_change(place) and (place.found or not planned.found):
                    for step in self._steps(place, places):
                        self._run(step, place, columns, connection)
                        sentences.append(step.sentence)
            db.execute("COMMIT", connection)
        return list(filter(None, sentences))

    def try_out(self, column: Column) -> None:
        """Make a column's missing types on the session, in a transaction that will be undone."""
        db, places = self._db, places_of([column])
        for place in (place for place in places if place.found is None):
            if all(t.name != place.name for t in Catalogue.of_names(db, [place.name.name])):
                db.execute(next(self._steps(place, places)).sql)

    def lacking(self, columns: Sequence[Column]) -> Iterator[str]:
        """The rules that the columns' domains have at the source, but not here."""
        for place in places_of(columns):
            source = place.source
            if not (source.checks or source.default):
                continue
            for there in (t for t in self._named((place.name.name,)) if t.name == place.name):
                for name in sorted(dict(source.checks).keys() - dict(there.checks).keys()):
                    yield f"check {name!r} of the domain {source.name} in a column"
                if source.default and not there.default:
                    yield f"default of the domain {source.name} in a column"

    def _named(self, names: tuple[str, ...]) -> list[UserType]:
        question = (self, names, self._changes)
        return self._db.recall.once(question, lambda: list(Catalogue.of_names(self._db, names)))

    def _enter(self, schema: str, connection: Any) -> None:
        db, key = self._db, lock_key(TableName("", schema))
        db.execute(f"SELECT pg_advisory_xact_lock({key})", connection)
        is_there = f"SELECT 1 FROM pg_namespace WHERE nspname = {self._dialect.literal(schema)}"
        if not db.execute(is_there, connection):
            db.execute(f"CREATE SCHEMA {self._dialect.quote(schema)}", connection)

    def _run(self, step: _Step, place: Place, columns: Sequence[Column], connection: Any) -> None:
        db = self._db
        try:
            db.execute(f"SAVEPOINT making; {step.sql}; RELEASE making", connection)
        except (psycopg.ProgrammingError, psycopg.DataError, psycopg.NotSupportedError) as error:
            cause = db.say(error).rstrip(".")
            if not step.is_optional:
                name = next(c.name for c in columns if place.name in _names_in(c))
                raise DatabaseError(
                    f"Could not make the type {place.spelt} in {db.name}: {cause}. Run this as a"
                    f" role that may: {step.sql}; Or pass ",
                    (type_option(name), " to keep the column as text."),
                ) from None
            db.execute("ROLLBACK TO making; RELEASE making", connection)
            log.warning(
                "%s lacks a rule of its source: %s. It is: %s", place.spelt, cause, step.sql
            )

    def _steps(self, place: Place, places: Sequence[Place]) -> Iterator[_Step]:
        """What takes a type from how it was found to how its source has it."""
        source, there, name = place.source, place.found, place.spelt
        quote, literal = self._dialect.quote, self._dialect.literal
        comment = _Step(f"COMMENT ON TYPE {name} IS {literal(place.mark)}")
        if there is None:
            yield _Step(self._creation(place), f"The type {place.name} is created.")
            yield from self._rules(place, places)
            yield comment
        elif source.kind == ENUM:
            yield from self._labels(place, there)
        elif source.kind != DOMAIN:
            for field, type_ in place.fields[len(there.fields) :]:
                sql = f"ALTER TYPE {name} ADD ATTRIBUTE {quote(field)} {type_}"
                yield _Step(sql, f"The type {place.name} gains the field {field!r}.")
        elif is_marked(there) and there.comment not in (place.mark, source.comment):
            renewed = f"The domain {place.name} takes the new rules of its source."
            yield _Step(f"ALTER DOMAIN {name} DROP DEFAULT", renewed)
            for check, _ in there.checks:
                yield _Step(f"ALTER DOMAIN {name} DROP CONSTRAINT {quote(check)}")
            yield from self._rules(place, places)
            yield comment

    def _creation(self, place: Place) -> str:
        quote, literal, source = self._dialect.quote, self._dialect.literal, place.source
        if source.kind == ENUM:
            return f"CREATE TYPE {place.spelt} AS ENUM ({', '.join(map(literal, source.labels))})"
        if source.kind == DOMAIN:
            return f"CREATE DOMAIN {place.spelt} AS {place.fields[0][1]}"
        fields = ", ".join(f"{quote(name)} {type_}" for name, type_ in place.fields)
        return f"CREATE TYPE {place.spelt} AS ({fields})"

    def _labels(self, place: Place, there: UserType) -> Iterator[_Step]:
        """Each goes after the one that it follows at the source."""
        labels, literal, known = place.source.labels, self._dialect.literal, set(there.labels)
        first = next((label for label in labels if label in known), None)
        for number, label in enumerate(labels):
            if label not in known:
                start = "" if first is None else f" BEFORE {literal(first)}"
                where = f" AFTER {literal(labels[number - 1])}" if number else start
                sql = f"ALTER TYPE {place.spelt} ADD VALUE IF NOT EXISTS {literal(label)}{where}"
                yield _Step(sql, f"The enum {place.name} gains the label {label!r}.")

    def _rules(self, place: Place, places: Sequence[Place]) -> Iterator[_Step]:
        """Never NOT NULL, since a column that is added later, or a logged delete, has nulls."""
        alter, types = f"ALTER DOMAIN {place.spelt}", type_names(places)

        def own(sql: str) -> str:
            return "".join(p if isinstance(p, str) else types.get(p, p.text) for p in pieces(sql))

        if place.source.default:
            yield _Step(f"{alter} SET DEFAULT {own(place.source.default)}", is_optional=True)
        for name, check in place.source.checks:
            if not check.endswith(" NOT VALID"):  # The source's own values may break it.
                sql = f"{alter} ADD CONSTRAINT {self._dialect.quote(name)} {own(check)}"
                yield _Step(sql + " NOT VALID" * bool(place.found), is_optional=True)


def places_of(columns: Iterable[Column]) -> list[Place]:
    """Each once, and after those within it."""
    placed = (column.user_type for column in columns if isinstance(column.user_type, Placed))
    return list({place.name: place for each in placed for place in each.places}.values())


def type_names(places: Iterable[Place]) -> dict[Name, str]:
    return {Name("type", place.source.spelt): place.spelt for place in places}


def _names_in(column: Column) -> list[TableName]:
    return [place.name for place in places_of([column])]


def _out_of_order(places: Iterable[Place]) -> list[Place]:
    return [place for place in places if _may_change(place) and enum_order.is_out_of_order(place)]


def _reordering(place: Place) -> str:
    return f"The enum {place.name} takes the new order of its source."


def _may_change(place: Place) -> bool:
    return place.found is None or (place.found.is_owned and not place.is_frozen)
