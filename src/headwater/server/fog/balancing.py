"""Takes parts from agents that are overloaded or lost."""

import asyncio
import logging
import time
from collections.abc import Iterator

from headwater.core.errors import HeadwaterError
from headwater.flow.part import CLOUD, EDGE
from headwater.fog.orders import Address, PartReport
from headwater.fog.placing import Placed, figures, roomiest
from headwater.server.fog.hub import Hub
from headwater.server.fog.moves import MOVE_SECONDS, move, settle
from headwater.server.fog.planning import Deployment
from headwater.server.fog.roster import Contact
from headwater.supervisor.channel import GoneError

_STALEST = 3600  # seconds by which a copy may be older than the loss


async def keep_balanced(hub: Hub, patience: float) -> None:
    relieving: dict[int, asyncio.Task[None]] = {}
    while True:
        await asyncio.sleep(patience / 12)
        for contact in list(hub.roster.by_id.values()):
            now = time.monotonic()
            since = contact.overloaded_since if contact.line else contact.changed
            if since and now - since > patience and (contact.id not in relieving or relieving[contact.id].done()):
                relieving[contact.id] = asyncio.create_task(_relieve(hub, contact, patience))


def able_to_take(hub: Hub, deployment: Deployment, address: Address) -> list[Contact]:
    """The agents that are there, and that can reach the hosts of the pipeline's other parts."""
    agents = hub.roster.at(deployment.org, address.site)
    hosts = [
        agents[own.host]
        for part, own in deployment.places[address.site].items()
        if own.host in agents and part in deployment.cut.shares
    ]
    return [own for own in agents.values() if own.line and all(map(own.reaches, hosts))]


async def _relieve(hub: Hub, contact: Contact, patience: float) -> None:
    try:
        if contact.line:
            await asyncio.wait_for(_unload(hub, contact), MOVE_SECONDS)
        else:
            for deployment, address in _parts_on(hub, contact):
                if heir := _heir(hub, deployment, address, contact, patience):
                    why = f'"{contact.name}" has been lost, and this one had the last copy of its state'
                    await asyncio.to_thread(settle, hub, contact.org, address, Placed(heir, why))
    except (GoneError, HeadwaterError, TimeoutError) as error:
        logging.getLogger("headwater").warning(f'a part could not be taken from "{contact.name}": {error}')
    contact.overloaded_since = None


def _parts_on(hub: Hub, contact: Contact) -> Iterator[tuple[Deployment, Address]]:
    for pipeline, deployment in hub.deployments.items():
        for part in deployment.cut.shares if deployment.org == contact.org else ():
            if deployment.host_of(contact.site, part) == contact.name:
                yield deployment, Address(pipeline, contact.site, part)


def _heir(hub: Hub, deployment: Deployment, address: Address, lost: Contact, patience: float) -> str | None:
    """An agent that still brings a peer's copy up to date has only lost its line to the server."""
    if address in hub.moving or (address.part == EDGE and deployment.is_pinned):
        return None
    ages = {
        own.name: age
        for own in hub.roster.at(deployment.org, address.site).values()
        for copied, age in (own.report.copies if own.line and own.report else ())
        if copied == address
    }
    heir = min(ages, key=ages.__getitem__, default=None)
    return heir if heir and patience / 2 < ages[heir] < time.monotonic() - lost.changed + _STALEST else None


async def _unload(hub: Hub, contact: Contact) -> None:
    """One part at a time, the dearest first."""

    def cost(own: PartReport) -> float:
        return contact.room.share_for(own.demand) if own.demand else 0

    assert contact.report
    ours, overload = {address: deployment for deployment, address in _parts_on(hub, contact)}, contact.report.overload
    for own in sorted(contact.report.parts, key=cost, reverse=True):
        if own.address.part == EDGE or not own.demand or not (deployment := ours.get(own.address)):
            continue
        others = able_to_take(hub, deployment, own.address)
        rooms = [other.room for other in others if other is not contact and not other.overloaded_since]
        best, why = roomiest(rooms, own.demand) if rooms else None, f'"{contact.name}" was overloaded: {overload}'
        if deployment.places[contact.site][own.address.part].private:
            target = best if best and best.cores > contact.room.cores else None
        else:
            target = best if best and best.holds(own.demand) else None
            if not target:
                return await move(hub, own.address, CLOUD, f"{why}, and no other agent there had room")
        if target:
            return await move(hub, own.address, target.name, f"{why}. {figures(own.demand, target)}")
    return None
