"""Where a Treasure Data account is, and how hard Ferry may ask it."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

from airflow_ferry.core.errors import ConfigError, suggest

REGIONS = {
    "us01": "api.treasuredata.com",
    "ap01": "api.treasuredata.co.jp",
    "eu01": "api.eu01.treasuredata.com",
    "ap02": "api.ap02.treasuredata.com",
    "ap03": "api.ap03.treasuredata.com",
}
_REGION_ALIASES = {"us": "us01", "tokyo": "ap01", "jp": "ap01", "eu": "eu01"}
_API_KEY = re.compile(r"[!-~]+")


@dataclass(frozen=True)
class Account:
    """An API endpoint and a key for it."""

    endpoint: str
    api_key: str = field(repr=False)
    requests_per_second: float = 10
    """The budget that all triggers of one triggerer share for this account."""
    retry_seconds: float = 600
    """How long a worker waits out a fault."""
    conn_id: str | None = field(default=None, compare=False)
    """The connection that it was read from, for messages."""

    @classmethod
    def from_settings(
        cls, host: str | None, port: int | None, api_key: str | None, extra: Mapping[str, Any]
    ) -> Account:
        """Read a connection's fields, as people type them."""
        api_key = (api_key or "").strip()
        if not _API_KEY.fullmatch(api_key):
            raise ConfigError("Its password must be an API key, such as 1234/0123abcd...")
        limits: dict[str, Any] = {
            name: _positive(name, extra[name])
            for name in ("requests_per_second", "retry_seconds")
            if extra.get(name) not in (None, "")
        }
        return cls(_endpoint((host or "").strip(), port), api_key, **limits)

    @property
    def identity(self) -> tuple[str, str]:
        """What all keys of one account have in common: a key starts with the account's number."""
        return self.endpoint, self.api_key.partition("/")[0]

    def find_proxy(self) -> str | None:
        """Return the proxy that `HTTPS_PROXY`, `HTTP_PROXY` and `NO_PROXY` give this endpoint."""
        url = urlsplit(self.endpoint)
        proxy = None if proxy_bypass(url.netloc) else getproxies().get(url.scheme)
        return f"http://{proxy}" if proxy and "://" not in proxy else proxy


def _endpoint(host: str, port: int | None) -> str:
    region = _REGION_ALIASES.get(host.lower(), host.lower())
    if region in REGIONS:
        return f"https://{REGIONS[region]}"
    if re.match(r"\d+/\w+$", host):
        raise ConfigError("Its host is an API key, which belongs in its password.")
    # There is no default region: a guess would send the key to a place that nobody chose.
    if not re.search(r"[.:]", host):
        raise ConfigError(
            f"Its host is {host!r}. Give a region ({', '.join(REGIONS)}) or an endpoint URL."
            + suggest(host, [*REGIONS, *_REGION_ALIASES])
        )
    try:
        url = urlsplit(host if "://" in host else f"https://{host}")
        suffix = f":{port}" if port and not url.port else ""
    except ValueError:
        url = None
    if not url or url.scheme not in ("http", "https") or not url.hostname or "@" in url.netloc:
        raise ConfigError("Its host must be a region, or a URL like https://api.treasuredata.com.")
    return f"{url.scheme}://{url.netloc}{suffix}{url.path.rstrip('/')}"


def _positive(name: str, value: Any) -> float:
    try:
        if float(value) > 0:
            return float(value)
    except (TypeError, ValueError):
        pass
    raise ConfigError(f"Its extra {name!r} is {value!r}. Give a number above zero.")
