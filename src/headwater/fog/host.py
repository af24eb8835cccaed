"""Runs parts of pipelines, and their carriers. The server is a host, and so is each agent."""

import asyncio
import shutil
import tempfile
import threading
import time
from collections.abc import Awaitable, Callable, Collection, Iterable
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from headwater.core.errors import HeadwaterError
from headwater.flow.part import lane_ends
from headwater.fog.backlog import cleared
from headwater.fog.carrier import Carrier
from headwater.fog.line import Line
from headwater.fog.mirror import send_copy
from headwater.fog.orders import Address, Duty, PartReport
from headwater.fog.placing import speed_of_machine
from headwater.fog.reporting import report_of
from headwater.live.links.receiving import Offer, Receipt
from headwater.live.links.sending import DESCRIPTION
from headwater.store.folder import StateFolder
from headwater.supervisor.channel import GoneError
from headwater.supervisor.supervisor import Supervisor

Route = Callable[[Duty, str, Offer], Awaitable[Any]]
"""Takes an offer of a duty's to the part of that name. A fleet's cloud part has put the site in the offer."""


class Host:
    def __init__(self, supervisor: Supervisor, scratch: Path, route: Route) -> None:
        self.supervisor, self._scratch, self._route = supervisor, scratch, route
        self.duties: dict[Address, Duty] = {}
        self.held: set[Address] = set()
        """Those that it has handed over, and must not run."""
        self.speed = speed_of_machine()
        self._by_job: dict[int, Duty] = {}
        self._carriers: dict[Address, dict[str, Carrier]] = {}
        self._began: dict[Address, float] = {}
        self._copying: dict[Address, asyncio.Lock] = {}
        self.loop: asyncio.AbstractEventLoop | None = None
        self._lock = threading.RLock()
        supervisor.on_departures = lambda job, lanes: self.soon(self._wake, job, lanes)

    def open(self) -> None:
        """In the loop that is to run the carriers."""
        self.loop = asyncio.get_running_loop()
        self._tend_carriers()

    def close(self) -> None:
        self.loop = None
        for carriers in self._carriers.values():
            for carrier in carriers.values():
                carrier.task.cancel()

    def assign(self, duties: Iterable[Duty], instead_of: Callable[[Address], bool] = lambda address: True) -> None:
        """Not in the loop, since it waits for those that stop."""
        with self._lock:
            wanted = {duty.address: duty for duty in duties if duty.address not in self.held}
            before = self.duties
            self.duties = {address: duty for address, duty in before.items() if not instead_of(address)} | wanted
            self._by_job = {duty.job.id: duty for duty in self.duties.values()}
            gone = [before[address] for address in before.keys() - self.duties.keys()]
            for address, duty in wanted.items():
                earlier, standing = before.get(address, duty), self.supervisor.standing(duty.job.id)
                if duty.starts != earlier.starts and standing and standing.error and not standing.worker:
                    self.supervisor.stop(duty.job.id)
                self.supervisor.want(msgspec.structs.replace(duty.job, relearn=duty.relearns != earlier.relearns))
        self.soon(self._tend_carriers)
        for duty in gone:
            self.supervisor.stop(duty.job.id)

    def duty_of(self, job: int) -> Duty | None:
        return self._by_job.get(job)

    def ask_again(self, site: str | None = None, pipelines: Collection[int] | None = None) -> None:
        """The receivers may have changed, or come back: all, or those of some pipelines at a site."""
        for address, carriers in self._carriers.items():
            for lane, carrier in carriers.items() if pipelines is None or address.pipeline in pipelines else ():
                if site is None or (address.site or lane_ends(lane)[1]) in ("", site):
                    carrier.ask_again()

    async def offer(self, to: Address, offer: Offer) -> Any:
        if not (duty := self.duties.get(to)):
            raise GoneError(f'"{to.part}" does not run there at the moment')
        return await asyncio.wrap_future(self.supervisor.call(duty.job.id, "offer", offer))

    async def copy(self, duty: Duty, line: Line) -> None:
        async with self._copying.setdefault(duty.address, asyncio.Lock()):
            self._scratch.mkdir(parents=True, exist_ok=True)
            scratch = Path(tempfile.mkdtemp(dir=self._scratch))
            try:
                sizes = await asyncio.to_thread(self._freeze, duty, scratch / "frozen")
                await send_copy(scratch / "frozen", sizes, partial(line.call, "copy", duty.address))
            finally:
                shutil.rmtree(scratch)

    async def hand_over(self, address: Address, line: Line, on_hold: Callable[[], None] = lambda: None) -> None:
        """Most of it is copied while it runs, and the rest once it has stopped."""
        if not (duty := self.duties.get(address)):
            raise HeadwaterError(f'"{address.part}" does not run there')
        await self.copy(duty, line)
        self.held.add(address)
        on_hold()
        await asyncio.to_thread(self.assign, [], address.__eq__)
        await self.copy(duty, line)

    def report(self, duty: Duty) -> PartReport:
        carriers, began = dict(self._carriers.get(duty.address, {})), self._began.get(duty.address, 0)
        return report_of(duty, self.supervisor, carriers, time.monotonic() - began, self.speed)

    def _freeze(self, duty: Duty, target: Path) -> dict[str, int]:
        try:
            return self.supervisor.call(duty.job.id, "freeze", str(target)).result(60)
        except (GoneError, TimeoutError):
            with self.supervisor.holding([duty.job.id]):
                shutil.rmtree(target, ignore_errors=True)
                duty.job.path.mkdir(parents=True, exist_ok=True)
                return StateFolder(duty.job.path).freeze(target)

    def soon(self, function: Callable[..., Any], *arguments: Any) -> None:
        if loop := self.loop:
            loop.call_soon_threadsafe(function, *arguments)

    def _tend_carriers(self) -> None:
        for address in self._carriers.keys() - self.duties.keys():
            for carrier in self._carriers.pop(address).values():
                carrier.task.cancel()
        for address, duty in self.duties.items():
            if address not in self._carriers:
                self._carriers[address], self._began[address] = {}, time.monotonic()
                # Also the lanes of earlier versions, which may have a backlog.
                self._wake(duty.job.id, [lane.name for lane in StateFolder(duty.job.path).links.glob("*/")])

    def _wake(self, job: int, lanes: list[str]) -> None:
        if (duty := self._by_job.get(job)) and (carriers := self._carriers.get(duty.address)) is not None:
            for lane in lanes:
                if lane not in carriers:
                    folder = StateFolder(duty.job.path).links / lane
                    carriers[lane] = Carrier(folder, duty.address.part, partial(self._deliver, duty.address, lane))
                carriers[lane].wake()

    async def _deliver(self, address: Address, lane: str, offer: Offer) -> Receipt:
        if not (duty := self.duties.get(address)):
            raise GoneError("it no longer runs here")
        receiver, offer.site = lane_ends(lane)
        if duty.private and offer.entries and (part := duty.part).strict_since:
            described = (StateFolder(duty.job.path).links / lane / DESCRIPTION).read_bytes()
            offer.entries = [cleared(entry, part, receiver, described) for entry in offer.entries]
        return msgspec.convert(await self._route(duty, receiver, offer), Receipt)
