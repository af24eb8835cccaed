"""The inbox of events."""

from typing import Annotated, Literal

import polars as pl
from fastapi import APIRouter, Query, Response
from fastapi.responses import HTMLResponse

from headwater.core.validation import validated
from headwater.server.access import Asking
from headwater.server.routes import fleet
from headwater.server.shapes import Name, Number
from headwater.web.forms import Text
from headwater.web.rendering import PAGE, may_edit, page, piece

_IN_A_CARD = 10

router = APIRouter(prefix="/app/{org}/events")


@router.get("")
def inbox(
    caller: Asking,
    org: Name,
    state: Literal["new", "acknowledged", "all"] = "new",
    run: Text = "",
    kind: Text = "",
    find: Text = "",
    skip: Number = 0,
) -> Response:
    rows = fleet.inbox(caller, org, fleet.Inbox())
    choices = {name: rows[name].drop_nulls().unique().sort().to_list() for name in ("run", "kind")}
    rows = validated(fleet.Inbox, {"run": run or None, "kind": kind, "find": find}).chosen(rows)
    states = {
        "new": rows.filter(is_new := pl.col("acknowledged").is_null()),
        "acknowledged": rows.filter(~is_new),
        "all": rows,
    }
    values = {"state": state, "run": run, "kind": kind, "find": find, "skip": skip, "size": PAGE, "choices": choices}
    counts = {name: own.height for name, own in states.items()}
    return page(caller, org, "events", **values, counts=counts, events=states[state][skip : skip + PAGE].to_dicts())


@router.post("")
def acknowledge(caller: Asking, org: Name, texts: dict[str, str]) -> dict[str, str]:
    """`events` are written like `run/id`."""
    chosen: dict[str, list[str]] = {}
    for run, _, id in (own.strip().partition("/") for own in texts.get("events", "").split(",") if own):
        chosen.setdefault(run, []).append(id)
    for run, ids in chosen.items():
        body = validated(fleet.Acknowledging, {"ids": ids, "acknowledged": texts.get("acknowledged", "true")})
        fleet.events_acknowledge(caller, org, run, body)
    return {}


@router.get("/card")
def card(caller: Asking, org: Name, run: Text, key: Annotated[list[str], Query()] = []) -> Response:  # noqa: B006
    rows = fleet.inbox(caller, org, validated(fleet.Inbox, {"run": run, "key": key}))
    values = {"here": f"/app/{org}", "edits": may_edit(caller, org), "one_device": len(key) == 1}
    return HTMLResponse(
        piece("pieces/events", **values, events=rows.head(_IN_A_CARD).to_dicts(), count=rows.height, run=run, keys=key)
    )
