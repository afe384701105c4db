"""COPY at the level of libpq, where Python does the least work for each row."""

from __future__ import annotations

import select
from collections.abc import Generator, Iterable
from typing import Any

import psycopg

from airflow_ferry.core.tables.source import BATCH_BYTES, BATCH_ROWS

BINARY_HEADER = b"PGCOPY\n\xff\r\n\0" + bytes(8)
BINARY_TRAILER = b"\xff\xff"
_PIECE_BYTES = 512 << 10
_LINES_BYTES = 200_000


def copy_out(
    connection: psycopg.Connection[Any], query: str, form: str
) -> Generator[tuple[bytearray, int], None, None]:
    """Yield whole rows and their number, a batch at a time, without binary COPY's framing."""
    pgconn, is_binary = connection.pgconn, form == "binary"
    _begin(connection, query, form)
    receive = pgconn.get_copy_data
    # Each message is a row. The header comes with the first, and the trailer is one of its own.
    header = len(BINARY_HEADER) * is_binary
    data, messages = bytearray(), 0
    while True:
        length, message = receive(1)
        if length > 0:
            if len(data) >= BATCH_BYTES or messages == BATCH_ROWS:
                del data[:header]
                yield data, messages
                data, messages, header = bytearray(), 0, 0
            data += message
            messages += 1
        elif length == 0:
            _receive(connection)
        else:
            break
    while _result(connection):
        pass
    if is_binary:
        data, messages = data[header : -len(BINARY_TRAILER)], messages - 1
    if messages:
        yield data, messages


def copy_lines(
    connection: psycopg.Connection[Any], query: str
) -> Generator[list[bytes], None, None]:
    """Yield each row as its line. The lists are short, so the socket's buffer reads ahead."""
    # libpq receives 16 KB at a time, until one long value has made its buffer grow.
    connection.execute(f"SELECT repeat(' ', {_LINES_BYTES})".encode(), prepare=False)
    _begin(connection, query, "text")
    receive = connection.pgconn.get_copy_data
    lines: list[bytes] = []
    size = 0
    while True:
        length, message = receive(1)
        if length > 0:
            lines.append(message.tobytes())
            size += length
        elif length == 0:
            if size >= _LINES_BYTES // 2:
                yield lines
                lines, size = [], 0
            _receive(connection)
        else:
            break
    while _result(connection):
        pass
    yield lines


def copy_in(connection: psycopg.Connection[Any], sql: str, chunks: Iterable[Any]) -> None:
    with connection.cursor() as cursor, cursor.copy(sql.encode()) as copy:
        for chunk in chunks:
            view = memoryview(chunk).cast("B")
            for start in range(0, len(view), _PIECE_BYTES):
                copy.write(view[start : start + _PIECE_BYTES])
                _flush(connection)  # Or libpq would buffer all that the server has yet to take.


def _begin(connection: psycopg.Connection[Any], query: str, form: str) -> None:
    connection.pgconn.send_query(f"COPY ({query}) TO STDOUT (FORMAT {form})".encode())
    _flush(connection)
    _result(connection)


def _flush(connection: psycopg.Connection[Any]) -> None:
    while connection.pgconn.flush():
        if _wait(connection, select.POLLIN | select.POLLOUT) & select.POLLIN:
            connection.pgconn.consume_input()


def _receive(connection: psycopg.Connection[Any]) -> None:
    _wait(connection, select.POLLIN)
    connection.pgconn.consume_input()


def _wait(connection: psycopg.Connection[Any], events: int) -> int:
    poller = select.poll()
    poller.register(connection.pgconn.socket, events)
    return poller.poll()[0][1]


def _result(connection: psycopg.Connection[Any]) -> bool:
    while connection.pgconn.is_busy():
        _receive(connection)
    result = connection.pgconn.get_result()
    if result and result.status == psycopg.pq.ExecStatus.FATAL_ERROR:
        raise psycopg.errors.error_from_result(result)
    return result is not None
