"""Reads a table's design from its CREATE statement."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping

from airflow_ferry.core.connectors.mysql import catalogue, clauses, standard
from airflow_ferry.core.connectors.mysql.clauses import Creation, after, is_name, pieces, unquoted
from airflow_ferry.core.errors import ConfigError, Option
from airflow_ferry.core.sql.database import Database
from airflow_ferry.core.tables.design import Counter, Design, Key, Kind, Name, Part
from airflow_ferry.core.tables.names import TableName
from airflow_ferry.core.tables.schema import Schema

_TRAITS = {
    "comments": r"\bCOMMENT\b",
    "partitioning": r"\bPARTITION BY\b",
    "system versioning": r"\bWITH SYSTEM VERSIONING\b",
    "period": r"\bPERIOD FOR\b",
    "hiding of columns": r"\bINVISIBLE\b",
    "storage settings": r"\b(ENGINE=(?!InnoDB)|ROW_FORMAT|TABLESPACE|COMPRESS|ENCRYPT)",
}
_AROUND = """
    SELECT lower(routine_type), routine_name FROM information_schema.routines
    WHERE routine_schema = {0};
    SELECT lower(table_type), table_name FROM information_schema.tables
    WHERE table_schema = {0} AND table_type IN ('VIEW', 'SEQUENCE');
    SELECT 'event', event_name FROM information_schema.events WHERE event_schema = {0}"""


def read_design(
    db: Database, table: TableName, schema: Schema, *, family: str, with_around: bool
) -> Design:
    """:param family: that of the store. Another gets standard SQL."""
    table, literal = db.resolve(table), db.dialect.literal
    question = _around, table.schema
    around = db.recall.once(question, lambda: _around(db, table)) if with_around else []
    if db.execute(f"""
        SELECT 1 FROM information_schema.tables WHERE table_type = 'VIEW'
            AND table_schema = {literal(table.schema)} AND table_name = {literal(table.name)}"""):
        return Design(table=table, others=["query"], around=around)
    if (creation := read_creation(db, table)) is None:
        raise ConfigError(
            f"This user may not see the definition of {table} in {db.name}. Grant it SELECT on the",
            (" whole table, or leave ", Option("full_schema"), " out."),
        )
    parts, others = list(parts_of(creation, table)), list(_others(db, table, creation))
    if family != schema.system:
        columns = {column.name: column for column in schema.columns}
        parts = [standard.translated(p, columns) for p in parts if columns.keys() >= {*p.columns}]
        parts += [part for column in schema.columns for part in standard.limits(column)]
        others += standard.losses(schema.columns)
    return Design(table=table, parts=parts, others=others, around=around)


def read_creation(db: Database, table: TableName) -> Creation | None:
    """Some modes would change its quotes, or leave AUTO_INCREMENT out."""
    db.execute("SET @ferry_mode = @@sql_mode, sql_mode = '', sql_quote_show_create = 1")
    sql = catalogue.definition(db, table)
    db.execute("SET sql_mode = @ferry_mode")
    return Creation.parse(sql) if sql else None


def parts_of(creation: Creation, table: TableName) -> Iterator[Part]:
    names = (unquoted(words[0]) for words in creation.clauses if is_name(words[0]))
    columns = {name.lower(): name for name in names}
    for words in creation.clauses:
        if is_name(words[0]):
            yield from _of_column(words, creation, columns)
        elif "KEY" in words[:2]:
            yield _index(words, columns)
        elif words[0] == "CONSTRAINT" and words[2] == "CHECK":
            yield _check(unquoted(words[1]), words[3:], columns)
        elif words[0] == "CONSTRAINT":
            yield _foreign_key(words, table, columns)


def _of_column(words: list[str], creation: Creation, columns: Mapping[str, str]) -> Iterator[Part]:
    name = unquoted(words[0])
    if after([*words, ""], "NOT", "NULL") is not None:
        yield Part(key=Key(Kind.REQUIRED, name))
    if (default := after(words, "DEFAULT")) and default != "NULL":
        key, hindrance = Key(Kind.DEFAULT, name), _default_hindrance(default)
        yield Part(key=key, sql=pieces(default, columns), hindrance=hindrance)
    if now := after(words, "ON", "UPDATE"):
        yield Part(key=Key(Kind.ON_UPDATE, name), sql=(now,))
    if "AUTO_INCREMENT" in words:
        options = (option.partition("=") for option in creation.options)
        position = next((int(n) - 1 for what, _, n in options if what == "AUTO_INCREMENT"), None)
        counters = (Counter(position=position),)
        yield Part(key=Key(Kind.IDENTITY, name), variant="BY DEFAULT", counters=counters)
    # MariaDB's JSON is text with this check.
    if (check := after(words, "CHECK")) and check != f"(json_valid({words[0]}))":
        yield _check(name, [check], columns)


def _default_hindrance(default: str) -> str:
    if re.search(r"\b(nextval|lastval)\(", re.sub(clauses.STRING, "", default)):
        return "it takes its numbers from a sequence"
    if any("?" in text for text in re.findall(clauses.STRING, default)):
        return "its question mark may stand for a character that the server cannot show"
    return ""


def _index(words: list[str], columns: Mapping[str, str]) -> Part:
    place = next(n for n, word in enumerate(words) if word.startswith("("))
    variant, is_primary = words[0].removesuffix("KEY"), words[0] == "PRIMARY"
    is_unique = is_primary or variant == "UNIQUE"
    return Part(
        key=Key(Kind.INDEX, "source_key" if is_primary else unquoted(words[place - 1])),
        sql=(*pieces(words[place], columns), *(f" {word}" for word in words[place + 1 :])),
        variant="UNIQUE" if is_unique else variant,
        is_unique=is_unique,
        is_primary=is_primary,
        is_plain=all(map(is_name, clauses.listed(words[place])))
        and " WITHOUT " not in words[place],
    )


def _check(name: str, words: list[str], columns: Mapping[str, str]) -> Part:
    is_off = "NOT ENFORCED" in " ".join(words[1:])
    return Part(
        key=Key(Kind.CHECK, name),
        sql=("CHECK ", *pieces(words[0], columns)),
        hindrance="the source does not enforce it" * is_off,
    )


def _foreign_key(words: list[str], table: TableName, columns: Mapping[str, str]) -> Part:
    _, name, _, _, own, _, parent, referred, *rules = words
    *schema, parent = map(unquoted, filter(is_name, clauses.TOKEN.findall(parent)))
    its = (
        Name("parent's column", unquoted(token)) if is_name(token) else token
        for token in clauses.TOKEN.findall(referred)
    )
    head = "FOREIGN KEY ", *pieces(own, columns), " REFERENCES ", Name("parent"), " "
    return Part(
        key=Key(Kind.FOREIGN_KEY, unquoted(name)),
        sql=(*head, *its, *(f" {rule}" for rule in rules)),
        parent=TableName(parent, schema[0] if schema else table.schema),
        is_plain=True,
    )


def _others(db: Database, table: TableName, creation: Creation) -> Iterator[str]:
    triggers, may_see_all = db.recall.once((_triggers, table.schema), lambda: _triggers(db, table))
    yield from (f"trigger {name!r}" for of, name in triggers if of == table.name)
    if not may_see_all:
        yield "triggers, if this user lacks the right to see any,"
    columns = [words for words in creation.clauses if is_name(words[0])]
    for words in (words for words in columns if "GENERATED" in words):
        yield f"expression of the generated column {unquoted(words[0])!r}"
    periods = (words for words in creation.clauses if words[0] == "PERIOD")
    options = [option for option in creation.options if "'Made by Ferry " not in option]
    text = " ".join(word for words in (*columns, *periods, options) for word in words)
    keywords = re.sub(rf"{clauses.STRING}|`[^`]*`", "", text)
    yield from (trait for trait, pattern in _TRAITS.items() if re.search(pattern, keywords))


def _triggers(db: Database, table: TableName) -> tuple[list[tuple[str, str]], bool]:
    """Those of the table's database, and whether there can be no others."""
    rows = db.execute(f"""
        SELECT event_object_table, trigger_name FROM information_schema.triggers
        WHERE event_object_schema = {db.dialect.literal(table.schema)} ORDER BY 2""")
    grants = "\n".join(grant for (grant,) in db.execute("SHOW GRANTS")).replace("\\", "")
    where = rf"""(\*|[`"]{re.escape(str(table.schema))}[`"])\.\*"""
    right = rf"(?m)^GRANT [A-Z, ]*(ALL PRIVILEGES|TRIGGER)[A-Z, ]* ON {where} "
    return [(of, name) for of, name in rows], bool(re.search(right, grants))


def _around(db: Database, table: TableName) -> list[str]:
    schema = db.dialect.literal(table.schema)
    rows = (row for query in _AROUND.split(";") for row in db.execute(query.format(schema)))
    return sorted(f"{kind} {table.sibling(name)}" for kind, name in rows)
