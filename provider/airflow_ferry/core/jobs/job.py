"""What a job is. Ferry knows this much about any job, and no more."""

from __future__ import annotations

import json
from abc import ABC, abstractmethod
from dataclasses import dataclass
from threading import Event
from typing import Any

from airflow_ferry.core.errors import ConfigError


@dataclass(frozen=True)
class JobId:
    """Which job this is.

    :param type: The name that the factory knows it by, such as `mysql/start`.
    :param name: The node's name in a spec, or the task's id.
    :param id: Unique within the request.
    :param request_id: The same for all jobs of one request.
    """

    type: str
    name: str = ""
    id: str = ""
    request_id: str = ""


class Job(ABC):
    """One unit of work. A simple job writes only `run`, and reads its args from `self.args`.

    A job lives twice. When a request is planned, one object gets `create` and `serialize`. For
    each try, a new object, perhaps on another machine, gets `deserialize` and `run`.
    """

    def __init__(self, job_id: JobId) -> None:
        self.id = job_id
        self.args: dict[str, Any] = {}
        self.stopped = Event()

    def create(self, args: dict[str, Any]) -> None:
        """Check the args, look things up, and add to `args` whatever the node `sets`.

        An exception rejects the request before any job has run, so change nothing outside.
        """
        self.args = args

    def serialize(self) -> bytes:
        """Return what `run` needs: by default the attributes that do not start with `_`."""
        state = {
            name: value
            for name, value in vars(self).items()
            if not name.startswith("_") and name not in ("id", "stopped")
        }
        if isinstance(self.args, dict):  # a job may have put its own value there
            for name, value in self.args.items():
                exact_json(value, f"The arg {name!r} of the job {self.id.type!r}")
        for name, value in state.items():
            exact_json(
                value,
                f"The attribute {name!r} of the job {self.id.type!r}",
                ", start its name with '_' to leave it behind, or write serialize and deserialize",
            )
        return json.dumps(state).encode()

    def deserialize(self, state: bytes) -> None:
        """Take back what `serialize` returned."""
        vars(self).update(json.loads(state))

    @abstractmethod
    def run(self, data: dict[str, Any]) -> None:
        """Do the work, and raise to fail. What is put in `data` reaches every later job."""

    def stop(self) -> None:
        """Make `run` end soon. Called from another thread; by default it sets `self.stopped`."""
        self.stopped.set()

    def status(self) -> str:
        """Say how far `run` has come, for the log. Called from another thread."""
        return ""


def exact_json(value: Any, what: str, other_remedies: str = "") -> str:
    """Return `value` as JSON, unless it would come back changed, as a tuple or an int key does."""
    try:
        text = json.dumps(value, allow_nan=False)
    except (TypeError, ValueError) as error:
        reason = str(error)
    else:
        if json.loads(text) == value:
            return text
        reason = "it holds a tuple, or a key that is not text"
    raise ConfigError(
        f"{what} cannot be stored as JSON: {reason}. Use only text, numbers, booleans, None, "
        f"lists and dicts with text keys{other_remedies}."
    )
