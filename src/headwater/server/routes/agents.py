"""The agents on gateways: their tokens, their labels, and their lines."""

import secrets
import time
from collections.abc import AsyncIterator
from contextlib import suppress
from datetime import datetime
from typing import Annotated, Literal

from fastapi import APIRouter, WebSocket, WebSocketDisconnect
from pydantic import BaseModel, Field
from sqlalchemy import func, select

from headwater.core.errors import suggest
from headwater.flow.part import CLOUD
from headwater.fog.orders import PATH
from headwater.net.posts import RefusalError
from headwater.server.access import Asking, Caller
from headwater.server.logins import digest
from headwater.server.shapes import NAME, Body, Limits, Name, moment
from headwater.server.tables import Agent, Org

Word = Annotated[str, Field(pattern=NAME)]

_TOKEN_SECONDS = 7 * 86_400

router = APIRouter()


class Labels(Body):
    labels: list[Word] = Field([], max_length=100)
    """Beside those that it reports. Pipelines choose their sites by them."""


class AgentWanted(Labels):
    site: Word | None = None
    """The building that it is in. By default it is a site of its own, with its name."""


class Invitation(BaseModel):
    token: str
    """For `headwater agent URL --token`. It works once, and is not shown again."""
    expires: datetime


class AgentShown(BaseModel):
    name: str
    site: str
    state: Literal["invited", "online", "overloaded", "offline"]
    labels: list[str]
    cores: float | None = None
    load: float | None = None
    """The cores that it keeps busy."""
    memory_mb: int | None = None
    free_mb: int | None = None
    listens: str | None = None
    version: str | None = None
    parts: list[str] = []
    """What it runs, as `pipeline/part`."""


def _agent(caller: Caller, org: Org, name: str) -> Agent:
    if not (agent := caller.db.scalar(select(Agent).filter_by(org=org.id, name=name))):
        names = caller.db.scalars(select(Agent.name).filter_by(org=org.id).where(Agent.name.is_not(None)))
        raise RefusalError(404, f'"{org.name}" has no agent "{name}". {suggest(name, map(str, names))}')
    return agent


def _shown(caller: Caller, agent: Agent) -> AgentShown:
    hub = caller.platform.hub
    shown = AgentShown(name=str(agent.name), site=agent.site, state="invited", labels=agent.labels["given"])
    if own := hub.roster.by_id.get(agent.id):
        shown.state = "overloaded" if own.overloaded_since else "online" if own.line else "offline"
        shown.labels, shown.cores, shown.memory_mb = sorted(own.labels), own.machine.cores, own.machine.memory // 10**6
        shown.listens, shown.version = own.machine.address or None, own.machine.version
        if own.line and own.report:
            shown.load, shown.free_mb = own.report.load, own.report.free_memory // 10**6
        for deployment in (deployment for deployment in hub.deployments.values() if deployment.org == agent.org):
            shown.parts += [
                f"{deployment.name}/{p}" for p in deployment.cut.shares if deployment.host_of(own.site, p) == own.name
            ]
    return shown


@router.get("/orgs/{org}/agents")
def agents_list(caller: Asking, org: Name) -> list[AgentShown]:
    """Its gateways, with their load and what they run."""
    agents = select(Agent).filter_by(org=caller.org(org, "read").id).where(Agent.name.is_not(None))
    return [_shown(caller, agent) for agent in caller.db.scalars(agents.order_by(Agent.site, Agent.name))]


@router.post("/orgs/{org}/agents/{name}")
def agents_add(caller: Asking, org: Name, name: Name, body: AgentWanted = AgentWanted()) -> Invitation:  # noqa: B008
    """Make a one-time token with which an agent joins. For one that has not joined yet, it replaces the last."""
    with caller.changing(found := caller.org(org, "manage"), "add agent", name):
        if name == CLOUD:
            raise RefusalError(422, f'"{CLOUD}" stands for the server. Choose another name')
        agent = caller.db.scalar(select(Agent).filter_by(org=found.id, name=name)) or Agent(org=found.id, name=name)
        if agent.id and not agent.expires:
            raise RefusalError(409, f'"{name}" has joined already. To replace the machine, revoke it first')
        token, agent.expires = f"hwa_{secrets.token_urlsafe(32)}", time.time() + _TOKEN_SECONDS
        agent.site, agent.labels, agent.digest = body.site or name, {"given": sorted({*body.labels})}, digest(token)
        caller.db.add(agent)
        count = select(func.count()).select_from(Agent).filter_by(org=found.id).where(Agent.name.is_not(None))
        if (caller.db.scalar(count) or 0) > (most := Limits(**found.limits).agents):
            raise RefusalError(403, f'"{org}" may have {most:,} agents. An administrator can raise its `agents`')
        return Invitation(token=token, expires=moment(agent.expires))


@router.put("/orgs/{org}/agents/{name}")
def agents_label(caller: Asking, org: Name, name: Name, body: Labels = Labels()) -> AgentShown:  # noqa: B008
    """Replace the labels that it has been given. Pipelines for a label start or stop there at once."""
    with caller.changing(found := caller.org(org, "manage"), "label agent", name):
        (agent := _agent(caller, found, name)).labels = {"given": sorted({*body.labels})}
        caller.commit()
        caller.platform.hub.refresh(caller.db, found)
        return _shown(caller, agent)


@router.delete("/orgs/{org}/agents/{name}", status_code=204)
def agents_revoke(caller: Asking, org: Name, name: Name) -> None:
    """Shut it out for good. It stops once it learns of that, and its parts go to another agent of its site."""
    with caller.changing(found := caller.org(org, "manage"), "revoke agent", name):
        agent = _agent(caller, found, name)
        agent.name, agent.machine = None, {}
        caller.commit()
        caller.platform.lines.hang_up(agent.id)
        caller.platform.hub.refresh(caller.db, found)


@router.websocket(PATH)
async def agents_line(socket: WebSocket) -> None:
    async def pieces() -> AsyncIterator[bytes]:
        while piece := await socket.receive():
            if piece.get("bytes") is None:
                return
            yield piece["bytes"]

    await socket.accept()
    await socket.app.state.platform.lines.talk(socket.state.agent, socket.send_bytes, pieces())
    with suppress(RuntimeError, WebSocketDisconnect):
        await socket.close()
