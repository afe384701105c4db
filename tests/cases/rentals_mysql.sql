-- The film rental shop, as MySQL and MariaDB would have it.
CREATE TABLE film (
    film_id smallint unsigned PRIMARY KEY AUTO_INCREMENT,
    title varchar(255) NOT NULL,
    release_year year,
    rental_rate decimal(4,2) NOT NULL DEFAULT 4.99,
    rating enum('G', 'PG', 'PG-13', 'R') DEFAULT 'G',
    features set('Trailers', 'Deleted Scenes'),
    blurb varchar(40) DEFAULT 'it''s, (new) \\ CHECK',
    title_length int GENERATED ALWAYS AS (char_length(title)) STORED,
    last_update timestamp NOT NULL DEFAULT CURRENT_TIMESTAMP ON UPDATE CURRENT_TIMESTAMP,
    UNIQUE KEY title (title),
    FULLTEXT KEY film_fulltext (blurb),
    CONSTRAINT rate_is_positive CHECK (rental_rate > 0),
    CONSTRAINT title_is_a_word CHECK (title REGEXP '^[A-Z]')
);
CREATE TRIGGER trimmed BEFORE INSERT ON film FOR EACH ROW SET NEW.title = trim(NEW.title);
CREATE PROCEDURE count_films() SELECT count(*) FROM film;

CREATE TABLE store (store_id int PRIMARY KEY AUTO_INCREMENT, manager_id int, KEY by_id (manager_id));
CREATE TABLE staff (
    staff_id int PRIMARY KEY AUTO_INCREMENT,
    email varchar(50) NOT NULL,
    store_id int NOT NULL,
    boss_id int,
    picture blob,
    UNIQUE KEY staff_email (email(20)),
    KEY by_id (store_id),
    FOREIGN KEY (store_id) REFERENCES store (store_id) ON UPDATE CASCADE,
    FOREIGN KEY (boss_id) REFERENCES staff (staff_id) ON DELETE SET NULL
);
ALTER TABLE store ADD FOREIGN KEY (manager_id) REFERENCES staff (staff_id);

CREATE TABLE rental (
    rental_id bigint unsigned AUTO_INCREMENT,
    film_id smallint unsigned NOT NULL,
    day date NOT NULL,
    PRIMARY KEY (rental_id, day)
) PARTITION BY RANGE COLUMNS (day) (
    PARTITION p2025 VALUES LESS THAN ('2026-01-01'), PARTITION rest VALUES LESS THAN (MAXVALUE)
);
CREATE TABLE payment (payment_id int PRIMARY KEY AUTO_INCREMENT, amount decimal(5,2) NOT NULL);

CREATE VIEW film_list AS SELECT title, rating FROM film;

INSERT INTO film (title, release_year, rating, features) VALUES
    ('Alien Harvest', 2006, 'PG-13', 'Trailers,Deleted Scenes'),
    ('Bright Abyss', NULL, 'R', ''),
    ('Cold Orchard', 1999, NULL, NULL);
INSERT INTO store VALUES (1, NULL), (2, NULL);
INSERT INTO staff (email, store_id, picture) VALUES
    ('ann@example.test', 1, X'00ff'), ('bo@example.test', 2, NULL);
UPDATE store SET manager_id = store_id;
UPDATE staff SET boss_id = 2 WHERE staff_id = 1;
INSERT INTO rental (film_id, day) VALUES (1, '2025-05-01'), (2, '2026-05-01');
INSERT INTO payment (amount) VALUES (2.99), (0.99), (5.99);
DELETE FROM payment WHERE payment_id > 1;
