"""Jobs that make lists for `each`."""

from typing import Any

from airflow_ferry.core.jobs import Job


class Split(Job):
    """Sets `items` to the parts of a comma-separated `text`, as a default can only be text."""

    def create(self, args: dict[str, Any]) -> None:
        args["items"] = [part.strip() for part in args["text"].split(",") if part.strip()]

    def run(self, data: dict[str, Any]) -> None:
        """The work was done when the request was planned."""
