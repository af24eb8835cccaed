"""Keeps the agents' orders, and the parts in the cloud, in step with the database."""

import asyncio
import shutil
import threading
from collections import defaultdict
from collections.abc import Awaitable
from typing import TYPE_CHECKING, Any

import msgspec
from sqlalchemy import select
from sqlalchemy.orm import Session

from headwater.core.errors import HeadwaterError
from headwater.flow.part import CLOUD
from headwater.fog.host import Host
from headwater.fog.line import Line
from headwater.fog.orders import Address, Duty, Orders, Peer
from headwater.live.links.receiving import Offer
from headwater.server.fog.planning import Deployment, Duties, deployment_of
from headwater.server.fog.roster import Contact, Roster
from headwater.server.tables import Item, Org
from headwater.supervisor.channel import GoneError

if TYPE_CHECKING:
    from headwater.server.platform import Platform


class Hub:
    def __init__(self, platform: "Platform") -> None:
        self.platform, self.roster = platform, Roster()
        self.host = Host(platform.supervisor, platform.scratch, self._route)
        self.deployments: dict[int, Deployment] = {}
        self.moving: dict[Address, str] = {}
        """With where to."""
        self.orders: dict[int, Orders] = {}
        """By agent."""
        self._swapping = threading.Lock()

    def wait_for(self, work: Awaitable[Any], seconds: float) -> Any:
        """From another thread."""
        assert self.host.loop
        try:
            return asyncio.run_coroutine_threadsafe(asyncio.wait_for(work, seconds), self.host.loop).result()
        except TimeoutError:
            raise GoneError(f"the agent has not answered within {seconds:,g} s") from None

    def refresh(self, db: Session, org: Org) -> None:
        """Not in the loop."""
        with self.platform.lock(org.id):
            self.roster.read(db, org.id)
            deployments, duties = {}, defaultdict[str, list[Duty]](list)
            for run in db.scalars(
                select(Item).filter_by(org=org.id, space="run").execution_options(populate_existing=True)
            ).all():
                if "places" in run.content:
                    deployments[run.id] = self._deployment(db, org, run, duties)
            db.commit()
            self._publish(org.id, deployments, duties, self.platform.is_full(org))

    def forget(self, org: int, run: int | None = None) -> None:
        """Stop what a pipeline, or an organisation, has in the cloud. It is about to be deleted."""
        gone = {number for number, own in self.deployments.items() if own.org == org and run in (None, number)}
        self.host.assign([], lambda address: address.pipeline in gone)
        for number in gone:
            shutil.rmtree(self.platform.folder_of(org).part(number), ignore_errors=True)
        if run is None:
            self._swap(org, {})
            for contact in self.roster.of(org):
                self.orders[contact.id] = Orders(contact.name, contact.site)
                self.host.soon(self.send_orders, contact)

    def line_to(self, org: int, site: str, host: str) -> Line:
        if not ((contact := self.roster.at(org, site).get(host)) and contact.line):
            raise GoneError(f'"{host or site}" is offline')
        return contact.line

    def _deployment(self, db: Session, org: Org, run: Item, duties: dict[str, list[Duty]]) -> Deployment:
        version = self.platform.version(db, run)
        assert version
        deployment = deployment_of(self.roster, org.id, run.name, run.content | {"id": run.id}, version.content)
        now = {
            "places": run.content["places"] | msgspec.to_builtins(deployment.places),
            "sites": sorted(deployment.places),
        }
        run.content = run.content | now
        try:
            own = Duties(db, org, self.platform.folder_of(org.id), run, version.content, version.number)
        except HeadwaterError as error:
            self.platform.recorder.log(run.id, "error", str(error))
            return deployment
        deployment.is_pinned, deployment.on_trial = own.is_pinned, version.number if run.content["fallback"] else 0
        if run.content["running"]:
            duties[CLOUD].append(own.of_cloud())
            for site, places in deployment.places.items():
                for part in (part for part in deployment.cut.shares if part != CLOUD):
                    duties[places[part].host].append(own.of(site, part, places[part]))
        return deployment

    def _publish(
        self, org: int, deployments: dict[int, Deployment], duties: dict[str, list[Duty]], is_full: bool
    ) -> None:
        ours = self._swap(org, deployments)
        for site, agents in self.roster.sites(org).items():
            here = {number: own for number, own in deployments.items() if site in own.places}
            hosts = {number: {p: placed.host for p, placed in own.places[site].items()} for number, own in here.items()}
            names, moving = (
                {n: own.name for n, own in here.items()},
                [a for a in list(self.moving) if a.site == site and a.pipeline in here],
            )
            for name, contact in agents.items():
                peers = {
                    n: Peer(own.machine.address, own.machine.certificate) for n, own in agents.items() if n != name
                }
                patience = self.platform.options.patience
                self.orders[contact.id] = Orders(name, site, duties[name], hosts, names, moving, peers, patience)
                self.host.soon(self.send_orders, contact)
        self.host.assign([] if is_full else duties[CLOUD], lambda address: address.pipeline in ours)

    def _swap(self, org: int, deployments: dict[int, Deployment]) -> set[int]:
        """Give the organisation's pipelines, old and new. Readers take no lock, so the table is replaced whole."""
        with self._swapping:
            before = {number for number, own in self.deployments.items() if own.org == org}
            self.deployments = {
                number: own for number, own in self.deployments.items() if number not in before
            } | deployments
        return before | deployments.keys()

    def send_orders(self, contact: Contact) -> None:
        if contact.line and (orders := self.orders.get(contact.id)) and orders != contact.orders:
            contact.orders = orders
            contact.line.tell("orders", orders)
            self.host.ask_again(contact.site, orders.names)

    async def to_cloud(self, address: Address, offer: Offer) -> Any:
        offer.site = address.site
        return await self.host.offer(address._replace(site="") if address.part == CLOUD else address, offer)

    async def _route(self, duty: Duty, receiver: str, offer: Offer) -> Any:
        if not (deployment := self.deployments.get(duty.address.pipeline)):
            raise GoneError("it has been deleted")
        site = duty.address.site or offer.site or next(iter(deployment.places), "")
        if (host := deployment.host_of(site, receiver)) == CLOUD:
            return await self.to_cloud(Address(duty.address.pipeline, site, receiver), offer)
        return await self.line_to(deployment.org, site, host).call("offer", duty.address.pipeline, receiver, offer)
