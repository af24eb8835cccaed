"""Reading what runs have stored."""

import asyncio
import re
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

import polars as pl
from fastapi import APIRouter, Query, Response, WebSocket, WebSocketDisconnect
from pydantic import AwareDatetime, BaseModel, Field
from sqlalchemy import select
from starlette.concurrency import run_in_threadpool

from headwater.connectors.stream_source import READINGS
from headwater.core.errors import HeadwaterError, suggest
from headwater.core.settings import PositiveLength, Zone
from headwater.core.times import EARLIEST, LATEST, parse_period, to_datetime
from headwater.net.posts import RefusalError
from headwater.server import views
from headwater.server.access import Asking, Caller
from headwater.server.answers import MEDIA_TYPES, MOST_ROWS, Format, encoded
from headwater.server.door import problem, secret_in
from headwater.server.logins import holder_of
from headwater.server.routes.flows import version_of
from headwater.server.routes.runs import tables_of
from headwater.server.shapes import Body, Name, TableName
from headwater.server.tables import Item, Org, Share
from headwater.store import news
from headwater.store.log import log_end
from headwater.store.table import parts_of, read_steadily, scan_parts

_ROWS: dict[str, Any] = {
    "response_class": Response,
    "responses": {200: {"content": {kind: {} for kind in MEDIA_TYPES.values()}, "description": "The rows"}},
}
_OWN_TABLES = ("rejected", "notices")
_LISTS_TABLES = re.compile(r"show|information_schema|duckdb_")
_LOOK_SECONDS, _PERMISSION_SECONDS = 0.05, 2
_BYTES_AT_ONCE = 2**18

router = APIRouter()


class Choice(Body):
    key: list[str] = Field([], max_length=10_000)
    """The devices. By default, all."""
    format: Format = "json"

    def among(self, rows: pl.LazyFrame) -> pl.LazyFrame:
        if not self.key:
            return rows
        # Row groups are passed over by a range, and not by a list.
        return rows.filter(
            pl.col("key").is_between(pl.lit(min(self.key)), pl.lit(max(self.key))), pl.col("key").is_in(self.key)
        )


class ColumnChoice(Choice):
    column: list[str] = Field([], max_length=1000)
    """By default, all."""


class Span(Body):
    start: AwareDatetime | None = None
    """Rows after this moment."""
    end: AwareDatetime | None = None
    """Rows up to this one."""

    def covers(self, first: str, last: str) -> list[pl.Expr]:
        bounds = [
            min(max(m, to_datetime(EARLIEST)), to_datetime(LATEST)) if m else None for m in (self.start, self.end)
        ]
        start, end = (m and m.astimezone(to_datetime(0).tzinfo) for m in bounds)
        after = pl.col(last) > start if first == last else (pl.col(last) > start).fill_null(True)
        return [pl.lit(True), *[after] * bool(start), *[pl.col(first) <= end] * bool(end)]


class Range(ColumnChoice, Span):
    every: PositiveLength | None = None
    """One row for each device and bucket of this length, like `15m` or `1d`, stamped with its end."""
    how: views.How | None = None
    """What a bucket gives. By default the sum of an amount, the last of a counter or a text, and else the mean."""
    timezone: Zone = "UTC"
    """Of days, weeks and months."""


class Forecasts(ColumnChoice):
    at: AwareDatetime | None = None
    """The last issue up to this moment. By default, the very last."""


class Events(Choice, Span):
    open: bool = False
    """Only those that have not ended."""


class Question(Body):
    query: str = Field(max_length=100_000)
    format: Format = "json"


class TableShown(BaseModel):
    table: str
    rows: int
    columns: dict[str, str]


def _names(caller: Caller, run: Item, shared: set[str] | None) -> list[str]:
    """With those that have no rows yet."""
    planned = tables_of(version_of(caller, run, None).content["document"])
    found = dict.fromkeys([*planned, *caller.platform.state_of(run).tables(), *_OWN_TABLES])
    return [name for name in found if shared is None or name in shared]


def _table(caller: Caller, org: str, name: str, table: str) -> tuple[Item, Path]:
    run, shared = caller.readable(org, "run", name)
    if table not in (names := _names(caller, run, shared)):
        raise RefusalError(404, f'"{name}" has no table "{table}". {suggest(table, names)}')
    return run, caller.platform.state_of(run).store / table


def _reply(content: bytes, format: Format) -> Response:
    return Response(content, media_type=MEDIA_TYPES[format])


def _rows(
    caller: Caller, run: Item, table: Path, choice: Choice, view: Callable[[pl.LazyFrame], pl.LazyFrame]
) -> Response:
    def read() -> pl.DataFrame:
        if not (parts := parts_of(table)):
            return pl.DataFrame()
        rows = scan_parts(parts)
        if "key" not in rows.collect_schema():
            rows = rows.with_columns(key=pl.lit(None, pl.String))
        rows = view(choice.among(rows))
        return caller.platform.collect(rows.head(MOST_ROWS + 1)).sort("key", "time", maintain_order=True)

    caller.platform.freshen([run])
    return _reply(encoded(read_steadily([table], read), choice.format), choice.format)


@router.get("/orgs/{org}/results/{name}")
def results_tables(caller: Asking, org: Name, name: Name) -> list[TableShown]:
    """The tables of a pipeline, a stream or an import."""
    run, shared = caller.readable(org, "run", name)
    caller.platform.freshen([run])

    def describe(table: Path) -> TableShown:
        rows = scan_parts(parts) if (parts := parts_of(table)) else pl.LazyFrame()
        columns = {name: str(dtype.base_type()) for name, dtype in rows.collect_schema().items()}
        return TableShown(table=table.name, rows=rows.select(pl.len()).collect().item(), columns=columns)

    tables = [caller.platform.state_of(run).store / table for table in _names(caller, run, shared)]
    return read_steadily(tables, lambda: list(map(describe, tables)))


@router.get("/orgs/{org}/results/{name}/{table}/latest", **_ROWS)
def results_latest(
    caller: Asking, org: Name, name: Name, table: TableName, choice: Annotated[ColumnChoice, Query()]
) -> Response:
    """For each device its last time, and each column's last value."""
    run, folder = _table(caller, org, name, table)
    if table == "notices":
        raise HeadwaterError("notices belong to no device")
    caller.platform.freshen([run])
    if (rows := caller.platform.newest.of(folder)).width:
        rows = views.with_columns(choice.among(rows.lazy()), choice.column).collect()
    return _reply(encoded(rows, choice.format), choice.format)


@router.get("/orgs/{org}/results/{name}/{table}/range", **_ROWS)
def results_range(
    caller: Asking, org: Name, name: Name, table: TableName, choice: Annotated[Range, Query()]
) -> Response:
    """Rows in a span of time, as they are or downsampled. Of the forecasts for one time, the last."""
    run, folder = _table(caller, org, name, table)
    kinds = (news.description(caller.platform.state_of(run).news) or {}).get(table, {}).get("kinds", {})

    def view(rows: pl.LazyFrame) -> pl.LazyFrame:
        rows = views.last_revisions(views.with_columns(rows.filter(choice.covers("time", "time")), choice.column))
        return (
            views.downsampled(rows, parse_period(choice.every), choice.timezone, choice.how, kinds)
            if choice.every
            else rows
        )

    return _rows(caller, run, folder, choice, view)


@router.get("/orgs/{org}/results/{name}/{table}/forecasts", **_ROWS)
def results_forecasts(
    caller: Asking, org: Name, name: Name, table: TableName, choice: Annotated[Forecasts, Query()]
) -> Response:
    """Each device's newest forecast, as a curve."""
    issued = Span(end=choice.at).covers("issued", "issued")
    return _rows(
        caller,
        *_table(caller, org, name, table),
        choice,
        lambda rows: views.last_issues(views.with_columns(rows, choice.column), issued),
    )


@router.get("/orgs/{org}/results/{name}/{table}/events", **_ROWS)
def results_events(
    caller: Asking, org: Name, name: Name, table: TableName, choice: Annotated[Events, Query()]
) -> Response:
    """The events that touch a span of time, one row for each. An open one has no `end`."""
    wanted = [*choice.covers("start", "end"), *[pl.col("end").is_null()] * choice.open]
    return _rows(caller, *_table(caller, org, name, table), choice, lambda rows: views.events(rows).filter(wanted))


@router.post("/orgs/{org}/sql", **_ROWS)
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
            for table in _names(caller, run, allowed):
                folder = str(caller.platform.state_of(run).store / table)
                tables += [(name, table, folder)] * (table.lower() in text or bool(_LISTS_TABLES.search(text)))
                tables += [("main", name, folder)] * (table == READINGS and run.content["kind"] != "pipeline")
    caller.platform.freshen(runs)
    return _reply(
        caller.platform.sandboxes.call(caller.platform.options.query_seconds, "sql", body.query, tables, body.format),
        body.format,
    )


@router.post("/orgs/{org}/results/{name}/sparql", **_ROWS)
def results_sparql(caller: Asking, org: Name, name: Name, body: Question) -> Response:
    """Ask a pipeline's knowledge graph of devices, clusters and events."""
    platform, run = caller.platform, caller.item(caller.org(org, "read", name), "run", name)
    platform.freshen([run])
    folder = str(platform.state_of(run).path)
    return _reply(
        platform.sandboxes.call(platform.options.query_seconds, "sparql", body.query, folder, body.format), body.format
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
