def rows(db):
    return sorted(db.run("SELECT * FROM t"), key=repr)


def tables(db):
    schema = "current_schema()" if is_postgres(db) else "DATABASE()"
    found = db.run(
        f"SELECT table_name FROM information_schema.tables WHERE table_schema = {schema}"
    )
    return sorted(name for (name,) in found)


def staged(db):
    return [name for name in tables(db) if name.startswith("_ferry_range_")]


def is_postgres(db):
    return db.uri.startswith("postgres")


def read_by_itself(caplog):
    """Whether publishing gave up the staged ranges, which a right result alone would not show."""
    return "by itself" in caplog.text
