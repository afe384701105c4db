"""Random migrations between runs. After each run, the copy is what its strategy promises."""

import os
import random
from contextlib import closing, suppress
from datetime import UTC, datetime
from decimal import Decimal
from itertools import count

import pytest

SEED = os.environ.get("FERRY_TEST_SEED", "1")
RUNS = 5

VALUES = {
    "int": "{n} % 2",
    "bigint": "{n} + 5000000000",
    "numeric(12,2)": "{n} + 0.25",
    "double precision": "{n} + 0.5",
    "boolean": "{n} % 2 = 0",
    "varchar(8)": "'v' || {n}",
    "text": "repeat('é', 300) || {n}",
    "date": "date '2001-01-01' + {n}",
    "timestamp": "timestamp '2001-01-01 00:00:00.5' + {n} * interval '1 hour'",
    "timestamptz": "timestamptz '2001-01-01 00:00Z' + {n} * interval '1 hour'",
    "uuid": "md5(({n})::text)::uuid",
    "mood": "(enum_range(NULL::mood))[1 + {n} % 2]",
}
"""For each type, an expression that makes one of its values from a number."""
INCREMENTAL = {"incremental_key": "stamp"}
LOADS = {
    "replace": {"strategy": "replace"},
    "append": {"strategy": "append"},
    "incremental append": {"strategy": "append", **INCREMENTAL},
    "merge": {"strategy": "merge"},
    "incremental merge": {"strategy": "merge", **INCREMENTAL},
    "delete+insert": {"strategy": "delete+insert", **INCREMENTAL},
    "mirror": {"strategy": "mirror"},
    "soft mirror": {"strategy": "mirror", "soft_delete": True},
    "scd2": {"strategy": "scd2"},
}


class Shop:
    """A source table. `uid` and `code` never change, so the test knows each row by them."""

    def __init__(self, db, draw):
        self.db, self.draw, self.numbers, self.history = db, draw, count(1), []
        self.key, self.has_new_key = "id", False
        self.columns = {"a": "mood", "b": "int", "c": draw.choice(list(VALUES))}
        columns = ", ".join(f"{name} {type_} NOT NULL" for name, type_ in self.columns.items())
        self.run(f"""
            CREATE TYPE mood AS ENUM ('sad', 'glad');
            CREATE TABLE t (id int PRIMARY KEY, uid int, code varchar(9), stamp timestamp,
                {columns})""")
        self.insert(4)

    def run(self, sql):
        self.history.append(sql)
        self.db.run(sql)

    def values(self):
        """New ones for a row. Days apart, so that no look-back brings an old row again."""
        n = next(self.numbers)
        values = {name: VALUES[type_].format(n=n) for name, type_ in self.columns.items()}
        return n, {**values, "stamp": f"timestamp '2020-01-01' + {n} * interval '1 day'"}

    def insert(self, rows):
        for _ in range(rows):
            n, values = self.values()
            values |= {self.key: n, "uid": n, "code": f"'c{n}'"}
            row = ", ".join(map(str, values.values()))
            self.run(f"INSERT INTO t ({', '.join(values)}) VALUES ({row})")

    def write(self):
        self.insert(2)
        sets = ", ".join(f"{name} = {value}" for name, value in self.values()[1].items())
        self.run(f"UPDATE t SET {sets} WHERE uid = {self.some_row()}")
        self.run(f"DELETE FROM t WHERE uid = {self.some_row()}")

    def some_row(self):
        return self.draw.choice(self.db.run("SELECT uid FROM t ORDER BY 1"))[0]

    def migrate(self):
        migrations = [getattr(self, name) for name in dir(self) if name.startswith("migrate_")]
        column, new = self.draw.choice(list(self.columns)), f"n{next(self.numbers)}"
        self.draw.choice([*migrations, *[self.migrate_type] * 4])(column, new)

    def migrate_add(self, column, new):
        self.columns[new] = type_ = self.draw.choice(list(VALUES))
        self.run(f"ALTER TABLE t ADD {new} {type_} NOT NULL DEFAULT ({VALUES[type_].format(n=7)})")
        self.run(f"ALTER TABLE t ALTER {new} DROP DEFAULT")

    def migrate_drop(self, column, new):
        if len(self.columns) > 1:
            del self.columns[column]
            self.run(f"ALTER TABLE t DROP {column}")

    def migrate_rename(self, column, new):
        self.columns[new] = self.columns.pop(column)
        self.run(f"ALTER TABLE t RENAME {column} TO {new}")

    def migrate_swap(self, column, new):
        other = self.draw.choice(list(self.columns))
        if other != column:
            self.columns |= {column: self.columns[other], other: self.columns[column]}
            for names in ((column, new), (other, column), (new, other)):
                self.run("ALTER TABLE t RENAME {} TO {}".format(*names))

    def migrate_null(self, column, new):
        self.insert(1)
        self.run(f"""
            ALTER TABLE t ALTER {column} DROP NOT NULL;
            UPDATE t SET {column} = NULL WHERE uid = (SELECT max(uid) FROM t)""")

    def migrate_type(self, column, new):
        self.columns[column] = type_ = self.draw.choice(list(VALUES))
        value = VALUES[type_].format(n=f"(uid + {next(self.numbers)})")
        self.run(f"ALTER TABLE t ALTER {column} TYPE {type_} USING {value}")

    def migrate_zone(self, column, new):
        self.run("ALTER TABLE t ALTER stamp TYPE timestamptz USING timezone('Japan', stamp)")

    def migrate_labels(self, column, new):
        [(first,)] = self.db.run("SELECT enum_first(NULL::mood)::text")
        label = self.draw.choice(
            [f"ADD VALUE '{new}' BEFORE '{first}'", f"RENAME VALUE '{first}' TO '{new}'"]
        )
        self.run(f"ALTER TYPE mood {label}")

    def migrate_key_type(self, column, new):
        """A key with both a new name and a new kind of type would be another column."""
        [(old,)] = self.db.run(f"SELECT pg_typeof({self.key})::text FROM t LIMIT 1")
        if old == "integer" and self.draw.random() < 0.5:
            self.run(f"ALTER TABLE t ALTER {self.key} TYPE bigint")
        elif not self.has_new_key:
            self.run(f"ALTER TABLE t ALTER {self.key} TYPE text")
            self.has_new_key = True

    def migrate_key_name(self, column, new):
        if not self.has_new_key:
            self.run(f"ALTER TABLE t RENAME {self.key} TO {new}")
            self.key, self.has_new_key = new, True

    def migrate_key(self, column, new):
        key = self.draw.choice(["code", self.key, f"{new}, {self.key}"])
        if new in key:
            self.run(f"ALTER TABLE t ADD {new} int NOT NULL DEFAULT 1")
        self.run(f"ALTER TABLE t DROP CONSTRAINT t_pkey, ADD PRIMARY KEY ({key})")


def plain(value):
    """One form for a value, whichever type or spelling its system gives it."""
    if value is None:
        return None
    text = {"true": "1", "t": "1", "false": "0", "f": "0"}.get(str(value).lower(), str(value))
    with suppress(ArithmeticError):
        return Decimal(text)
    with suppress(ValueError):
        moment = datetime.fromisoformat(text)
        return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    return text


def rows_of(db, table="t"):
    with closing(db.connect()) as connection:
        cursor = connection.cursor()
        cursor.execute(f"SELECT * FROM {table}")
        names = [column[0] for column in cursor.description]
        return [dict(zip(names, map(plain, row), strict=True)) for row in cursor.fetchall()]


def assert_has(copy, expected):
    """The copy has just these rows, each with at least these values."""
    assert sorted(row["uid"] for row in copy) == sorted(expected)
    for row in copy:
        assert {name: row[name] for name in expected[row["uid"]]} == expected[row["uid"]]


def check(load, copy, seen):
    """:param seen: the source's rows at each run so far, by their `uid`."""
    now = seen[-1]
    first, last = ({k: v for run in runs for k, v in run.items()} for runs in (seen[::-1], seen))
    if load in ("replace", "mirror"):
        assert_has(copy, {uid: dict.fromkeys(copy[0]) | row for uid, row in now.items()})
    elif "append" in load:
        assert_has(copy, first)
    elif "merge" in load:
        assert_has(copy, last)
    elif load == "delete+insert":
        lowest = min(row["stamp"] for run in seen for row in run.values())
        staying = {*now, *(row["uid"] for row in copy)}
        assert_has(copy, {uid: last[uid] for uid in staying})
        assert all(uid in staying for uid in last if last[uid]["stamp"] == lowest)
    elif load == "soft mirror":
        assert_has(
            copy, {uid: {**row, "_cdc_deleted": uid not in now} for uid, row in last.items()}
        )
    else:
        assert_has([row for row in copy if row["_scd_is_current"]], now)
        for version in (row for run in seen for row in run.values()):
            assert any(version.items() <= row.items() for row in copy)


@pytest.mark.parametrize("name", LOADS)
def test_the_copy_is_what_its_strategy_promises(postgres, db, system, load, name):
    shop, seen = Shop(postgres, random.Random(f"{SEED} {system} {name}")), []
    for run in range(RUNS):
        try:
            load(postgres, db, **LOADS[name])
            seen.append({row["uid"]: row for row in rows_of(postgres)})
            if not run:
                db.run("CREATE VIEW w AS SELECT uid, id, stamp, a, b, c FROM t")
            check(name, copy := rows_of(db), seen)
            assert len(rows_of(db, "w")) == len(copy)
        except BaseException as error:
            error.add_note(";\n".join(sql for sql in shop.history if "ALTER" in sql))
            raise
        if name == "append":  # Each run takes what has come since the last.
            shop.run("DELETE FROM t")
        shop.write()
        shop.has_new_key = False
        for _ in range(2):
            shop.migrate()


MYSQL_VALUES = {
    "tinyint(1)": "uid % 2",
    "int": "-uid",
    "bigint unsigned": "9000000000000000000 + uid",
    "decimal(12,2)": "uid + 0.25",
    "double": "uid + 0.5",
    "varchar(8)": "concat('v', uid)",
    "text": "repeat('é', 300)",
    "date": "'2001-01-01' + INTERVAL uid DAY",
    "datetime(3)": "'2001-01-01 00:00:00.5' + INTERVAL uid HOUR",
    "enum('a','b')": "'b'",
}


@pytest.mark.parametrize("name", ["incremental merge", "mirror"])
def test_the_types_of_a_mysql_source(mariadb, db, system, load, name):
    draw, seen = random.Random(f"{SEED} {system} {name}"), []
    mariadb.run("""
        CREATE TABLE t (uid int PRIMARY KEY, stamp int, a int, b int);
        INSERT INTO t (uid, stamp) VALUES (0, 0), (1, 1)""")
    for run in range(2, 2 + RUNS):
        mariadb.run(f"INSERT INTO t (uid, stamp) VALUES ({run}, {run})")
        mariadb.run(f"DELETE FROM t WHERE uid = {run - 1}; UPDATE t SET a = NULL, b = NULL")
        for column, type_ in zip("ab", draw.sample(list(MYSQL_VALUES), 2), strict=True):
            mariadb.run(f"ALTER TABLE t MODIFY {column} {type_}")
            mariadb.run(f"UPDATE t SET {column} = {MYSQL_VALUES[type_]}")
        load(mariadb, db, **LOADS[name])
        seen.append({row["uid"]: row for row in rows_of(mariadb)})
        check(name, rows_of(db), seen)
