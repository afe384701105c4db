"""Runs a command in a fresh process, and measures it."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass

from tests.support.programs import free_port

# A child starts out with its parent's peak memory, so a very small parent does the measuring.
_MEASURE = """
import json, os, sys, time
start = time.perf_counter()
to_stderr = [(os.POSIX_SPAWN_DUP2, 2, 1)]
child = os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ, file_actions=to_stderr)
_, status, usage = os.wait4(child, 0)
seconds = time.perf_counter() - start
print(json.dumps([seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024]))
sys.exit(bool(status))
"""


@dataclass
class Measurement:
    seconds: float
    cpu_seconds: float
    megabytes: float
    """The peak resident memory of the largest process."""
    slowest_seconds: float = 0.0

    @classmethod
    def best(cls, runs):
        """The least times, which other load on the machine disturbs least, and the most memory."""
        return cls(
            min(run.seconds for run in runs),
            min(run.cpu_seconds for run in runs),
            max(run.megabytes for run in runs),
            max(run.seconds for run in runs),
        )


def measure(command, home):
    """Return the measurement, and what the command printed."""
    nowhere = f"http://127.0.0.1:{free_port()}"
    env = {
        "PATH": os.environ["PATH"],
        "LANG": "C.UTF-8",
        "TZ": "UTC",
        "HOME": str(home),
        "AIRFLOW_HOME": str(home),
        "INGESTR_DISABLE_TELEMETRY": "true",
        "RUNTIME__DLTHUB_TELEMETRY": "false",
        "SLING_DISABLE_TELEMETRY": "true",
        # Nor may a check for updates leave the machine.
        "HTTP_PROXY": nowhere,
        "HTTPS_PROXY": nowhere,
    }
    command = [sys.executable, "-S", "-c", _MEASURE, *map(str, command)]
    done = subprocess.run(command, env=env, cwd=home, text=True, capture_output=True)
    if done.returncode:
        raise RuntimeError(
            f"{command[4:]} failed:\n{done.stderr[:2000]}\n...\n{done.stderr[-2000:]}"
        )
    return Measurement(*json.loads(done.stdout)), done.stderr
