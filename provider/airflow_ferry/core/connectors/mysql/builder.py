"""Gives MySQL's tables their parts. Each statement commits, so that follows the rows' commit."""

from __future__ import annotations

import re
from collections.abc import Collection
from itertools import product

import MySQLdb

from airflow_ferry.core.connectors.mysql import clauses, standard
from airflow_ferry.core.connectors.mysql.columns import kind_of
from airflow_ferry.core.connectors.mysql.database import MySqlDatabase
from airflow_ferry.core.connectors.mysql.design import parts_of, read_creation
from airflow_ferry.core.sql.builder import Refused, SqlBuilder
from airflow_ferry.core.tables.design import Furnishing, Key, Kind, Part
from airflow_ferry.core.tables.names import TableName
from airflow_ferry.core.tables.schema import Column

# A full disk, a lock, a shutdown, a kill or a time limit.
_OF_THE_MOMENT = {1021, 1030, 1041, 1053, 1114, 1205, 1213, 1290, 1317, 1927, 1969, 4031}
_NEWER = range(3000, 10_000)
"""The server's errors go on after those of the client."""
_NAME_IS_TAKEN = {1022, 1061, 1826, 3822}
_REPEATED, _ORPHAN = 1062, 1452
_LITERAL = rf"[bx]?{clauses.STRING}|0x\w+|-?[\d.]+(e[-+]?\d+)?"
_ATTRIBUTES = {
    Kind.REQUIRED: ("NOT NULL", r"(DEFAULT )?NULL"),
    Kind.DEFAULT: ("DEFAULT", r"DEFAULT \S+"),
    Kind.ON_UPDATE: ("ON UPDATE", r"ON UPDATE \S+"),
    Kind.IDENTITY: ("AUTO_INCREMENT", r"AUTO_INCREMENT"),
}
"""How each starts in a column's definition, and the words that it takes the place of."""


class MySqlBuilder(SqlBuilder[MySqlDatabase]):
    families = frozenset({"mysql"})
    longest_name = 64

    def present(self, table: TableName) -> Collection[Key]:
        creation = read_creation(self.db, table)
        parts = parts_of(creation, table) if creation else ()
        return {part.key for part in parts if not part.is_primary}

    def addition(self, copy: Furnishing, part: Part, name: str) -> str:
        kind, sql, quoted = part.key.kind, self.spelt(part), self.dialect.quote(name)
        alter = f"ALTER TABLE {self.dialect.qualified(copy.table)}"
        if kind is Kind.INDEX:
            return f"{alter} ADD {part.variant} KEY {quoted} {sql}"
        if not kind.is_of_column:
            return f"{alter} ADD CONSTRAINT {quoted} {sql}"
        if kind is Kind.DEFAULT and _needs_parentheses(sql, copy.columns[name]):
            sql = f"({sql})"
        modify = self._modification(copy.table, kind, name, f"{_ATTRIBUTES[kind][0]} {sql}")
        starts = (f", AUTO_INCREMENT = {c.position + 1}" for c in part.counters if c.position)
        return f"{alter} {modify}{''.join(starts)}"

    def removal(self, table: TableName, kind: Kind, name: str) -> str:
        alter = f"ALTER TABLE {self.dialect.qualified(table)}"
        if kind.is_of_column:
            return f"{alter} {self._modification(table, kind, name, '')}"
        what = {Kind.INDEX: "INDEX", Kind.FOREIGN_KEY: "FOREIGN KEY"}.get(kind, "CONSTRAINT")
        return f"{alter} DROP {what} {self.dialect.quote(name)}"

    def attempt(self, sql: str) -> None:
        try:
            self.db.execute(sql)
        except MySQLdb.Error as error:
            code, reason = error.args[0], self.db.say(error)
            if code in _OF_THE_MOMENT or not (code in range(1000, 2000) or code in _NEWER):
                raise
            if code in (_REPEATED, _ORPHAN):  # The message has a row's values, or a draft's name.
                reason = "some of the copy's rows break it"
            is_taken = code in _NAME_IS_TAKEN or "errno: 121" in reason
            raise Refused(reason, is_name_taken=is_taken) from None

    def _modification(self, table: TableName, kind: Kind, name: str, attribute: str) -> str:
        """MODIFY takes a whole definition, so the rest is copied from the present one."""
        if (creation := read_creation(self.db, table)) is None:
            raise Refused("this user may not see the copy's definition")
        words = creation.column(name)
        # Each word as one without blanks, so that none in quotes is taken for a keyword.
        outline = [word if word.isidentifier() else "#" for word in words]
        for start, size in product(range(len(words)), (1, 2, 3)):
            if re.fullmatch(_ATTRIBUTES[kind][1], " ".join(outline[start : start + size])):
                del words[start : start + size]
                break
        place = words.index("CHECK") if "CHECK" in words else len(words)
        return " ".join(["MODIFY", *words[:place], attribute, *words[place:]])


def _needs_parentheses(default: str, column: Column) -> bool:
    """MySQL wants them round an expression, which MariaDB prints without, and for long types."""
    is_long = kind_of(column.native).endswith(("text", "blob", "json"))
    is_plain = re.fullmatch(_LITERAL, default, re.S) or standard.NOW.fullmatch(default)
    return not default.startswith("(") and (is_long or not is_plain)
