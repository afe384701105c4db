"""What the tests of MySQL and MariaDB share."""

from types import SimpleNamespace
from uuid import uuid4

import pytest

BOTH = [pytest.mark.servers, pytest.mark.parametrize("system", ["mariadb", "mysql"])]
WRITER = "SELECT, INSERT, UPDATE, DELETE ON t"
"""The rights that the manual asks for on a destination table."""


def login(db, *grants):
    """The database as a new user sees it, who has these grants and those for Ferry's tables."""
    user = f"user_{uuid4().hex[:12]}"
    db.run(f"CREATE USER {user} IDENTIFIED BY 'few-rights'")
    state = "CREATE, SELECT, INSERT, DELETE ON _ferry_state"
    for grant in (*grants, state, f"CREATE TEMPORARY TABLES ON {db.name}.*"):
        db.run(f"GRANT {grant} TO {user}")
    return SimpleNamespace(uri=f"mysql://{user}:few-rights@127.0.0.1:{db.port}/{db.name}")
