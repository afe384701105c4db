from concurrent.futures import ThreadPoolExecutor

import pytest

from airflow_ferry.core.cdc.capture import capture_changes, remove_capture
from airflow_ferry.core.cdc.options import CdcOptions
from airflow_ferry.core.errors import FerryError
from tests.sync.support import sync

OWN_TYPES = "SELECT count(*) FROM pg_type WHERE oid >= 16384"
ROWS = "SELECT t::text FROM t ORDER BY id"


@pytest.fixture
def source(postgres):
    postgres.run("""
        CREATE SCHEMA "Odd one"; CREATE TYPE mood AS ENUM ('sad', 'it''s ok');
        CREATE DOMAIN "Odd one".price AS numeric(6,2) NOT NULL CHECK (VALUE > 0);
        CREATE DOMAIN cheer AS mood DEFAULT 'it''s ok' CHECK (VALUE <> 'sad');
        CREATE TYPE pair AS (moods mood[], cost "Odd one".price);
        CREATE TABLE t (id int PRIMARY KEY, m mood, pairs pair[], c cheer, p "Odd one".price);
        INSERT INTO t VALUES (1, 'sad', ARRAY[('{sad,NULL}', 1.5)::pair], DEFAULT, 2)""")
    return postgres


def labels(db, name="mood"):
    return db.run(f"SELECT enum_range(NULL::{name})::text[]")[0][0]


def add_labels(source):
    for label in ("'grim' BEFORE 'sad'", "'dire' BEFORE 'grim'", "'so-so' AFTER 'sad'", "'glad'"):
        source.run(f"ALTER TYPE mood ADD VALUE {label}")
    source.run("INSERT INTO t VALUES (2, 'dire', ARRAY[('{glad}', 1)::pair], 'so-so', 1)")


@pytest.mark.parametrize(
    "options", [{}, {"sql": "TABLE t", "primary_key": "id"}, {"transform": lambda rows: rows}]
)
def test_types_are_made_and_gain_labels_in_order(source, twin, load, options):
    load(source, twin, **options)
    assert twin.run(ROWS) == source.run(ROWS)
    add_labels(source)
    stats = load(source, twin, strategy="merge", preoperator="DELETE FROM t", **options)
    assert twin.run(ROWS) == source.run(ROWS)
    assert labels(twin) == ["dire", "grim", "sad", "so-so", "it's ok", "glad"]
    assert "The enum public.mood gains the label 'dire'." in stats.schema_changes
    assert load(source, twin, strategy="replace", **options).schema_changes == []
    with pytest.raises(Exception, match="violates check"):
        twin.run("UPDATE t SET pairs = ARRAY[(NULL, 0)::pair]")


def test_a_dry_run_and_a_column_that_is_not_copied_make_none(source, twin, load):
    planned = load(source, twin, dry_run=True).planned
    assert "Schema change: The type public.pair is created." in planned
    sync(source, twin, dry_run=True)
    assert twin.run(OWN_TYPES) == [(0,)]
    hidden = {"masks": {"m": "md5"}, "column_types": {"c": "text"}}
    load(source, twin, exclude_columns=["pairs", "p"], **hidden)
    assert not twin.run("SELECT FROM pg_enum")


@pytest.mark.parametrize("hindrance", ["frozen", "not the owner"])
def test_a_label_that_may_not_be_added_fails_only_a_row_with_it(source, twin, load, hindrance):
    load(source, twin)
    options, copy = {"strategy": "replace", "destination_table": "t"}, twin
    if hindrance == "frozen":
        options["schema_contract"] = "freeze"
    else:
        copy = twin.role('GRANT ALL ON t TO {role}; GRANT USAGE ON SCHEMA "Odd one" TO {role}')
    source.run("ALTER TYPE mood ADD VALUE 'glad'")
    load(source, copy, **options)
    source.run("UPDATE t SET m = 'glad'")
    with pytest.raises(FerryError, match="column 'm'") as refusal:
        load(source, copy, **options)
    assert labels(twin) == ["sad", "it's ok"]
    twin.run(str(refusal.value).partition("by hand: ")[2])
    load(source, copy, **options)
    assert twin.run(ROWS) == source.run(ROWS)


def test_a_role_with_one_schema_has_its_types_there(source, twin, load):
    uri = twin.role("GRANT CREATE ON SCHEMA public TO {role}")
    for _ in range(2):
        assert load(source, uri, destination_table="t", strategy="replace").rows_written == 1
    assert twin.run("SELECT pg_typeof(p)::text FROM t") == [("price",)]


def test_a_namesake_that_would_change_values_is_not_used(postgres, twin, load):
    postgres.run("CREATE DOMAIN price AS numeric(8,4); CREATE TABLE t AS SELECT 1.2345::price AS p")
    twin.run("CREATE DOMAIN price AS numeric(8,2)")
    for _ in range(2):
        load(postgres, twin, strategy="replace")
        assert twin.run("SELECT p::text FROM t") == [("1.2345",)]


def test_types_follow_their_migrations(source, twin, load):
    load(source, twin, strategy="merge")
    source.run("""
        ALTER DOMAIN "Odd one".price DROP CONSTRAINT price_check;
        ALTER TYPE pair ADD ATTRIBUTE note text; CREATE TYPE humour AS ENUM ('sad', 'wry');
        ALTER TABLE t ALTER m TYPE humour USING m::text::humour;
        INSERT INTO t VALUES (2, 'wry', ARRAY[('{}', -1, 'new')::pair], NULL, -1)""")
    load(source, twin, strategy="merge")
    assert twin.run(ROWS) == source.run(ROWS)
    assert twin.run("SELECT DISTINCT pg_typeof(m)::text FROM t") == [("humour",)]


REORDERING = """
    CREATE TYPE size AS ENUM ('L', 'XL', 'S'); CREATE TABLE sizes (s size PRIMARY KEY);
    CREATE TABLE t (id int PRIMARY KEY, s size DEFAULT 'S' REFERENCES sizes CHECK (s <> 'XL'),
        more size[]);
    CREATE INDEX small ON t (id) WHERE s = 'S';
    INSERT INTO sizes VALUES ('L'), ('S'); INSERT INTO t VALUES (1, 'L', '{XL}'), (2, 'S', NULL)"""


def remake(db, labels):
    db.run("DROP TABLE t, sizes; DROP TYPE size;" + REORDERING.replace("'L', 'XL', 'S'", labels))


@pytest.mark.parametrize("preoperator", [None, "DELETE FROM t WHERE id = 9"])
def test_an_enum_takes_its_sources_new_order(postgres, twin, preoperator):
    postgres.run(REORDERING.replace("'L', 'XL', 'S'", "'L', 'M', 'XL', 'S'"))
    options = {"strategy": "merge", "full_schema": True}
    sync(postgres, twin, **options)
    twin.run("""
        CREATE VIEW w AS SELECT id FROM t JOIN sizes USING (s) WHERE s > 'S';
        GRANT SELECT ON w TO PUBLIC; UPDATE t SET id = 3, more = '{M}' WHERE id = 2""")
    remake(postgres, "'XS', 'S', 'L', 'XL'")
    change = "The enum public.size takes the new order of its source."
    assert change in str(sync(postgres, twin, dry_run=True, **options).to_json())
    stats = sync(postgres, twin, overrides={"t": {"preoperator": preoperator}}, **options)
    assert change in stats.tables["public.sizes"].schema_changes
    assert labels(twin, "size") == ["XS", "S", "L", "M", "XL"]
    assert twin.run("SELECT id, has_table_privilege('public', 'w', 'SELECT') FROM w") == [(1, True)]
    assert twin.run(ROWS) == [("(1,L,{XL})",), ("(2,S,)",), ("(3,S,{M})",)]
    assert not any(t.schema_changes for t in sync(postgres, twin, **options).tables.values())


def test_an_enum_that_cannot_take_a_new_order(postgres, postgres_server, twin, load):
    postgres.run(REORDERING)
    load(postgres, twin)
    twin.run("CREATE FUNCTION f(size) RETURNS int LANGUAGE sql AS 'SELECT 1'")
    other = postgres_server.create_database()
    other.run(REORDERING.replace("'L', 'XL', 'S'", "'S', 'L', 'XL'"))
    assert load(other, twin, strategy="merge").schema_changes == []
    remake(postgres, "'S', 'L', 'XL'")
    with pytest.raises(FerryError, match=r"new order.*function f") as failure:
        load(postgres, twin, strategy="merge")
    twin.run(str(failure.value).partition("for good: ")[2])
    load(postgres, twin, strategy="merge")
    assert labels(twin, "size") == ["L", "XL", "S"]


def test_any_other_kind_of_type_must_be_there(postgres, twin, load):
    postgres.run("""
        CREATE TYPE span AS RANGE (subtype = float8); CREATE TYPE pair AS (s span);
        CREATE TABLE t (p pair)""")
    with pytest.raises(FerryError, match="column 'p': its type span has yet to be created"):
        load(postgres, twin)
    assert twin.run(OWN_TYPES) == [(0,)]


def test_loads_side_by_side_make_each_type_once(source, twin, load):
    def copy(number):
        return load(source, twin, destination_table=f"t{number}", strategy="replace")

    for _ in range(2):
        with ThreadPoolExecutor(4) as pool:
            changes = [each for stats in pool.map(copy, range(4)) for each in stats.schema_changes]
        assert len(changes) == len(set(changes)) == 4
        if len(labels(source)) == 2:
            add_labels(source)
    assert labels(twin) == labels(source)


def test_a_capture_makes_them_too(source, twin):
    options = CdcOptions(tables="t")
    try:
        capture_changes(source.uri, twin.uri, options)
        add_labels(source)
        capture_changes(source.uri, twin.uri, options)
        source.run("DELETE FROM t WHERE id = 1; UPDATE t SET m = 'grim'")
        assert capture_changes(source.uri, twin.uri, options).snapshots == []
        assert twin.run(ROWS) == source.run(ROWS)
    finally:
        remove_capture(source.uri, twin.uri, options)
