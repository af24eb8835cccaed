"""Reading what runs have stored."""

import asyncio
import re
import time
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

import polars as pl
from fastapi import APIRouter, Query, Response, WebSocket, WebSocketDisconnect
from pydantic import BaseModel, Field
from sqlalchemy import select
from starlette.concurrency import run_in_threadpool

from headwater.connectors.stream_source import READINGS
from headwater.core.errors import HeadwaterError, suggest
from headwater.flow.flow import OWN_TABLES
from headwater.net.posts import RefusalError
from headwater.server import views
from headwater.server.access import Asking, Caller
from headwater.server.answers import MEDIA_TYPES, Format, encoded
from headwater.server.door import problem, secret_in
from headwater.server.jobs import tables_of
from headwater.server.logins import holder_of
from headwater.server.shapes import Body, Name, TableName
from headwater.server.tables import Item, Org, Share
from headwater.store import news
from headwater.store.log import log_end
from headwater.store.table import parts_of, read_steadily, scan_parts

ROWS: dict[str, Any] = {
    "response_class": Response,
    "responses": {200: {"content": {kind: {} for kind in MEDIA_TYPES.values()}, "description": "The rows"}},
}
_LISTS_TABLES = re.compile(r"show|information_schema|duckdb_")
_LOOK_SECONDS, _PERMISSION_SECONDS = 0.05, 2
_BYTES_AT_ONCE = 2**18

router = APIRouter()


class Question(Body):
    query: str = Field(max_length=100_000)
    format: Format = "json"


class TableShown(BaseModel):
    table: str
    rows: int
    columns: dict[str, str]


def table_names(caller: Caller, run: Item, shared: set[str] | None) -> list[str]:
    """With those that have no rows yet."""
    planned = tables_of(caller.version(run).content["document"])
    found = dict.fromkeys([*planned, *caller.platform.state_of(run).tables(), *OWN_TABLES])
    return [name for name in found if shared is None or name in shared]


def _table(caller: Caller, org: str, name: str, table: str) -> tuple[Item, Path]:
    run, shared = caller.readable(org, "run", name)
    if table not in (names := table_names(caller, run, shared)):
        raise RefusalError(404, f'"{name}" has no table "{table}". {suggest(table, names)}')
    return run, caller.platform.state_of(run).store / table


def reply(content: bytes, format: Format) -> Response:
    return Response(content, media_type=MEDIA_TYPES[format])


def viewed(caller: Caller, org: str, name: str, table: str, view: views.View) -> Response:
    run, folder = _table(caller, org, name, table)
    kinds = (news.description(caller.platform.state_of(run).news) or {}).get(table, {}).get("kinds", {})
    return _asked(caller, [run], view.format, "view", type(view).__name__, view.model_dump_json(), str(folder), kinds)


def _asked(caller: Caller, runs: list[Item], format: Format, *errand: Any) -> Response:
    caller.platform.freshen(runs)
    return reply(caller.errand(caller.platform.options.query_seconds, *errand), format)


@router.get("/orgs/{org}/results/{name}")
def results_tables(caller: Asking, org: Name, name: Name) -> list[TableShown]:
    """The tables of a pipeline, a stream or an import."""
    run, shared = caller.readable(org, "run", name)
    caller.platform.freshen([run])

    def describe(table: Path) -> TableShown:
        rows = scan_parts(parts) if (parts := parts_of(table)) else pl.LazyFrame()
        columns = {name: str(dtype.base_type()) for name, dtype in rows.collect_schema().items()}
        return TableShown(table=table.name, rows=rows.select(pl.len()).collect().item(), columns=columns)

    tables = [caller.platform.state_of(run).store / table for table in table_names(caller, run, shared)]
    return read_steadily(tables, lambda: list(map(describe, tables)))


@router.get("/orgs/{org}/results/{name}/{table}/latest", **ROWS)
def results_latest(
    caller: Asking, org: Name, name: Name, table: TableName, choice: Annotated[views.Columns, Query()]
) -> Response:
    """For each device its last time, and each column's last value."""
    run, folder = _table(caller, org, name, table)
    if table == "notices":
        raise HeadwaterError("notices belong to no device")
    caller.platform.freshen([run])
    if (rows := caller.platform.newest.of(folder)).width:
        rows = choice.of(rows.lazy(), {}).collect()
    return reply(encoded(rows, choice.format), choice.format)


@router.get("/orgs/{org}/results/{name}/{table}/range", **ROWS)
def results_range(
    caller: Asking, org: Name, name: Name, table: TableName, choice: Annotated[views.Range, Query()]
) -> Response:
    """Rows in a span of time, as they are or downsampled. Of the forecasts for one time, the last."""
    return viewed(caller, org, name, table, choice)


@router.get("/orgs/{org}/results/{name}/{table}/forecasts", **ROWS)
def results_forecasts(
    caller: Asking, org: Name, name: Name, table: TableName, choice: Annotated[views.Forecasts, Query()]
) -> Response:
    """Each device's newest forecast, as a curve."""
    return viewed(caller, org, name, table, choice)


@router.get("/orgs/{org}/results/{name}/{table}/events", **ROWS)
def results_events(
    caller: Asking, org: Name, name: Name, table: TableName, choice: Annotated[views.Events, Query()]
) -> Response:
    """The events that touch a span of time, one row for each. An open one has no `end`."""
    return viewed(caller, org, name, table, choice)


@router.post("/orgs/{org}/sql", **ROWS)
def results_sql(caller: Asking, org: Name, body: Question) -> Response:
    """One SELECT in DuckDB's SQL. Tables are called `pipeline.table`; a stream or an import also by its name alone."""
    shared = (
        select(Item.name)
        .join(Share)
        .join(Org)
        .where(Org.name == org, Item.space == "run", Share.user == caller.user.id)
    )
    only, text, tables, runs = caller.token.grant.get("only"), body.query.lower(), [], []
    found = caller.db.scalar(select(Org).filter_by(name=org))
    names = [only] if only else [] if found and caller.role_in(found) else list(caller.db.scalars(shared.distinct()))
    for name in names or [run.name for run in caller.items(caller.org(org, "read"), "run")]:
        if name in text or _LISTS_TABLES.search(text) or names:
            run, allowed = caller.readable(org, "run", name)
            runs.append(run)
            for table in table_names(caller, run, allowed):
                folder = str(caller.platform.state_of(run).store / table)
                tables += [(name, table, folder)] * (table.lower() in text or bool(_LISTS_TABLES.search(text)))
                tables += [("main", name, folder)] * (table == READINGS and run.content["kind"] != "pipeline")
    return _asked(caller, runs, body.format, "sql", body.query, tables, body.format)


@router.post("/orgs/{org}/results/{name}/sparql", **ROWS)
def results_sparql(caller: Asking, org: Name, name: Name, body: Question) -> Response:
    """Ask a pipeline's knowledge graph of devices, clusters and events."""
    run = caller.item(caller.org(org, "read", name), "run", name)
    return _asked(
        caller, [run], body.format, "sparql", body.query, str(caller.platform.state_of(run).path), body.format
    )


@router.websocket("/orgs/{org}/results/{name}/{table}/live")
async def results_live(
    socket: WebSocket, org: Name, name: Name, table: TableName, key: Annotated[list[str] | None, Query()] = None
) -> None:
    """Each message is a JSON list of new rows. It ends when the caller may no longer read them."""
    platform = socket.app.state.platform

    def permitted() -> Path:
        with platform.sessions() as db:
            if not (holder := holder_of(db, secret_in(socket.scope))):
                raise RefusalError(401, "the token is no longer valid")
            return platform.state_of(_table(Caller(platform, db, *holder), org, name, table)[0]).news

    def new_rows() -> str | None:
        rows = reader.read(_BYTES_AT_ONCE)
        rows = rows.filter(pl.col("key").is_in(key)) if rows is not None and key and "key" in rows else rows
        return rows.write_json() if rows is not None and rows.height else None

    try:
        folder = await run_in_threadpool(permitted)
    except RefusalError as refusal:
        return await socket.send_denial_response(problem(refusal.status, str(refusal)))
    reader, checked = news.Reader(folder, table, await run_in_threadpool(log_end, folder)), time.monotonic()
    await socket.accept(next(iter(socket.scope.get("subprotocols", ())), None))
    with suppress(WebSocketDisconnect):
        while True:
            if time.monotonic() - checked > _PERMISSION_SECONDS:
                try:
                    checked, _ = time.monotonic(), await run_in_threadpool(permitted)
                except RefusalError as refusal:
                    return await socket.close(1008, str(refusal)[:100])
            if reader.tail.has_more() and (text := await run_in_threadpool(new_rows)):
                await socket.send_text(text)
                continue
            with suppress(TimeoutError):
                if (await asyncio.wait_for(socket.receive(), _LOOK_SECONDS))["type"] == "websocket.disconnect":
                    return None
