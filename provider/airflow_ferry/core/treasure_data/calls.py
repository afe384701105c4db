"""A call to the REST API, described apart from the code that sends it."""

from __future__ import annotations

import hashlib
import json
from dataclasses import dataclass, field, replace
from typing import Any, Literal
from urllib.parse import quote

from airflow_ferry.core.secrets import redact

# These say when a job gets its turn, not what it does.
_QUEUEING = ("priority", "pool_name", "retry_limit")


@dataclass(frozen=True)
class Call:
    """One request. `action` completes the sentence "Could not ..."."""

    action: str
    method: Literal["GET", "POST", "PUT"]
    path: str
    params: dict[str, Any] = field(default_factory=dict, repr=False)
    """The query string, or the form of a POST that has no other body. None is left out."""
    body: dict[str, Any] | bytes | None = field(default=None, repr=False)
    secrets: tuple[str, ...] = field(default=(), repr=False)
    key_in_body: bool = False

    def with_domain_key(self, key: str) -> Call:
        """Return the call with the key that makes TD refuse a second job."""
        if self.key_in_body and isinstance(self.body, dict):
            return replace(self, body={**self.body, "domain_key": key})
        return replace(self, params={**self.params, "domain_key": key})

    def fingerprint(self) -> str:
        """Return a digest that changes when the work does. No secret goes into it."""
        params = {name: value for name, value in self.params.items() if name not in _QUEUEING}
        text = json.dumps([self.path, params, self.body], default=str)
        for secret in sorted(self.secrets, key=lambda secret: (-len(secret), secret)):
            place = redact(secret) if "://" in secret else ""  # A URL also says where rows go.
            text = text.replace(json.dumps(secret)[1:-1], place)
        return hashlib.sha256(text.encode()).hexdigest()[:16]


def api_path(prefix: str, *names: object) -> str:
    """Append names to a path, so that none of them can be read as more path."""
    return "/".join([prefix, *(quote(str(name), safe="") for name in names)])
