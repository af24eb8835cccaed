"""Many simulated agents in one process. Each has a real line, takes its orders, and sends real parcels."""

import asyncio
import secrets
import ssl
import time

import msgspec
import numpy as np
from websockets.asyncio.client import connect

from headwater.core.batch import Batch
from headwater.core.errors import HeadwaterError
from headwater.core.keys import Texts
from headwater.core.schema import Column, Schema
from headwater.core.times import HOUR
from headwater.engine.links.parcels import ClockUpdate, Entry, Parcel, encode_entry, packed
from headwater.fog.agent.peers import SOCKET
from headwater.fog.line import Line
from headwater.fog.orders import JOIN_HEADER, PATH, Machine, Orders, PartReport, Report
from headwater.live.links.described import Description
from headwater.live.links.receiving import Offer

SCHEMA = Schema({"load": Column()})
KEYS = [f"meter-{number}" for number in range(4)]


def flow(over="1h"):
    steps = {"means": {"type": "window", "input": "meters", "over": over, "stats": "mean", "place": "cloud"}}
    steps |= {"sum": {"type": "combine", "input": "meters", "place": "cloud"}}
    return {"sources": {"meters": {"type": "mqtt", "url": "mqtt://localhost", "topic": "#"}}, "steps": steps}


class Simulated:
    def __init__(self, token):
        self.token, self.orders, self.sent, self.described = token, Orders(), 0, None

    @property
    def version(self):
        return self.orders.duties[0].version if self.orders.duties else 0

    async def join(self, server, tls):
        async def take(given):
            self.orders = msgspec.convert(given, Orders)
            self.line.tell("report", self._report())

        headers = {"Authorization": f"Bearer {secrets.token_urlsafe(32)}", JOIN_HEADER: self.token}
        url = f"ws{server.url.removeprefix('http')}{PATH}"
        self.socket = await connect(url, ssl=tls, additional_headers=headers, open_timeout=90, **SOCKET)
        self.line = Line(self.socket.send, {"orders": take})
        self.tasks = [asyncio.create_task(work) for work in (self.line.serve(self.socket), self._keep_reporting())]
        await self.line.call("hello", Machine(4, 10**9, 100, ("homes",), "", "", "0"), self._report())

    async def send(self, moment):
        """A reading of each meter. It returns the seconds until the receipt."""
        stamps, began = np.full(len(KEYS), moment), time.monotonic()
        rows = Batch(np.arange(len(KEYS)), stamps, stamps, stamps, np.ones((1, len(KEYS))))
        told = ClockUpdate(moment, moment // HOUR, offsets={} if self.sent else dict.fromkeys(KEYS, 0))
        block = packed(rows, KEYS, np.ones(len(KEYS), np.int64), SCHEMA, SCHEMA, Texts())
        offer = Offer(
            "edge", "", "log", self.sent, [encode_entry(Entry(0, [Parcel({"meters": told}, {"meters": block})]))]
        )
        while True:
            if self.described != self.version:
                offer.description = msgspec.json.encode(Description(self.version, {"meters": SCHEMA}))
            try:
                self.sent, *_ = await self.line.call("offer", self.orders.duties[0].address.pipeline, "cloud", offer)
                self.described = self.version
                return time.monotonic() - began
            except HeadwaterError:
                await asyncio.sleep(0.5)

    async def leave(self):
        for task in self.tasks:
            task.cancel()
        await self.socket.close()

    async def _keep_reporting(self):
        while True:
            await asyncio.sleep(10)
            self.line.tell("report", self._report())

    def _report(self):
        return Report(0.1, 3, 10**8, parts=[PartReport(d.address, d.version, "running") for d in self.orders.duties])


async def joined(user, count):
    tls = ssl.create_default_context(cafile=user.server.ca)
    crowd = [Simulated(user.do("POST", f"agents/home-{number}")["token"]) for number in range(count)]
    await asyncio.gather(*(agent.join(user.server, tls) for agent in crowd))
    return crowd


async def deployed(user, crowd, document):
    """The seconds until all have the new version."""
    began = time.monotonic()
    version = (await asyncio.to_thread(user.deploy, "p", document, label="homes"))["version"]
    while any(agent.version != version for agent in crowd):
        assert time.monotonic() - began < 90
        await asyncio.sleep(0.02)
    return time.monotonic() - began
