"""Runs a job's Trino or Hive SQL on DuckDB, and writes its result as TD would send it."""

from __future__ import annotations

import gzip
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import duckdb
import msgpack
import sqlglot
from sqlglot import exp

from airflow_ferry.testing.treasure_data import time_functions
from airflow_ferry.testing.treasure_data.types import encoder, result_type
from airflow_ferry.testing.treasure_data.warehouse import Warehouse, insert_by_name, quoted

_FETCH_ROWS = 10_000
_CHANGES = (exp.Insert, exp.Create, exp.Drop, exp.Delete, exp.Update, exp.Alter)


@dataclass(frozen=True)
class Result:
    """A msgpack.gz file of rows."""

    path: Path
    columns: list[tuple[str, str]]
    rows: int

    @classmethod
    def write(
        cls, path: Path, columns: list[tuple[str, str]], batches: Iterable[Sequence[Sequence[Any]]]
    ) -> Result:
        pack, rows = msgpack.Packer().pack, 0
        with gzip.open(path, "wb", compresslevel=1) as file:
            for batch in batches:
                file.write(b"".join(map(pack, batch)))
                rows += len(batch)
        return cls(path, columns, rows)


@dataclass
class Execution:
    """One job's SQL."""

    warehouse: Warehouse
    engine: str
    database: str
    scheduled_time: int
    decimals_as_text: bool

    def __post_init__(self) -> None:
        self.cursor = self.warehouse.cursor()

    def run(self, sql: str, path: Path) -> Result | None:
        """Run each statement, with no transaction around them, and keep the last one's rows."""
        result = None
        if self.engine == "hive":  # Older releases of sqlglot do not read Hive's octal escapes.
            sql = re.sub(r"\\(?:\\|(073|044))", lambda m: chr(int(m[1], 8)) if m[1] else m[0], sql)
        for parsed in sqlglot.parse(sql, self.engine):
            if parsed is None or isinstance(parsed, exp.Semicolon):
                continue
            self.cursor.execute(f"USE memory.{quoted(self.database)}")
            self.cursor.execute(f"SET integer_division = {self.engine != 'hive'}")
            statement = time_functions.expand(parsed, self.scheduled_time)
            if isinstance(statement, _CHANGES):
                with self.warehouse.transaction(self.cursor):
                    self._change(statement)
                result = None
            elif isinstance(statement, exp.Query | exp.Values):
                result = self._select(statement, path)
            else:
                raise ValueError(f"The local server does not run this statement: {statement}")
        return result

    def _select(self, query: exp.Query | exp.Values, path: Path) -> Result:
        self._name_columns(query)
        described = self.cursor.execute(_sql(query)).description
        columns = [(name, result_type(kind, self.engine)) for name, kind, *_ in described]
        return Result.write(path, columns, self._batches([column[1] for column in described]))

    def _batches(self, kinds: list[Any]) -> Iterator[list[Any]]:
        encoders = [encoder(kind, self.decimals_as_text) for kind in kinds]
        while batch := self.cursor.fetchmany(_FETCH_ROWS):
            if any(encoders):
                batch = [
                    tuple(
                        value if encode is None or value is None else encode(value)
                        for encode, value in zip(encoders, row, strict=True)
                    )
                    for row in batch
                ]
            yield batch

    def _change(self, statement: exp.Expression) -> None:
        query, table = statement.args.get("expression"), statement.this
        is_from_query = isinstance(query, exp.Query) and isinstance(table, exp.Table)
        if isinstance(statement, exp.Insert) and is_from_query:
            assert query
            name = _sql(table)
            if statement.args.get("overwrite"):  # The query may read the table that it replaces.
                self.cursor.execute(f"CREATE TEMP TABLE fresh AS {_with_ctes(statement, query)}")
                self.cursor.execute(f"DELETE FROM {name}")
                insert_by_name(self.cursor, name, "FROM fresh", self.scheduled_time)
                self.cursor.execute("DROP TABLE fresh")
            else:
                insert_by_name(self.cursor, name, _with_ctes(statement, query), self.scheduled_time)
            return
        self.cursor.execute(_sql(statement))
        if isinstance(statement, exp.Create) and statement.kind == "TABLE":
            made = table.find(exp.Table)
            if not statement.args.get("exists"):
                self.warehouse.ids.pop((made.db or self.database, made.name), None)
            self.cursor.execute(
                f"ALTER TABLE {_sql(made)}"
                f' ADD IF NOT EXISTS "time" BIGINT DEFAULT {self.scheduled_time}'
            )

    def _name_columns(self, query: exp.Query | exp.Values) -> None:
        prefix = "_c" if self.engine == "hive" else "_col"
        for index, column in enumerate(query.selects):
            if not isinstance(column, exp.Alias | exp.Column | exp.Star | exp.Dot):
                column.replace(exp.alias_(column.copy(), f"{prefix}{index}"))


def failure_text(error: Exception) -> str:
    if isinstance(error, sqlglot.ParseError) and error.errors:
        return "line {line}:{col}: {description} near {highlight!r}".format(**error.errors[0])
    return str(error) if isinstance(error, duckdb.Error | ValueError) else repr(error)


def _with_ctes(statement: exp.Insert, query: exp.Query) -> str:
    if not statement.ctes:
        return _sql(query)
    return f"WITH {', '.join(map(_sql, statement.ctes))} SELECT * FROM ({_sql(query)})"


def _sql(expression: exp.Expression | exp.Query) -> str:
    return expression.sql("duckdb", comments=False)
