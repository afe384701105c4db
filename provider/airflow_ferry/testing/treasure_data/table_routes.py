"""The endpoints for databases and tables."""

from __future__ import annotations

import json
from dataclasses import dataclass, replace
from typing import Any

from aiohttp import web

from airflow_ferry.testing.treasure_data.names import MOST_CHARACTERS, SchemaEntry
from airflow_ferry.testing.treasure_data.protocol import ApiError, integer, parameters, time_text
from airflow_ferry.testing.treasure_data.warehouse import Warehouse


@dataclass
class TableRoutes:
    warehouse: Warehouse

    def routes(self) -> list[web.RouteDef]:
        return [
            web.get("/v3/database/list", self.list_databases),
            web.post("/v3/database/create/{db}", self.create_database),
            web.post("/v3/database/delete/{db}", self.delete_database),
            web.get("/v3/table/list/{db}", self.list_tables),
            web.get("/v3/table/show/{db}/{table}", self.show),
            web.post("/v3/table/create/{db}/{table}/log", self.create),
            web.post("/v3/table/delete/{db}/{table}", self.delete),
            web.post("/v3/table/rename/{db}/{table}/{to}", self.rename),
            web.post("/v3/table/swap/{db}/{table}/{other}", self.swap),
            web.post("/v3/table/update/{db}/{table}", self.set_retention),
            web.post("/v3/table/{how:update|append}-schema/{db}/{table}", self.change_schema),
        ]

    async def list_databases(self, request: web.Request) -> web.Response:
        listed = [
            {"name": name, "count": 0, "permission": "owner"} for name in self.warehouse.databases()
        ]
        return web.json_response({"databases": listed})

    async def create_database(self, request: web.Request) -> web.Response:
        self.warehouse.create_database(request.match_info["db"])
        return web.json_response({"database": request.match_info["db"]})

    async def delete_database(self, request: web.Request) -> web.Response:
        self.warehouse.drop_database(request.match_info["db"])
        return web.json_response({"database": request.match_info["db"]})

    async def list_tables(self, request: web.Request) -> web.Response:
        database = request.match_info["db"]
        tables = [self._describe(database, table) for table in self.warehouse.tables(database)]
        return web.json_response({"database": database, "tables": tables})

    async def show(self, request: web.Request) -> web.Response:
        return web.json_response(self._describe(*_table(request)))

    async def create(self, request: web.Request) -> web.Response:
        schema = _schema(await parameters(request))
        self.warehouse.create_table(*_table(request))
        self.warehouse.set_schema(*_table(request), schema)
        return _changed(request)

    async def delete(self, request: web.Request) -> web.Response:
        self.warehouse.drop_table(*_table(request))
        return _changed(request)

    async def rename(self, request: web.Request) -> web.Response:
        overwrite = str((await parameters(request)).get("overwrite")).lower() == "true"
        self.warehouse.rename_table(*_table(request), request.match_info["to"], overwrite)
        return _changed(request)

    async def swap(self, request: web.Request) -> web.Response:
        (database, one), other = _table(request), request.match_info["other"]
        self.warehouse.require(database, other)
        for old, new in ((one, "__swap"), (other, one), ("__swap", other)):
            self.warehouse.rename_table(database, old, new, overwrite=False)
        return web.json_response({"database": database, "table1": one, "table2": other})

    async def set_retention(self, request: web.Request) -> web.Response:
        days = integer(await parameters(request), "expire_days", 0)
        self.warehouse.require(*_table(request))
        self.warehouse.expire_days[_table(request)] = days or None
        return _changed(request)

    async def change_schema(self, request: web.Request) -> web.Response:
        schema = _schema(await parameters(request))
        if request.match_info["how"] == "append":
            if request.content_type != "application/json":  # No official client sends a form.
                raise ApiError(422, 'append-schema takes JSON: {"schema": [[name, type], ...]}')
            old = self.warehouse.fields(*_table(request))
            added = [field for field in schema if field.name not in {each.name for each in old}]
            types = {field.name: field.type for field in schema}
            schema = [*(replace(f, type=types.get(f.name, f.type)) for f in old), *added]
        self.warehouse.set_schema(*_table(request), schema)
        return _changed(request)

    def _describe(self, database: str, table: str) -> dict[str, Any]:
        return {
            "id": self.warehouse.ids[database, table],
            "name": table,
            "type": "log",
            "schema": json.dumps(self.warehouse.schema(database, table)),
            "count": self.warehouse.count(database, table),
            "expire_days": self.warehouse.expire_days.get((database, table)),
            "estimated_storage_size": 0,
            "created_at": time_text(self.warehouse.created_at[database, table]),
        }


def _table(request: web.Request) -> tuple[str, str]:
    return request.match_info["db"], request.match_info["table"]


def _schema(params: dict[str, Any]) -> list[SchemaEntry]:
    schema = params.get("schema", [])
    try:
        entries = json.loads(schema) if isinstance(schema, str) else schema
        fields = [SchemaEntry(str(name), str(kind), *more[:1]) for name, kind, *more in entries]
    except (TypeError, ValueError):
        raise ApiError(422, "schema must be JSON: [[name, type, alias], ...]") from None
    for field in fields:
        if field.name in ("v", "time") or len(field.sql_name) > MOST_CHARACTERS:
            raise ApiError(422, f"Column name {field.name!r} is reserved or too long")
    return fields


def _changed(request: web.Request) -> web.Response:
    database, table = _table(request)
    return web.json_response({"database": database, "table": table, "type": "log"})
