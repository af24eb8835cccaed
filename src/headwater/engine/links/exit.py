"""Gathers an engine's passes into parcels for one link."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from headwater.core.batch import NO_INTS, Batch, Ints, grouped, joined
from headwater.core.schema import Schema
from headwater.core.times import ALWAYS, HOUR, NEVER, SECOND
from headwater.engine.graph import Graph, Parts
from headwater.engine.links.clock import NO_SITE, site_places
from headwater.engine.links.parcels import ClockUpdate, Jump, Parcel, Rows, as_released, packed
from headwater.flow.part import Link, prefix_of
from headwater.flow.plan import Plan

_SLACK = 2  # seconds by which a device's clock may be ahead of what has been told, so that jitter costs no bytes


def sent_schemas(plan: Plan, link: Link) -> dict[str, Schema]:
    """As far as the plan has got."""
    released = plan.flow.part.released if plan.flow.part else ()
    known = {stream: plan.schemas[stream] for stream in link.streams if stream in plan.schemas}
    return {stream: as_released(schema) if stream in released else schema for stream, schema in known.items()}


@dataclass
class Lane:
    """A link's way to one site, or from it."""

    site: str
    slots: Ints = field(default_factory=lambda: NO_INTS)
    """Of the devices whose rows it has carried. It tells of no others."""
    offsets: dict[str, Ints] = field(default_factory=dict)
    bases: dict[str, int] = field(default_factory=dict)
    """By stream, as last told."""
    rows: dict[str, list[Batch]] = field(default_factory=dict)
    rejected: list[Any] = field(default_factory=list)
    parcels: list[Parcel] = field(default_factory=list)
    _known: set[int] = field(default_factory=set)

    def meet(self, slots: Iterable[int]) -> None:
        if new := sorted(set(slots) - self._known):
            self._known.update(new)
            self.slots = np.concatenate([self.slots, new])
            self.offsets = {s: np.concatenate([told, [NEVER] * len(new)]) for s, told in self.offsets.items()}

    def part_with(self, slots: Ints) -> None:
        kept = ~np.isin(self.slots, slots)
        self.slots, self.offsets = self.slots[kept], {s: told[kept] for s, told in self.offsets.items()}
        self._known = set(self.slots.tolist())


class Exit:
    def __init__(self, plan: Plan, graph: Graph, link: Link, sites: list[str]) -> None:
        self.link, self._plan, self._graph, self._keys = link, plan, graph, plan.context.keys
        self.lanes, self._site_of = [Lane(site) for site in sites], site_places(self._keys, sites)
        self.loaded: dict[str, Lane] = {}
        """By site, those that have something to send."""
        self.cells = 0
        self.wants: Callable[[Lane], bool] = lambda lane: True
        """After a restart a lane may have had the first passes already."""
        self.is_one_of_many = False
        """Whether other engines send other devices of the same site."""
        self._schemas = sent_schemas(plan, link)

    def add(self, streams: Mapping[str, Parts]) -> None:
        for stream in self._schemas.keys() & streams.keys():
            for lane, rows in self._by_lane(joined(streams[stream])):
                lane.meet(np.unique(rows.slot).tolist() if rows.size > 30 else rows.slot.tolist())
                if self.wants(lane):
                    lane.rows.setdefault(stream, []).append(rows)
                    self.loaded[lane.site], self.cells = lane, self.cells + rows.values.size + 4 * rows.size

    def reject(self, rows: list[Any]) -> None:
        for lane in filter(self.wants, self.lanes):
            lane.rejected += rows
            self.loaded[lane.site], self.cells = lane, self.cells + 20 * len(rows)

    def seal(self, lane: Lane, always: bool = False) -> Parcel | None:
        """Make a parcel of what it has gathered, and of its clocks if there is any news."""
        if self.wants(lane) and self._graph.crossed is not None:
            told = {stream: self._tell(lane, stream) for stream in self.link.timed}
            moved = any(own.offsets or own.base != lane.bases.get(stream) for stream, own in told.items())
            lane.bases = {stream: own.base for stream, own in told.items()}
        else:
            told, moved, always = {}, False, False
        if not (lane.rows or lane.rejected or moved or always):
            return None
        rows = {stream: self._packed(lane, stream, parts) for stream, parts in sorted(lane.rows.items())}
        lane.parcels.append(Parcel(told, rows, lane.rejected))
        lane.rows, lane.rejected, self.loaded[lane.site] = {}, [], lane
        return lane.parcels[-1]

    def seal_all(self) -> None:
        for lane in self.lanes:
            self.seal(lane)

    def part_with(self, slots: Ints) -> None:
        """After the pass that has closed them, which must have had the lanes to itself."""
        for lane in self.lanes:
            closing = self._names(lane, lane.slots[np.isin(lane.slots, slots)]) if self.link.forward else []
            if parcel := self.seal(lane, always=bool(closing)):
                parcel.closing = closing
            lane.part_with(slots)

    def jump(self, origin: str, slots: Ints, length: int) -> None:
        streams = [stream for stream in self.link.timed if self._plan.origins[stream] == origin]
        for lane in filter(self.wants, self.lanes if streams else ()):
            exempt = self._names(lane, np.setdiff1d(lane.slots, slots))
            self.seal(lane)
            among = self._names(lane, lane.slots) if self.is_one_of_many else None
            lane.parcels.append(Parcel(jump=Jump(length, dict.fromkeys(streams, exempt), among)))
            self.loaded[lane.site] = lane

    def _by_lane(self, rows: Batch) -> Iterable[tuple[Lane, Batch]]:
        """Rows of no site go to all."""
        if len(self.lanes) == 1 and not self.lanes[0].site:
            return [(self.lanes[0], rows)]
        places = self._site_of.values[rows.slot]
        reached = range(len(self.lanes)) if NO_SITE in places else np.unique(places[places >= 0]).tolist()
        shares = ((self.lanes[place], rows.where((places == place) | (places == NO_SITE))) for place in reached)
        return [(lane, share) for lane, share in shares if share.size]

    def _names(self, lane: Lane, slots: Ints) -> list[str]:
        prefix = prefix_of(lane.site)
        return [name.removeprefix(prefix) for name in self._keys.names[slots]]

    def _packed(self, lane: Lane, stream: str, parts: list[Batch]) -> Rows:
        rows = grouped(joined(parts)) if len(parts) > 1 else parts[0]
        slots, counts = np.unique(rows.slot, return_counts=True)
        schemas = self._plan.schemas[stream], self._schemas[stream]
        return packed(rows, self._names(lane, slots), counts, *schemas, self._plan.context.texts)

    def _tell(self, lane: Lane, stream: str) -> ClockUpdate:
        face, until = self._graph.face(stream, self._plan.origins[stream], lane.site)
        until = np.full(len(lane.slots), until) if isinstance(until, int) else until[lane.slots]
        offsets = np.where(until > ALWAYS, (until - face.base) // SECOND, ALWAYS)
        told = lane.offsets.setdefault(stream, np.full(len(lane.slots), NEVER))
        news = np.flatnonzero((offsets < told) | (offsets - _SLACK >= told))
        told[news] = offsets[news]
        seconds = [None if offset == ALWAYS else offset for offset in offsets[news].tolist()]
        base, slowest, front, top, present = face
        extent = slowest - base, front - base, top - base
        return ClockUpdate(
            base, present // HOUR, extent, dict(zip(self._names(lane, lane.slots[news]), seconds, strict=True))
        )
