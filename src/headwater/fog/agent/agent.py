"""Does what the server has last ordered, with or without a line to it."""

import asyncio
import logging
import os
import shutil
import signal
import time
from collections import deque
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass, field
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from headwater.core.errors import HeadwaterError
from headwater.flow.part import CLOUD, Link
from headwater.fog.agent.folders import PartFolder
from headwater.fog.agent.machine import Gauge
from headwater.fog.agent.peers import Peers, host_and_port
from headwater.fog.agent.updates import Updates
from headwater.fog.agent.uplink import RevokedError, Uplink
from headwater.fog.host import Host
from headwater.fog.line import Functions, Line
from headwater.fog.orders import Address, Duty, Machine, Orders, PartReport, Report
from headwater.live.erasing import erase
from headwater.live.links.receiving import Offer
from headwater.store.folder import StateFolder
from headwater.supervisor.channel import GoneError
from headwater.supervisor.supervisor import Supervisor

_LOOK_SECONDS, _SERVER_SECONDS = 0.25, 3

logger = logging.getLogger("headwater.fog")


@dataclass
class Options:
    state: Path
    url: str | None = None
    token: str | None = None
    ca: Path | None = None
    labels: list[str] = field(default_factory=list)
    listen: str = ""
    allow: list[str] = field(default_factory=list)
    cores: float | None = None


def run_agent(options: Options) -> None:
    """Until Ctrl-C or SIGTERM."""
    os.umask(0o077)
    options.state = options.state.resolve()
    if options.listen:
        host_and_port(options.listen)
    uplink = Uplink(options.state, options.url, options.token, options.ca)
    with StateFolder(options.state).locked():
        asyncio.run(Agent(options, uplink).run())


class Agent:
    def __init__(self, options: Options, uplink: Uplink) -> None:
        self._options, self._uplink, folder = options, uplink, options.state
        shutil.rmtree(folder / "scratch", ignore_errors=True)
        self._updates, self._gauge = Updates(folder / "orders"), Gauge(options.cores)
        self._host = Host(Supervisor(folder / "scratch", self._log, inside=True), folder / "scratch", self._route)
        self._peers = Peers(folder, self._functions, self._host.ask_again)
        self._lines = deque[tuple[Address, str, str]](maxlen=200)
        self._ordered_on: Line | None = None
        self._applying = asyncio.Lock()

    @property
    def _orders(self) -> Orders:
        return self._updates.orders

    async def run(self) -> None:
        stop, loop = asyncio.Event(), asyncio.get_running_loop()
        for number in (signal.SIGINT, signal.SIGTERM):
            loop.add_signal_handler(number, stop.set)
        functions = {**self._functions(CLOUD), "orders": self._take, "hand_over": self._hand_over, "erase": self._erase}
        async with AsyncExitStack() as cleanup:
            cleanup.callback(self._updates.close)
            cleanup.push_async_callback(asyncio.to_thread, self._host.supervisor.close)
            cleanup.callback(self._host.close)
            if self._options.listen:
                await cleanup.enter_async_context(await self._peers.listen(self._options.listen))
            self._host.open()
            work = [self._uplink.keep(functions, self._greet), self._look_after(), self._keep_copies(), stop.wait()]
            done, others = await asyncio.wait(map(asyncio.create_task, work), return_when=asyncio.FIRST_COMPLETED)
            for task in others:
                task.cancel()
            try:
                done.pop().result()
                logger.info("stopping the pipelines")
            except RevokedError:
                self._updates.take(Orders())  # they hold secrets
                shutil.rmtree(self._options.state / "files", ignore_errors=True)
                raise

    async def _greet(self, line: Line) -> None:
        own, gauge = self._options, self._gauge
        about = gauge.cores, gauge.memory, self._host.speed, tuple(own.labels), own.listen, self._peers.certificate
        line.tell("hello", Machine(*about, version("headwater")), replace(self._report(), parts=[]))

    async def _take(self, given: Any) -> None:
        line = self._uplink.line
        async with self._applying:
            await asyncio.to_thread(self._updates.take, msgspec.convert(given, Orders))
        await self._apply()
        self._ordered_on = line
        self._host.ask_again()
        self._uplink.tried.set()

    async def _apply(self) -> None:
        async with self._applying:
            self._peers.know(self._orders.peers, self._orders.name, bool(self._options.listen))
            self._host.held = set(self._updates.held)
            await asyncio.to_thread(self._assign)
        self._host.ask_again()

    def _assign(self) -> None:
        duties = (duty for duty in self._updates.duties() if duty.address not in self._host.held)
        self._host.assign([self._folder(duty.address).take_on(duty, self._options.allow) for duty in duties])

    def _folder(self, address: Address) -> PartFolder:
        return PartFolder(self._options.state, self._orders.names[address.pipeline], address)

    def _host_of(self, pipeline: int, part: str) -> str:
        return CLOUD if part == CLOUD else self._orders.hosts.get(pipeline, {}).get(part, "")

    def _line_to(self, host: str) -> Line:
        """Nothing goes up before the newest orders are in force, since they may make it private."""
        up = self._uplink.line if self._uplink.line is self._ordered_on else None
        if not (line := up if host == CLOUD else self._peers.lines.get(host)):
            raise GoneError("the line to the server is down" if host == CLOUD else f'"{host}" cannot be reached')
        return line

    async def _route(self, duty: Duty, receiver: str, offer: Offer) -> Any:
        pipeline, host = duty.address.pipeline, self._host_of(duty.address.pipeline, receiver)
        if host == self._orders.name:
            return await self._host.offer(duty.address._replace(part=receiver), offer)
        if host == CLOUD and duty.private and duty.part.sends.get(receiver, Link()).private:
            raise HeadwaterError("they are private")
        return await self._line_to(host).call("offer", pipeline, receiver, offer)

    def _functions(self, caller: str) -> Functions:
        return {"offer": partial(self._offered, caller), "copy": partial(self._copy, caller)}

    async def _offered(self, caller: str, pipeline: int, receiver: str, given: Any) -> Any:
        self._require(caller, pipeline, (offer := msgspec.convert(given, Offer)).sender)
        return await self._host.offer(Address(pipeline, self._orders.site, receiver), offer)

    async def _copy(self, caller: str, given: Any, what: str, *arguments: Any) -> Any:
        address = msgspec.convert(given, Address)._replace(site=self._orders.site)
        async with self._applying:  # so that it neither starts nor is still stopping here
            self._require(caller, address.pipeline, address.part)
            if address in self._host.duties:
                raise HeadwaterError("it is still running here")
            return await asyncio.to_thread(self._folder(address).copy, what, *arguments)

    def _require(self, caller: str, pipeline: int, part: str) -> None:
        if self._host_of(pipeline, part) != caller or pipeline not in self._orders.names:
            raise HeadwaterError(f'"{part}" is no longer for "{caller}" to run')

    async def _hand_over(self, given: Any, target: str) -> None:
        address = msgspec.convert(given, Address)
        if target == CLOUD and (duty := self._host.duties.get(address)) and duty.private:
            raise HeadwaterError("its state is private")
        await self._host.hand_over(address, self._line_to(target), partial(self._updates.hold, address))
        self._folder(address).mark_as_copy()

    async def _erase(self, given: Any, key: str) -> None:
        """The copies that peers hold follow at their next update."""

        def held(duty: Duty) -> None:
            with self._host.supervisor.holding([duty.job.id]):
                erase(StateFolder(duty.job.path), key, duty.job.fence)

        async with self._applying:
            if not (duty := self._host.duties.get(msgspec.convert(given, Address))):
                raise HeadwaterError("start the pipeline first")
            try:
                await asyncio.to_thread(held, duty)
            except HeadwaterError as error:
                logger.error(f"{duty.name}: a device could not be erased: {error}")
                raise HeadwaterError(duty.for_server(str(error))) from None

    async def _look_after(self) -> None:
        # Its parts may have gone to a peer while it was away.
        with suppress(TimeoutError):
            await asyncio.wait_for(self._uplink.tried.wait(), _SERVER_SECONDS)
        await self._apply()
        measured, reported, told = time.monotonic(), time.monotonic(), None
        while True:
            await asyncio.sleep(_LOOK_SECONDS)
            if not self._applying.locked() and self._updates.judge(lambda d: self._host.supervisor.standing(d.job.id)):
                await self._apply()
            if time.monotonic() - measured >= self._orders.patience / 6:
                self._gauge.measure()
                measured = time.monotonic()
            if (line := self._uplink.line) and line is self._ordered_on:
                while self._lines:
                    if (duty := self._host.duties.get((said := self._lines.popleft())[0])) and not duty.private:
                        line.tell("log", *said)
                news = (
                    line,
                    bool(self._gauge.report.overload),
                    [(own.version, own.stage, own.problems) for own in self._parts()],
                )
                if time.monotonic() - reported >= self._orders.patience / 2 or news != told:
                    line.tell("report", self._report())
                    reported, told = time.monotonic(), news

    async def _keep_copies(self) -> None:
        """One peer is enough. Always the same, if it is there."""
        while True:
            await asyncio.sleep(self._orders.patience / 6)
            for duty in list(self._host.duties.values()):
                if self._peers.lines and duty.address not in self._orders.moving:
                    with suppress(GoneError, HeadwaterError, OSError, RuntimeError):
                        await self._host.copy(duty, self._peers.lines[min(self._peers.lines)])

    def _parts(self) -> list[PartReport]:
        reports = [self._host.report(duty) for duty in self._host.duties.values()]
        for own in reports:
            if failure := self._updates.failure_of(own.address.pipeline):
                own.rolled_back = True
                own.problems.append(f"version {failure[0]} has been rolled back: {failure[1]}")
        return reports

    def _report(self) -> Report:
        report = replace(self._gauge.report)
        others = [Address(p, self._orders.site, part) for p, hosts in self._orders.hosts.items() for part in hosts]
        report.copies = [(own, age) for own in others if (age := self._folder(own).age_of_copy()) is not None]
        report.parts = self._parts()
        return report

    def _log(self, job: int, level: str, text: str) -> None:
        duty = self._host.duty_of(job)
        subject = f"{duty.name}/{duty.address.part}: " if duty else ""
        logger.log(logging.getLevelNamesMapping()[level.upper()], subject + text)
        if duty and not duty.private:
            self._lines.append((duty.address, level, text))
