"""What a load needs from an SQL system. The defaults are standard SQL."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import date, datetime
from decimal import Decimal
from hashlib import sha256
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from airflow_ferry.core.errors import ConfigError
from airflow_ferry.core.tables.destination import TableDestination
from airflow_ferry.core.tables.names import TableName, quoted
from airflow_ferry.core.tables.schema import Column, Schema
from airflow_ferry.core.tables.source import TableSource
from airflow_ferry.core.tables.sql.connections import Connections
from airflow_ferry.core.tables.sql.script import refuse_transaction_control
from airflow_ferry.core.tables.window import Window

if TYPE_CHECKING:
    from airflow_ferry.core.tables.sql.source import SqlSource
    from airflow_ferry.core.tables.sql.stage import Stage

ROW = "ferry_row"
"""The alias of a staged row in the statements of a strategy."""


class Database(Connections):
    system: str
    """Its kind, as sqlglot names it. Two databases of one system share their native types."""
    location: str
    """Equal for two databases only if they are the same one. Holds no credentials."""
    source_class: type[SqlSource]
    has_schemas = True
    """A load may create the schema that a table's name asks for."""
    shares_stages = False
    """Several connections can write to one stage."""
    writes_directly = True
    """A lone writer may skip the stage, since an open transaction keeps no reader waiting."""
    ddl_commits = False
    """CREATE and ALTER cannot be rolled back."""

    # Ends

    def source(self, table: str | None, sql: str | None) -> SqlSource:
        self.is_source = True
        return self.source_class(self, table, sql)

    def destination(self, table: str | None, source: TableSource | None) -> TableDestination:
        from airflow_ferry.core.tables.sql.load import SqlDestination

        return SqlDestination(self, TableName.parse(table) if table else self._name_for(source))

    def _name_for(self, source: TableSource | None) -> TableName:
        table = source.table if source else None
        if source and table and table.schema and not self.has_schemas:
            # Dropping any other schema could send two tables of one name to the same place.
            table = TableName(table.name) if table.schema == source.default_schema() else None
        if table is None:
            raise ConfigError(f"Give destination_table: the table to load in {self.name}.")
        return table

    # Catalogue

    @abstractmethod
    def default_schema(self) -> str | None: ...

    @abstractmethod
    def describe(self, table: TableName) -> Schema | None:
        """Return the table's columns, or None if it is not there."""

    def tables(self, schema: str | None) -> list[str]:
        return [
            name
            for (name,) in self.execute(
                "SELECT table_name FROM information_schema.tables WHERE table_type = 'BASE TABLE'"
                f" AND table_schema = {self.literal(schema or self.default_schema())} ORDER BY 1"
            )
        ]

    def scope(self) -> str:
        """What, beside the location, decides which rows a name means for this connection."""
        return ""

    def resolve(self, table: TableName) -> TableName:
        """The one spelling of a table's name that its lock and its stored state go by."""
        return TableName(table.name, table.schema or self.default_schema())

    def check_target(self, table: TableName) -> None:
        """Refuse an existing table that a load could not write safely."""

    def check_editable(self, table: TableName) -> None:
        """Refuse one whose rows a load could not all find, update and delete."""

    def cascades(self, table: TableName) -> list[TableName]:
        """The tables whose rows a delete from this one would change."""
        return []

    def generation(self, table: TableName) -> str:
        """Changes when the table is dropped and made again, in systems that can tell."""
        return ""

    # Types

    @abstractmethod
    def column_for(self, column: Column, *, is_key: bool) -> Column:
        """The column of this system that holds another system's."""

    def wider(self, column: Column, there: Column, *, is_key: bool) -> Column | None:
        """The column that `there` can become in place, keeping its values, to hold `column`'s."""
        return self.column_for(column, is_key=is_key)

    def adopt(self, column: Column) -> Column:
        """Refuse a column of another database of this system whose type is missing here."""
        return column

    def check(self, values: pa.Array, column: Column) -> None:
        """Raise `Misfit` for values that fit the column's Arrow type but would still change."""

    def fold(self, name: str) -> str:
        """Equal for column names that this system cannot tell apart."""
        return name

    # SQL text

    def quote(self, name: str) -> str:
        return quoted(name)

    def qualified(self, table: TableName) -> str:
        return ".".join(self.quote(part) for part in (table.schema, table.name) if part)

    def name_list(self, columns: Iterable[Column], of: str = "") -> str:
        prefix = f"{of}." if of else ""
        return ", ".join(prefix + self.quote(column.name) for column in columns)

    def literal(self, value: object) -> str:
        if value is None:
            return "NULL"
        if isinstance(value, date):
            return f"'{value.isoformat(' ') if isinstance(value, datetime) else value}'"
        if isinstance(value, str):
            return quoted(value, "'")
        return format(value, "f") if isinstance(value, Decimal) else repr(value)

    def ordered(self, sql: str, column: Column) -> str:
        """An expression that sorts as the column's values do."""
        return sql

    def exact(self, sql: str, column: Column) -> str:
        """An expression that is equal only for identical values, whatever the collation."""
        return sql

    def spelt(self, sql: str, column: Column) -> str:
        """An expression whose value `literal` can give back unchanged."""
        return sql

    def within(self, window: Window) -> str:
        """The condition for a window's bounds. It does not hold for a null key."""
        key = self.ordered(self.quote(window.key.name), window.key)
        return " AND ".join(
            f"{key} {operator} {self.ordered(self.literal(value), window.key)}"
            for operator, value in window.comparisons()
        )

    def first_row(self, select: str) -> str:
        return f"{select} LIMIT 1"

    def definitions(self, columns: Sequence[Column], key: Sequence[str] = ()) -> str:
        parts = [
            f"{self.quote(c.name)} {c.native}{'' if c.nullable else ' NOT NULL'}" for c in columns
        ]
        if key:
            parts.append(f"PRIMARY KEY ({', '.join(map(self.quote, key))})")
        return ", ".join(parts)

    # Changes

    @abstractmethod
    def begin(self, tables: Sequence[TableName]) -> None:
        """Start a transaction on the session, once no other load holds any of these tables."""

    @contextmanager
    def transaction(self, *tables: TableName) -> Iterator[None]:
        try:
            self.begin(tables)
            yield
            self.commit()
        finally:
            self.close()

    def run_script(self, sql: str) -> None:
        """Run the user's statements inside the transaction."""
        refuse_transaction_control(sql, self.system)
        self.execute(sql)

    def prepare_schema(self, table: TableName) -> None:
        """Create the table's schema if it is missing, and clear what killed loads left in it."""

    @contextmanager
    def creating(self, table: TableName, schema: Schema) -> Iterator[None]:
        """Create a table, which the block fills."""
        definitions = self.definitions(schema.columns, schema.primary_key)
        self.execute(f"CREATE TABLE {self.qualified(table)} ({definitions})")
        yield

    def add_column(self, table: TableName, column: Column) -> None:
        definition = self.definitions([replace(column, nullable=True)])
        self.execute(f"ALTER TABLE {self.qualified(table)} ADD {definition}")

    def widen(self, table: TableName, column: Column) -> None:
        name = self.quote(column.name)
        self.execute(
            f"ALTER TABLE {self.qualified(table)} ALTER {name} TYPE {column.native}"
            f" USING CAST({name} AS {column.native})"
        )

    def encode(self, batch: pa.RecordBatch, columns: Sequence[Column]) -> Any:
        """Do the work that `write` needs on a batch, while the one before is being written."""
        return batch

    @abstractmethod
    def write(
        self, connection: Any, table: str, columns: Sequence[Column], batches: Iterator[Any]
    ) -> None:
        """Insert encoded batches into a table, whose name is given as SQL."""

    def can_refill(self, table: TableName) -> bool:
        """Whether `refill` can replace this table's rows, faster than DELETE and INSERT."""
        return False

    def refill(self, table: TableName, columns: Sequence[Column], batches: Iterator[Any]) -> None:
        raise NotImplementedError

    def insert(self, table: TableName, columns: Sequence[Column], select: str) -> None:
        self.execute(f"INSERT INTO {self.qualified(table)} ({self.name_list(columns)}) {select}")

    def delete(self, table: TableName, where: str = "") -> None:
        self.execute(f"DELETE FROM {self.qualified(table)}" + (where and f" WHERE {where}"))

    def replace_rows(self, table: TableName, columns: Sequence[Column], select: str) -> None:
        self.delete(table)
        self.insert(table, columns, select)

    def update(self, table: TableName, columns: Sequence[Column], rows: str, on: str) -> None:
        """Set the columns from `rows`, a relation with the alias `ROW`, where `on` holds."""
        sets = ", ".join(f"{self.quote(c.name)} = {ROW}.{self.quote(c.name)}" for c in columns)
        self.execute(f"UPDATE {self.qualified(table)} SET {sets} FROM {rows} WHERE {on}")

    def advance_sequences(self, table: TableName, columns: Sequence[Column]) -> None:
        """Keep the next insert that leaves these columns to the table from repeating a value."""

    # Stages

    def create_stage(self, stage: Stage) -> str:
        """Create a stage's table, and return its name as SQL."""
        name = self.quote(stage.name.name)
        self.execute(f"CREATE TEMPORARY TABLE {name} ({self.definitions(stage.nullable_columns)})")
        return name

    def finish_stage(self, stage: Stage) -> None:
        """Called when a stage is full, inside the transaction that will apply it."""

    def drop_stage(self, stage: Stage) -> None:
        """Called after the session has ended, which is the end of a temporary table."""


def digest(*parts: object, length: int = 32) -> str:
    """A name of fixed length for a lock, a stage or a piece of state."""
    return sha256("\0".join(map(str, parts)).encode()).hexdigest()[:length]
