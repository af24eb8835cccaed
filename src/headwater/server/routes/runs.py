"""What pipelines, streams and imports have in common: versions, starting and stopping, figures and logs."""

import shutil
from datetime import datetime
from typing import Annotated, Any

from fastapi import APIRouter, Query
from pydantic import AwareDatetime, BaseModel
from sqlalchemy import select

from headwater.net.posts import RefusalError
from headwater.server.access import Asking, Caller
from headwater.server.deploying import check_unused, deploy, devices_for, drop_bookmarks, leave_cluster, whole_flow
from headwater.server.fog.updates import lets_more_out
from headwater.server.routes.sites import problems_at_sites
from headwater.server.shapes import Body, Count, Name, Number, RunKind, moment
from headwater.server.tables import Item, Line, Org, Sample

router = APIRouter()


class Figures(BaseModel):
    """The counts are of live rows since the run was made, without those of history."""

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
    """Since the server started, for any cause."""
    devices: int
    memory: int
    workers: int
    unread: int
    """On the cluster: its workers at the moment, and the messages that they have yet to read."""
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
    platform, version = caller.platform, caller.version(run)
    own = platform.supervisor.standing(run.id)
    status = own.current_status if own else None
    stage, problems = (status.stage, list(status.problems)) if status else ("starting", [])
    if not run.content["running"]:
        stage, problems = "stopped", []
    elif platform.is_full(caller.db.get_one(Org, run.org)):
        stage, problems = stage if status else "waiting", ["the organisation's storage is full"]
    elif not own or not own.wanted or own.error:
        stage, problems = "failed", [own.error if own and own.error else "it cannot be started. See its log"]
        stage = "waiting" if "it waits for" in problems[0] else stage
    if run.content["running"] and run.id in platform.hub.deployments:
        problems += [*filter(None, [run.content["rolled back"]]), *problems_at_sites(platform.hub, run.id)]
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
        workers=status.workers if status else 0,
        unread=status.lag if status else 0,
        steps={name: Figures.model_validate(own) for name, own in platform.recorder.figures(caller.db, run.id).items()},
    )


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
        devices = devices_for(caller, found, run.content["kind"], whole_flow(caller.version(run).content))
        run.content = run.content | {"running": True, "devices": devices}
        if "places" in run.content:
            run.content |= {
                "rolled back": "",
                "starts": run.content["starts"] + 1,
                "relearns": run.content["relearns"] + body.relearn,
            }
        caller.commit()
        if (own := caller.platform.supervisor.standing(run.id)) and own.error:
            caller.platform.supervisor.stop(run.id)
        caller.platform.sync(caller.db, found, [run], body.relearn)
    return shown(caller, run)


@router.post("/orgs/{org}/runs/{name}/stop")
def runs_stop(caller: Asking, org: Name, name: Name) -> RunInFull:
    """Stop it, and keep its state. A pipeline catches up when it is started; a stream refuses readings."""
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
        if not (number := body.version or caller.version(run).number - 1):
            raise RefusalError(409, f'"{name}" has no earlier version')
        if lets_more_out(caller.version(run, number), caller.version(run)):
            raise RefusalError(409, f"version {number} lets out what is now private. If you mean that, deploy its flow")
        return shown(
            caller, deploy(caller, found, name, run.content["kind"], caller.version(run, number).content, None)
        )


@router.delete("/orgs/{org}/runs/{name}", status_code=204)
def runs_delete(caller: Asking, org: Name, name: Name) -> None:
    """Delete one that no other reads, with its state and all its rows."""
    platform = caller.platform
    with caller.changing(found := caller.org(org, "edit", name), "delete", name):
        check_unused(caller, found, run := caller.item(found, "run", name))
        platform.hub.forget(found.id, run.id)
        platform.supervisor.stop(run.id, forget=True)
        leave_cluster(caller, found, run)
        if (state := platform.state_of(run)).path.exists():
            shutil.rmtree(state.path)
        caller.db.delete(run)
        caller.commit()
        platform.hub.refresh(caller.db, found)
        drop_bookmarks(caller, found)
        platform.newest.forget(state.path)
        platform.errors.clear()
        if platform.is_full(found):
            platform.weigh(caller.db, found)


@router.get("/orgs/{org}/runs/{name}/versions")
def runs_versions(caller: Asking, org: Name, name: Name) -> list[RunVersion]:
    """What it has been, newest first."""
    versions = caller.versions(caller.item(caller.org(org, "read", name), "run", name))
    return [RunVersion(wanted=version.content["wanted"], **caller.authorship(version)) for version in versions]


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
