"""A migration of several tables between two syncs."""

import pytest


@pytest.mark.parametrize("strategy", ["replace", "mirror"])
def test_a_view_that_joins_two_changed_tables(shop, db, ferry_sync, strategy):
    assert not ferry_sync(shop, db, f"--strategy {strategy}").exit_code
    db.run("""CREATE VIEW sales AS
        SELECT email, total FROM orders JOIN customers ON customers.id = customer_id""")
    shop.run("""
        DROP TABLE customers; DROP TABLE orders;
        CREATE TABLE customers (id TEXT PRIMARY KEY, email TEXT);
        CREATE TABLE orders (id INTEGER, customer_id TEXT, total INTEGER, PRIMARY KEY (id, total));
        INSERT INTO customers VALUES ('ann', 'ann@example.test');
        INSERT INTO orders VALUES (10, 'ann', 5), (10, 'ann', 6)""")
    result = ferry_sync(shop, db, f"--strategy {strategy}")
    assert not result.exit_code, result.output
    found = db.run("SELECT * FROM sales ORDER BY total")
    assert found == [("ann@example.test", 5), ("ann@example.test", 6)]
