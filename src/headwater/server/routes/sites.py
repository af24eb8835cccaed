"""Where a pipeline's parts run, and how they are doing there."""

import time
from collections.abc import Iterator
from typing import Annotated

from fastapi import APIRouter, Query
from pydantic import BaseModel

from headwater.core.errors import HeadwaterError, quoted, suggest
from headwater.flow.part import CLOUD, EDGE
from headwater.fog.orders import Address, PartReport
from headwater.fog.placing import figures
from headwater.net.posts import RefusalError
from headwater.server.access import Asking, Caller
from headwater.server.fog.balancing import able_to_take
from headwater.server.fog.hub import Hub
from headwater.server.fog.moves import MOVE_SECONDS, move
from headwater.server.fog.planning import Deployment
from headwater.server.routes.agents import Word
from headwater.server.shapes import Body, Name

_START_SECONDS = 5

router = APIRouter()


class PartPlanned(BaseModel):
    site: str
    part: str
    """`edge`, `cloud`, or an `auto` step."""
    host: str
    """An agent, or `cloud`."""
    runs: list[str]
    """Its sources, steps and sinks."""
    sends: list[str]
    """What its links carry, and where to."""
    why: str


class PartShown(PartPlanned):
    version: int | None = None
    stage: str = "offline"
    problems: list[str] = []
    rows: dict[str, int] = {}
    """By source, step and sink, since its host started. Private ones are left out."""
    rejected: dict[str, int] = {}
    cost: str | None = None


class Move(Body):
    step: str
    """An `auto` step, or `edge` for all that is there."""
    to: Word
    """An agent of the same site, or `cloud`."""
    site: Word | None = None
    """If the pipeline has several."""


def planned(deployment: Deployment) -> Iterator[PartPlanned]:
    for site, part in [
        *((s, p) for s in sorted(deployment.places) for p in deployment.cut.shares if p != CLOUD),
        ("", CLOUD),
    ]:
        share, why = deployment.cut.shares[part], "it is marked for the cloud, or follows what is there"
        sends = [
            f"{', '.join(link.streams)} to {to}" + " (private)" * link.private
            for to, link in share.part.sends.items()
            if link.streams
        ]
        yield PartPlanned(
            site=site,
            part=part,
            host=deployment.host_of(site, part),
            runs=[f"{role} {name}" for role, names in share.components.items() for name in names],
            sends=sends,
            why=deployment.places[site][part].why if site else why,
        )


def reports(hub: Hub, pipeline: int) -> Iterator[tuple[Address, PartReport | None]]:
    """Of the sites' parts. An agent that is offline has none."""
    deployment = hub.deployments[pipeline]
    for address in (
        Address(pipeline, site, p) for site in deployment.places for p in deployment.cut.shares if p != CLOUD
    ):
        contact = hub.roster.at(deployment.org, address.site).get(deployment.host_of(address.site, address.part))
        if contact and not contact.line:
            yield address, None
        elif duty := hub.host.duties.get(address):
            yield address, hub.host.report(duty)
        else:
            known = (
                own for own in (contact.report.parts if contact and contact.report else ()) if own.address == address
            )
            yield address, next(known, PartReport(address, 0, "moving" if address in hub.moving else "not running"))


def problems_at_sites(hub: Hub, pipeline: int) -> list[str]:
    sites: dict[str, list[str]] = {}
    for address, report in reports(hub, pipeline):
        for problem in report.problems if report else ["its agent is offline"]:
            sites.setdefault(problem, []).append(address.site)
    found = [f"at {quoted(dict.fromkeys(own), 5)}: {problem}" for problem, own in sites.items()][:20]
    return found if hub.deployments[pipeline].places else ["no agent that has joined is at its site, or has its label"]


def _deployment(caller: Caller, org: str, name: str, edits: bool) -> tuple[int, Deployment]:
    run = caller.item(caller.org(org, "edit" if edits else "read", name), "run", name)
    if not (deployment := caller.platform.hub.deployments.get(run.id)):
        raise RefusalError(409, f'"{name}" holds no parts on gateways')
    return run.id, deployment


@router.get("/orgs/{org}/runs/{name}/parts")
def runs_parts(caller: Asking, org: Name, name: Name, site: Annotated[Word | None, Query()] = None) -> list[PartShown]:
    """For a pipeline with gateways: where each part runs, why, and how it is doing."""
    (pipeline, deployment), hub = _deployment(caller, org, name, edits=False), caller.platform.hub
    known, shown = dict(reports(hub, pipeline)), []
    if duty := hub.host.duties.get(Address(pipeline, "", CLOUD)):
        known[duty.address] = hub.host.report(duty)
    for part in (part for part in planned(deployment) if site in (None, part.site)):
        shown.append(own := PartShown(**dict(part), stage="offline" if part.site else "not running"))
        if report := known.get(Address(pipeline, part.site, part.part)):
            tidy, contact = (
                caller.platform.recorder.without_paths,
                hub.roster.at(deployment.org, part.site).get(part.host),
            )
            own.version, own.stage, own.problems = (
                report.version or None,
                tidy(report.stage),
                [*map(tidy, report.problems)],
            )
            own.rows, own.rejected = report.rows, report.rejected
            own.cost = figures(report.demand, contact.room) if report.demand and contact else None
    return shown


@router.post("/orgs/{org}/runs/{name}/move")
def runs_move(caller: Asking, org: Name, name: Name, body: Move) -> list[PartShown]:
    """Move an `auto` step, with its state. The answer comes once it is there."""
    (pipeline, deployment), hub = _deployment(caller, org, name, edits=True), caller.platform.hub
    site = body.site or (next(iter(deployment.places)) if len(deployment.places) == 1 else "")
    if site not in deployment.places:
        raise HeadwaterError(f"say at which `site`. {suggest(site, deployment.places)}")
    if body.step not in (movable := [part for part in deployment.cut.shares if part != CLOUD]):
        raise HeadwaterError(f'only steps with `place: auto` move, and "{EDGE}". {suggest(body.step, movable)}')
    address, placed = Address(pipeline, site, body.step), deployment.places[site][body.step]
    if body.to == CLOUD and (placed.private or body.step == EDGE):
        cause = deployment.cut.shares[body.step].private or (
            "its history is private" if placed.private else "it has the sources"
        )
        raise HeadwaterError(f"it must stay at its site: {cause}")
    if body.to not in (able := [CLOUD, *(own.name for own in able_to_take(hub, deployment, address))]):
        raise HeadwaterError(
            f'"{body.to}" cannot take it. It must be an agent at "{site}" that is online, and it or the others must '
            f"--listen. {suggest(body.to, able)}"
        )
    if not caller.item(caller.org(org, "edit", name), "run", name).content["running"]:
        raise RefusalError(409, f'"{name}" is stopped. Start it first')
    if body.to != placed.host:
        hub.wait_for(move(hub, address, body.to, f"{caller.user.name} has moved it there"), MOVE_SECONDS)
        with caller.changing(caller.org(org, "edit", name), "move", f"{name}/{body.step}"):
            deadline = time.monotonic() + _START_SECONDS
        while time.monotonic() < deadline and (own := dict(reports(hub, pipeline)).get(address)) and not own.version:
            time.sleep(0.1)
    return runs_parts(caller, org, name, site)
