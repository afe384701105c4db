"""The names of the columns that nested objects are turned into."""

from __future__ import annotations

from airflow_ferry.core.connectors.files.location import Location
from airflow_ferry.core.errors import FerryError, Option


class FlatNames:
    def __init__(self) -> None:
        self.paths: dict[str, tuple[str, ...]] = {}
        """The keys that lead to each column's values."""

    @property
    def parents(self) -> set[str]:
        """The names of the objects that have given columns."""
        return {"__".join(path[:-1]) for path in self.paths.values() if len(path) > 1}

    def of(self, path: tuple[str, ...], file: Location) -> str:
        name = "__".join(path)
        if (other := self.paths.setdefault(name, path)) != path:
            raise FerryError(
                f"In {file}, {'.'.join(other)!r} and {'.'.join(path)!r} would both be the column"
                f" {name!r}. Rename one in the file, or leave ",
                (Option("flatten"), " out."),
            )
        return name
