"""Sources with odd encodings, constraints and timeouts, and one that is restored from an image."""

import os
import shlex
import signal
import subprocess
import tempfile
import time
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from uuid import uuid4

import pytest

from airflow_ferry.core.errors import FerryError
from tests.cdc.test_position import at
from tests.support.postgres import PostgresDatabase, running_postgres
from tests.support.programs import free_port, wait_until


@pytest.mark.parametrize("source", ["postgres18"], indirect=True)
def test_a_null_under_a_constraint_that_is_not_valid(pipe, t):
    pipe.source.run("""
        INSERT INTO t VALUES (3, NULL), (4, NULL);
        ALTER TABLE t ADD CONSTRAINT filled NOT NULL v NOT VALID""")
    pipe.run()
    pipe.source.run("UPDATE t SET v = 'd' WHERE id = 4")
    pipe.run()
    pipe.check()


@pytest.fixture
def raw(postgres_server):
    name = f"db_{uuid4().hex[:12]}"
    postgres_server.run(f"CREATE DATABASE {name} ENCODING SQL_ASCII TEMPLATE template0")
    db = PostgresDatabase(postgres_server.port, name)
    db.run("CREATE TABLE t (id text PRIMARY KEY, v text, tags text[])")
    yield db
    mine = f"FROM pg_replication_slots WHERE database = '{name}'"
    wait_until(lambda: not db.run(f"SELECT 1 {mine} AND active"), "the readers to end")
    db.run(f"SELECT pg_drop_replication_slot(slot_name) {mine}")


@pytest.mark.parametrize("system", ["postgres", "sqlite"])
def test_text_in_the_encoding_that_the_connection_names(make_pipe, raw, system):
    pipe, uri = make_pipe(system), f"{raw.uri}?client_encoding=latin1"
    raw.run(r"INSERT INTO t VALUES (E'\351', E'caf\351', ARRAY[E'\351'])")
    with pytest.raises(FerryError, match=r"column 'id'.*client_encoding=latin1"):
        pipe.run(uri=raw.uri)
    pipe.run(uri=uri)
    assert pipe.rows("id, v") == [("é", "café")]
    raw.run(r"UPDATE t SET id = E'\303\251'")
    assert pipe.run(uri=uri).snapshots == []
    assert pipe.rows("id, v, CAST(tags AS text)") == [("Ã©", "café", "{é}")]


def test_logged_bytes_that_are_no_text(pipe, raw):
    pipe.run(uri=raw.uri)
    raw.run(r"INSERT INTO t VALUES ('a', E'caf\351')")
    with pytest.raises(FerryError, match=r"column 'v'.*Mend it"):
        pipe.run(uri=raw.uri)
    raw.run(r"UPDATE t SET v = E'caf\303\251'")
    assert pipe.run(uri=raw.uri).snapshots == []
    assert pipe.rows("v") == [("café",)]


def test_timeouts_for_idle_sessions_at_both_ends(pipe, t):
    for db in (pipe.source, pipe.copy):
        for name in ("idle_session_timeout", "idle_in_transaction_session_timeout"):
            db.run(f"ALTER DATABASE {db.name} SET {name} = '1s'")
    pipe.run(on_progress=at("snapshot", lambda: time.sleep(1.2)))
    pipe.source.run("DELETE FROM t WHERE id = 1")
    pipe.run(on_progress=at("applying", lambda: time.sleep(1.2)))
    pipe.check()


@contextmanager
def image_of(server):
    """A second server on a copy of the first one's disk."""
    server.run("CHECKPOINT")
    [(data,)] = server.run("SHOW data_directory")
    user = "nobody" if os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory(prefix="ferry-image-") as folder:
        subprocess.run(["cp", "-a", f"{data}/.", folder], check=True)
        Path(folder, "postmaster.pid").unlink()
        image = replace(server, port=free_port())
        command = [*shlex.split(Path(data, "postmaster.opts").read_text()), "-D", folder]
        command.append(f"--port={image.port}")
        ready = [Path(command[0]).with_name("pg_isready"), "-q", "-d", image.uri]
        with subprocess.Popen(command, stderr=subprocess.DEVNULL, user=user, cwd=folder) as process:
            try:
                wait_until(lambda: subprocess.call(ready) == 0, "the image to start")
                yield image
            finally:
                process.send_signal(signal.SIGQUIT)


def test_a_source_that_was_restored_with_its_slot(make_pipe):
    pipe = make_pipe("sqlite")
    with running_postgres() as server:
        server.run("CREATE TABLE t (id int PRIMARY KEY)")
        pipe.run(uri=server.uri)
        with image_of(server) as image:
            server.run("INSERT INTO t VALUES (0)")
            pipe.run(uri=server.uri)
            image.run("INSERT INTO t VALUES (1)")
            image.run("INSERT INTO t SELECT generate_series(2, 5000)")
            with pytest.raises(FerryError, match=r"after a restore.*full_refresh"):
                pipe.run(uri=image.uri)
            assert pipe.rows() == [(0,)]
            pipe.run(uri=image.uri, full_refresh=True)
            assert pipe.rows("min(id), count(*)") == [(1, 5000)]
