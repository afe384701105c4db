-- The databases of the example DAGs. PostgreSQL's image runs this when its volume is new.
CREATE DATABASE shop;
CREATE DATABASE warehouse;
\connect shop

CREATE TABLE customers (id integer PRIMARY KEY, name text NOT NULL, email text);
INSERT INTO customers
SELECT n, 'Customer ' || n, 'customer' || n || '@example.com' FROM generate_series(1, 1000) n;

CREATE TABLE orders (
    id bigint PRIMARY KEY,
    customer_id integer NOT NULL,
    total numeric(12, 2) NOT NULL,
    updated_at timestamptz NOT NULL
);
INSERT INTO orders
SELECT n, n % 1000 + 1, n % 50000 / 100.0, timestamptz '2025-01-01 00:00Z' + n * interval '1 minute'
FROM generate_series(1, 200000) n;
