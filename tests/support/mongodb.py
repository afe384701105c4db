"""A throwaway MongoDB server: a replica set of one, since change streams need a set."""

import subprocess
import tempfile
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import pytest

from tests.support.programs import free_port, require, wait_until


@dataclass
class MongoServer:
    port: int
    client: Any


@contextmanager
def running_mongodb():
    pymongo = pytest.importorskip("pymongo")
    port = free_port()
    with tempfile.TemporaryDirectory(prefix="ferry-mongodb-") as folder:
        command = [
            *(require("mongod"), "--dbpath", folder, "--bind_ip", "127.0.0.1", "--port", str(port)),
            *("--replSet", "ferry", "--nounixsocket", "--wiredTigerCacheSizeGB", "0.25"),
        ]
        options = {"directConnection": True, "serverSelectionTimeoutMS": 180_000}
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
            try:
                with pymongo.MongoClient("127.0.0.1", port, **options) as client:
                    members = [{"_id": 0, "host": f"127.0.0.1:{port}"}]
                    client.admin.command("replSetInitiate", {"_id": "ferry", "members": members})
                    wait_until(
                        lambda: client.admin.command("hello")["isWritablePrimary"], "MongoDB"
                    )
                    yield MongoServer(port, client)
            finally:
                process.kill()
