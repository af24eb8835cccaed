"""What agents may say to the server. Each is believed only about the parts that it has been given."""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import AsyncIterable, Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any

import msgspec
from sqlalchemy import select

from headwater.core.errors import HeadwaterError
from headwater.flow.part import CLOUD
from headwater.fog.line import Functions, Line
from headwater.fog.mirror import Copy
from headwater.fog.orders import Address, Machine, Report
from headwater.live.links.receiving import Offer
from headwater.server.fog.hub import Hub
from headwater.server.fog.roster import Contact
from headwater.server.shapes import Limits
from headwater.server.tables import Agent, Org

_GATHER_SECONDS = 0.2  # agents that connect at about the same time are dealt with together

logger = logging.getLogger("headwater")


class Lines:
    def __init__(self, hub: Hub) -> None:
        self._hub, self._platform, self._roster = hub, hub.platform, hub.roster
        self._greeted: dict[int, dict[int, Machine]] = {}
        self._greetings: dict[int, asyncio.Task[None]] = {}
        self._sockets: dict[int, asyncio.Task[Any]] = {}
        self._room = Counter[Address]()
        """The bytes that a copy which is coming may still take."""

    def hang_up(self, agent: int) -> None:
        self._hub.host.soon(lambda: (task := self._sockets.get(agent)) and task.cancel())

    async def talk(self, agent: Agent, send: Callable[[bytes], Awaitable[None]], pieces: AsyncIterable[bytes]) -> None:
        """With one agent, for as long as its line is up. A newer line ends an older one."""

        async def hello(machine: Any, report: Any) -> None:
            await self._greet(agent, msgspec.convert(machine, Machine))
            if (contact := self._roster.by_id.get(agent.id)) and self._sockets.get(agent.id) is task:
                contact.line, contact.changed, contact.orders = line, time.monotonic(), None
                logger.info(f'agent "{contact.name}" of organisation {contact.org} is online')
                await self._report(contact, report)
                self._hub.send_orders(contact)

        async def from_contact(function: Callable[..., Awaitable[Any]], *arguments: Any) -> Any:
            if not (contact := self._roster.by_id.get(agent.id)):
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
            if (contact := self._roster.by_id.get(agent.id)) and contact.line is line:
                contact.line, contact.changed, contact.overloaded_since = None, time.monotonic(), None
                logger.info(f'agent "{contact.name}" of organisation {contact.org} is offline')

    async def _greet(self, agent: Agent, machine: Machine) -> None:
        def keep(machines: dict[int, Machine]) -> None:
            with self._platform.lock(agent.org), self._platform.sessions() as db:
                for own in db.scalars(select(Agent).where(Agent.id.in_(machines))):
                    own.machine = msgspec.to_builtins(machines[own.id])
                db.commit()
                if org := db.get(Org, agent.org):
                    self._hub.refresh(db, org)

        async def together() -> None:
            await asyncio.sleep(_GATHER_SECONDS)
            del self._greetings[agent.org]
            await asyncio.to_thread(keep, self._greeted.pop(agent.org))

        if not (known := self._roster.by_id.get(agent.id)) or known.machine != machine:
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
        return await self._hub.to_cloud(Address(pipeline, contact.site, receiver), offer)

    async def _copy(self, contact: Contact, given: Any, what: str, *arguments: Any) -> Any:
        self._require(contact, (address := msgspec.convert(given, Address)).pipeline, address.part)
        if self._hub.moving.get(address) != CLOUD or address.site != contact.site:
            raise HeadwaterError("it is not being moved to the cloud")
        if what == "holdings":
            self._room[address] = await asyncio.to_thread(self._free_storage, contact.org)
        self._room[address] -= sum(4096 + len(own) for own in arguments if isinstance(own, bytes))
        if self._room[address] < 0:
            raise HeadwaterError("the organisation's storage has no room for it")
        return await asyncio.to_thread(Copy(self._platform.folder_of(contact.org).part(*address)).do, what, *arguments)

    def _free_storage(self, org: int) -> int:
        with self._platform.lock(org), self._platform.sessions() as db:
            self._platform.weigh(db, found := db.get_one(Org, org))
            return Limits(**found.limits).storage - self._platform.storage[org]

    def _require(self, contact: Contact, pipeline: int, part: str) -> None:
        deployment = self._hub.deployments.get(pipeline)
        if not deployment or deployment.org != contact.org or deployment.host_of(contact.site, part) != contact.name:
            raise HeadwaterError(f'"{part}" is no longer for "{contact.name}" to run')
