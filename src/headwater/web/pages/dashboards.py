"""Saved dashboards, and the editing of their panels."""

import zlib
from typing import Annotated, Literal

from fastapi import APIRouter, Query, Response
from fastapi.responses import HTMLResponse

from headwater.core.validation import validated
from headwater.net.posts import RefusalError
from headwater.server.access import Asking, Caller
from headwater.server.contents import Contents
from headwater.server.routes.dashboards import Dashboard, Panel, dashboards_list, dashboards_set
from headwater.server.routes.fleet import latest_readings
from headwater.server.shapes import NAME, Body, Name
from headwater.web import charts
from headwater.web.forms import Field, fields_of, values_of
from headwater.web.rendering import may_edit, page, piece

_VALUES_SHOWN, _KEYS_OFFERED = 12, 50

router = APIRouter(prefix="/app/{org}")


class Edit(Body):
    do: Literal["put", "earlier", "later", "remove"] = "put"
    dashboard: Annotated[str, Query(pattern=NAME)]
    place: int | None = None
    """Without it, a panel is added."""
    seen: str = ""
    """The `_stamp` of the panels that the place is among."""


@router.get("/dashboards")
def listed(caller: Asking, org: Name) -> Response:
    return page(caller, org, "dashboards", boards=dashboards_list(caller, org))


@router.get("/dashboards/{name}")
def shown(caller: Asking, org: Name, name: Name, span: charts.Span = "7d") -> Response:
    found = caller.org(org, "read")
    panels = _panels(caller, org, name)
    held = {run.name: Contents.of(caller, run) for run in caller.items(found, "run")} if may_edit(caller, org) else {}
    tables = {f"{run}/{table}": list(columns) for run, own in held.items() for table, columns in own.kinds.items()}
    keys = [key for own in list(held.values())[:3] for key in latest_readings(caller, own)["key"].head(_KEYS_OFFERED)]
    forms = [_form(panel, tables, keys) for panel in (*panels, None)]
    values = {"name": name, "panels": panels, "forms": forms, "seen": _stamp(panels)}
    return page(caller, org, "dashboard", **values, span=span, spans=charts.SPANS)


@router.post("/dashboards")
def edit(caller: Asking, org: Name, texts: dict[str, str]) -> dict[str, str]:
    change = validated(Edit, {name: texts.pop(name) for name in Edit.model_fields if name in texts})
    with caller.platform.lock(caller.org(org, "edit").id):
        panels = _panels(caller, org, change.dashboard)
        is_current = (place := change.place) in range(len(panels)) and change.seen == _stamp(panels)
        if not (is_current or (place is None and change.do == "put")):
            raise RefusalError(409, "the dashboard has changed meanwhile. Load the page again")
        old, place = (None, len(panels)) if place is None else (panels.pop(place), place)
        if change.do == "put":
            texts["run"], _, texts["table"] = texts.get("table", "").partition("/")
            panel = validated(Panel, values_of(fields_of(Panel.model_json_schema()), texts))
            is_events = (
                panel.table in Contents.of(caller, caller.item(caller.org(org, "edit"), "run", panel.run)).events
            )
            panels.insert(place, panel.model_copy(update={"show": "events"}) if is_events else panel)
        elif old and change.do != "remove":
            panels.insert(max(place - 1, 0) if change.do == "earlier" else place + 1, old)
        dashboards_set(caller, org, change.dashboard, validated(Dashboard, {"panels": panels}))
    return {"go": f"/app/{org}/dashboards/{change.dashboard}"}


@router.get("/values")
def values(caller: Asking, org: Name, wanted: Annotated[charts.Wanted, Query()]) -> Response:
    rows = charts.latest_of(caller, org, wanted.run, wanted.table, wanted.key)
    columns = [name for name in wanted.column or charts.numbers_in(rows)[:1] if name in rows]
    found = [
        (row["key"], name, row[name], row["time"]) for row in rows.head(_VALUES_SHOWN).to_dicts() for name in columns
    ]
    return HTMLResponse(piece("pieces/values", values=found[:_VALUES_SHOWN]))


def _stamp(panels: list[Panel]) -> str:
    return f"{zlib.crc32(repr(panels).encode()):x}"


def _panels(caller: Caller, org: str, name: str) -> list[Panel]:
    return next((own.panels for own in dashboards_list(caller, org) if own.name == name), [])


def _form(panel: Panel | None, tables: dict[str, list[str]], keys: list[str]) -> list[Field]:
    given = {name: value for name, value in panel.model_dump().items() if value} if panel else {}
    fields = fields_of(Panel.model_json_schema(), given)
    fields["table"].text = f"{panel.run}/{panel.table}" if panel else ""
    fields["table"].choices, fields["keys"].suggestions = list(tables), list(dict.fromkeys(keys))
    fields["columns"].suggestions = sorted({name for columns in tables.values() for name in columns})[:_KEYS_OFFERED]
    return [fields[name] for name in ("table", "show", "keys", "columns", "title", "wide")]
