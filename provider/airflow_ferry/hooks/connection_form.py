"""How one row of the connection table becomes a URI, with no setting lost on the way."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from airflow_ferry.core.uri import with_params
from airflow_ferry.hooks.connection_errors import EmptyUri, UnsupportedSetting
from airflow_ferry.provider_info import get_provider_info

if TYPE_CHECKING:
    from airflow.sdk import Connection


@dataclass(repr=False)
class Draft:
    """A URI in the making. Whatever is used is taken out of `extra`, so the rest can be refused."""

    scheme: str
    login: str
    password: str
    host: str
    port: int | None
    path: list[str]
    extra: dict[str, Any]
    params: dict[str, Any] = field(default_factory=dict)
    #: Set where the URI is not made of the parts above, as for a file.
    base: str = ""

    def take(self, *names: str) -> Any:
        """Remove these extras, and return the first that is set, or an empty string."""
        values = [self.extra.pop(name) for name in names if name in self.extra]
        return values[0] if values else ""

    def take_schema(self) -> str:
        """Remove and return Airflow's `schema` field, which would otherwise be the path."""
        return self.path.pop() if self.path else ""

    def take_credentials(self) -> tuple[str, str]:
        credentials = self.login, self.password
        self.login = self.password = ""
        return credentials

    def render(self) -> str:
        params = {name: _text(value) for name, value in self.params.items() if value != ""}
        return with_params(self.base or self._address(), params)

    def _address(self) -> str:
        login = _escape(self.login) + (f":{_escape(self.password)}" if self.password else "")
        host = self.host.strip("[]")
        is_ipv6 = host.count(":") > 1 and "," not in host
        host = f"[{quote(host, safe=':')}]" if is_ipv6 else quote(host, safe=":,")
        # People do type `db:5432`, or a list of servers, into the host field.
        port = f":{self.port}" if self.port and host and not re.search(r":\d+$", host) else ""
        path = "".join(f"/{_escape(part)}" for part in self.path)
        return f"{self.scheme}://{login and f'{login}@'}{host}{port}{path}"


@dataclass(frozen=True)
class Form:
    """One connection type's URI.

    :param port: The port to write when the connection has none.
    :param adjust: Does what the other fields cannot say. It runs first.
    :param params: Extras that become query parameters, each with the parameter's name.
    :param ignored: Extras that change neither where nor how safely one connects.
    :param switches: Extras that have no URI form, but do no harm while they are off.
    :param passes_rest: Other extras are the driver's own options. If not, they are refused.
    """

    scheme: str
    port: int | None = None
    adjust: Callable[[Draft], None] | None = None
    params: Mapping[str, str] = field(default_factory=dict)
    ignored: Collection[str] = ()
    switches: Collection[str] = ()
    passes_rest: bool = False
    needs_host: bool = True

    def uri(self, connection: Connection) -> str:
        draft = Draft(
            scheme=self.scheme,
            login=connection.login or "",
            password=connection.password or "",
            host=(connection.host or "").strip(),
            port=connection.port,
            path=[connection.schema] if connection.schema else [],
            extra=_extras(connection),
        )
        draft.take(*self.ignored)
        refuse([name for name in self.switches if is_on(draft.take(name))])
        if self.adjust:
            self.adjust(draft)
        draft.port = draft.port or self.port
        for name, param in self.params.items():
            if name in draft.extra:
                draft.params[param] = draft.take(name)
        if self.passes_rest:
            draft.params |= draft.extra
        else:
            refuse(draft.extra)
        if self.needs_host and not draft.host:
            raise EmptyUri("it has no host.")
        return draft.render()


def refuse(names: Collection[str], remedy: str = "") -> None:
    """Name the settings, if there are any, but never their values."""
    if names:
        remedy = remedy or "Use a connection without it, or write the URI in one of type 'ingestr'."
        raise UnsupportedSetting(
            f"there is no URI form for {', '.join(map(repr, names))}. {remedy}"
        )


def is_on(value: object) -> bool:
    # A connection that was stored as a URI has only text in its extras.
    return bool(value) and str(value).lower() not in ("false", "0", "no", "off")


def as_object(name: str, value: Any) -> dict[str, Any]:
    """Return a setting that is stored either as a JSON object or as the text of one."""
    try:
        value = json.loads(value or "{}") if isinstance(value, str) else value
    except ValueError:
        value = None
    if not isinstance(value, dict):
        raise UnsupportedSetting(f"{name!r} is not a JSON object. Correct it.")
    return value


def _extras(connection: Connection) -> dict[str, Any]:
    # `extra_dejson` would answer broken JSON with no extras at all, and so with no TLS.
    extras = as_object("extra", connection.extra or "")
    # Airflow keeps the fields of one type's form when a saved connection is given another type.
    forms = (kind.get("conn-fields", {}).keys() for kind in get_provider_info()["connection-types"])
    left_over = {name for fields in forms if fields <= extras.keys() for name in fields}
    return {
        name.removeprefix(f"extra__{connection.conn_type}__"): value
        for name, value in extras.items()
        if value not in (None, "", {}, []) and name not in left_over
    }


def _text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def _escape(text: str) -> str:
    return quote(text, safe="")
