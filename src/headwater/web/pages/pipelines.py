"""Watching runs: their graphs with live figures, their logs, rejected rows and versions."""

import difflib
import shlex
import time
from collections import defaultdict, deque
from dataclasses import asdict
from itertools import pairwise
from typing import Any, Literal

from fastapi import APIRouter, Request, Response
from fastapi.responses import HTMLResponse

from headwater.connectors.stream_source import READINGS
from headwater.flow.editing import with_value
from headwater.report.summary import counted
from headwater.server import views
from headwater.server.access import Asking, Caller
from headwater.server.answers import frame_of
from headwater.server.deploying import whole_flow
from headwater.server.jobs import streams_in
from headwater.server.routes import results, runs, sites
from headwater.server.shapes import Name
from headwater.server.tables import Item
from headwater.web import charts, words
from headwater.web.designer.outline import drawing_of, id_of, nodes_in, places_in
from headwater.web.rendering import page, piece

_RATE_SECONDS, _SITES_RATE_SECONDS = 15, 100  # agents report their counts twice a minute
_VERSIONS_SHOWN, _LINES_SHOWN = 20, 200

router = APIRouter(prefix="/app/{org}/pipelines")


class Rates:
    """Rows a second, between the moments at which pages have seen a count change."""

    def __init__(self) -> None:
        self._changes = defaultdict[tuple[int, str], deque[tuple[float, int]]](lambda: deque(maxlen=50))
        self._seen: dict[tuple[int, str], tuple[float, float, int]] = {}
        """Since when it has been watched, when last, and its count then."""

    def of(self, run: int, step: str, count: int, seconds: float) -> float | None:
        now, changes = time.monotonic(), self._changes[run, step]
        since, last, before = self._seen.get((run, step), (now, now, count))
        if now - last > seconds:
            since = now
        elif count != before:
            changes.append((now, count))
        self._seen[run, step] = since, now, count
        recent = [own for own in list(changes) if now - own[0] < seconds]
        if len(recent) > 1:
            return max(recent[-1][1] - recent[0][1], 0) / (recent[-1][0] - recent[0][0])
        return 0 if not recent and now - since > seconds else None


@router.get("")
def listed(caller: Asking, org: Name) -> Response:
    found = [
        runs.shown(caller, run)
        for run in caller.items(caller.org(org, "read"), "run")
        if run.content["kind"] == "pipeline"
    ]
    return page(caller, org, "pipelines", runs=found)


@router.get("/{name}")
def watched(
    caller: Asking,
    request: Request,
    org: Name,
    name: Name,
    tab: Literal["log", "rejected", "versions", "places", "send"] = "log",
) -> Response:
    run, shown = _run(caller, org, name), runs.runs_show(caller, org, name)
    read = [
        caller.find(caller.org(org, "read"), "run", own) for own in streams_in(whole_flow(caller.version(run).content))
    ]
    streams = [own.name for own in (run, *read) if own and own.content["kind"] == "stream"]
    values: dict[str, Any] = {"run": shown, "tab": tab, "streams": streams, "on_gateways": "places" in run.content}
    if tab == "rejected":
        last = views.Last(format="arrow")
        values["rejected"] = {
            own: frame_of(results.viewed(caller, org, own, "rejected", last)) for own in (name, *streams)
        }
    elif tab == "versions":
        values["versions"] = _versions(caller, run)
    elif tab == "places":
        values["parts"] = sites.runs_parts(caller, org, name)
    elif tab == "send":
        values["examples"] = {own: _how_to_push(caller, org, own, str(request.base_url)) for own in streams}
    return page(caller, org, "pipeline", **values)


@router.get("/{name}/now")
def now(caller: Asking, request: Request, org: Name, name: Name) -> dict[str, Any]:
    run, shown = _run(caller, org, name), runs.runs_show(caller, org, name)
    at_sites, places = defaultdict[str, runs.Figures](runs.Figures), dict[str, set[str]]()
    for part in sites.runs_parts(caller, org, name) if run.id in caller.platform.hub.deployments else ():
        for role, step in map(str.split, part.runs):
            places.setdefault(id_of(role, step), set()).add(part.host)
            if part.site:
                at_sites[step].rows += part.rows.get(step, 0)
                at_sites[step].rejected += part.rejected.get(step, 0)
    figures = shown.steps | at_sites
    nodes = nodes_in(whole_flow(caller.version(run).content))
    drawing = drawing_of(nodes, places_in(_text_of(caller, org, shown.wanted)))
    for box in drawing.boxes:
        own, is_stored = figures.get(box.title, runs.Figures()), box.subtitle == "store"
        hosts = sorted(places.get(box.id) or ["cluster" if shown.wanted.get("workers") else "server"])
        box.subtitle += f" · {hosts[0] if len(hosts) == 1 else f'{len(hosts)} hosts'}"
        count, seconds = own.rows + own.sent, _SITES_RATE_SECONDS if box.title in at_sites else _RATE_SECONDS
        rate = request.app.state.rates.of(run.id, box.id, count, seconds)
        speed = "" if rate is None else f" · {words.number(round(rate, 2))}/s"
        box.lines = ["stored"] if is_stored else [counted(count, "new row") + speed]
        if own.lag is not None and not is_stored:
            age = words.length(own.lag)
            box.lines.append(f"lag {age}" if box.kind == "source" else f"last result {age} ago")
        faults = {"errors": own.errors, "rejected": own.rejected, "refused": own.refused, "lost": own.lost}
        said = [line.partition('": ')[2] for line in shown.problems if line.startswith(f'{box.kind} "{box.title}": ')]
        box.problem = "; ".join([*said, *(f"{count:,} {what}" for what, count in faults.items() if count)])
    return {"drawing": asdict(drawing.arranged(130)), "html": piece("pieces/standing", run=shown)}


@router.get("/{name}/log")
def log(caller: Asking, org: Name, name: Name) -> Response:
    return HTMLResponse(piece("pieces/log", lines=runs.runs_logs(caller, org, name, None, _LINES_SHOWN)[::-1]))


def _run(caller: Caller, org: str, name: str) -> Item:
    return caller.item(caller.org(org, "read", name), "run", name)


def _how_to_push(caller: Caller, org: str, stream: str, server: str) -> str:
    last = charts.latest_of(caller, org, stream, READINGS, []).head(1).drop("time", "issued", strict=False)
    body = last.write_json() if last.height else '[{"key": "kitchen", "kwh": 0.4}]'
    address = shlex.quote(f"{server}orgs/{org}/streams/{stream}/readings")
    return f'curl -H "Authorization: Bearer $TOKEN" {address} \\\n  --data {shlex.quote(body)}'


def _text_of(caller: Caller, org: str, wanted: dict[str, Any]) -> str:
    """Of the flow's newest version, if that is still there."""
    flow = caller.find(caller.org(org, "read"), "flow", wanted.get("flow", ""))
    return caller.version(flow).content["text"] if flow else ""


def _versions(caller: Caller, run: Item) -> list[dict[str, Any]]:
    """Newest first, each with what it changed."""
    versions, shown = caller.versions(run)[: _VERSIONS_SHOWN + 1], []
    lines = [_lines(own.content) for own in versions]
    for version, (new, old) in zip(versions[:_VERSIONS_SHOWN], pairwise([*lines, []]), strict=False):
        changes = [line for line in list(difflib.unified_diff(old, new, n=0, lineterm=""))[2:] if line[0] != "@"]
        shown.append(caller.authorship(version) | {"changes": changes[:40]})
    return shown


def _lines(version: dict[str, Any]) -> list[str]:
    document, wanted = whole_flow(version), version["wanted"]
    lines = [f"{name}: {wanted[name]}" for name in ("memory", "workers", "site", "label") if wanted.get(name)]
    return lines + [
        line for name, value in document.items() if value for line in with_value("", (name,), value).splitlines()
    ]
