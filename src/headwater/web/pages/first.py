"""The first visit: from a dropped file to forecasts or events, and on to a pipeline."""

import asyncio
from typing import Annotated, Any, Literal, TypeAlias

import anyio
import polars as pl
from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import FileResponse
from holidays.registry import COUNTRIES
from pydantic import Field
from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect

from headwater.core.errors import HeadwaterError
from headwater.core.validation import validated
from headwater.formats.settings import ReadingSettings
from headwater.net.posts import PATIENCE, RefusalError
from headwater.server.access import Asking, Caller
from headwater.server.routes import runs
from headwater.server.shapes import Body, Name
from headwater.server.trials import LARGEST_UPLOAD, Trial
from headwater.web.forms import Named, Text, fields_of, values_of
from headwater.web.pages.going_live import EXAMPLE, LONGEST_NAME, free_name, go_live
from headwater.web.rendering import page

Task: TypeAlias = Literal["forecast", "detect"]

# The commands on files have no fence, so a user may give only options that name no other file or address.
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
    "names",
    "rows",
    "ties",
    "sentinels",
    "first_time",
    "interval",
)
_DOWNLOADS = {"forecast": ("forecasts", "rejected"), "detect": ("events", "scores", "rejected")}
_REPORT_POLICY = (
    "sandbox allow-scripts; default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src data:"
)
_COUNTRIES = {own[1]: name.replace("_", " ").title() for name, own in COUNTRIES.items()}
_SECONDS = 600

router = APIRouter(prefix="/app/{org}")


class Asked(Body):
    task: Task
    column: str = Field("", max_length=1000)
    kind: Literal["", "gauge", "amount", "counter"] = ""
    horizon: Literal["1h", "6h", "24h", "48h", "168h", "month", "year"] = "24h"
    holidays: str = Field("", max_length=60)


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
async def upload(
    caller: Asking, request: Request, org: Name, name: Annotated[str, Query(max_length=300)], timezone: Text = ""
) -> dict[str, str]:
    """The body is taken only from an editor, and goes straight to the disk."""
    trial, pieces = await run_in_threadpool(_new_upload, caller, org, name), request.stream()
    try:
        async with await anyio.open_file(trial.file, "wb") as file:
            while piece := await asyncio.wait_for(anext(pieces, b""), PATIENCE):
                if await file.tell() + len(piece) > LARGEST_UPLOAD:
                    raise RefusalError(413, f"a file can have {LARGEST_UPLOAD // 10**6} MB at most")
                await file.write(piece)
    except (RefusalError, TimeoutError, ClientDisconnect) as error:
        caller.platform.trials.remove(trial)
        raise error if isinstance(error, RefusalError) else RefusalError(408, "the file was cut short") from None
    await run_in_threadpool(_read, caller, trial, {"timezone": timezone})
    return {"go": f"/app/{org}/trials/{trial.id}"}


@router.get("/trials/{id}")
def uploaded(caller: Asking, org: Name, id: str) -> Response:
    about = (trial := _upload(caller, org, id, "read")).about()
    fields, found = _reading_fields(about.get("options", {})), (about.get("read") or {}).get("settings", {})
    for name, inferred in _reading_fields(found).items():
        if name in found:
            fields[name].placeholder = inferred.text
    head = pl.read_ipc_stream(trial.folder / "head.arrow") if about.get("read") else None
    return page(
        caller, org, "upload", id=id, about=about, fields=list(fields.values()), head=head, countries=_COUNTRIES
    )


@router.post("/trials/{id}/read")
def read_again(caller: Asking, org: Name, id: str, texts: dict[str, str]) -> dict[str, str]:
    _read(caller, _upload(caller, org, id, "edit"), texts)
    return {}


@router.post("/trials/{id}/delete")
def delete(caller: Asking, org: Name, id: str) -> dict[str, str]:
    with caller.changing(caller.org(org, "edit"), "delete a file"):
        caller.platform.trials.remove(_upload(caller, org, id, "edit"))
    return {"go": f"/app/{org}"}


@router.post("/trials/{id}/run")
def run(caller: Asking, org: Name, id: str, asked: Asked) -> dict[str, str]:
    about = (trial := _upload(caller, org, id, "edit")).about()
    if not about.get("read"):
        raise HeadwaterError("the file has to be read first")
    options, numbers = about["options"] | {"holidays": _region(asked.holidays)}, about["read"]["numbers"]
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
    name = free_name(caller, org, trial.file.name.partition(".")[0])
    return page(caller, org, "result", id=id, task=task, about=trial.about(), downloads=_DOWNLOADS[task], name=name)


@router.get("/trials/{id}/{task}/{file}")
def output(caller: Asking, org: Name, id: str, task: Task, file: str) -> Response:
    path = caller.platform.trials.find(caller.org(org, "read").id, id).folder / task / file
    if file not in ("report.html", *(f"{name}.csv" for name in _DOWNLOADS[task])) or not path.exists():
        raise RefusalError(404, "there is no such result")
    return FileResponse(path, headers={"Content-Security-Policy": _REPORT_POLICY} if file == "report.html" else {})


@router.post("/trials/{id}/{task}/live")
def make_live(caller: Asking, org: Name, id: str, task: Task, texts: dict[str, str]) -> dict[str, str]:
    trial, name = _upload(caller, org, id, "edit"), validated(Named, texts).name[:LONGEST_NAME]
    go_live(caller, org, name, trial, *_errand(caller, trial, "prepare_live", task))
    return {"go": f"/app/{org}/pipelines/{name}"}


@router.post("/example")
def example(caller: Asking, org: Name) -> dict[str, str]:
    trial = caller.platform.trials.new(caller.org(org, "edit").id, "backtest")
    _errand(caller, trial, "prepare_example")
    go_live(caller, org, name := free_name(caller, org, "example"), trial, {}, EXAMPLE, 0)
    return {"go": f"/app/{org}/pipelines/{name}"}


def _region(text: str) -> str | None:
    return next(
        (code for code, name in _COUNTRIES.items() if name == text.strip().title()), text.strip().upper() or None
    )


def _new_upload(caller: Caller, org: str, name: str) -> Trial:
    caller.check_room(found := caller.org(org, "edit"))
    with caller.changing(found, "upload a file"):
        return caller.platform.trials.upload(found.id, name)


def _upload(caller: Caller, org: str, id: str, right: Literal["read", "edit"]) -> Trial:
    if "name" not in (trial := caller.platform.trials.find(caller.org(org, right).id, id)).about():
        raise RefusalError(404, "that is no file")
    return trial


def _errand(caller: Caller, trial: Trial, name: str, *arguments: Any) -> Any:
    try:
        with trial.at_work():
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
