"""Keeps a load from changing the tables that refer to its own, even those that it cannot see.

A foreign key shows only to a user with some right on its table, but cascades for every user.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import date, timedelta

import MySQLdb

from airflow_ferry.core.connectors.mysql import catalogue, links
from airflow_ferry.core.errors import ConfigError
from airflow_ferry.core.sql.connections import BrokenLink
from airflow_ferry.core.sql.database import Database
from airflow_ferry.core.sql.dialect import ROW
from airflow_ferry.core.tables.names import TableName
from airflow_ferry.core.tables.schema import Column
from airflow_ferry.core.values.misfit import exclude_option

_IS_REFERENCED = (1217, 1451)
_MOST_TRIED = 2000


def delete(db: Database, table: TableName, where: str) -> None:
    """Delete rows, unless another table is known to refer to one, and never cascade."""
    statement = _deletion(db, table, where)
    try:
        if not _may_have_hidden_children(db, table):
            db.execute(statement)
            return
        unclaimed = " AND ".join([f"({where})"] * bool(where) + list(_unclaimed(db, table)))
        with _checks(db, are_on=True):
            with _rehearsal(db):
                db.execute(_deletion(db, table, unclaimed))
            _try_other_keys(db, table, unclaimed)
    except MySQLdb.Error as error:
        if error.args[0] not in _IS_REFERENCED:
            raise
        raise BrokenLink(
            f"A foreign key refers to a row that this load would delete from {table}. Delete the"
            " rows that refer to it first, or use merge, which deletes nothing. The server said:"
            f" {db.say(error)}"
        ) from None
    with _checks(db, are_on=False):
        db.execute(statement)


def delete_returning(
    db: Database, table: TableName, columns: Sequence[Column], select: str
) -> None:
    """Delete the rows that `select` brings back. What refers to them stays, and is whole again."""
    indexes, loaded = catalogue.indexes(db, table), {column.name for column in columns}
    is_known = all(loaded >= index.parts.keys() for index in indexes if index.is_unique)
    if not (is_known and any(index.name == "PRIMARY" for index in indexes)):
        return
    if _may_have_hidden_children(db, table) or links.references(db, table):
        # A foreign key can refer to the columns of any index.
        name, quote = db.dialect.qualified(table), db.dialect.quote
        indexed = {part for index in indexes for part in index.parts}
        same = (f"{name}.{c} <=> {ROW}.{c}" for c in map(quote, sorted(indexed & loaded)))
        with _checks(db, are_on=False):
            db.execute(f"DELETE {name} FROM {name} JOIN ({select}) {ROW} ON {' AND '.join(same)}")


def refuse_cascading_update(
    db: Database, table: TableName, columns: Sequence[Column], rows: str, on: str
) -> None:
    target, quote = db.dialect.qualified(table), db.dialect.quote
    indexed = {part for index in catalogue.indexes(db, table) for part in index.parts}
    if indexed.isdisjoint(column.name for column in columns):
        return
    for reference in links.references(db, table):
        if db.loosened or reference.child == table or not reference.acts_on("UPDATE"):
            continue
        child = db.dialect.qualified(reference.child)
        refers = " AND ".join(
            f"ferry_child.{quote(its)} = {target}.{quote(own)}"
            for own, its in reference.columns.items()
        )
        for column in (column for column in columns if column.name in reference.columns):
            old, new = (
                db.dialect.exact(f"{of}.{quote(column.name)}", column) for of in (target, ROW)
            )
            if db.execute(
                f"SELECT 1 FROM {target} JOIN {rows} ON {on} WHERE NOT ({old} <=> {new})"
                f" AND EXISTS (SELECT 1 FROM {child} ferry_child WHERE {refers}) LIMIT 1"
            ):
                raise ConfigError(
                    f"Changing {column.name!r} in {table} would also change {reference.child},"
                    " whose foreign key has ON UPDATE CASCADE or SET. Make that change by hand, or"
                    " pass ",
                    (exclude_option(column.name), "."),
                )


def _deletion(db: Database, table: TableName, where: str) -> str:
    name = db.dialect.qualified(table)
    # Only in this form does MariaDB turn a subquery into a join.
    return f"DELETE {name} FROM {name} WHERE {where}" if where else f"DELETE FROM {name}"


def _unclaimed(db: Database, table: TableName) -> Iterator[str]:
    """Conditions for a row that no loosened key refers to. A sync checks those keys at its end."""
    quote, qualified = db.dialect.quote, db.dialect.qualified
    for key in (key for key in db.loosened if key.parent == table):
        own, its = list(map(quote, key.columns)), map(quote, key.referred)
        refers = (
            f"ferry_child.{a} = {qualified(table)}.{b}" for a, b in zip(own, its, strict=True)
        )
        # Only through a copy may a statement read the table that it deletes from.
        children = f"(SELECT DISTINCT {', '.join(own)} FROM {qualified(key.child)}) ferry_child"
        yield f"NOT EXISTS (SELECT 1 FROM {children} WHERE {' AND '.join(refers)})"


def _may_have_hidden_children(db: Database, table: TableName) -> bool:
    grants = "\n".join(grant for (grant,) in db.execute("SHOW GRANTS"))
    sees_all = re.search(r"^GRANT [A-Z, ]*(ALL PRIVILEGES|SELECT)[A-Z, ]* ON \*\.\* ", grants, re.M)
    return bool(catalogue.indexes(db, table)) and (not sees_all or "\nREVOKE " in grants)


def _try_other_keys(db: Database, table: TableName, where: str) -> None:
    """Find a child by changing the rows' keys, which even ON DELETE CASCADE leaves forbidden."""
    primary = (index for index in catalogue.indexes(db, table) if index.name == "PRIMARY")
    key = [db.dialect.quote(part) for index in primary for part in index.parts]
    if not key or any(reference.child == table for reference in links.references(db, table)):
        return
    target, whole = db.dialect.qualified(table), ", ".join(key)
    rows = db.execute(f"SELECT {whole} FROM {target} WHERE {where or 'TRUE'} LIMIT {_MOST_TRIED}")
    with _rehearsal(db):
        for row in rows:
            same = (f"{name} = {_literal(db, value)}" for name, value in zip(key, row, strict=True))
            change = f"{key[0]} = {_literal(db, _another(row[0]))}"
            try:
                db.execute(f"UPDATE {target} SET {change} WHERE {' AND '.join(same)}")
            except MySQLdb.Error as error:
                if error.args[0] in _IS_REFERENCED:
                    raise
                # InnoDB looks for children before duplicates. Other objections tell nothing.
                if not isinstance(error, MySQLdb.IntegrityError):
                    break


def _another(value: object) -> object:
    if isinstance(value, date):
        return value + timedelta(days=1 if value.day == 1 else -1)
    if isinstance(value, str):
        return value[:-1] + ("2" if value.endswith("1") else "1")
    return 2 if value == 1 else 1


def _literal(db: Database, value: object) -> str:
    if isinstance(value, bytes):
        return f"X'{value.hex()}'"
    return db.dialect.literal(value if isinstance(value, int) else str(value))


@contextmanager
def _rehearsal(db: Database) -> Iterator[None]:
    """Undo the block. An error in it ends the load, which undoes everything."""
    db.execute("SAVEPOINT ferry_rehearsal")
    yield
    db.execute("ROLLBACK TO ferry_rehearsal")


@contextmanager
def _checks(db: Database, *, are_on: bool) -> Iterator[None]:
    """Without its checks, a foreign key does not cascade either."""
    db.execute(f"SET @ferry_checks = @@foreign_key_checks, foreign_key_checks = {int(are_on)}")
    yield
    db.execute("SET foreign_key_checks = @ferry_checks")
