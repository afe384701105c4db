"""Gives PostgreSQL's tables their parts, in the transaction that loads them."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence

import psycopg
from psycopg import errors
from pyarrow import types as is_

from airflow_ferry.core.connectors.postgres import catalogue, sequences
from airflow_ferry.core.connectors.postgres.connections import is_in_transaction
from airflow_ferry.core.connectors.postgres.database import PostgresDatabase
from airflow_ferry.core.connectors.postgres.type_maker import TypeMaker, places_of, type_names
from airflow_ferry.core.sql.builder import Refused, SqlBuilder
from airflow_ferry.core.tables.design import Counter, Furnishing, Key, Kind, Name, Part, shortened
from airflow_ferry.core.tables.names import TableName

FORMAT_VERSION = 1

_MARK = f"Made by Ferry (format {FORMAT_VERSION})"
_PRESENT = f"""ARRAY(
    SELECT ARRAY[kind, attname::text]
    FROM pg_attribute JOIN pg_type t ON t.oid = atttypid, LATERAL (
        VALUES ('{Kind.COLLATION}', attcollation <> typcollation), ('{Kind.REQUIRED}', attnotnull),
            ('{Kind.DEFAULT}', atthasdef),
            ('{Kind.IDENTITY}', attidentity <> '' OR atthasdef AND typname = 'numeric')
        ) traits(kind, is_so)
    WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped AND is_so
    UNION ALL SELECT ARRAY[CASE contype WHEN 'c' THEN '{Kind.CHECK}'
            WHEN 'f' THEN '{Kind.FOREIGN_KEY}' ELSE '{Kind.CONSTRAINT}' END, conname::text]
        FROM pg_constraint WHERE conrelid = c.oid AND contype IN ('c', 'f', 'u', 'x')
    UNION ALL SELECT ARRAY['{Kind.INDEX}', i.relname::text]
        FROM pg_index JOIN pg_class i ON i.oid = indexrelid WHERE indrelid = c.oid)"""
_REFUSALS = (
    psycopg.ProgrammingError,
    psycopg.IntegrityError,
    psycopg.DataError,
    psycopg.NotSupportedError,
    errors.ProgramLimitExceeded,
    errors.ObjectNotInPrerequisiteState,
    errors.DependentObjectsStillExist,
)


class PostgresBuilder(SqlBuilder[PostgresDatabase]):
    families = frozenset({"postgres", "mysql"})
    longest_name = 63

    def __init__(self, db: PostgresDatabase, lock_out_readers: Callable[..., None]) -> None:
        super().__init__(db)
        self._maker, self._lock_out_readers = TypeMaker(db), lock_out_readers

    def present(self, table: TableName) -> Collection[Key]:
        rows = catalogue.about(self.db, table, _PRESENT) or ()
        return {Key(Kind(kind), name) for kind, name in rows}

    def names(self, table: TableName, key: Key, *, is_foreign: bool = False) -> list[str]:
        """Here an index would keep any later table from having its name."""
        names = super().names(table, key)
        is_index = key.kind in (Kind.INDEX, Kind.CONSTRAINT)
        needs_prefix = is_foreign and is_index and not key.name.startswith(f"{table.name}_")
        return names[1:] if needs_prefix else names

    def begin(self, tables: Sequence[TableName]) -> None:
        self.db.execute("SET CONSTRAINTS ALL IMMEDIATE")  # Pending checks would forbid ALTER.
        if tables:
            self._lock_out_readers(*tables)

    def addition(self, copy: Furnishing, part: Part, name: str) -> str:
        kind, quoted = part.key.kind, self.dialect.quote(name)
        table = self.dialect.qualified(copy.table)
        others = type_names(places_of(copy.columns.values()))
        if kind is Kind.INDEX:
            return f"CREATE {part.variant} INDEX {quoted} ON {table} {self.spelt(part, others)}"
        if not kind.is_of_column:
            return f"ALTER TABLE {table} ADD CONSTRAINT {quoted} {self.spelt(part, others)}"
        alter = f"ALTER TABLE {table} ALTER {quoted}"
        if kind is Kind.COLLATION:
            return f"{alter} TYPE {copy.columns[name].native} COLLATE {self.spelt(part)}"
        if kind is Kind.REQUIRED:
            return f"{alter} SET NOT NULL"
        if kind is Kind.IDENTITY:
            return self._identity(copy, part, alter)
        statements: list[str] = []
        for counter in part.counters:
            sequence, exists = self._sequence(copy, counter)
            others[Name("sequence", counter.spelt)] = self.dialect.literal(sequence)
            statements += self._making(sequence, exists, counter, (copy.table, name))
        return "; ".join([*statements, f"{alter} SET DEFAULT {self.spelt(part, others)}"])

    def removal(self, table: TableName, kind: Kind, name: str) -> str:
        alter = f"ALTER TABLE {self.dialect.qualified(table)}"
        if kind is Kind.INDEX:
            return f"DROP INDEX {self.dialect.qualified(table.sibling(name))}"
        if not kind.is_of_column:
            return f"{alter} DROP CONSTRAINT {self.dialect.quote(name)}"
        alter += f" ALTER {self.dialect.quote(name)}"
        if kind is Kind.COLLATION:
            schema = self.db.describe(table)
            assert schema is not None
            return f"{alter} TYPE {schema.column(name).native}"
        return f"{alter} DROP IDENTITY IF EXISTS; {alter} DROP DEFAULT"

    def attempt(self, sql: str) -> None:
        db = self.db
        is_nested = is_in_transaction(db.session)
        try:
            db.execute(f"SAVEPOINT building; {sql}; RELEASE building" if is_nested else sql)
        except _REFUSALS as error:
            if is_nested:
                db.execute("ROLLBACK TO building; RELEASE building")
            is_taken = isinstance(error, errors.DuplicateTable | errors.DuplicateObject)
            # Its detail would have the values of a row.
            raise Refused(str(error.diag.message_primary), is_name_taken=is_taken) from None

    def finish(self, copy: Furnishing, added: Sequence[Part]) -> None:
        for what in self._maker.lacking(list(copy.columns.values())):
            copy.on_lacking(what, "")
        for part in copy.parts:
            for counter in part.counters:
                self._catch_up(copy, part, counter)
        numbered = {part.key.name for part in added if part.counters}
        for own in sequences.counters_of(self.db, copy.table) if numbered else ():
            if own.column in numbered:
                sequences.advance(self.db, copy.table, own)

    def _identity(self, copy: Furnishing, part: Part, alter: str) -> str:
        name, [counter] = part.key.name, part.counters
        if not is_.is_decimal(copy.columns[name].type):
            options = counter.options and f" ({counter.options})"
            return f"{alter} ADD GENERATED {part.variant} AS IDENTITY{options}"
        # Such as an unsigned bigint, which cannot be an identity.
        own = copy.table.sibling(f"{copy.table.name}_{name}_seq")
        counter = Counter(name=own, owner=(copy.table, name), options="AS bigint")
        sequence, exists = self._sequence(copy, counter)
        default = f"{alter} SET DEFAULT nextval({self.dialect.literal(sequence)})"
        return "; ".join([*self._making(sequence, exists, counter, (copy.table, name)), default])

    def _sequence(self, copy: Furnishing, counter: Counter) -> tuple[str, bool]:
        """Its name as SQL, and whether it is there. Only one that Ferry made is ever shared."""
        assert counter.name is not None
        literal, schema = self.dialect.literal, copy.table.schema
        if copy.source.schema == schema != counter.name.schema and self.db.execute(f"""
            SELECT 1 FROM pg_namespace
            WHERE nspname = {literal(counter.name.schema)} AND has_schema_privilege(oid, 'CREATE')
        """):
            schema = counter.name.schema
        name = counter.name.name
        while True:
            own = shortened(name, self.longest_name)
            comments = self.db.execute(f"""
                SELECT obj_description(c.oid, 'pg_class') FROM pg_class c
                JOIN pg_namespace n ON n.oid = relnamespace
                WHERE relname = {literal(own)} AND nspname = {literal(schema)}""")
            if comments in ([], [(_MARK,)]):
                return self.dialect.qualified(TableName(own, schema)), bool(comments)
            name += "_copy"

    def _making(
        self, sequence: str, exists: bool, counter: Counter, column: tuple[TableName, str]
    ) -> Iterator[str]:
        yield f"{'ALTER' if exists else 'CREATE'} SEQUENCE {sequence} {counter.options}"
        yield f"COMMENT ON SEQUENCE {sequence} IS '{_MARK}'"
        if counter.owner == column:
            owner = f"{self.dialect.qualified(column[0])}.{self.dialect.quote(column[1])}"
            yield f"ALTER SEQUENCE {sequence} OWNED BY {owner}"

    def _catch_up(self, copy: Furnishing, part: Part, counter: Counter) -> None:
        """The source may have given numbers that no row has, or has in another form."""
        if counter.position is None:
            return
        literal, name = self.dialect.literal, part.key.name
        if counter.name:
            sequence = literal(self._sequence(copy, counter)[0])
        else:
            table = literal(self.dialect.qualified(copy.table))
            sequence = f"pg_get_serial_sequence({table}, {literal(name)})"
        for row in self.db.execute(f"""
            SELECT seqrelid::regclass::text, seqincrement, seqcache FROM pg_sequence
            WHERE seqrelid = to_regclass({sequence})"""):
            sequences.advance(self.db, copy.table, sequences.Counter(name, *row), counter.position)
