"""Copies each awkward case to a destination, and reads both ends without Ferry to compare them."""

import csv
import json
import re
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path

import pyarrow.parquet as pq

from airflow_ferry.core.tables.copy import copy_table
from airflow_ferry.core.tables.options import LoadOptions
from airflow_ferry.core.values.misfit import Misfit
from tests.lakes.support import FORMATS

CASES = Path(__file__).parents[1] / "cases"
SCRIPTS = {
    "postgres": (CASES / "types_postgres.sql").read_text(),
    "mariadb": (CASES / "types_mysql.sql").read_text(),
}
TABLES = {system: re.findall(r"CREATE TABLE (\w+)", sql) for system, sql in SCRIPTS.items()}
FILES = ("csv", "jsonl", "parquet")


def copy_case(source, table, uri, is_file):
    """Return whether the case was refused first, in which case the error's remedy was applied."""

    def copy(**options):
        name = None if is_file else table
        copy_table(source.uri, uri, LoadOptions(table=table, destination_table=name, **options))

    try:
        copy()
    except Misfit as refusal:
        assert f"table {table!r}, column 'v'" in str(refusal)
        copy(column_types=json.loads(re.search(r"column_types=(\{.*?\})", str(refusal))[1]))
        return True
    return False


def spelt_rows(system, db, table):
    """The rows as the server spells them, with each column's name and type."""
    if system == "postgres":
        columns = db.run(
            "SELECT attname, format_type(atttypid, atttypmod) FROM pg_attribute"
            " WHERE attrelid = %s::regclass AND attnum > 0 ORDER BY attnum",
            [table],
        )
        spelt = (
            f"""CASE WHEN "{c}" IS NOT NULL THEN format('%s', "{c}") END""" for c, _ in columns
        )
    else:
        columns = [row[:2] for row in db.run(f"SHOW COLUMNS FROM {table}")]
        forms = {"bit": "CAST(`{}` + 0 AS CHAR)", "blo": "CONCAT('\\\\x', LOWER(HEX(`{}`)))"}
        spelt = (
            forms.get(type_.removeprefix("long")[:3], "CAST(`{}` AS CHAR)").format(name)
            for name, type_ in columns
        )
    return columns, db.run(f"SELECT {', '.join(spelt)} FROM {table} ORDER BY id")


def stored_rows(system, place, table):
    """The names and rows at a destination, read with its own tools."""
    if system in ("postgres", "mariadb"):
        columns, rows = spelt_rows(system, place, table)
        return [name for name, _ in columns], rows
    if system in FORMATS:
        return place.stored(table)
    if system == "parquet":
        stored = pq.read_table(place)
        return stored.column_names, [tuple(row.values()) for row in stored.to_pylist()]
    if system == "jsonl":
        lines = place.read_text().split("\n")[:-1]
        rows = [json.loads(line, parse_float=Decimal) for line in lines]
        return list(rows[0]) if rows else None, [tuple(row.values()) for row in rows]
    if system == "csv":
        # Python's reader cannot tell "" from nothing, so nothing is marked first.
        text = re.sub(
            r'("[^"]*")|(?<=,)(?=\r?\n)', lambda m: m[1] or "∅", place.read_bytes().decode()
        )
        names, *rows = csv.reader(re.findall(r"[^\n]*\n", text))
        return names, [tuple(None if v == "∅" else v for v in row) for row in rows]
    names = [row[1] for row in place.run(f"PRAGMA table_info({table})")]
    is_zoned = system == "duckdb" and "ZONE" in place.run(f"PRAGMA table_info({table})")[1][2]
    return names, place.run(f"SELECT {'id, v::text' if is_zoned else '*'} FROM {table} ORDER BY id")


def is_same(spelt, type_, stored, destination):
    """Whether a stored value is the one that the source spells so."""
    if destination == "jsonl" and type_.startswith("json") and spelt is not None:
        return stored in (spelt, json.loads(spelt, parse_float=Decimal))
    if spelt is None or stored is None:
        return spelt is stored
    if isinstance(stored, list):
        return _in_braces(stored) == spelt
    if isinstance(stored, bytes):
        return spelt == "\\x" + stored.hex()
    if isinstance(stored, date | time) and not isinstance(stored, timedelta):
        stored = stored.isoformat()
    if str(stored) == spelt:
        return True
    if re.match("numeric|decimal|double|(big|tiny)?int(?!erval|eger\\[)", type_):
        return Decimal(str(stored)) == Decimal(spelt) or (spelt == "NaN" and stored != stored)
    if re.match("timestamp|datetime", type_):
        return _utc(stored, destination) == _utc(spelt, destination)
    if type_.startswith("time") and "with time" not in type_:
        return time.fromisoformat(stored) == time.fromisoformat(spelt)
    return False


def _in_braces(value):
    """A list as PostgreSQL spells an array."""
    if isinstance(value, list):
        return "{" + ",".join(map(_in_braces, value)) + "}"
    if isinstance(value, str) and re.search(r'(?i)^(null)?$|[{},"\\\s]', value):
        return '"' + re.sub(r'(["\\])', r"\\\1", value) + '"'
    return "NULL" if value is None else str(value)


def _utc(text, destination):
    moment = datetime.fromisoformat(text)
    # MariaDB has no zoned type that reaches past 2038, so it holds zoned times in UTC.
    return moment.replace(tzinfo=moment.tzinfo or UTC) if destination == "mariadb" else moment
