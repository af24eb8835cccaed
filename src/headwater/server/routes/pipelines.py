"""Making and updating runs: pipelines from flows, imports, and streams with the readings that are pushed to them."""

import asyncio
import time
from concurrent.futures import Future
from pathlib import Path
from typing import Annotated, Any, TypeVar, cast

from fastapi import APIRouter, Depends, Header, Query
from pydantic import BaseModel, ByteSize, Field
from starlette.concurrency import run_in_threadpool

from headwater.connectors.live import MessageSettings
from headwater.connectors.stream_source import READINGS
from headwater.core.errors import HeadwaterError, suggest
from headwater.core.settings import PositiveLength, Zone
from headwater.flow.document import parse_document
from headwater.flow.parameters import bound, declared
from headwater.formats.bodies import payloads_in
from headwater.net import posts
from headwater.net.posts import RefusalError
from headwater.server.access import Asking, Caller
from headwater.server.deploying import checked, deploy
from headwater.server.fog.planning import deployment_of
from headwater.server.routes.agents import Word
from headwater.server.routes.models import body_of
from headwater.server.routes.runs import RunInFull, shown
from headwater.server.routes.sites import PartPlanned, planned
from headwater.server.shapes import Body, Limits, Name, Number, RunKind, Size
from headwater.supervisor.channel import GoneError

_READINGS_BODY = {"content": {"application/json": {"schema": {"type": "array", "items": {"type": "object"}}}}}
_PLACING_SECONDS = 5

router = APIRouter()


class RunWanted(Body):
    """What an update leaves out stays as it is."""

    memory: Size = ByteSize(256 * 10**6)
    """The most that its state may take."""
    start: bool | None = None
    """By default a new one starts, and an old one stays running or stopped."""


Wanted = TypeVar("Wanted", bound=RunWanted)


class PipelineWanted(RunWanted):
    flow: str = Field(pattern=r"^([a-z0-9_-]{1,63}/)?[a-z0-9_-]{1,63}$")
    """A flow's name, or `ORG/NAME` for one that has been shared with you."""
    version: Number | None = None
    """By default, its last."""
    parameters: dict[str, Any] = {}
    site: Word | None = None
    """To run with the gateways of one site."""
    label: Word | None = None
    """To run at every site where an agent has this label. In the cloud, keys are then like `site/key`."""
    workers: Annotated[str, Field(max_length=20, coerce_numbers_to_str=True)] | None = None
    """To run on the server's cluster, with so many workers, like `4`; or between bounds, like `2-8`."""
    devices: Annotated[int, Field(ge=1, le=10**7)] = 50
    """For placing `auto` steps before they have run: about how many a site has."""
    rate: Annotated[float, Field(gt=0, le=10**7)] = 5
    """Likewise, its readings a second."""


class PlanWanted(PipelineWanted):
    text: str | None = Field(None, max_length=200_000)
    """The flow, in place of the one that is stored under its name."""


class Plan(BaseModel):
    parts: list[PartPlanned]
    warnings: list[str]


class SourceWanted(RunWanted):
    settings: dict[str, Any] = {}
    """As for a source. A stream may have `key`, `columns` or `messages`; an import has a `type`."""
    timezone: Zone = "UTC"
    """Of stamps without an offset."""
    retention: PositiveLength | None = None
    """How long it keeps rows. By default, for ever."""


class Accepted(BaseModel):
    accepted: int


def _with_earlier(caller: Caller, org: str, name: str, body: Wanted, *lasting: str) -> Wanted:
    run = caller.find(caller.org(org, "edit", name), "run", name)
    earlier = caller.version(run).content["wanted"] if run else {}
    kept = {field: earlier[field] for field in lasting if field in earlier and field not in body.model_fields_set}
    return cast(Wanted, type(body).model_construct(body.model_fields_set, **dict(body) | kept))


def _from_flow(
    caller: Caller, org: str, run: str, body: PipelineWanted, text: str | None = None
) -> tuple[dict[str, Any], str, Any]:
    where = () if {"site", "label"} & body.model_fields_set else ("site", "label")
    body = _with_earlier(caller, org, run, body, "memory", "parameters", "workers", "devices", "rate", *where)
    if body.site and body.label:
        raise HeadwaterError("give a `site` or a `label`, and not both")
    (owner, _, name), number = body.flow.rpartition("/"), None
    if text is None:
        version = caller.version(caller.readable(owner or org, "flow", name, run)[0], body.version)
        text, number = version.content["text"], version.number
    document, lines = parse_document(text.encode(errors="replace"), Path(name))
    if "parameters" not in body.model_fields_set:
        body.parameters = {name: value for name, value in body.parameters.items() if name in declared(document)}
    wanted = body.model_dump(exclude={"start", "text"}) | {"version": number}
    return {"wanted": wanted, "document": bound(document, body.parameters), "memory": body.memory}, name, lines


@router.put("/orgs/{org}/pipelines/{name}")
def pipelines_set(caller: Asking, org: Name, name: Name, body: PipelineWanted) -> RunInFull:
    """Make a pipeline from a flow, or update it. Unchanged steps keep their state, and the others learn again."""
    with caller.changing(found := caller.org(org, "edit", name), "set pipeline", name):
        version, file, lines = _from_flow(caller, org, name, body)
        return shown(caller, deploy(caller, found, name, "pipeline", version, body.start, file, lines))


@router.post("/orgs/{org}/pipelines/{name}/check")
def pipelines_check(caller: Asking, org: Name, name: Name, body: PipelineWanted) -> dict[str, list[str] | None]:
    """Check what such a pipeline would be, and list each step's columns as far as they are known."""
    return checked(
        caller, caller.org(org, "edit", name), name, "pipeline", *_from_flow(caller, org, name, body)
    ).columns


@router.post("/orgs/{org}/pipelines/{name}/plan")
def pipelines_plan(caller: Asking, org: Name, name: Name, body: PlanWanted) -> Plan:
    """Check such a pipeline, and say where its parts would run, and why. Without gateways it has none."""
    found, roster = caller.org(org, "edit", name), caller.platform.hub.roster
    version, content, _, warnings = checked(
        caller, found, name, "pipeline", *_from_flow(caller, org, name, body, body.text)
    )
    if "places" not in content:
        return Plan(parts=[], warnings=[])
    deployment, label = deployment_of(roster, found.id, name, content, version), version["wanted"]["label"]
    if not deployment.places:
        labels = sorted({own for agent in roster.of(found.id) for own in agent.labels})
        lacking = f'has the label "{label}"' if label else "has joined at its site"
        hint = f" {suggest(label, labels)}" if label and labels else ""
        warnings = [*warnings, f"no agent {lacking} yet, and it starts only once one does.{hint}"]
    return Plan(parts=list(planned(deployment)), warnings=warnings)


@router.put("/orgs/{org}/imports/{name}")
def imports_set(caller: Asking, org: Name, name: Name, body: SourceWanted) -> RunInFull:
    """Make or update an import. It fetches once, however many pipelines read it."""
    return _set_source(caller, org, name, "import", body)


@router.put("/orgs/{org}/streams/{name}")
def streams_set(caller: Asking, org: Name, name: Name, body: SourceWanted = SourceWanted()) -> RunInFull:  # noqa: B008
    """Make or update a stream: a place to push readings to, which stores them and hands them to pipelines."""
    return _set_source(caller, org, name, "stream", body)


def _set_source(caller: Caller, org: str, name: str, kind: RunKind, body: SourceWanted) -> RunInFull:
    body = _with_earlier(caller, org, name, body, "memory", "settings", "timezone", "retention")
    source = (
        body.settings | {"live": True} if kind == "import" else {"type": "pushed", "lateness": "0s"} | body.settings
    )
    document = body.model_dump(include={"timezone", "retention"}) | {"sources": {READINGS: source}}
    version = {"wanted": body.model_dump(exclude={"start"}), "document": document, "memory": body.memory}
    with caller.changing(found := caller.org(org, "edit", name), f"set {kind}", name):
        return shown(caller, deploy(caller, found, name, kind, version, body.start))


@router.post("/orgs/{org}/streams/{name}/readings", openapi_extra={"requestBody": _READINGS_BODY})
async def streams_push(
    caller: Asking,
    org: Name,
    name: Name,
    content: Annotated[bytes, Depends(body_of)],
    key: Annotated[str, Query(max_length=1000, description="The device, for messages that name none.")] = "",
    content_encoding: Annotated[str, Header(include_in_schema=False)] = "",
) -> Accepted:
    """Push a message, a list of them, or one on each line. The answer comes once they are on disk."""
    try:
        count, safe = await run_in_threadpool(hand_over, caller, org, name, key, content, content_encoding)
        if safe:
            await asyncio.wait_for(asyncio.shield(asyncio.wrap_future(safe)), posts.PATIENCE)
    except (GoneError, TimeoutError, HeadwaterError) as error:
        raise RefusalError(
            503, f'"{name}" has not confirmed them: {str(error) or "it is busy"}. Send them again', 1
        ) from None
    return Accepted(accepted=count)


def hand_over(
    caller: Caller, org: str, name: str, key: str, content: bytes, encoding: str
) -> tuple[int, Future[Any] | None]:
    platform, run = caller.platform, caller.item(found := caller.org(org, "push", name), "run", name)
    if run.content["kind"] != "stream":
        raise RefusalError(409, f'"{name}" is no stream')
    caller.check_room(found)
    if not run.content["running"]:
        raise RefusalError(409, f'"{name}" is stopped')
    source = caller.version(run).content["document"]["sources"][READINGS]
    settings = MessageSettings.model_validate({part: source[part] for part in source.keys() & {"messages", "max_size"}})
    try:
        payloads = payloads_in(posts.unpacked(content, encoding), settings.messages, settings.max_size)
    except ValueError as error:
        raise RefusalError(400, f"{error}. Nothing was taken") from None
    platform.pushing.take(found.id, Limits(**found.limits).rate, len(payloads))
    caller.db.close()
    platform.pushed[run.id] = time.monotonic() if payloads else 0
    platform.supervisor.placed(run.id, _PLACING_SECONDS)
    return len(payloads), platform.supervisor.call(run.id, "push", f"/{key}", payloads) if payloads else None
