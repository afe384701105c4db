"""A schema with all that real ones have goes anywhere by one command."""

import shlex

import pytest

from tests.support.manual import blocks
from tests.sync.support import rows, sync
from tests.tables.conftest import family

pytestmark = pytest.mark.servers

SHOWN = {
    "film": "film_id, title, release_year, rental_rate, rating, title_length",
    "store": "*",
    "staff": "*",
    "rental": "*",
}
PAIRS = [
    ("postgres", "postgres"),
    ("postgres18", "postgres13"),
    ("postgres13", "pgbouncer"),
    ("mariadb", "mariadb"),
    ("mariadb", "mysql"),
    ("mysql", "mariadb"),
    ("mariadb", "postgres"),
    ("mysql", "postgres"),
]


def shown(db):
    return {table: rows(db, table, columns) for table, columns in SHOWN.items()}


def change(shop):
    shop.run("UPDATE film SET rental_rate = 1.5 WHERE film_id = 1")
    shop.run("INSERT INTO film (title) VALUES ('Dry Season')")
    shop.run("INSERT INTO staff (email, store_id) VALUES ('cy@example.test', 1)")
    shop.run("UPDATE store SET manager_id = 3 WHERE store_id = 1")


def check_refused(db, sql):
    with pytest.raises(Exception, match=r"(?i)violat|duplicate|constraint"):
        db.run(sql)


@pytest.mark.parametrize("to", ["postgres", "mariadb", "duckdb"])
@pytest.mark.parametrize("edition", ["postgres", "mariadb"])
def test_it_goes_by_one_command_twice(rentals, new_database, ferry_sync, edition, to):
    shop, copy = rentals(edition), new_database(to)
    for run in range(2):
        result = ferry_sync(shop, copy)
        assert result.exit_code == 0, result.output
        assert shown(copy) == shown(shop)
        assert "film_list" in result.output
        if run == 0:
            change(shop)
    if edition == "postgres":
        assert len(rows(copy, "payment")) + len(rows(copy, "payment_old")) == 3
        features = (
            ["Trailers", "Deleted Scenes"] if to != "mariadb" else '{Trailers,"Deleted Scenes"}'
        )
        assert copy.run("SELECT features, film.fulltext FROM film WHERE film_id = 1") == [
            (features, "'alien' 'harvest'")
        ]


@pytest.mark.parametrize(("edition", "to"), PAIRS)
def test_an_application_can_use_the_full_schema(rentals, new_database, ferry_sync, edition, to):
    shop, copy = rentals(edition), new_database(to)
    [command] = blocks("docs/full-schema.md", "sh")
    options = shlex.join(shlex.split(command)[4:])
    first = ferry_sync(shop, copy, options)
    assert first.exit_code == 0, first.output
    change(shop)
    second = ferry_sync(shop, copy, options)
    assert second.exit_code == 0, second.output
    assert shown(copy) == shown(shop)
    assert " gains " not in second.output
    assert " loses " not in second.output

    copy.run("INSERT INTO film (title) VALUES ('Empty Sky')")
    assert copy.run("SELECT film_id, rating, rental_rate * 100 FROM film WHERE film_id > 4") == [
        (5, "G", 499)
    ]
    copy.run("INSERT INTO store (manager_id) VALUES (1)")
    copy.run("INSERT INTO staff (email, store_id) VALUES ('di@example.test', 3)")
    copy.run("INSERT INTO rental (film_id, day) VALUES (5, '2026-06-01')")
    copy.run("INSERT INTO payment (amount) VALUES (1)")
    assert copy.run("SELECT max(rental_id) FROM rental") == [(3,)]
    assert copy.run("SELECT max(payment_id) FROM payment") == [(4,)]  # 2 and 3 were given out.
    check_refused(copy, "INSERT INTO film (title) VALUES ('Empty Sky')")
    check_refused(copy, "INSERT INTO film (title, rental_rate) VALUES ('Free', 0)")
    check_refused(copy, "INSERT INTO staff (email, store_id) VALUES ('di@example.test', 1)")
    check_refused(copy, "INSERT INTO staff (email, store_id) VALUES ('ed@example.test', 99)")
    check_refused(copy, "UPDATE store SET manager_id = 99")
    copy.run("UPDATE store SET manager_id = 1; DELETE FROM staff WHERE staff_id = 2")
    assert copy.run("SELECT boss_id FROM staff WHERE staff_id = 1") == [(None,)]
    if family(edition) == "mariadb":
        assert copy.run("SELECT blurb FROM film WHERE film_id = 5") == [("it's, (new) \\ CHECK",)]

    lacking = ["generated column 'title_length'", "partitioning", "The view "]
    if family(edition) == "postgres":
        lacking += ["trigger 'last_updated'", "function public.touch()", "policy 'small'"]
        lacking += ["row-level security", "inheritance", "inheritance"]
    else:
        lacking += ["trigger 'trimmed'", "count_films"]
    if family(edition) != family(to):
        lacking += ["'film_fulltext'", "'title_is_a_word'", "ON UPDATE", "list of members"]
        lacking += ["ignores case", "ignores case"]
    if (edition, to) == ("mysql", "mariadb"):
        lacking.append("'title_is_a_word'")  # MariaDB has no regexp_like.
    for output in (first.output, second.output):
        listed = [line for line in output.splitlines() if "Not carried over:" in line]
        assert all(any(part in line for line in listed) for part in lacking), listed
        assert len(listed) == len(lacking), listed


def test_postgres_gets_the_same_definitions(rentals, twin):
    shop = rentals("postgres")
    sync(shop, twin, full_schema=True)
    own = "('film', 'store', 'staff', 'payment', 'payment_old')"
    for query in (
        f"SELECT indexdef FROM pg_indexes WHERE tablename IN {own}",
        "SELECT conname, pg_get_constraintdef(oid) FROM pg_constraint"
        f" WHERE contype <> 'n' AND (conrelid::regclass::text IN {own} OR conname = 'year_range')",
        "SELECT table_name, column_name, column_default, is_nullable, identity_generation, udt_name"
        f" FROM information_schema.columns WHERE table_name IN {own}",
    ):
        assert sorted(twin.run(query), key=repr) == sorted(shop.run(query), key=repr)


@pytest.mark.parametrize("edition", ["mariadb", "mysql"])
def test_mysql_gets_the_same_definitions(rentals, new_database, edition):
    shop, copy = rentals(edition), new_database(edition)
    sync(shop, copy, full_schema=True)

    def clauses(db, table):
        lines = db.run(f"SHOW CREATE TABLE {table}")[0][1].splitlines()[1:-1]
        plain = (line.rstrip(",").replace(" CHARACTER SET utf8mb4", "") for line in lines)
        return {line.replace(" COLLATE utf8mb4_0900_ai_ci", "") for line in plain}

    for table in ("film", "store", "staff"):
        differing = clauses(shop, table) ^ clauses(copy, table)
        assert [line for line in differing if "title_length" not in line] == []
