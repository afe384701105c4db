"""Gives an enum its source's order, in the only way there is: by making it again."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import groupby
from operator import itemgetter

import psycopg

from airflow_ferry.core.connectors.postgres.connections import is_in_transaction
from airflow_ferry.core.connectors.postgres.locks import lock_key
from airflow_ferry.core.connectors.postgres.type_places import Place
from airflow_ferry.core.connectors.postgres.user_types import Catalogue
from airflow_ferry.core.connectors.postgres.views import views_over
from airflow_ferry.core.sql.connections import DatabaseError
from airflow_ferry.core.sql.database import Database
from airflow_ferry.core.tables.names import TableName, digest

_USES = """
    WITH types AS (SELECT unnest(ARRAY[oid, typarray]) FROM pg_type WHERE oid = {}::regtype),
    users AS (SELECT classid, objid FROM pg_depend
        WHERE refclassid = 'pg_type'::regclass AND refobjid IN (TABLE types)),
    columns AS (SELECT a.*, relname, relnamespace FROM pg_attribute a
        JOIN pg_class c ON c.oid = attrelid
        WHERE atttypid IN (TABLE types) AND relkind IN ('r', 'p') AND relpersistence <> 't')"""
_COLUMNS = """
    SELECT relname, nspname, attname, format(
        'ALTER %1$I TYPE %2$s USING %1$I::text::%2$s', attname, format_type(atttypid, NULL))
    FROM columns JOIN pg_namespace n ON n.oid = relnamespace WHERE attinhcount = 0
    ORDER BY attrelid, attnum"""
# What has the old type's values or operators in it: how to drop each, and how to make it again.
_RULES = """
    SELECT format('ALTER TABLE ONLY %s ALTER %I DROP DEFAULT', adrelid::regclass, attname),
        format('ALTER TABLE ONLY %s ALTER %I SET DEFAULT %s',
            adrelid::regclass, attname, pg_get_expr(adbin, adrelid))
    FROM pg_attrdef JOIN columns ON attrelid = adrelid AND attnum = adnum
    UNION ALL SELECT format('ALTER TABLE %s DROP CONSTRAINT %I', conrelid::regclass, conname),
        format('ALTER TABLE %s ADD CONSTRAINT %I %s',
            conrelid::regclass, conname, pg_get_constraintdef(oid))
    FROM pg_constraint WHERE conrelid <> 0 AND coninhcount = 0 AND (
        (tableoid, oid) IN (TABLE users) OR contype = 'f' AND EXISTS (
            SELECT FROM columns WHERE attrelid = conrelid AND attnum = ANY(conkey)))
    UNION ALL SELECT format('DROP INDEX %s', oid::regclass), pg_get_indexdef(oid) FROM pg_class c
    WHERE relkind = 'i' AND NOT relispartition AND (tableoid, oid) IN (TABLE users)
        AND oid IN (SELECT indexrelid FROM pg_index JOIN columns ON attrelid = indrelid)
        AND NOT EXISTS (SELECT FROM pg_constraint WHERE conindid = c.oid AND contype = 'x')"""


def is_out_of_order(place: Place) -> bool:
    """Only an enum that Ferry made for this very source follows it."""
    there = place.found
    if there is None or there.comment != place.mark:
        return False
    return _in_order(there.labels, place.source.labels) != list(there.labels)


def reorder(db: Database, place: Place) -> bool:
    """Returns whether it was still to do. It commits, unless the session is in a transaction."""
    is_nested = is_in_transaction(db.session)
    db.execute(
        f"{'' if is_nested else 'BEGIN;'} SELECT pg_advisory_xact_lock({lock_key(place.name)})"
    )
    [there] = (t for t in Catalogue.of_names(db, [place.name.name]) if t.name == place.name)
    labels = _in_order(there.labels, place.source.labels)
    if is_due := labels != list(there.labels):
        try:
            _remake(db, place, labels)
        except (
            psycopg.ProgrammingError,
            psycopg.InternalError,
            psycopg.NotSupportedError,
        ) as error:
            raise DatabaseError(
                f"Could not give the enum {place.name} in {db.name} its source's new order:"
                f" {db.say(error).rstrip('.')}. Drop what is in the way until the load has run, or"
                f" keep the old order for good: COMMENT ON TYPE {place.spelt} IS NULL;"
            ) from None
    if not is_nested:
        db.execute("COMMIT")
    return is_due


def _in_order(labels: Sequence[str], source: Sequence[str]) -> list[str]:
    """One that the source has lost stays after the one that it follows."""
    order = [label for label in source if label in labels]
    for number, label in enumerate(labels):
        if label not in source:
            order.insert(order.index(labels[number - 1]) + 1 if number else 0, label)
    return order


def _remake(db: Database, place: Place, labels: Sequence[str]) -> None:
    """Every definition is read while the old type has the name, and so comes to mean the new."""
    dialect, name = db.dialect, place.spelt
    uses, old = _USES.format(dialect.literal(name)), f"_ferry_{digest(place.name, length=16)}"
    [(owner,)] = db.execute(
        f"SELECT typowner::regrole::text FROM pg_type WHERE oid = {dialect.literal(name)}::regtype"
    )
    conversions, creations = [], list[str]()
    for names, found in groupby(db.execute(uses + _COLUMNS), itemgetter(0, 1)):
        table, (*_, columns, clauses) = TableName(*names), zip(*found, strict=True)
        conversions.append(f"ALTER TABLE {dialect.qualified(table)} {', '.join(clauses)}")
        views = views_over(db, table, columns, key=False)
        creations = [*views.creations, *creations]
        for drop in views.drops:
            db.execute(drop)
    rules = db.execute(uses + _RULES)
    for statement in (
        *(removal for removal, _ in rules),
        f"ALTER TYPE {name} RENAME TO {old}",
        f"CREATE TYPE {name} AS ENUM ({', '.join(map(dialect.literal, labels))})",
        f"ALTER TYPE {name} OWNER TO {owner}",
        f"COMMENT ON TYPE {name} IS {dialect.literal(place.mark)}",
        *conversions,
        f"DROP TYPE {dialect.qualified(place.name.sibling(old))}",
        *(addition for _, addition in rules),
        *creations,
    ):
        db.execute(statement)
