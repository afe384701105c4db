"""Runs a sync in a child process that is killed at a chosen step."""

import itertools
import os
import signal

from airflow_ferry.core.tables.registry import connector_for
from tests.sync.support import sync
from tests.tables.faults import _processes


def run_until(step, source, uri, options):
    """Return whether it was killed."""
    child = _processes.Process(target=_die_at, args=(step, source, uri, options))
    child.start()
    child.join()
    assert child.exitcode in (0, -signal.SIGKILL)
    return child.exitcode != 0


def _die_at(step, source, uri, options):
    """Each statement that changes the destination is a step, and so is the commit."""
    connector, steps = connector_for(uri), itertools.count()
    store = connector.store(None)
    execute = store.db.execute

    def doomed(sql, connection=None):
        result = execute(sql, connection)
        if not sql.lstrip().startswith(("SELECT", "SHOW", "SET", "PRAGMA")) and next(steps) == step:
            os.kill(os.getpid(), signal.SIGKILL)
        return result

    store.db.execute, connector.store = doomed, lambda source: store
    sync(source, connector, **options)
