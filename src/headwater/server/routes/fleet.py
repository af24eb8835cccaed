"""How all of a run's devices are doing, and the events of all runs."""

import time
from datetime import datetime, timedelta
from typing import Annotated, Any, Literal

import polars as pl
from fastapi import APIRouter, Query, Response
from pydantic import Field
from sqlalchemy import delete, select
from sqlalchemy.dialects.sqlite import insert

from headwater.core.keys import KEYLESS
from headwater.formats.frames import UTC_TIME
from headwater.server import views
from headwater.server.access import Asking, Caller
from headwater.server.answers import Format, encoded
from headwater.server.contents import Contents
from headwater.server.jobs import actuals_of
from headwater.server.routes.results import ROWS, reply
from headwater.server.shapes import NAME, Body, Name, Number
from headwater.server.tables import Acknowledgement, Item, User

router = APIRouter()


class Inbox(views.Events):
    run: str | None = Field(None, pattern=NAME)
    """By default, all."""
    state: Literal["new", "acknowledged", "all"] = "all"
    kind: str = Field("", max_length=1000)
    find: str = Field("", max_length=1000)
    """A part of the device's name."""

    def chosen(self, events: pl.DataFrame) -> pl.DataFrame:
        tests = [pl.col(name) == value for name, value in (("run", self.run), ("kind", self.kind)) if value]
        tests += [pl.col("acknowledged").is_null() == (self.state == "new")] * (self.state != "all")
        return events.filter(is_found(self.find), *tests)


class Acknowledging(Body):
    ids: list[Number] = Field(max_length=100_000)
    acknowledged: bool = True
    """False takes it back."""


def is_found(part: str) -> pl.Expr:
    return pl.col("key").str.to_lowercase().str.contains(part.lower(), literal=True)


def _asked(caller: Caller, *errand: Any) -> pl.DataFrame:
    return pl.read_ipc_stream(caller.errand(caller.platform.options.query_seconds, *errand))


def latest_readings(caller: Caller, contents: Contents) -> pl.DataFrame:
    """Of the first source that has devices, or else of the first that has any rows."""
    found = [
        rows
        for table in contents.readings or contents.kinds
        if (rows := caller.platform.newest.of(contents.folder / table)).height
    ]
    nothing = pl.DataFrame(schema={"key": pl.String, "time": UTC_TIME})
    return min(found, key=lambda rows: (rows["key"] == KEYLESS).all(), default=nothing).drop(
        "arrived", "issued", strict=False
    )


def _errors(caller: Caller, run: Item, contents: Contents, table: str, end: datetime) -> pl.DataFrame:
    """They change slowly, so those of a large fleet are kept for a while."""
    until, errors = caller.platform.errors.get(run.id, (0, None))
    if (began := time.monotonic()) > until:
        tables = (str(contents.folder / own) for own in (table, actuals_of(table)))
        errors = _asked(caller, "forecast_errors", *tables, end - timedelta(366 if table in contents.totals else 7))
        caller.platform.errors[run.id] = began + min(100 * (time.monotonic() - began), 60), errors
    return errors


def fleet(caller: Caller, org: str, name: str) -> pl.DataFrame:
    """The readings' columns come last, under names with `latest ` in front."""
    run = caller.item(caller.org(org, "read", name), "run", name)
    caller.platform.freshen([run])
    latest = latest_readings(caller, contents := Contents.of(caller, run))
    rows = latest.select("key", "time", *[pl.exclude("key", "time").name.prefix("latest ")] * bool(contents.readings))
    if (scored := [table for table in contents.forecasts if contents.actuals(table)]) and rows.height:
        usual = rows.select(pl.col("time").quantile(0.5, "lower")).item()
        rows = rows.join(_errors(caller, run, contents, scored[-1], usual), "key", "left", maintain_order="left")
    if contents.events:
        asked = views.Events(open=True).model_dump_json()
        events = _asked(caller, "all_events", [(name, str(contents.folder / own)) for own in contents.events], asked)
        trouble = events.group_by("key").agg(open_events=pl.len(), health=pl.col("kind").unique().sort().str.join(", "))
        rows = rows.join(trouble, "key", "left", maintain_order="left").with_columns(
            pl.col("open_events").fill_null(0), pl.col("health").fill_null("well")
        )
    return rows.select(~pl.selectors.starts_with("latest "), pl.selectors.starts_with("latest "))


def inbox(caller: Caller, org: str, choice: Inbox) -> pl.DataFrame:
    found = caller.org(org, "read", choice.run)
    runs = [caller.item(found, "run", choice.run)] if choice.run else caller.items(found, "run")
    held = [(run, own) for run in runs if (own := Contents.of(caller, run)).events]
    caller.platform.freshen(run for run, _ in held)
    tables = [(run.name, str(own.folder / table)) for run, own in held for table in own.events]
    events = _asked(caller, "all_events", tables, choice.model_dump_json(include=set(views.Events.model_fields)))
    marks = select(Item.name, Acknowledgement.event, User.name, Acknowledgement.time).join_from(Item, Acknowledgement)
    marks = marks.outerjoin(User, User.id == Acknowledgement.user).where(Item.org == found.id)
    columns: Any = {"run": pl.String, "id": pl.Int64, "acknowledged_by": pl.String, "acknowledged": pl.Float64}
    done = pl.DataFrame(list(map(tuple, caller.db.execute(marks))), columns, orient="row")
    done = done.with_columns((pl.col("acknowledged") * 1e6).cast(pl.Int64).cast(UTC_TIME))
    return choice.chosen(events.join(done, ["run", "id"], "left", maintain_order="left"))


@router.get("/orgs/{org}/results/{name}/fleet", **ROWS)
def results_fleet(caller: Asking, org: Name, name: Name, format: Format = "json") -> Response:
    """For each device its last reading, the error of its last week's forecasts, and its open events."""
    return reply(encoded(fleet(caller, org, name), format), format)


@router.get("/orgs/{org}/events", **ROWS)
def events_list(caller: Asking, org: Name, choice: Annotated[Inbox, Query()]) -> Response:
    """The events of all its pipelines, newest first, and who has acknowledged each."""
    return reply(encoded(inbox(caller, org, choice), choice.format), choice.format)


@router.post("/orgs/{org}/events/{name}", status_code=204)
def events_acknowledge(caller: Asking, org: Name, name: Name, body: Acknowledging) -> None:
    """Mark some of a pipeline's events as seen."""
    action = "acknowledge events" if body.acknowledged else "reopen events"
    found = caller.org(org, "edit", name)
    known = set(inbox(caller, org, Inbox(run=name))["id"]) & set(body.ids) if body.acknowledged else set()
    with caller.changing(found, action, f"{name} {len(body.ids):,}"):
        run = caller.item(found, "run", name)
        if not body.acknowledged:
            for start in range(0, len(body.ids), 10_000):
                theirs = Acknowledgement.event.in_(body.ids[start : start + 10_000])
                caller.db.execute(delete(Acknowledgement).where(Acknowledgement.item == run.id, theirs))
        elif known:
            rows = [{"item": run.id, "event": own, "user": caller.user.id} for own in known]
            caller.db.execute(insert(Acknowledgement).on_conflict_do_nothing(), rows)
