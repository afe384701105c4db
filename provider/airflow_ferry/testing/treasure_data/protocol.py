"""How the API reads requests and records, and writes errors and times."""

from __future__ import annotations

import gzip
from datetime import UTC, datetime
from typing import Any, TypeVar

import msgpack
from aiohttp import web

T = TypeVar("T")


class ApiError(Exception):
    """Ends a request with an error in TD's form."""

    def __init__(self, status: int, message: str, details: dict[str, Any] | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.details = details

    def response(self, headers: dict[str, str] | None = None) -> web.Response:
        body = {
            **dict.fromkeys(("error", "message", "text"), str(self)),
            "severity": "error",
            "status_code": self.status,
            **({"details": self.details} if self.details else {}),
        }
        return web.json_response(body, status=self.status, headers=headers)


async def parameters(request: web.Request) -> dict[str, Any]:
    """Return a request's parameters, from its query string and from a form or JSON."""
    if request.content_type != "application/json":
        return {**request.query, **await request.post()}
    try:
        return {**request.query, **await request.json()}
    except (TypeError, ValueError):
        raise ApiError(400, "The body is not a JSON object") from None


def find(known: dict[str, T], name: str, kind: str) -> T:
    if name not in known:
        raise ApiError(404, f"{kind} {name!r} does not exist")
    return known[name]


def required(params: dict[str, Any], name: str) -> Any:
    if not params.get(name):
        raise ApiError(422, f"{name} is required")
    return params[name]


def integer(params: dict[str, Any], name: str, default: int, allowed: range | None = None) -> int:
    try:
        value = int(params.get(name, default))
    except (TypeError, ValueError):
        raise ApiError(422, f"{name} must be an integer") from None
    if allowed and value not in allowed:
        raise ApiError(422, f"{name} must be from {allowed[0]} to {allowed[-1]}")
    return value


def iso_time(params: dict[str, Any], name: str) -> int:
    """Return a parameter in ISO 8601 as epoch seconds."""
    try:
        moment = datetime.fromisoformat(required(params, name))
    except (TypeError, ValueError):
        raise ApiError(422, f"{name} must be a time in ISO 8601") from None
    return int((moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp())


def read_msgpack_gz(body: bytes) -> list[Any]:
    """Return the values in gzip over a run of msgpack, which has no end marker."""
    plain = gzip.decompress(body)
    unpacker = msgpack.Unpacker(
        max_buffer_size=0, strict_map_key=False, unicode_errors="surrogateescape"
    )
    unpacker.feed(plain)
    values = []
    while unpacker.tell() < len(plain):
        try:
            values.append(unpacker.unpack())
        except msgpack.OutOfData:
            raise EOFError("The data ends inside a value") from None
    return values


def time_text(epoch: float | None) -> str | None:
    return None if epoch is None else f"{datetime.fromtimestamp(epoch, UTC):%Y-%m-%d %H:%M:%S} UTC"
