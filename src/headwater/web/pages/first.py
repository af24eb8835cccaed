"""The first visit: from a dropped file to forecasts or events, and on to a pipeline."""

import time
from itertools import count
from typing import Annotated, Any, Literal, TypeAlias

import polars as pl
from fastapi import APIRouter, Depends, Query, Request, Response
from fastapi.responses import FileResponse
from pydantic import Field

from headwater.core.errors import HeadwaterError
from headwater.core.validation import validated
from headwater.flow.editing import with_value
from headwater.formats.settings import ReadingSettings
from headwater.net.posts import PATIENCE, RefusalError
from headwater.server.access import Asking, Caller
from headwater.server.routes import flows, pipelines, runs
from headwater.server.routes.models import body_of
from headwater.server.shapes import Body, Limits, Name
from headwater.server.trials import LARGEST_UPLOAD, Trial
from headwater.web.forms import Named, fields_of, values_of
from headwater.web.rendering import link, page

Task: TypeAlias = Literal["forecast", "detect"]

_READING = (
    "timezone",
    "time",
    "key",
    "layout",
    "time_format",
    "stamp",
    "decimal",
    "missing",
    "ignore",
    "table",
    "lines",
    "separator",
    "encoding",
)
_DOWNLOADS = {"forecast": ("forecasts", "rejected"), "detect": ("events", "scores", "rejected")}
_REPORT_POLICY = (
    "sandbox allow-scripts; default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src data:"
)
_SECTIONS = {"sources": 1, "steps": 2, "sinks": 3}
_SECONDS = 600
_DEVICE_BYTES = 200_000
_EXAMPLE = {
    "steps": {
        "load": {"type": "forecast", "input": "readings", "horizon": "24h", "every": "3h"},
        "faults": {"type": "health", "input": "readings"},
        "anomalies": {"type": "detect", "input": "readings"},
        "events": {"type": "shortlist", "input": "faults", "others": ["anomalies"]},
    }
}

router = APIRouter(prefix="/app/{org}")


class Asked(Body):
    task: Task
    column: str = Field("", max_length=1000)
    kind: Literal["", "gauge", "amount", "counter"] = ""
    horizon: Literal["1h", "6h", "24h", "48h", "168h", "month", "year"] = "24h"
    holidays: str = Field("", max_length=20)


@router.get("")
def home(caller: Asking, request: Request, org: Name) -> Response:
    found = caller.org(org, "read")
    request.app.state.palette.warm()
    uploads = {own.id: own.about() for own in caller.platform.trials.of(found.id, "upload")}
    uploads = {id: about for id, about in uploads.items() if "name" in about}
    return page(
        caller, org, "home", uploads=uploads, runs=runs.runs_list(caller, org, "pipeline"), largest=LARGEST_UPLOAD
    )


@router.post("/uploads")
def upload(
    caller: Asking,
    org: Name,
    content: Annotated[bytes, Depends(body_of)],
    name: Annotated[str, Query(max_length=300)],
    timezone: Annotated[str, Query(max_length=100)] = "",
) -> dict[str, str]:
    if caller.platform.is_full(found := caller.org(org, "edit")):
        raise RefusalError(403, f'the storage of "{org}" is full. Delete something, or ask an administrator for more')
    _read(caller, trial := caller.platform.trials.upload(found.id, name, content), {"timezone": timezone})
    return {"go": f"/app/{org}/trials/{trial.id}"}


@router.get("/trials/{id}")
def uploaded(caller: Asking, org: Name, id: str) -> Response:
    about = (trial := _upload(caller, org, id, "read")).about()
    fields, found = _reading_fields(about.get("options", {})), (about.get("read") or {}).get("settings", {})
    for name in fields.keys() & found.keys():
        fields[name].placeholder = fields_of(ReadingSettings.model_json_schema(), found)[name].text
    head = pl.read_ipc_stream(trial.folder / "head.arrow") if about.get("read") else None
    return page(caller, org, "upload", id=id, about=about, fields=list(fields.values()), head=head)


@router.post("/trials/{id}/read")
def read_again(caller: Asking, org: Name, id: str, texts: dict[str, str]) -> dict[str, str]:
    _read(caller, _upload(caller, org, id, "edit"), texts)
    return {}


@router.post("/trials/{id}/delete")
def delete(caller: Asking, org: Name, id: str) -> dict[str, str]:
    caller.platform.trials.remove(_upload(caller, org, id, "edit"))
    return {"go": f"/app/{org}"}


@router.post("/trials/{id}/run")
def run(caller: Asking, org: Name, id: str, asked: Asked) -> dict[str, str]:
    about = (trial := _upload(caller, org, id, "edit")).about()
    if not about.get("read"):
        raise HeadwaterError("the file has to be read first")
    options, numbers = about["options"] | {"holidays": asked.holidays.strip().upper() or None}, about["read"]["numbers"]
    if not (asked.column or about["read"]["keyed"]) and len(numbers) > 1:
        options, numbers = options | {"layout": "wide"}, ["value"]
    options["kind"] = dict.fromkeys([asked.column] if asked.column else numbers, asked.kind) if asked.kind else {}
    if asked.task == "forecast":
        options |= {"target": asked.column or None, "horizon" if asked.horizon[0].isdigit() else "until": asked.horizon}
    elif asked.column:
        options["columns"] = [asked.column]
    _errand(caller, trial, "run_upload", asked.task, options)
    return {"go": f"/app/{org}/trials/{id}/{asked.task}"}


@router.get("/trials/{id}/{task}")
def result(caller: Asking, org: Name, id: str, task: Task) -> Response:
    trial = _upload(caller, org, id, "read")
    if not (trial.folder / task / "report.html").exists():
        raise RefusalError(404, "that has not been run yet")
    name = _free_name(caller, org, trial.file.name.partition(".")[0])
    return page(caller, org, "result", id=id, task=task, about=trial.about(), downloads=_DOWNLOADS[task], name=name)


@router.get("/trials/{id}/{task}/{file}")
def output(caller: Asking, org: Name, id: str, task: Task, file: str) -> Response:
    path = caller.platform.trials.find(caller.org(org, "read").id, id).folder / task / file
    if file not in ("report.html", *(f"{name}.csv" for name in _DOWNLOADS[task])) or not path.exists():
        raise RefusalError(404, "there is no such result")
    return FileResponse(path, headers={"Content-Security-Policy": _REPORT_POLICY} if file == "report.html" else {})


@router.post("/trials/{id}/{task}/live")
def make_live(caller: Asking, org: Name, id: str, task: Task, texts: dict[str, str]) -> dict[str, str]:
    trial, name = _upload(caller, org, id, "edit"), validated(Named, texts).name
    if name != _free_name(caller, org, name):
        raise RefusalError(409, f'"{name}" is taken. Choose another name')
    return _go_live(caller, org, name, trial, *_errand(caller, trial, "prepare_live", task))


@router.post("/example")
def example(caller: Asking, org: Name) -> dict[str, str]:
    trial = caller.platform.trials.new(caller.org(org, "edit").id, "backtest")
    _errand(caller, trial, "prepare_example")
    return _go_live(caller, org, _free_name(caller, org, "example"), trial, {}, _EXAMPLE, 0)


def _upload(caller: Caller, org: str, id: str, right: Literal["read", "edit"]) -> Trial:
    if "name" not in (trial := caller.platform.trials.find(caller.org(org, right).id, id)).about():
        raise RefusalError(404, "that is no file")
    return trial


def _errand(caller: Caller, trial: Trial, name: str, *arguments: Any) -> Any:
    try:
        return caller.errand(_SECONDS, name, str(trial.folder), *arguments)
    except HeadwaterError as error:
        raise HeadwaterError(str(error).replace(f"{trial.folder}/file/", "")) from None


def _reading_fields(values: dict[str, Any]) -> dict[str, Any]:
    fields = fields_of(ReadingSettings.model_json_schema(), values)
    fields["timezone"].help = "Where the devices are. Stamps without an offset are read in it, and days follow it."
    return {name: fields[name] for name in _READING}


def _read(caller: Caller, trial: Trial, texts: dict[str, str]) -> None:
    """A file that cannot be read is kept, so that the user can say how to."""
    options = values_of(_reading_fields({}), texts)
    try:
        trial.note(options=options, read=_errand(caller, trial, "read_upload", options), problem=None)
    except HeadwaterError as error:
        trial.note(options=options, read=None, problem=str(error))


def _free_name(caller: Caller, org: str, wish: str) -> str:
    found = caller.org(org, "read")
    stem = (
        "-".join(
            "".join(own if (own.isascii() and own.isalnum()) or own == "_" else " " for own in wish.lower()).split()
        ).lstrip("_")[:50]
        or "meters"
    )
    taken = {item.name.removesuffix("-readings") for space in ("run", "flow") for item in caller.items(found, space)}
    return next(own for n in count(1) if (own := stem if n == 1 else f"{stem[:45]}-{n}") not in taken)


def _go_live(
    caller: Caller, org: str, name: str, trial: Trial, settings: dict[str, Any], flow: dict[str, Any], devices: int
) -> dict[str, str]:
    """A stream with the trial's rows, and a pipeline that reads it."""
    stream, zone = f"{name}-readings", flow.get("timezone", "UTC")
    most = Limits(**caller.org(org, "edit").limits).memory
    memory = {"memory": min(most, max(pipelines.RunWanted().memory, devices * _DEVICE_BYTES))}
    pipelines.streams_set(caller, org, stream, pipelines.SourceWanted(settings=settings, timezone=zone, **memory))
    try:
        for body in sorted((trial.folder / "bodies").iterdir()):
            _push(caller, org, stream, body.read_bytes())
        text, flow = "", flow | {"sources": {"readings": {"type": "stream", "name": stream}}}
        for section in sorted(flow, key=lambda own: _SECTIONS.get(own, 0)):
            text = with_value(text, (section,), flow[section])
        flows.flows_set(caller, org, name, flows.FlowText(text=text))
        pipelines.pipelines_set(caller, org, name, pipelines.PipelineWanted(flow=name, **memory))
    except Exception:
        runs.runs_delete(caller, org, stream)
        raise
    return {"go": link(f"/app/{org}/pipelines/{name}")}


def _push(caller: Caller, org: str, stream: str, content: bytes) -> None:
    while True:
        try:
            _, safe = pipelines.hand_over(caller, org, stream, "", content, "")
            break
        except RefusalError as error:
            if error.status != 429:
                raise
            time.sleep(error.retry_after)
    if safe:
        safe.result(4 * PATIENCE)
