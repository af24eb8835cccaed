"""Keeps the agents' orders, and the parts in the cloud, in step with the database; and passes rows between them."""

import asyncio
import shutil
import time
from collections import defaultdict
from collections.abc import AsyncIterable, Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

import msgspec
from sqlalchemy import select
from sqlalchemy.orm import Session

from headwater.core.errors import HeadwaterError
from headwater.flow.part import CLOUD
from headwater.fog.host import Host
from headwater.fog.line import Functions, Line
from headwater.fog.mirror import Copy
from headwater.fog.orders import Address, Duty, Machine, Orders, Peer, Report
from headwater.fog.placing import Placed
from headwater.live.links.receiving import Offer
from headwater.server.fog.planning import Duties, Spread, spread_of
from headwater.server.fog.roster import Contact, Roster
from headwater.server.tables import Agent, Item, Org
from headwater.supervisor.channel import GoneError

if TYPE_CHECKING:
    from headwater.server.platform import Platform

_GATHER_SECONDS = 0.2  # agents that connect at about the same time are dealt with together


class Hub:
    def __init__(self, platform: "Platform") -> None:
        self._platform, self.roster = platform, Roster()
        self.host = Host(platform.supervisor, platform.scratch, self._route)
        self.spreads: dict[int, Spread] = {}
        self.moving: dict[Address, str] = {}
        """With where to."""
        self._orders: dict[int, Orders] = {}
        self._greeted: dict[int, dict[int, Machine]] = {}
        self._greetings: dict[int, asyncio.Task[None]] = {}
        self._sockets: dict[int, asyncio.Task[Any]] = {}
        self._loop: asyncio.AbstractEventLoop | None = None

    def open(self) -> None:
        self._loop = asyncio.get_running_loop()
        self.host.open()

    def close(self) -> None:
        self._loop = None
        self.host.close()

    def wait_for(self, work: Any) -> Any:
        """From another thread."""
        assert self._loop
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    def refresh(self, db: Session, org: Org) -> None:
        """Not in the loop."""
        with self._platform.lock(org.id):
            self.roster.read(db, org.id)
            spreads, duties = {}, defaultdict[str, list[Duty]](list)
            for run in db.scalars(
                select(Item).filter_by(org=org.id, space="run").execution_options(populate_existing=True)
            ).all():
                if "places" in run.content:
                    spreads[run.id] = self._spread(db, org, run, duties)
            db.commit()
            self._publish(org.id, spreads, duties, self._platform.is_full(org))

    def forget(self, org: int, run: int | None = None) -> None:
        """Stop what a pipeline, or an organisation, has in the cloud. It is about to be deleted."""
        gone = {number for number, own in self.spreads.items() if own.org == org and run in (None, number)}
        self.host.assign([], lambda address: address.pipeline in gone)
        for number in gone:
            shutil.rmtree(self._platform.folder_of(org).part(number), ignore_errors=True)
        if run is None:
            self.spreads = {number: own for number, own in self.spreads.items() if own.org != org}
            for contact in self.roster.of(org):
                self._orders[contact.id] = Orders(contact.name, contact.site)
                self._soon(self._send_orders, contact)

    def hang_up(self, agent: int) -> None:
        self._soon(lambda: (task := self._sockets.get(agent)) and task.cancel())

    async def talk(self, agent: Agent, send: Callable[[bytes], Awaitable[None]], pieces: AsyncIterable[bytes]) -> None:
        """With one agent, for as long as its line is up. A newer line ends an older one."""

        async def hello(machine: Any, report: Any) -> None:
            await self._greet(agent, msgspec.convert(machine, Machine))
            if (contact := self.roster.by_id.get(agent.id)) and self._sockets.get(agent.id) is task:
                contact.line, contact.changed, contact.orders = line, time.monotonic(), None
                await self._report(contact, report)
                self._send_orders(contact)
                self.host.retry(contact.site)

        async def from_contact(function: Callable[..., Awaitable[Any]], *arguments: Any) -> Any:
            if not (contact := self.roster.by_id.get(agent.id)):
                raise HeadwaterError("the server does not know this agent yet")
            return await function(contact, *arguments)

        own: Functions = {"report": self._report, "log": self._log, "offer": self._offered, "copy": self._copy}
        line = Line(send, {"hello": hello} | {name: partial(from_contact, function) for name, function in own.items()})
        if older := self._sockets.get(agent.id):
            older.cancel()
        task = self._sockets[agent.id] = asyncio.create_task(line.serve(pieces))
        try:
            await asyncio.wait([task])
        finally:
            task.cancel()
            if self._sockets.get(agent.id) is task:
                del self._sockets[agent.id]
            if (contact := self.roster.by_id.get(agent.id)) and contact.line is line:
                contact.line, contact.changed, contact.overloaded_since = None, time.monotonic(), None

    async def move(self, address: Address, target: str, why: str) -> None:
        """The part stops, its folder is copied, and only then does the database say that it is elsewhere."""
        spread = self.spreads[address.pipeline]
        source = spread.host_of(address.site, address.part)
        if address in self.moving:
            raise HeadwaterError("it is being moved already")
        self.moving[address], placed = target, None
        try:
            await asyncio.to_thread(self.settle, address, None)
            for host in {source, target} - {CLOUD}:
                await self.line_to(spread.org, address.site, host).call(
                    "orders", self._orders[self.roster.at(spread.org, address.site)[host].id]
                )
            if source == CLOUD:
                await self.host.hand_over(address, self.line_to(spread.org, address.site, target))
            else:
                await self.line_to(spread.org, address.site, source).call("hand_over", address, target)
            placed = Placed(target, why)
        finally:
            await asyncio.to_thread(self.settle, address, placed, True)
        if source == CLOUD:
            shutil.rmtree(self._platform.folder_of(spread.org).part(*address), ignore_errors=True)

    def settle(self, address: Address, placed: Placed | None, ends_move: bool = False) -> None:
        """Not in the loop."""
        org = self.spreads[address.pipeline].org if address.pipeline in self.spreads else None
        with self._platform.lock(org), self._platform.sessions() as db:
            if ends_move:
                del self.moving[address]
                self.host.held.discard(address)
            if not (run := db.get(Item, address.pipeline)):
                return
            if placed:
                places = run.content["places"]
                own = places[address.site][address.part] | {"host": placed.host, "why": placed.why}
                run.content = run.content | {
                    "places": places | {address.site: places[address.site] | {address.part: own}}
                }
                db.commit()
                where = "the cloud" if placed.host == CLOUD else f'"{placed.host}"'
                self._platform.recorder.log(
                    run.id, "info", f'"{address.part}" of {address.site} now runs on {where}: {placed.why}'
                )
            self.refresh(db, db.get_one(Org, run.org))

    def line_to(self, org: int, site: str, host: str) -> Line:
        if not ((contact := self.roster.at(org, site).get(host)) and contact.line):
            raise GoneError(f'"{host or site}" is offline')
        return contact.line

    def _spread(self, db: Session, org: Org, run: Item, duties: dict[str, list[Duty]]) -> Spread:
        version = self._platform.version(db, run)
        assert version
        spread = spread_of(self.roster, org.id, run.name, run.content | {"id": run.id}, version.content)
        now = {"places": run.content["places"] | msgspec.to_builtins(spread.places), "sites": sorted(spread.places)}
        run.content = run.content | now
        try:
            own = Duties(db, org, self._platform.folder_of(org.id), run, version.content, version.number)
        except HeadwaterError as error:
            self._platform.recorder.log(run.id, "error", str(error))
            return spread
        spread.is_pinned = own.is_pinned
        if run.content["running"]:
            duties[CLOUD].append(own.of_cloud())
            for site, places in spread.places.items():
                for part in (part for part in spread.cut.shares if part != CLOUD):
                    duties[places[part].host].append(own.of(site, part, places[part]))
        return spread

    def _publish(self, org: int, spreads: dict[int, Spread], duties: dict[str, list[Duty]], is_full: bool) -> None:
        ours = {*spreads, *(number for number, own in self.spreads.items() if own.org == org)}
        self.spreads = {number: own for number, own in self.spreads.items() if own.org != org} | spreads
        for site, agents in self.roster.sites(org).items():
            here = {number: own for number, own in spreads.items() if site in own.places}
            hosts = {number: {p: placed.host for p, placed in own.places[site].items()} for number, own in here.items()}
            names, moving = {n: own.name for n, own in here.items()}, [a for a in list(self.moving) if a.site == site]
            for name, contact in agents.items():
                peers = {
                    n: Peer(own.machine.address, own.machine.certificate) for n, own in agents.items() if n != name
                }
                patience = self._platform.options.patience
                self._orders[contact.id] = Orders(name, site, duties[name], hosts, names, moving, peers, patience)
                self._soon(self._send_orders, contact)
        self.host.assign([] if is_full else duties[CLOUD], lambda address: address.pipeline in ours)

    def _soon(self, function: Callable[..., Any], *arguments: Any) -> None:
        if loop := self._loop:
            loop.call_soon_threadsafe(function, *arguments)

    def _send_orders(self, contact: Contact) -> None:
        if contact.line and (orders := self._orders.get(contact.id)) and orders != contact.orders:
            contact.orders = orders
            contact.line.tell("orders", orders)

    async def _greet(self, agent: Agent, machine: Machine) -> None:
        def keep(machines: dict[int, Machine]) -> None:
            with self._platform.lock(agent.org), self._platform.sessions() as db:
                for own in db.scalars(select(Agent).where(Agent.id.in_(machines))):
                    own.machine = msgspec.to_builtins(machines[own.id])
                db.commit()
                if org := db.get(Org, agent.org):
                    self.refresh(db, org)

        async def together() -> None:
            await asyncio.sleep(_GATHER_SECONDS)
            del self._greetings[agent.org]
            await asyncio.to_thread(keep, self._greeted.pop(agent.org))

        if not (known := self.roster.by_id.get(agent.id)) or known.machine != machine:
            self._greeted.setdefault(agent.org, {})[agent.id] = machine
            if agent.org not in self._greetings:
                self._greetings[agent.org] = asyncio.create_task(together())
            await asyncio.shield(self._greetings[agent.org])

    async def _report(self, contact: Contact, given: Any) -> None:
        contact.report = report = msgspec.convert(given, Report)
        contact.overloaded_since = (contact.overloaded_since or time.monotonic()) if report.overload else None

    async def _log(self, contact: Contact, given: Any, level: str, text: str) -> None:
        with suppress(HeadwaterError):
            self._require(contact, (address := msgspec.convert(given, Address)).pipeline, address.part)
            level = level if level in ("error", "warning") else "info"
            self._platform.recorder.log(address.pipeline, level, f"{contact.name}: {text}")

    async def _offered(self, contact: Contact, pipeline: int, receiver: str, given: Any) -> Any:
        self._require(contact, pipeline, (offer := msgspec.convert(given, Offer)).sender)
        offer.site = contact.site
        return await self._to_cloud(Address(pipeline, contact.site, receiver), offer)

    async def _to_cloud(self, address: Address, offer: Offer) -> Any:
        offer.site = address.site
        return await self.host.offer(address._replace(site="") if address.part == CLOUD else address, offer)

    async def _copy(self, contact: Contact, given: Any, what: str, *arguments: Any) -> Any:
        self._require(contact, (address := msgspec.convert(given, Address)).pipeline, address.part)
        if self.moving.get(address) != CLOUD or address.site != contact.site:
            raise HeadwaterError("it is not being moved to the cloud")
        return await asyncio.to_thread(Copy(self._platform.folder_of(contact.org).part(*address)).do, what, *arguments)

    def _require(self, contact: Contact, pipeline: int, part: str) -> None:
        spread = self.spreads.get(pipeline)
        if not spread or spread.org != contact.org or spread.host_of(contact.site, part) != contact.name:
            raise HeadwaterError(f'"{part}" is no longer for "{contact.name}" to run')

    async def _route(self, duty: Duty, receiver: str, offer: Offer) -> Any:
        if not (spread := self.spreads.get(duty.address.pipeline)):
            raise GoneError("it has been deleted")
        site = duty.address.site or offer.site or next(iter(spread.places), "")
        if (host := spread.host_of(site, receiver)) == CLOUD:
            return await self._to_cloud(Address(duty.address.pipeline, site, receiver), offer)
        return await self.line_to(spread.org, site, host).call("offer", duty.address.pipeline, receiver, offer)
