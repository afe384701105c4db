"""A user and a password that break any URI which is not escaped with care."""

from tests.support.postgres import PostgresDatabase

USER = "me@srv"
PASSWORD = "p@ss w+rd/#?%:"
MASK_KEY = "mask:key-s3cret"


def create_login(database):
    """Let the user into this database, and return the fields of an Airflow connection to it."""
    if isinstance(database, PostgresDatabase):
        conn_type = "postgres"
        if not database.run("SELECT 1 FROM pg_roles WHERE rolname = %s", [USER]):
            database.run(f"CREATE USER \"{USER}\" SUPERUSER PASSWORD '{PASSWORD}'")
    else:
        conn_type = "mysql"
        database.run("CREATE USER IF NOT EXISTS %s IDENTIFIED BY %s", [USER, PASSWORD])
        database.run("GRANT ALL ON *.* TO %s", [USER])
    return {
        "conn_type": conn_type,
        "host": "127.0.0.1",
        "port": database.port,
        "login": USER,
        "password": PASSWORD,
        "schema": database.name,
    }


def shows_a_secret(text):
    return any(part in text for part in ("p@ss", "p%40ss", "w+rd", "w%2Brd", "key-s3cret"))
