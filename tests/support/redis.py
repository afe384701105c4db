"""A throwaway Redis server."""

import socket
import subprocess
import tempfile
from contextlib import contextmanager, suppress

from tests.support.programs import free_port, require, wait_until


@contextmanager
def running_redis():
    """Yields the server's URL."""
    program, port = require("redis-server"), free_port()

    def answers():
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return True

    command = [program, "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
    with (
        tempfile.TemporaryDirectory(prefix="ferry-redis-") as folder,
        subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL) as process,
    ):
        try:
            wait_until(answers, "Redis to start")
            yield f"redis://127.0.0.1:{port}/0"
        finally:
            process.kill()
