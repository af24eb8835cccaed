"""The engines of a cut flow, joined by hand, so that a test says which parcel comes when."""

from collections import defaultdict
from itertools import pairwise

import numpy as np
import polars as pl

import headwater as hw
from headwater.core.batch import joined
from headwater.core.times import NEVER, to_moment
from headwater.engine.driver import Driver
from headwater.engine.links.exit import Exit, sent_schemas
from headwater.engine.links.parcels import Entry, decode_entry, encode_entry
from headwater.flow.flow import Flow
from headwater.flow.plan import Plan
from headwater.fog.cutting import cut
from headwater.formats.frames import to_frame


class Piece:
    """A flow, or a part of one."""

    def __init__(self, flow, inputs, shared=False, linked=None):
        layouts = {name: own.layout for name, own in hw.check(flow, inputs).readers.items()} if flow.sources else {}
        self.plan, self.batches = Plan(flow, layouts, flow.context(), linked or {}), defaultdict(list)
        self.driver = Driver(self.plan, shared, self._collect)
        self.engine = self.driver.engine
        if flow.part and flow.part.sends:
            (link,) = flow.part.sends.values()
            self.engine.exits.append(Exit(self.plan, self.engine.graph, link, flow.part.sites))
            self.schemas = sent_schemas(self.plan, link)

    def read(self, tables):
        read = {name: self.plan.readers[name].read([rows], NEVER // 2) for name, rows in tables.items() if rows.height}
        return {name: pl.concat(rows for rows, _ in own) for name, own in read.items()}

    def push(self, tables, now):
        self.driver.deliver(self.read(tables), to_moment(now))

    def tick(self, now):
        if not self.driver.shared:
            self.engine.tick(to_moment(now))

    def entry(self):
        (exit,) = self.engine.exits
        exit.seal_all()
        content, exit.lanes[0].parcels = encode_entry(Entry(0, exit.lanes[0].parcels)), []
        return content

    def take(self, entry, site="", now=None, behind=False):
        for parcel in decode_entry(entry).parcels:
            self.engine.cross(parcel, site)
        for clock in self.engine.entrance.clocks.values() if now else ():
            clock.hear(site, to_moment(now), behind)

    def __getitem__(self, stream):
        if not self.batches[stream]:
            return pl.DataFrame()
        rows, keys = (
            joined([rows for rows, _ in self.batches[stream]]),
            np.concatenate([k for _, k in self.batches[stream]]),
        )
        frame = to_frame(
            rows._replace(slot=np.arange(rows.size)), self.plan.schemas[stream], self.plan.context.texts, keys
        )
        return frame.with_columns(known=rows.known).sort("key", maintain_order=True)

    def _collect(self, streams):
        for stream in streams.keys() & self.plan.schemas.keys():
            for rows in streams[stream]:
                self.batches[stream].append((rows, self.engine.keys.names[rows.slot]))


def pieces(flow, inputs, shared=False, fleet=None):
    """One for each part, in the chain's order."""
    whole, chain = cut(flow), []
    for name in whole.shares:
        part = Flow(whole.document(flow.document, name, 1, fleet), flow.folder)
        chain.append(Piece(part, inputs, shared and not chain, chain[-1].schemas if chain else None))
    return chain


def pass_on(chain):
    for sender, receiver in pairwise(chain):
        receiver.take(sender.entry())
