"""Gives a site's part to another host."""

import asyncio
import shutil

from headwater.core.errors import HeadwaterError
from headwater.flow.part import CLOUD
from headwater.fog.orders import Address
from headwater.fog.placing import Placed
from headwater.server.fog.hub import Hub
from headwater.server.tables import Item, Org

MOVE_SECONDS = 3600


async def move(hub: Hub, address: Address, target: str, why: str) -> None:
    """The part stops, its folder is copied, and only then does the database say that it is elsewhere."""
    deployment, site = hub.deployments[address.pipeline], address.site
    source, placed = deployment.host_of(site, address.part), None
    if address in hub.moving:
        raise HeadwaterError("it is being moved already")
    hub.moving[address] = target
    try:
        await asyncio.to_thread(settle, hub, deployment.org, address, None)
        for host in {source, target} - {CLOUD}:  # both must know before the first byte
            line = hub.line_to(deployment.org, site, host)
            await line.call("orders", hub.orders[hub.roster.at(deployment.org, site)[host].id])
        if source == CLOUD:
            await hub.host.hand_over(address, hub.line_to(deployment.org, site, target))
        else:
            await hub.line_to(deployment.org, site, source).call("hand_over", address, target)
        placed = Placed(target, why)
    finally:
        await asyncio.to_thread(settle, hub, deployment.org, address, placed, ends_move=True)
    if source == CLOUD:
        shutil.rmtree(hub.platform.folder_of(deployment.org).part(*address), ignore_errors=True)


def settle(hub: Hub, org: int, address: Address, placed: Placed | None, ends_move: bool = False) -> None:
    """Not in the loop."""
    platform, (_, site, part) = hub.platform, address
    with platform.lock(org), platform.sessions() as db:
        if ends_move:
            del hub.moving[address]
            hub.host.held.discard(address)
        if not (run := db.get(Item, address.pipeline)):
            return
        if placed:
            places = run.content["places"]
            own = places[site][part] | {"host": placed.host, "why": placed.why}
            run.content = run.content | {"places": places | {site: places[site] | {part: own}}}
            db.commit()
            where = "in the cloud" if placed.host == CLOUD else f'on "{placed.host}"'
            platform.recorder.log(run.id, "info", f'"{part}" of {site} now runs {where}: {placed.why}')
        hub.refresh(db, db.get_one(Org, org))
