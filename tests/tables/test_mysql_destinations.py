"""MySQL and MariaDB as destinations: DDL that commits, limits of rows and keys, strict settings."""

import json
import random
from datetime import datetime

import pytest

from airflow_ferry.core.errors import ConfigError, FerryError
from tests.tables.mysql_users import BOTH

pytestmark = BOTH
CLASH = [[{"id": 5}, {"id": 5}]]


@pytest.fixture
def table(db):
    db.run("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)")


@pytest.fixture
def turn_on(db):
    """Turns settings of the server on, until the test ends."""
    changed = []

    def turn_on(name):
        changed.append(name)
        db.run(f"SET GLOBAL {name} = ON")

    yield turn_on
    for name in changed:
        db.run(f"SET GLOBAL {name} = OFF")


@pytest.mark.usefixtures("table")
def test_no_preoperator_commits_before_the_load(db, load):
    db.run("CREATE PROCEDURE wipe() TRUNCATE t")
    after_a_delete = [
        "CREATE TABLE other (id int)",
        "LOCK TABLES t WRITE",
        "SET @a = 1, autocommit = 1",
        "SET @@SESSION.`autocommit` = 1",
        "SET @a = 1, DEFAULT ROLE NONE",
        "# note\nANALYZE TABLE t",
        "/*!50000 COMMIT */; DO 1",
        "DO 1--1; COMMIT",
    ]
    scripts = [
        "TRUNCATE t",
        "/*!50000 TRUNCATE t */",
        "CALL wipe()",
        "DROP TABLE t; CREATE TABLE t (id int PRIMARY KEY)",
        "CREATE OR REPLACE TABLE t (id int PRIMARY KEY)",
        "SET STATEMENT max_statement_time = 9 FOR TRUNCATE t",
        "PREPARE s FROM 'TRUNCATE t'; EXECUTE s",
        *(f"DELETE FROM t; {statement}" for statement in after_a_delete),
        ["DELETE FROM t", "CREATE TABLE another (id int)"],
    ]
    for script in scripts:
        with pytest.raises(FerryError):
            load(CLASH, db, strategy="append", preoperator=script)
        assert db.run("SELECT * FROM t") == [(1,)], script


@pytest.mark.usefixtures("table")
def test_a_refused_truncate_has_a_remedy(db, load):
    with pytest.raises(ConfigError, match=r"TRUNCATE.*DELETE FROM"):
        load([[{"id": 2}]], db, strategy="append", preoperator="TRUNCATE t")
    script = "CREATE TABLE IF NOT EXISTS t (id int); SET @low = 0; DELETE FROM t WHERE id > @low"
    load([[{"id": 2}]], db, strategy="append", preoperator=script)
    assert db.run("SELECT * FROM t") == [(2,)]


@pytest.mark.usefixtures("table")
def test_making_the_table_does_not_commit_a_preoperator(db, load):
    options = {"destination_table": "new", "primary_key": "id", "preoperator": "DELETE FROM t"}
    with pytest.raises(FerryError, match="Duplicate"):
        load(CLASH, db, **options)
    assert (db.run("SHOW TABLES"), db.run("SELECT * FROM t")) == ([("t",)], [(1,)])
    load([[{"id": 5}]], db, **options)
    assert (db.run("SELECT * FROM new"), db.run("SELECT * FROM t")) == ([(5,)], [])


def test_a_preoperator_changes_no_table_that_cannot_roll_back(db, load):
    db.run("CREATE TABLE `old one` ENGINE = MyISAM SELECT 1 id; CREATE TABLE t (id int)")
    with pytest.raises(ConfigError, match=r"old one.*InnoDB"):
        load(CLASH, db, strategy="append", preoperator="-- set aside\nDELETE FROM `old one`")
    load([[{"id": 2}]], db, strategy="append", preoperator="REPLACE t SELECT * FROM `old one`")
    assert db.run("SELECT * FROM t ORDER BY id") == [(1,), (2,)]


def test_the_next_number_is_past_those_loaded_and_never_goes_back(db, load):
    db.run("CREATE TABLE t (id int AUTO_INCREMENT PRIMARY KEY, v varchar(1) UNIQUE)")
    for id_, v, options, following in [
        (10, "a", {"strategy": "append"}, 11),
        (20, "a", {"strategy": "merge", "primary_key": "v"}, 21),
        (1, "wider", {"strategy": "replace"}, 22),
    ]:
        load([[{"id": id_, "v": v}]], db, **options)
        db.run("INSERT INTO t () VALUES ()")
        assert db.run("SELECT MAX(id) FROM t") == [(following,)]


def test_a_preoperators_settings_change_no_value(db, load):
    db.run("CREATE TABLE t (id int AUTO_INCREMENT PRIMARY KEY, at timestamp NULL)")
    row = {"id": 0, "at": "1970-01-02 00:00:00+00:00"}
    options = {"strategy": "append", "column_types": {"at": "timestamptz"}}
    load([[row]], db, preoperator="SET time_zone = '+02:00', sql_mode = ''", **options)
    assert db.run("SELECT id, UNIX_TIMESTAMP(at) FROM t") == [(0, 86400)]


@pytest.mark.parametrize("writers", [1, 2])
def test_a_server_that_requires_primary_keys(db, system, load, turn_on, writers):
    db.run("CREATE TABLE s (id int PRIMARY KEY, n int); INSERT INTO s VALUES (1, 1), (2, 2)")
    turn_on("sql_require_primary_key" if system == "mysql" else "innodb_force_primary_key")
    options = {"table": "s", "destination_table": "t", "destination_parallelism": writers}
    for strategy in ("append", "merge", "delete+insert"):
        load(db, db, strategy=strategy, incremental_key="n", load_id="x", **options)
    load(db, db, strategy="replace", **options)
    assert db.run("SELECT * FROM t") == [(1, 1), (2, 2)]
    with pytest.raises(ConfigError, match="Pass primary_key"):
        load([[{"id": 1}]], db, destination_table="keyless")
    load([[{"id": 1}]], db, destination_table="keyless", primary_key="id")


@pytest.mark.parametrize("index", ["", ", KEY i (n, v DESC) COMMENT 'why'", ", UNIQUE i (v)"])
def test_a_column_with_a_default_or_an_index_is_widened(db, load, index):
    db.run(f"CREATE TABLE t (n int, v varchar(4) NOT NULL DEFAULT 'd''' COMMENT 'c'{index})")
    indexed = [key[1:5] for key in db.run("SHOW KEYS FROM t")]
    load([[{"n": 1, "v": "x" * 2000}]], db, strategy="append")
    load([[{"n": 2}]], db, strategy="append")
    assert db.run("SELECT * FROM t ORDER BY n") == [(1, "x" * 2000), (2, "d'")]
    assert [key[1:5] for key in db.run("SHOW KEYS FROM t")] == indexed


def test_a_time_that_the_table_stamps_is_widened_and_keeps_what_is_loaded(db, load):
    db.run("CREATE TABLE t (id int PRIMARY KEY, n int, at datetime DEFAULT now() ON UPDATE now())")
    at = datetime(2024, 1, 1, microsecond=5)
    for n in (1, 2):
        load([[{"id": 1, "n": n, "at": at}]], db, strategy="merge")
        assert db.run("SELECT * FROM t") == [(1, n, at)]


def test_a_column_of_a_foreign_key_is_not_widened(db, load):
    db.run("""CREATE TABLE up (v varchar(9) PRIMARY KEY); INSERT INTO up VALUES ('long');
        CREATE TABLE t (v varchar(2), FOREIGN KEY (v) REFERENCES up (v))""")
    with pytest.raises(FerryError, match=r"'v'.*drop its foreign key"):
        load([[{"v": "long"}]], db, strategy="append")
    db.run("""ALTER TABLE t DROP FOREIGN KEY t_ibfk_1;
        ALTER TABLE t MODIFY v varchar(9), ADD FOREIGN KEY (v) REFERENCES up (v)""")
    load([[{"v": "long"}]], db, strategy="append")


@pytest.mark.parametrize(
    ("count", "kind", "keys", "length"),
    [
        (80, "varchar(255)", 1, 255),
        (80, "varchar(50)", 1, 50),
        (2, "varchar(1000)", 1, 1000),
        (5, "text", 4, 255),
    ],
)
def test_rows_and_keys_past_the_usual_limits(db, postgres, load, count, kind, keys, length):
    names = [f"c{number}" for number in range(count)]
    postgres.run(f"""
        CREATE TABLE t ({f" {kind}, ".join(names)} {kind}, PRIMARY KEY ({", ".join(names[:keys])}));
        INSERT INTO t SELECT {", ".join([f"repeat(x, {length})"] * count)}
        FROM unnest('{{a,A,😀}}'::text[]) x""")
    for strategy in ("merge", "merge", "replace"):
        load(postgres, db, strategy=strategy)
        assert sorted(db.run("SELECT * FROM t")) == sorted(postgres.run("SELECT * FROM t"))


def test_a_column_is_added_to_a_row_that_is_nearly_full(db, load):
    db.run("CREATE TABLE t (big varchar(16200))")
    load([[{"big": "a", "v": "b"}]], db, strategy="append", column_types={"v": "varchar(255)"})
    assert db.run("SELECT * FROM t") == [("a", "b")]


def test_keys_that_differ_only_past_the_index_are_refused(db, load):
    rows = [[{"id": "k" * 900 + end} for end in "ab"]]
    with pytest.raises(FerryError, match=r"Duplicate.*primary_key"):
        load(rows, db, primary_key="id", column_types={"id": "varchar(1000)"})


def test_doubles_in_json_stay_the_same(db, new_database, system, load):
    draw = random.Random(1)
    numbers = [9.204938554384977, 1e-300, 1.7e308, *(draw.uniform(0, 10) for _ in range(200))]
    documents = [*numbers[:3], {'a"\\.é*': {"": numbers}, "s": "1e5", "n": 2**64 - 1}, [1.5], None]
    twin = new_database(system)
    db.run("CREATE TABLE t (id int, j json)")
    rows = [{"id": n, "j": doc and json.dumps(doc)} for n, doc in enumerate(documents)]
    load([rows], db, strategy="append")
    load(db, twin)
    for end in (db, twin):
        assert [j and json.loads(j) for (j,) in end.run("SELECT j FROM t ORDER BY id")] == documents


def test_text_that_a_character_set_would_change_is_refused(db, load):
    db.run("CREATE TABLE t (s text CHARSET eucjpms, c text CHARSET cp932)")
    for row in ({"s": "表", "c": "¥"}, {"s": "😀", "c": "表"}):
        with pytest.raises(FerryError, match=r"column '[sc]'.*utf8mb4"):
            load([[row]], db, strategy="append")
    load([[{"s": "表?", "c": "表\\"}]], db, strategy="append")
    assert db.run("SELECT * FROM t") == [("表?", "表\\")]
