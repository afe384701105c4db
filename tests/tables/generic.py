"""A test database as the generic connector sees it."""

import sqlite3

from airflow_ferry.core.connectors.dbapi import DbApi


def generic(db, system, dialect=None):
    """PostgreSQL goes through psycopg2, for which Ferry has no connector of its own."""
    dialect = system if dialect is None else dialect
    if system == "sqlite":
        return DbApi(lambda: sqlite3.connect(db.path), "db", dialect=dialect, placeholder="?")
    if system == "postgres":
        import psycopg2  # `make lowest` has none.

        return DbApi(lambda: psycopg2.connect(getattr(db, "uri", db)), "db", dialect=dialect)
    return DbApi(lambda: db.connect(autocommit=False), "db", dialect=dialect)
