"""The fleet, one device, and any table."""

from typing import Annotated, Any

import polars as pl
from fastapi import APIRouter, Query, Response

from headwater.core.keys import KEYLESS
from headwater.server import views
from headwater.server.access import Asking, Caller
from headwater.server.answers import frame_of
from headwater.server.contents import Contents
from headwater.server.routes import dashboards, fleet, results
from headwater.server.shapes import Name, Number, TableName
from headwater.web import charts
from headwater.web.forms import Text
from headwater.web.rendering import PAGE, page

_COLUMNS_SHOWN, _CHARTS_SHOWN = 4, 8

router = APIRouter(prefix="/app/{org}")


def runs_with_rows(caller: Caller, org: str) -> list[str]:
    """Pipelines first."""
    runs = caller.items(caller.org(org, "read"), "run")
    return [run.name for run in sorted(runs, key=lambda run: run.content["kind"] != "pipeline")]


@router.get("/fleet")
def all_devices(
    caller: Asking, org: Name, run: Text = "", find: Text = "", sort: Text = "", skip: Number = 0
) -> Response:
    if not (runs := runs_with_rows(caller, org)):
        return page(caller, org, "fleet", runs=[], run="")
    rows = fleet.fleet(caller, org, run := run or runs[0])
    latest = [name for name in rows.columns if name.startswith("latest ")][:_COLUMNS_SHOWN]
    usual = next((f"-{name}" for name in ("error", "open_events") if name in rows), "key")
    sort = sort if sort.removeprefix("-") in rows else usual
    found = rows.filter(fleet.is_found(find))
    order = pl.col("key").str.replace(r"\d+$", ""), pl.col("key").str.len_chars(), pl.col("key")
    keys = order if sort.removeprefix("-") == "key" else (found[sort.removeprefix("-")], *order)
    found = found.sort(*keys, descending=[sort[0] == "-", *[sort == "-key"] * (len(keys) - 1)], nulls_last=True)
    figures = {"devices": rows.height, "newest": rows["time"].max()}
    figures |= (
        {"error": rows["error"].median(), "worst": rows["error"].quantile(0.99, "higher")} if "error" in rows else {}
    )
    figures |= {"unwell": (rows["open_events"] > 0).sum()} if "health" in rows else {}
    values: dict[str, Any] = {
        "runs": runs,
        "run": run,
        "find": find,
        "sort": sort,
        "skip": skip,
        "latest": latest,
        "figures": figures,
    }
    values["tables"] = results.table_names(caller, *caller.readable(org, "run", run))
    return page(caller, org, "fleet", **values, rows=found[skip : skip + PAGE], count=found.height, size=PAGE)


@router.get("/device")
def device(caller: Asking, org: Name, run: Text, key: Text, span: charts.Span = "7d") -> Response:
    contents = Contents.of(caller, caller.item(found := caller.org(org, "read", run), "run", run))
    readings = []
    for table in contents.readings:
        if (latest := charts.latest_of(caller, org, run, table, [key])).height:
            readings += [(table, name) for name in charts.numbers_in(latest) if latest[name].count()]
    item = caller.find(found, "device", key)
    return page(
        caller,
        org,
        "device",
        run=run,
        key=key,
        title=run if key == KEYLESS else key,
        span=span,
        spans=charts.SPANS,
        contents=contents,
        issued={
            own: max(charts.latest_of(caller, org, run, own, [key]).get_column("issued", default=[]), default=None)
            for own in contents.forecasts
        },
        readings=readings[:_CHARTS_SHOWN],
        more=len(readings[_CHARTS_SHOWN:]),
        attributes=item.content if item else {},
        boards=[own.name for own in dashboards.dashboards_list(caller, org)],
    )


@router.get("/chart")
def chart(caller: Asking, org: Name, wanted: Annotated[charts.Wanted, Query()]) -> charts.Chart:
    return charts.of_table(caller, org, wanted)


@router.get("/tables/{run}/{table}")
def last_rows(caller: Asking, org: Name, run: Name, table: TableName, key: Text = "") -> Response:
    view = views.Last(key=[key] if key else [], format="arrow")
    rows = frame_of(results.viewed(caller, org, run, table, view))
    names = results.table_names(caller, *caller.readable(org, "run", run))
    return page(caller, org, "table", run=run, table=table, key=key, rows=rows, names=names)
