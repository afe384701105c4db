"""What Ferry must know of ingestr's handling of one system."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

from airflow_ferry.core.errors import ConfigError, Message, Option, suggest
from airflow_ferry.core.uri import cdc, parse, with_params

if TYPE_CHECKING:
    from airflow_ferry.core.ingestr.preflight.scan import Scan
    from airflow_ferry.core.ingestr.request import Request


@dataclass(frozen=True)
class System:
    """The defaults suit one that Ferry knows nothing of, such as an API."""

    name: str
    """The scheme without its driver or mode: `mysql` for `mysql+pymysql+cdc://...`."""
    cdc_options: tuple[str, ...] | None = None
    """None if Ferry cannot tell, and so passes any on."""

    is_local: ClassVar[bool] = False
    is_file: ClassVar[bool] = False
    has_schemas: ClassVar[bool] = True
    cdc_params: ClassVar[Mapping[str, str]] = {}
    """What every capture's URI needs."""
    shared_params: ClassVar[tuple[str, ...]] = ()
    """The URI's parameters that the mover's driver and ingestr's both honour."""

    # URIs, rewritten so that ingestr understands by them what Ferry does

    def source_uri(self, uri: str) -> str:
        return self.checked(uri)

    def destination_uri(self, uri: str) -> str:
        return self.source_uri(uri)

    def capture_uri(self, uri: str, options: Mapping[str, object]) -> str:
        scheme, _, rest = self.checked(uri).partition("://")
        tracking = scheme.endswith("+ct") or options.get("sql_capture") == "change_tracking"
        uri = cdc(f"{scheme.removesuffix('+ct')}://{rest}")
        known = (*(self.cdc_options or options), "dest_schema", "state_id")
        for name in options:
            if name not in known:
                raise ConfigError(
                    f"{name_in(uri)} has no CDC option {name!r}. It has {', '.join(known)}."
                    + suggest(name, known)
                )
        params = {
            name: str(value).lower() if isinstance(value, bool) else str(value)
            for name, value in options.items()
        }
        if params.pop("sql_capture", "cdc") not in ("cdc", "change_tracking"):
            raise ConfigError('The CDC option sql_capture is "cdc" or "change_tracking".')
        if not tracking:
            return with_params(uri, {**params, **self.cdc_params})
        if params:
            raise ConfigError(f"Change Tracking takes no other option. Drop {', '.join(params)}.")
        return f"{name_in(uri)}+ct://{rest}"

    def checked(self, uri: str) -> str:
        """Refuse a setting that ingestr would not honour, or drop it if that does no harm."""
        return uri

    def mover_uri(self, uri: str) -> str:
        """The URI by which Ferry's own driver sees what ingestr will."""
        others = parse(uri).params.keys() - set(self.shared_params)
        return self.without_driver(with_params(uri, dict.fromkeys(others)))

    def without_driver(self, uri: str) -> str:
        return f"{self.name}://{uri.partition('://')[2]}"

    def retry(self, uri: str, error: str) -> tuple[str, Message] | None:
        """For an error that comes before any write: a source URI that mends it, and why."""
        return None

    # Tables

    def default_table(self, uri: str) -> str:
        raise ConfigError("Pass a ", Option("table"), " or ", Option("sql"), ".")

    def check_destination_name(self, name: str) -> None:
        """Refuse a name under which ingestr would put the rows elsewhere."""

    def place(self, uri: str, table: str) -> tuple[object, ...] | None:
        """Equal for two URIs that plainly lead to one table; None where Ferry cannot tell."""
        return None

    def check_interval(self, incremental_key: str | None) -> None:
        """Refuse a table's interval that ingestr would ignore or misapply, and report success."""

    # The preflight

    def scan_class(self) -> type[Scan] | None:
        """The checks of its tables. They are imported only now, since they need the driver."""
        return None

    def endangers_destination(self, request: Request) -> bool:
        """Whether there is reason to connect to the destination and look at its table."""
        return False


class KeyFiltered(System):
    """A database, which filters by the incremental key. An API knows its own time field."""

    def check_interval(self, incremental_key: str | None) -> None:
        if not incremental_key:
            raise ConfigError(
                "An interval needs an ", Option("incremental_key"), ", or ingestr reads every row."
            )


def name_in(uri: str) -> str:
    return uri.partition(":")[0].partition("+")[0]
