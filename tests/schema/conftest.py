from pathlib import Path

import pytest

from tests.sync.conftest import ferry_sync  # noqa: F401
from tests.tables.conftest import family, load, new_database  # noqa: F401

CASES = Path(__file__).parents[1] / "cases"


@pytest.fixture
def twin(postgres_server):
    """A second empty PostgreSQL database."""
    return postgres_server.create_database()


@pytest.fixture
def rentals(new_database):  # noqa: F811
    """Makes the rental shop in a server."""

    def make(system):
        edition = "postgres" if family(system) == "postgres" else "mysql"
        db = new_database(system)
        db.run((CASES / f"rentals_{edition}.sql").read_text())
        return db

    return make
