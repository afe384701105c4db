import pytest

from airflow_ferry.core.errors import ConfigError
from airflow_ferry.core.sql.builder import SqlBuilder
from tests.support.manual import blocks
from tests.sync.support import rows, sync
from tests.tables.conftest import family

TABLES = """
    CREATE TABLE p (id {counter} PRIMARY KEY, code varchar(9), CONSTRAINT one_code UNIQUE (code));
    CREATE TABLE t (id {counter} PRIMARY KEY, n int DEFAULT 7, secret varchar(9) DEFAULT 'hush',
        code varchar(9), up int,
        CONSTRAINT small CHECK (n < 10), CONSTRAINT known CHECK (secret <> 'hidden'),
        CONSTRAINT to_p FOREIGN KEY (code) REFERENCES p (code),
        CONSTRAINT to_t FOREIGN KEY (up) REFERENCES t (id));
    CREATE INDEX by_secret ON t (secret, n);
    INSERT INTO p (code) VALUES ('a'); INSERT INTO t (n, code) VALUES (1, 'a'), (2, 'a');
    UPDATE t SET up = 2 WHERE id = 1"""
REFUSED = r"(?i)violat|duplicate|constraint"

pairs = pytest.mark.parametrize(
    "ends", ["postgres postgres", "mariadb mariadb", "mariadb postgres"], indirect=True
)


@pytest.fixture
def ends(request, new_database, postgres_server):
    system, to = request.param.split()
    source = new_database(system)
    counter = "serial" if family(system) == "postgres" else "int AUTO_INCREMENT"
    source.run(TABLES.format(counter=counter))
    return source, new_database(to)


def lacks(stats, *parts):
    return any(all(part in line for part in parts) for line in stats.not_carried)


def test_other_pairs_are_refused(new_database, load):
    source, copy = new_database("sqlite"), new_database("duckdb")
    source.run("CREATE TABLE t (id INTEGER)")
    with pytest.raises(ConfigError, match="full_schema takes a table from PostgreSQL"):
        load(source, copy, full_schema=True)
    assert copy.run("SHOW TABLES") == []


def test_so_are_a_query_and_the_way_back_to_mysql(postgres, twin, mariadb, load):
    postgres.run("CREATE TABLE t (id int)")
    with pytest.raises(ConfigError, match="cannot take t to mysql"):
        load(postgres, mariadb, full_schema=True)
    with pytest.raises(ConfigError, match=r"cannot take \(query\)"):
        load(postgres, twin, sql="TABLE t", full_schema=True)


@pytest.mark.servers
@pairs
def test_a_load_by_itself_keeps_only_foreign_keys_to_its_own_rows(ends, load):
    source, copy = ends
    for strategy in (None, "replace", "mirror"):
        stats = load(source, copy, full_schema=True, strategy=strategy)
        assert rows(copy, "t") == rows(source, "t")
        assert lacks(stats, "'to_p'", "only a sync")
    copy.run("INSERT INTO t (code) VALUES ('z')")
    assert rows(copy, "t")[-1] == (3, 7, "hush", "z", None)
    with pytest.raises(Exception, match=REFUSED):
        copy.run("UPDATE t SET up = 9")


@pytest.mark.servers
@pairs
def test_renamed_excluded_and_masked_columns(ends):
    source, copy = ends
    own = {"rename_columns": {"n": "m", "code": "ref"}, "masks": {"secret": "md5"}}
    overrides = {
        "t": {**own, "exclude_columns": ["up"], "destination_table": "u"},
        "p": {"rename_columns": {"code": "tag"}},
    }
    stats = sync(source, copy, full_schema=True, overrides=overrides)
    [own] = (each for name, each in stats.tables.items() if name.endswith(".t"))
    assert lacks(own, "default of the column 'secret'", "masked")
    assert lacks(own, "'known'", "masked")
    assert lacks(own, "'to_t'", "'up' is left out")
    assert not lacks(own, "by_secret")
    copy.run("INSERT INTO u (ref) VALUES ('a')")
    assert rows(copy, "u")[-1] == (3, 7, None, "a")
    for wrong in ("m = 10", "ref = 'z'"):
        with pytest.raises(Exception, match=REFUSED):
            copy.run(f"UPDATE u SET {wrong}")


@pytest.mark.servers
@pairs
def test_the_copy_follows_its_source_and_keeps_what_its_users_add(ends):
    source, copy = ends
    sync(source, copy, full_schema=True, strategy="merge")
    copy.run("ALTER TABLE t ADD CONSTRAINT mine CHECK (n <> 13)")
    source.run("ALTER TABLE t DROP CONSTRAINT small; ALTER TABLE t DROP CONSTRAINT to_p")
    source.run(
        "ALTER TABLE t ADD CONSTRAINT small CHECK (n < 99); ALTER TABLE t ALTER n SET DEFAULT 8"
    )
    source.run("INSERT INTO t (n, code) VALUES (50, 'z')")
    planned = sync(source, copy, full_schema=True, strategy="merge", dry_run=True).tables
    assert any("Would drop the check 'small'" in x for t in planned.values() for x in t.planned)
    with pytest.raises(Exception, match=REFUSED):
        copy.run("UPDATE t SET n = 50")

    stats = sync(source, copy, full_schema=True, strategy="merge")
    assert sum(len(table.schema_changes) for table in stats.tables.values()) == 5
    assert rows(copy, "t") == rows(source, "t")
    copy.run("INSERT INTO t (code) VALUES ('y')")
    assert rows(copy, "t", "id, n")[-1] == (4, 8)
    for wrong in (13, 99):
        with pytest.raises(Exception, match=REFUSED):
            copy.run(f"UPDATE t SET n = {wrong}")


@pytest.mark.servers
@pytest.mark.parametrize("strategy", ["replace", "append"])
@pytest.mark.parametrize("ends", ["postgres postgres", "mariadb mariadb"], indirect=True)
def test_a_retry_picks_up_after_a_death_between_two_statements(ends, strategy, monkeypatch):
    source, copy = ends
    add, options = SqlBuilder._add, {"full_schema": True, "strategy": strategy, "load_id": "one"}

    def add_or_die(builder, furnishing, part):
        if part.key.name == "by_secret":
            builder.db.cut(builder.db.session)
        add(builder, furnishing, part)

    with monkeypatch.context() as patch, pytest.raises(Exception, match="Could not give"):
        patch.setattr(SqlBuilder, "_add", add_or_die)
        sync(source, copy, **options)
    sync(source, copy, **options)
    assert rows(copy, "t") == rows(source, "t")
    copy.run("INSERT INTO t (code) VALUES ('a')")
    with pytest.raises(Exception, match=REFUSED):
        copy.run("UPDATE t SET code = 'z'")


@pytest.mark.servers
@pytest.mark.parametrize("ends", ["postgres postgres", "mariadb mariadb"], indirect=True)
def test_what_would_break_or_is_not_ferrys_to_change_is_listed(ends, load):
    source, copy = ends
    history = load(source, copy, table="p", strategy="scd2", full_schema=True)
    assert lacks(history, "'one_code'", "keeps old rows")
    source.run("INSERT INTO p (code) VALUES ('private')")
    for is_full in (False, True):
        stats = load(
            source,
            copy,
            table="p",
            destination_table="twice",
            strategy="append",
            full_schema=is_full,
            exclude_columns="id",
        )
    assert lacks(stats, "'one_code'")
    assert not lacks(stats, "private")
    load(source, copy, destination_table="bare")
    frozen = {"strategy": "replace", "schema_contract": "freeze", "full_schema": True}
    assert lacks(load(source, copy, destination_table="bare", **frozen), "'small'", "frozen")
    copy.run("UPDATE bare SET n = 50")
    copy.run("CREATE TABLE t (id int, n int, secret text, code text, up int)")
    assert lacks(load(source, copy, strategy="append", full_schema=True), "'small'", "did not make")
    copy.run("UPDATE t SET n = 50")


@pytest.mark.parametrize("ends", ["postgres postgres", "mariadb mariadb"], indirect=True)
def test_a_key_is_widened_under_a_foreign_key(ends):
    (source, copy), strategy = ends, "merge"
    sync(source, copy, full_schema=True, strategy=strategy)
    wider = "MODIFY id bigint AUTO_INCREMENT, MODIFY up bigint"
    if "postgres" in source.uri:
        wider = "ALTER id TYPE bigint, ALTER up TYPE bigint"
    source.run(f"""
        ALTER TABLE t DROP CONSTRAINT to_t; ALTER TABLE t {wider};
        ALTER TABLE t ADD CONSTRAINT to_t FOREIGN KEY (up) REFERENCES t (id);
        INSERT INTO t (id, up) VALUES (5000000000, 5000000000)""")
    sync(source, copy, full_schema=True, strategy=strategy)
    assert rows(copy, "t") == rows(source, "t")
    with pytest.raises(Exception, match=REFUSED):
        copy.run("INSERT INTO t (id, up) VALUES (8, 9)")


@pytest.mark.parametrize(
    "ends", ["postgres postgres", "mariadb mariadb", "mysql mysql"], indirect=True
)
def test_a_mirrors_rows_trade_their_unique_values(ends):
    source, copy = ends
    source.run("""
        INSERT INTO p (code) VALUES ('b'), ('c'), ('d'), ('e');
        CREATE TABLE child (
            id int PRIMARY KEY, p int, FOREIGN KEY (p) REFERENCES p (id) ON DELETE CASCADE);
        INSERT INTO child VALUES (1, 2), (2, 3)""")
    sync(source, copy, full_schema=True, strategy="mirror")
    source.run("DELETE FROM p WHERE id = 4")
    for code, id_ in (("x", 2), ("b", 3), ("c", 2), ("d", 5)):
        source.run(f"UPDATE p SET code = '{code}' WHERE id = {id_}")
    sync(source, copy, full_schema=True, strategy="mirror")
    assert rows(copy, "p") == [(1, "a"), (2, "c"), (3, "b"), (5, "d")]
    assert rows(copy, "child") == [(1, 2), (2, 3)]
    with pytest.raises(Exception, match=REFUSED):
        copy.run("INSERT INTO p (code) VALUES ('b')")


def test_another_schema_gets_its_own_types_and_sequences(rentals, twin):
    shop = rentals("postgres")
    uri = twin.role("CREATE SCHEMA raw AUTHORIZATION {role}")
    for _ in range(2):
        sync(shop, uri, full_schema=True, destination_schema="raw")
    twin.run("INSERT INTO raw.film (title) VALUES ('Dry Season')")
    assert twin.run("SELECT film_id, rating FROM raw.film ORDER BY 1")[-1] == (4, "G")
    assert twin.run("SELECT FROM pg_indexes WHERE indexname = 'film_lower_title'")
    for catalogue, column in (("pg_type", "typnamespace"), ("pg_class", "relnamespace")):
        assert not twin.run(f"SELECT FROM {catalogue} WHERE {column} = 'public'::regnamespace")


def test_a_copy_beside_its_source_shares_nothing_with_it(postgres, load):
    postgres.run("""
        CREATE SEQUENCE invoices; CREATE FUNCTION f() RETURNS int LANGUAGE sql AS 'SELECT 1';
        CREATE TABLE t (id serial PRIMARY KEY, code text UNIQUE DEFAULT 'I-' || nextval('invoices'),
            "zone" timestamptz CHECK ("zone" > '2000-01-01' AND code <> 'zone'),
            n int GENERATED ALWAYS AS IDENTITY (INCREMENT 10 CACHE 5), name text COLLATE "C");
        INSERT INTO t DEFAULT VALUES; INSERT INTO t DEFAULT VALUES""")
    for _ in range(2):
        options = {"rename_columns": {"zone": "At"}, "strategy": "merge", "full_schema": True}
        stats = load(postgres, postgres, destination_table="u", **options)
    assert stats.not_carried == [
        "The ALWAYS of the identity of the column 'n' of public.t: a load may have to update that"
        " column."
    ]
    for table in "ut":
        [new] = postgres.run(f"INSERT INTO {table} DEFAULT VALUES RETURNING id, code, n > 11")
        assert new == (3, "I-3", True)
    with pytest.raises(Exception, match=REFUSED):
        postgres.run("""UPDATE u SET "At" = '1999-01-01'""")


def test_the_manuals_load(postgres, twin):
    postgres.run("""
        CREATE FUNCTION next_code() RETURNS text LANGUAGE sql AS $$SELECT 'a'$$;
        CREATE TABLE orders (id serial PRIMARY KEY, code text DEFAULT next_code())""")
    names = {"source_uri": postgres.uri, "destination_uri": twin.uri}
    exec(blocks("docs/full-schema.md")[0], names)
    assert names["stats"].not_carried == blocks("docs/full-schema.md", "text")[0].splitlines()
    assert twin.run("INSERT INTO orders DEFAULT VALUES RETURNING id") == [(1,)]
