-- A film rental shop, with all that makes a real schema hard to copy.
CREATE TYPE rating AS ENUM ('G', 'PG', 'PG-13', 'R');
CREATE DOMAIN year AS integer CONSTRAINT year_range CHECK (VALUE BETWEEN 1901 AND 2155);
CREATE FUNCTION touch() RETURNS trigger LANGUAGE plpgsql
    AS 'BEGIN NEW.last_update = now(); RETURN NEW; END';
CREATE SEQUENCE film_numbers;

CREATE TABLE film (
    film_id integer PRIMARY KEY DEFAULT nextval('film_numbers'),
    title varchar(255) NOT NULL UNIQUE,
    release_year year,
    rental_rate numeric(4,2) NOT NULL DEFAULT 4.99 CONSTRAINT rate_is_positive CHECK (rental_rate > 0),
    rating rating DEFAULT 'G',
    features text[],
    fulltext tsvector,
    title_length integer GENERATED ALWAYS AS (length(title)) STORED,
    last_update timestamptz NOT NULL DEFAULT now()
);
CREATE INDEX film_fulltext ON film USING gist (fulltext);
CREATE INDEX film_lower_title ON film (lower(title)) WHERE rating <> 'R';
CREATE TRIGGER last_updated BEFORE UPDATE ON film FOR EACH ROW EXECUTE FUNCTION touch();

CREATE TABLE store (store_id integer GENERATED ALWAYS AS IDENTITY PRIMARY KEY, manager_id integer);
CREATE TABLE staff (
    staff_id serial PRIMARY KEY,
    email text NOT NULL,
    store_id integer NOT NULL REFERENCES store ON DELETE RESTRICT,
    boss_id integer REFERENCES staff ON DELETE SET NULL,
    picture bytea
);
CREATE UNIQUE INDEX staff_email ON staff (email);
ALTER TABLE store ADD FOREIGN KEY (manager_id) REFERENCES staff;

CREATE TABLE rental (
    rental_id bigserial,
    film_id integer NOT NULL REFERENCES film ON DELETE CASCADE,
    day date NOT NULL,
    PRIMARY KEY (rental_id, day)
) PARTITION BY RANGE (day);
CREATE TABLE rental_2025 PARTITION OF rental FOR VALUES FROM ('2025-01-01') TO ('2026-01-01');
CREATE TABLE rental_2026 PARTITION OF rental FOR VALUES FROM ('2026-01-01') TO ('2027-01-01');
CREATE INDEX rental_film ON rental (film_id);

CREATE TABLE payment (payment_id serial PRIMARY KEY, amount numeric(5,2) NOT NULL);
CREATE TABLE payment_old (CHECK (amount < 100)) INHERITS (payment);
ALTER TABLE payment ENABLE ROW LEVEL SECURITY;
CREATE POLICY small ON payment USING (amount < 50);

CREATE VIEW film_list AS SELECT title, rating FROM film;

INSERT INTO film (title, release_year, rating, features, fulltext) VALUES
    ('Alien Harvest', 2006, 'PG-13', '{Trailers,"Deleted Scenes"}', 'alien harvest'),
    ('Bright Abyss', NULL, 'R', '{}', 'bright abyss'),
    ('Cold Orchard', 1999, NULL, NULL, NULL);
INSERT INTO store (manager_id) VALUES (NULL), (NULL);
INSERT INTO staff (email, store_id, picture) VALUES
    ('ann@example.test', 1, '\x00ff'), ('bo@example.test', 2, NULL);
UPDATE store SET manager_id = store_id;
UPDATE staff SET boss_id = 2 WHERE staff_id = 1;
INSERT INTO rental (film_id, day) VALUES (1, '2025-05-01'), (2, '2026-05-01');
INSERT INTO payment (amount) VALUES (2.99);
INSERT INTO payment_old (amount) VALUES (0.99), (5.99);
