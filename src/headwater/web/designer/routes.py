"""The designer's pages, and what its script asks."""

from dataclasses import asdict
from typing import Annotated, Any

import polars as pl
from fastapi import APIRouter, Query, Request, Response
from pydantic import Field

from headwater.core.errors import HeadwaterError
from headwater.flow.editing import parsed
from headwater.net.posts import RefusalError
from headwater.server.access import Asking, Caller
from headwater.server.routes import flows
from headwater.server.shapes import Body, Name, Number
from headwater.server.tables import Org
from headwater.web import charts, forms
from headwater.web.designer import palette
from headwater.web.designer.changes import Change, Draft
from headwater.web.designer.outline import Node, drawing_of, places_in
from headwater.web.designer.palette import Palette
from headwater.web.designer.trying import Findings, Trying
from headwater.web.rendering import may_edit, page, piece

_EMPTY = "sources:\nsteps:\n"
_ROWS_SHOWN = 12

router = APIRouter(prefix="/app/{org}/flows")


class State(Body):
    text: str = Field(max_length=200_000)
    picked: str = ""
    sample: str = ""
    stream: str = ""
    change: Change | None = None
    version: Number = 0
    """The one that the text began as."""


@router.get("")
def listed(caller: Asking, request: Request, org: Name) -> Response:
    found, runs = flows.flows_list(caller, org), caller.items(caller.org(org, "read"), "run")
    request.app.state.palette.warm()
    used = {run.name: caller.version(run).content["wanted"].get("flow") for run in runs}
    return page(caller, org, "flows", flows=found, used=used)


@router.get("/{name}")
def designer(
    caller: Asking, request: Request, org: Name, name: Name, version: Annotated[Number | None, Query()] = None
) -> Response:
    found = caller.org(org, "read")
    versions = flows.flows_versions(caller, org, name) if caller.find(found, "flow", name) else []
    text = flows.flows_show(caller, org, name, version).text if versions else _EMPTY
    streams = [run.name for run in caller.items(found, "run") if run.content["kind"] != "pipeline"]
    uploads = {
        own.id: about["name"]
        for own in caller.platform.trials.of(found.id, "upload")
        if (about := own.about()).get("read")
    }
    run = caller.find(found, "run", name)
    return page(
        caller,
        org,
        "designer",
        name=name,
        text=text,
        versions=versions,
        version=version if versions else None,
        offers=palette.offers(_palette(request).operators(caller, found), streams),
        uploads=uploads,
        sites=sorted({agent.site for agent in caller.platform.hub.roster.of(found.id)}),
        wanted=caller.version(run).content["wanted"] if run else {},
    )


@router.post("/{name}/edit")
def edit(caller: Asking, request: Request, org: Name, name: Name, state: State) -> dict[str, Any]:
    """The text after a change, with its drawing and the picked box's form. Nothing is stored."""
    found, draft = caller.org(org, "read"), Draft(state.text)
    if not may_edit(caller, org):
        item = caller.find(found, "flow", name)
        stored = [own.content["text"].splitlines() for own in caller.versions(item)] if item else [_EMPTY.splitlines()]
        if state.change or state.text.splitlines() not in stored:
            caller.org(org, "edit")
    operators, picked = _palette(request).operators(caller, found), None
    connections = [item.name for item in caller.items(found, "connection")]

    def form_of(node: Node | None) -> dict[str, forms.Field]:
        if not node:
            return palette.flow_form(parsed(draft.text))
        return palette.form_of(node, operators.get((node.role, str(node.settings.get("type")))), connections)

    if state.change:
        picked = draft.apply(state.change, form_of(draft.nodes.get(state.change.id)))
    node = (nodes := draft.nodes).get(state.picked if picked is None else picked)
    operator, fields = node and operators.get((node.role, str(node.settings.get("type")))), form_of(node).values()
    rare = [own for own in fields if node and palette.is_rare(own)]
    about = {"node": node, "summary": palette.summary_of(operator) if operator else "", "rare": rare}
    return {
        "text": draft.text,
        "drawing": asdict(drawing_of(nodes, places_in(draft.text), palette.sides_of(operators)).arranged()),
        "picked": node.id if node else "",
        "reads": [stream for _, stream in node.reads()] or [node.id] * (node.role == "source") if node else [],
        "form": piece("pieces/settings", **about, fields=[own for own in fields if own not in rare]),
    }


@router.post("/{name}/check")
def check(caller: Asking, org: Name, name: Name, state: State) -> Findings:
    found = caller.org(org, "edit")
    try:
        return _trying(caller, found, name, state).check()
    except HeadwaterError as error:
        return Findings({"": caller.platform.recorder.without_paths(str(error))})


@router.post("/{name}/preview")
def preview(caller: Asking, org: Name, name: Name, state: State) -> dict[str, str]:
    content, notes = _trying(caller, caller.org(org, "edit"), name, state).preview(state.stream)
    rows = pl.read_ipc_stream(content)
    own = rows.filter(pl.col("key") == pl.first("key"))
    values = {"stream": state.stream, "notes": notes, "count": rows.height, "devices": rows["key"].n_unique()}
    return {"html": piece("pieces/preview", **values, rows=own.tail(_ROWS_SHOWN), chart=charts.of_sample(own))}


@router.post("/{name}/backtest")
def backtest(caller: Asking, org: Name, name: Name, state: State) -> dict[str, str]:
    trial = caller.platform.trials.new((found := caller.org(org, "edit")).id, "backtest")
    (report := trial.folder / "forecast" / "report.html").parent.mkdir()
    with trial.at_work():
        lines = _trying(caller, found, name, state).backtest(str(report))
    address = f"/app/{org}/trials/{trial.id}/forecast/report.html" if report.exists() else None
    return {"html": piece("pieces/backtest", lines=lines, report=address)}


@router.post("/{name}/save")
def save(caller: Asking, org: Name, name: Name, state: State) -> flows.FlowShown:
    with caller.platform.lock((found := caller.org(org, "edit")).id):
        last = flows.flows_show(caller, org, name) if caller.find(found, "flow", name) else None
        if last and last.version != state.version and last.text != state.text:
            advice = "Copy your text, load the page again, and merge the two"
            raise RefusalError(409, f"{last.author or 'somebody'} has saved version {last.version} meanwhile. {advice}")
        return flows.flows_set(caller, org, name, flows.FlowText(text=state.text))


def _palette(request: Request) -> Palette:
    return request.app.state.palette


def _trying(caller: Caller, org: Org, name: str, state: State) -> Trying:
    return Trying(caller, org, name, parsed(state.text), state.sample)
