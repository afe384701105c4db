"""A finished job's rows, as a stream that resumes after a cut and never ends early in silence."""

from __future__ import annotations

import gzip
import io
import re
import zlib
from collections.abc import Generator
from typing import TYPE_CHECKING, Any

import msgpack

from airflow_ferry.core.treasure_data.calls import Call, api_path
from airflow_ferry.core.treasure_data.errors import (
    Refused,
    ResultGone,
    TreasureDataError,
    Unavailable,
)

if TYPE_CHECKING:
    from urllib3 import BaseHTTPResponse

    from airflow_ferry.core.treasure_data.client import Client
    from airflow_ferry.core.treasure_data.jobs import JobInfo

_CHUNK_BYTES = 256 * 1024


def check_readable(job: JobInfo) -> None:
    job.raise_if_failed()
    if not job.is_finished:
        raise TreasureDataError(
            f"Treasure Data job {job.id} is still {job.status}, so it has no result."
            " Wait for it first, with TreasureDataJobSensor."
        )


def read_rows(client: Client, job: JobInfo) -> Generator[list[Any], None, None]:
    """Yield a job's rows by position, and raise at the end unless they were all there."""
    check_readable(job)
    count = 0
    try:
        with io.BufferedReader(_Download(client, job), _CHUNK_BYTES) as download:
            for row in unpack(download):
                count += 1
                yield row
    except Refused as refusal:
        if refusal.status != 404:
            raise
        if not count and not job.has_rows:
            return
        raise ResultGone(
            f"Treasure Data no longer has the result of job {job.id}; results expire after"
            " 7 days. Run the query again."
        ) from None
    except (EOFError, gzip.BadGzipFile, zlib.error, msgpack.UnpackException, ValueError) as error:
        raise TreasureDataError(
            f"The result of Treasure Data job {job.id} is damaged after {count:,} rows"
            f" ({error}). Try again."
        ) from None
    if job.num_records not in (None, count):
        raise TreasureDataError(
            f"Treasure Data job {job.id} has {job.num_records:,} rows, but its result held"
            f" {count:,}. Try again."
        )


def unpack(compressed: io.BufferedIOBase) -> Generator[Any, None, None]:
    """Yield the values of a msgpack.gz stream. Bytes that are not UTF-8 survive as surrogates."""
    with gzip.GzipFile(fileobj=compressed) as plain:
        unpacker = msgpack.Unpacker(
            plain,
            read_size=_CHUNK_BYTES,
            max_buffer_size=0,
            strict_map_key=False,
            unicode_errors="surrogateescape",
        )
        end_of_last = 0
        for value in unpacker:
            end_of_last = unpacker.tell()
            yield value
        if end_of_last != plain.tell():
            raise EOFError("it ends inside a row")


class _Download(io.RawIOBase):
    """The bytes of a result. After a fault it asks for the range that is still missing."""

    def __init__(self, client: Client, job: JobInfo) -> None:
        self._client = client
        self._job = job
        path = api_path("/v3/job/result", job.id)
        self._call = Call(f"read the result of job {job.id}", "GET", path, {"format": "msgpack.gz"})
        self._response: BaseHTTPResponse | None = None
        self._received = 0
        self._repeated = 0
        self._etag: str | None = None

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._client.stop.check()
        chunk = self._client.retrying(lambda: self._next_chunk(len(buffer)))
        buffer[: len(chunk)] = chunk
        return len(chunk)

    def close(self) -> None:
        self._hang_up()
        super().close()

    def _next_chunk(self, size: int) -> bytes:
        try:
            with self._client.network_faults(self._call):
                response = self._response or self._connect()
                while self._repeated and (again := _read(response, min(self._repeated, size))):
                    self._repeated -= len(again)
                chunk = _read(response, size)
            self._received += len(chunk)
            self._check_size(at_end=not chunk)
        except Unavailable:
            self._hang_up()
            raise
        return chunk

    def _connect(self) -> BaseHTTPResponse:
        headers = {}
        if self._received:
            headers["Range"] = f"bytes={self._received}-"
            if self._etag:
                headers["If-Range"] = self._etag
        response = self._response = self._client.open(self._call, headers)
        etag = response.headers.get("ETag")
        # A server that ignores the range starts over, and what arrived before is passed by.
        start = re.match(r"bytes (\d+)-", response.headers.get("Content-Range", ""))
        self._repeated = self._received - (int(start[1]) if start else 0)
        if self._repeated < 0 or (self._received and etag != self._etag):
            raise TreasureDataError(
                f"The result of Treasure Data job {self._job.id} changed while it was read."
                " Try again."
            )
        self._etag = etag
        return response

    def _check_size(self, at_end: bool) -> None:
        expected = self._job.result_size
        if not expected:  # Unknown. Gzip's trailer still shows a cut, unless nothing came at all.
            if at_end and not self._received and expected is None and self._job.has_rows:
                raise Unavailable(f"Could not {self._call.action}: the answer is empty.")
            return
        sizes = f"{self._received:,} bytes arrived of {expected:,}"
        if self._received > expected:
            raise TreasureDataError(f"Could not {self._call.action}: {sizes}. Try again.")
        if at_end and self._received < expected:
            raise Unavailable(f"Could not {self._call.action}: only {sizes}.")

    def _hang_up(self) -> None:
        if self._response:
            self._response.close()
        self._response = None


def _read(response: BaseHTTPResponse, size: int) -> bytes:
    # Undecoded, because ranges and `result_size` count the compressed bytes.
    return response.read1(size, decode_content=False)
