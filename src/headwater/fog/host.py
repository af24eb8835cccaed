"""Runs parts of pipelines, and their carriers. The server is a host, and so is each agent."""

import asyncio
import shutil
import tempfile
import threading
import time
from collections.abc import Awaitable, Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from headwater.core.errors import HeadwaterError
from headwater.fog.carrier import Carrier
from headwater.fog.line import Line
from headwater.fog.mirror import send_copy
from headwater.fog.orders import Address, Duty, PartReport
from headwater.fog.placing import Demand, speed_of_machine
from headwater.live.links.receiving import Offer, Receipt
from headwater.store.folder import StateFolder
from headwater.supervisor.channel import GoneError
from headwater.supervisor.supervisor import Supervisor

Route = Callable[[Duty, str, Offer], Awaitable[Any]]
"""Takes an offer of a duty's to the part of that name. A fleet's cloud part has put the site in the offer."""

_STUCK_SECONDS = 15
_WITHHELD = "its problem is in the agent's own log, since it holds private readings"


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
        self._loop: asyncio.AbstractEventLoop | None = None
        self._lock = threading.RLock()
        supervisor.on_departures = lambda job, lanes: self._soon(self._wake, job, lanes)

    def open(self) -> None:
        """In the loop that is to run the carriers."""
        self._loop = asyncio.get_running_loop()
        self._tend_carriers()

    def close(self) -> None:
        self._loop = None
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
        self._soon(self._tend_carriers)
        for duty in gone:
            self.supervisor.stop(duty.job.id)
        for address, duty in wanted.items():
            earlier, standing = before.get(address, duty), self.supervisor.standing(duty.job.id)
            if duty.starts != earlier.starts and standing and standing.error:
                self.supervisor.stop(duty.job.id)
            self.supervisor.want(msgspec.structs.replace(duty.job, relearn=duty.relearns != earlier.relearns))

    def duty_of(self, job: int) -> Duty | None:
        return self._by_job.get(job)

    def retry(self, at_site: str | None = None) -> None:
        for address, carriers in self._carriers.items():
            for lane, carrier in carriers.items():
                if at_site is None or at_site == (address.site or lane.partition("@")[2] or at_site):
                    carrier.retry()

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
        own, carriers = self.supervisor.standing(duty.job.id), self._carriers.get(duty.address, {})
        status = own.status if own and own.worker and not own.outdated else None
        stage, problems = (status.stage, list(status.problems)) if status else ("starting", [])
        stage, problems = ("failed", [own.error]) if own and own.error else (stage, problems)
        hidden = duty.job.flow["part"]["sees_private"]
        if duty.private and duty.address.site:
            # A stage that is no problem has only names from the flow.
            stage, problems = "waiting" if stage in problems else stage, [_WITHHELD] * bool(problems)
        for lane, carrier in list(carriers.items()):
            if carrier.stuck_since and time.monotonic() - carrier.stuck_since > _STUCK_SECONDS and "@" not in lane:
                problems.append(f'its rows for "{lane}" wait on disk: {carrier.problem}')
        counts = {at: count for at, count in self.supervisor.counts(duty.job.id).items() if at[0] not in hidden}
        rows = {name: count for (name, what), count in counts.items() if what in ("rows", "sent")}
        rejected = {name: count for (name, what), count in counts.items() if what == "rejected" and count}
        report = PartReport(duty.address, duty.version, stage, problems, rows, rejected)
        if status and (read := sum(status.read.values())) and status.uptime:
            age = time.monotonic() - self._began.get(duty.address, 0)
            traffic = {lane: _rounded(carrier.bytes_sent / age) for lane, carrier in list(carriers.items())}
            work, rate = _rounded(status.busy / read * self.speed), _rounded(read / status.uptime)
            report.demand = Demand(work, rate, int(_rounded(status.memory)), traffic, "as it runs")
        return report

    def _freeze(self, duty: Duty, target: Path) -> dict[str, int]:
        try:
            return self.supervisor.call(duty.job.id, "freeze", str(target)).result(60)
        except (GoneError, TimeoutError):
            with self.supervisor.holding([duty.job.id]):
                shutil.rmtree(target, ignore_errors=True)
                duty.job.path.mkdir(parents=True, exist_ok=True)
                return StateFolder(duty.job.path).freeze(target)

    def _soon(self, function: Callable[..., None], *arguments: Any) -> None:
        if loop := self._loop:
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
        self.retry()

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
        receiver, _, site = lane.partition("@")
        offer.site = site
        return msgspec.convert(await self._route(duty, receiver, offer), Receipt)


def _rounded(figure: float) -> float:
    """Means since the start, to two digits, do not tell when a private source has had a row."""
    return float(f"{figure:.2g}")
