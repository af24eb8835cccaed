"""What pipelines, streams and imports have in common: versions, starting and stopping, figures and logs."""

import shutil
from collections.abc import Mapping
from datetime import datetime
from typing import Annotated, Any, Literal, TypeAlias

from fastapi import APIRouter, Query
from pydantic import AwareDatetime, BaseModel
from sqlalchemy import select

from headwater.connectors.stream_source import READINGS
from headwater.core.errors import HeadwaterError, quoted, suggest
from headwater.flow.document import Place
from headwater.net.posts import RefusalError
from headwater.server.access import Asking, Caller
from headwater.server.jobs import components, job_of, names, refuse_variables, streams_in
from headwater.server.routes.flows import authorship, version_of, versions_of
from headwater.server.shapes import Body, Count, Limits, Name, Number, moment
from headwater.server.tables import Item, Line, Org, Sample

RunKind: TypeAlias = Literal["pipeline", "stream", "import"]

_CHECK_SECONDS = 60

router = APIRouter()


class Figures(BaseModel):
    """The counts are since the run was made."""

    rows: int = 0
    sent: int = 0
    rejected: int = 0
    refused: int = 0
    lost: int = 0
    errors: int = 0
    lag: float | None = None
    """The seconds by which its newest row, or issue, is behind the present."""


class RunShown(BaseModel):
    name: str
    kind: RunKind
    version: int
    stage: str
    """Such as `running`, `stopped`, `failed`, or what it is waiting for."""
    problems: list[str]


class RunInFull(RunShown):
    wanted: dict[str, Any]
    """What it was made from."""
    behind: list[str]
    """The sources that are catching up."""
    restarts: int
    devices: int
    memory: int
    steps: dict[str, Figures]
    """By source, step and sink."""


class RunVersion(BaseModel):
    version: int
    wanted: dict[str, Any]
    author: str | None
    created: datetime


class Past(BaseModel):
    time: datetime
    stage: str
    memory: int
    steps: dict[str, Figures]


class LineShown(BaseModel):
    id: int
    time: datetime
    level: str
    step: str | None
    text: str


class Start(Body):
    relearn: bool = False
    """Learn again from all stored rows, the late ones too."""


class Rollback(Body):
    version: Number | None = None
    """By default, the one before the last."""


def shown(caller: Caller, run: Item) -> RunInFull:
    platform, version = caller.platform, version_of(caller, run, None)
    own = platform.supervisor.standing(run.id)
    status = own.status if own and own.worker and not own.outdated else None
    stage, problems = (status.stage, list(status.problems)) if status else ("starting", [])
    if not run.content["running"]:
        stage, problems = "stopped", []
    elif platform.is_full(caller.db.get_one(Org, run.org)):
        stage, problems = stage if status else "waiting", ["the organisation's storage is full"]
    elif not own or not own.wanted or own.error:
        stage, problems = "failed", [own.error if own and own.error else "it cannot be started. See its log"]
    return RunInFull(
        name=run.name,
        kind=run.content["kind"],
        version=version.number,
        stage=platform.recorder.without_paths(stage),
        problems=list(map(platform.recorder.without_paths, problems)),
        wanted=version.content["wanted"],
        behind=status.behind if status else [],
        restarts=max(own.starts - 1, 0) if own else 0,
        devices=status.devices if status else 0,
        memory=status.memory if status else 0,
        steps={name: Figures.model_validate(own) for name, own in platform.recorder.figures(caller.db, run.id).items()},
    )


def checked(
    caller: Caller,
    org: Org,
    name: str,
    kind: RunKind,
    version: dict[str, Any],
    file: str | None = None,
    lines: Mapping[Place, int] = {},
) -> tuple[dict[str, Any], dict[str, list[str] | None]]:
    """The devices that a run would get, and its steps' columns. Raises for whatever would stop it."""
    platform, document = caller.platform, version["document"]
    if version["memory"] > (most := Limits(**org.limits).memory):
        raise RefusalError(403, f"`memory` can be {most / 1e6:,.0f} MB at most. An administrator can raise that")
    refuse_variables(document)
    for stream in streams_in(document):
        _check_stream(caller, org, name, stream)
    draft = Item(
        id=0,
        name=name,
        content={"kind": kind, "devices": _devices_for(caller, org, document) if kind == "pipeline" else {}},
    )
    job = job_of(caller.db, org, platform.folder_of(org.id), draft, version)
    return draft.content["devices"], caller.errand(_CHECK_SECONDS, "check", job, kind, file, list(lines.items()))


def deploy(
    caller: Caller, org: Org, name: str, kind: RunKind, version: dict[str, Any], start: bool | None, *place: Any
) -> RunInFull:
    """Within `changing`: make or update a run. By default a new one starts, and an old one stays as it is."""
    before = caller.find(org, "run", name)
    if before and before.content["kind"] != kind:
        raise RefusalError(409, f'"{name}" is a {before.content["kind"]} already'.replace("a import", "an import"))
    devices, _ = checked(caller, org, name, kind, version, *place)
    if before:
        _check_readers(caller, org, before, version["document"])
    running = start if start is not None else not before or before.content["running"]
    caller.add_version(
        run := caller.put(org, "run", name, {"kind": kind, "running": running, "devices": devices}), version
    )
    caller.commit()
    caller.platform.sync(caller.db, org, [run])
    return shown(caller, run)


def check_unused(caller: Caller, org: Org, item: Item) -> None:
    if users := [run for run, document in _documents(caller, org).items() if names(document, item.space, item.name)]:
        raise RefusalError(409, f'"{item.name}" is used by {quoted(users)}')


def _documents(caller: Caller, org: Org) -> dict[str, dict[str, Any]]:
    return {run.name: version_of(caller, run, None).content["document"] for run in caller.items(org, "run")}


def tables_of(document: Mapping[str, Any]) -> list[str]:
    stored = [name for role, name, own in components(document) if (role, own.get("type")) == ("sink", "store")]
    return stored + [
        name for role, name, _ in components(document) if role == "source" or (role == "step" and not stored)
    ]


def _check_stream(caller: Caller, org: Org, reader: str, stream: str) -> None:
    name, _, table = stream.partition(".")
    if name == reader:
        raise HeadwaterError(f'"{reader}" would read its own results')
    try:
        document = version_of(caller, caller.item(org, "run", name), None).content["document"]
    except RefusalError as error:
        raise HeadwaterError(str(error)) from None
    if (table or READINGS) not in (tables := tables_of(document)):
        raise HeadwaterError(f'there is no table "{stream}". {suggest(stream, [f"{name}.{own}" for own in tables])}')
    for further in dict.fromkeys(streams_in(document)):
        _check_stream(caller, org, reader, further)


def _check_readers(caller: Caller, org: Org, run: Item, document: Mapping[str, Any]) -> None:
    gone = set(tables_of(version_of(caller, run, None).content["document"])) - set(tables_of(document))
    for reader, own in _documents(caller, org).items() if gone else ():
        for stream in {f"{run.name}.{table}" for table in gone} & set(streams_in(own)):
            raise RefusalError(409, f'"{reader}" reads "{stream}", which would no longer be stored')


def _devices_for(caller: Caller, org: Org, document: Mapping[str, Any]) -> dict[str, Any]:
    """Only those that it can meet, since a change of its devices makes it learn again."""
    chosen = [own.get("devices") for role, _, own in components(document) if role == "source" and own.get("key") != []]
    devices = select(Item.name, Item.content).filter_by(org=org.id, space="device")
    found = {key: attributes for key, attributes in caller.db.execute(devices) if attributes}
    if not all(chosen):
        return found
    keys = {str(key) for own in chosen for key in (own if isinstance(own, list) else [own])}
    return {key: attributes for key, attributes in found.items() if key in keys}


@router.get("/orgs/{org}/runs")
def runs_list(caller: Asking, org: Name, kind: RunKind | None = None) -> list[RunShown]:
    """Its pipelines, streams and imports."""
    return [
        shown(caller, run)
        for run in caller.items(caller.org(org, "read"), "run")
        if kind in (None, run.content["kind"])
    ]


@router.get("/orgs/{org}/runs/{name}")
def runs_show(caller: Asking, org: Name, name: Name) -> RunInFull:
    """How one is doing, step by step."""
    return shown(caller, caller.item(caller.org(org, "read", name), "run", name))


@router.post("/orgs/{org}/runs/{name}/start")
def runs_start(caller: Asking, org: Name, name: Name, body: Start = Start()) -> RunInFull:  # noqa: B008
    """Start it from its state. One that has failed is tried again at once."""
    with caller.changing(found := caller.org(org, "edit", name), "relearn" if body.relearn else "start", name):
        run = caller.item(found, "run", name)
        document, is_pipeline = version_of(caller, run, None).content["document"], run.content["kind"] == "pipeline"
        run.content = run.content | {
            "running": True,
            "devices": _devices_for(caller, found, document) if is_pipeline else {},
        }
        caller.commit()
        if (own := caller.platform.supervisor.standing(run.id)) and own.error:
            caller.platform.supervisor.stop(run.id)
        caller.platform.sync(caller.db, found, [run], body.relearn)
    return shown(caller, run)


@router.post("/orgs/{org}/runs/{name}/stop")
def runs_stop(caller: Asking, org: Name, name: Name) -> RunInFull:
    """Stop it, and keep its state. What is pushed meanwhile waits for it."""
    with caller.changing(found := caller.org(org, "edit", name), "stop", name):
        run = caller.item(found, "run", name)
        run.content = run.content | {"running": False}
        caller.commit()
        caller.platform.sync(caller.db, found, [run])
    return shown(caller, run)


@router.post("/orgs/{org}/runs/{name}/rollback")
def runs_rollback(caller: Asking, org: Name, name: Name, body: Rollback = Rollback()) -> RunInFull:  # noqa: B008
    """Make an earlier version the newest. As in any update, the steps that it leaves alone keep their state."""
    with caller.changing(found := caller.org(org, "edit", name), "roll back", name):
        run = caller.item(found, "run", name)
        if not (number := body.version or version_of(caller, run, None).number - 1):
            raise RefusalError(409, f'"{name}" has no earlier version')
        return deploy(caller, found, name, run.content["kind"], version_of(caller, run, number).content, None)


@router.delete("/orgs/{org}/runs/{name}", status_code=204)
def runs_delete(caller: Asking, org: Name, name: Name) -> None:
    """Delete one that no other reads, with its state and all its rows."""
    platform = caller.platform
    with caller.changing(found := caller.org(org, "edit", name), "delete", name):
        check_unused(caller, found, run := caller.item(found, "run", name))
        platform.supervisor.stop(run.id, forget=True)
        if (state := platform.state_of(run)).path.exists():
            for bookmark in platform.folder_of(found.id).runs.glob(f"*/news/bookmarks/hw-{state.identity}-*"):
                bookmark.unlink()
            shutil.rmtree(state.path)
        caller.db.delete(run)
        caller.commit()
        platform.newest.forget()
        if platform.is_full(found):
            platform.weigh(caller.db, found)


@router.get("/orgs/{org}/runs/{name}/versions")
def runs_versions(caller: Asking, org: Name, name: Name) -> list[RunVersion]:
    """What it has been, newest first."""
    versions = versions_of(caller, caller.item(caller.org(org, "read", name), "run", name))
    return [RunVersion(wanted=version.content["wanted"], **authorship(caller, version)) for version in versions]


@router.get("/orgs/{org}/runs/{name}/history")
def runs_history(caller: Asking, org: Name, name: Name, since: AwareDatetime | None = None) -> list[Past]:
    """Its figures over time: for each minute of the last day, and each hour of the last 30."""
    run = caller.item(caller.org(org, "read", name), "run", name)
    samples = select(Sample).filter_by(item=run.id).where(Sample.time >= (since.timestamp() if since else 0))
    return [
        Past(time=moment(sample.time), **sample.figures) for sample in caller.db.scalars(samples.order_by(Sample.time))
    ]


@router.get("/orgs/{org}/runs/{name}/logs")
def runs_logs(
    caller: Asking, org: Name, name: Name, step: Annotated[str | None, Query(max_length=200)] = None, limit: Count = 100
) -> list[LineShown]:
    """The last lines of its log, or of one source, step or sink. It keeps a thousand."""
    run = caller.item(caller.org(org, "read", name), "run", name)
    caller.platform.recorder.flush()
    lines = (
        select(Line).filter_by(item=run.id, **({"step": step} if step else {})).order_by(Line.id.desc()).limit(limit)
    )
    found = caller.db.scalars(lines).all()[::-1]
    return [LineShown(id=n.id, time=moment(n.time), level=n.level, step=n.step, text=n.text) for n in found]
