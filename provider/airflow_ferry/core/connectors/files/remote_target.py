"""Puts a new file in an old one's place on a filesystem that has no locks."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from posixpath import dirname
from typing import IO
from uuid import uuid4

from airflow_ferry.core.connectors.files.location import Location

_UPLOADS_IN_PRIVATE = {"s3", "s3a"}


class RemoteTarget:
    def __init__(self, location: Location) -> None:
        self._location = location
        self._filesystem = location.filesystem

    def lock(self) -> None:
        """Of two loads that replace one file, the last to end wins."""

    def unlock(self) -> None:
        pass

    def receipts(self) -> dict[str, int]:
        return {}

    def add_receipt(self, load_id: str) -> None:
        raise NotImplementedError

    @contextmanager
    def replacement(self) -> Iterator[IO[bytes]]:
        """A file that takes the old one's place if the block ends well."""
        is_private = str(self._location).partition(":")[0] in _UPLOADS_IN_PRIVATE
        yield from self._upload() if is_private else self._draft()
        self._filesystem.invalidate_cache()

    def _upload(self) -> Iterator[IO[bytes]]:
        """No one sees an upload until it is committed."""
        file = self._filesystem.open(self._location.path, "wb", autocommit=False)
        try:
            yield file
            file.close()
            file.commit()
        except BaseException:
            with suppress(Exception):
                file.discard()
            file.closed = True  # Or collecting it would upload what is left.
            raise

    def _draft(self) -> Iterator[IO[bytes]]:
        filesystem, path = self._filesystem, self._location.path
        prefix = self._location.hidden("draft-").path
        draft = prefix + uuid4().hex
        if not filesystem.exists(dirname(path)):
            filesystem.makedirs(dirname(path), exist_ok=True)
        try:
            with filesystem.open(draft, "wb") as file:
                yield file
            filesystem.mv(draft, path)
        except BaseException:
            with suppress(Exception):
                filesystem.rm_file(draft)
            raise
        # What killed loads left. A load that still runs loses its draft, and fails for that.
        with suppress(OSError):
            for other in filesystem.ls(dirname(path), detail=False):
                if other.startswith(prefix):
                    filesystem.rm_file(other)
