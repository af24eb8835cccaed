"""Joins the shards' parcels into those that one engine would have sent.

Each shard is a lane. Rows are let through by `known`, as far as the slowest lane has got, so at most the first parcel
of a lane is ever partly taken.
"""

from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from headwater.core.batch import Batch, grouped, joined
from headwater.core.keys import Texts
from headwater.core.schema import Schema
from headwater.core.times import ALWAYS, HOUR, NEVER
from headwater.engine.links.parcels import ClockUpdate, Parcel, Rows, opened, packed, unpacked

_MOST_WAITING = 64 * 2**20  # bytes, of all lanes
_NOTHING = -2 * NEVER


@dataclass
class _Waiting:
    parcel: Parcel
    clock: int
    size: int
    place: Any

    @property
    def goes_alone(self) -> bool:
        return bool(self.parcel.closing or self.parcel.jump)


@dataclass
class Lane:
    queue: deque[_Waiting] = field(default_factory=deque)
    size: int = 0
    done: int = _NOTHING
    """The first parcel's rows that were known by then have gone."""
    reached: int = _NOTHING
    behind: bool = True
    clocks: dict[str, ClockUpdate] = field(default_factory=dict)
    """By stream, as told by the last parcel that has gone whole."""

    def place(self, otherwise: Any) -> Any:
        """Where the first parcel that has not gone whole came from."""
        return self.queue[0].place if self.queue else otherwise

    def closes_at(self) -> int:
        return next((own.clock for own in self.queue if own.goes_alone), NEVER)


class Confluence:
    def __init__(self, lanes: int, schemas: Mapping[str, Schema], timed: bool, exact: bool) -> None:
        """It is `exact` if all devices share a clock. Else only lanes that are catching up are waited for."""
        self.lanes, self._schemas, self._timed, self._exact = [Lane() for _ in range(lanes)], schemas, timed, exact
        self._tops: dict[str, int] = {}

    def add(self, number: int, parcel: Parcel, size: int, behind: bool = False, place: Any = None) -> None:
        lane = self.lanes[number]
        fronts = {stream: told.base + told.extent[1] for stream, told in parcel.clocks.items()}
        self._tops |= {stream: max(front, self._tops.get(stream, front)) for stream, front in fronts.items()}
        lane.reached, lane.behind = max(fronts.values(), default=lane.reached), behind
        lane.queue.append(_Waiting(parcel, lane.reached, size, place))
        lane.size += size

    def has_room(self, number: int) -> bool:
        lane = self.lanes[number]
        return lane.size < _MOST_WAITING / len(self.lanes) or lane.reached <= self._limit()

    def release(self, everything: bool = False) -> Iterator[Parcel]:
        """Devices are forgotten in passes of their own, which with a shared clock all lanes make at one moment."""
        limit = NEVER if everything else self._limit()
        while (closing := min(lane.closes_at() for lane in self.lanes)) < limit:
            yield from self._take(closing if self._exact else limit)
            first = [lane for lane in self.lanes if lane.queue and lane.queue[0].goes_alone]
            if not (due := [lane for lane in first if lane.queue[0].clock <= closing or not self._exact]):
                return
            parcels = [self._pop(lane) for lane in due]
            yield from (parcel for parcel in parcels if parcel.jump)
            yield self._joined([(parcel, _NOTHING, NEVER) for parcel in parcels], closing)
        yield from self._take(limit)

    def _limit(self) -> int:
        awaited = [lane.reached for lane in self.lanes if self._timed and (self._exact or lane.behind)]
        return min(awaited, default=NEVER)

    def _take(self, limit: int) -> Iterator[Parcel]:
        shares = []
        for lane in self.lanes:
            while lane.queue and lane.queue[0].clock <= limit and not lane.queue[0].goes_alone:
                done = lane.done
                shares.append((self._pop(lane), done, NEVER))
            if lane.queue and lane.done < limit and not lane.queue[0].goes_alone:
                shares.append((lane.queue[0].parcel, lane.done, limit))
                lane.done = limit
        if shares:
            yield self._joined(shares, limit)

    def _pop(self, lane: Lane) -> Parcel:
        first = lane.queue.popleft()
        lane.size, lane.done, lane.clocks = lane.size - first.size, _NOTHING, lane.clocks | first.parcel.clocks
        return first.parcel

    def _joined(self, shares: list[tuple[Parcel, int, int]], limit: int) -> Parcel:
        """Of each parcel, the rows that were known after one moment and by another."""
        whole, made = [parcel for parcel, _, high in shares if high == NEVER], Parcel()
        for stream in dict.fromkeys(stream for parcel, *_ in shares for stream in parcel.rows):
            parts = [(parcel.rows[stream], low, high) for parcel, low, high in shares if stream in parcel.rows]
            if rows := _rows_of(parts, self._schemas.get(stream) or opened(parts[0][0])[1]):
                made.rows[stream] = rows
        for stream in self._tops if limit > _NOTHING else ():
            if clock := self._clock(stream, limit):
                telling = [parcel for parcel, *_ in shares] if self._exact else whole
                for parcel in (parcel for parcel in telling if stream in parcel.clocks):
                    clock.offsets |= parcel.clocks[stream].offsets
                made.clocks[stream] = clock
        made.rejected = [row for parcel in whole for row in parcel.rejected]
        made.closing = [key for parcel in whole for key in parcel.closing]
        return made

    def _clock(self, stream: str, limit: int) -> ClockUpdate | None:
        if self._exact:
            moment = max(ALWAYS - 1, min(limit, self._tops[stream]))
            return ClockUpdate(moment, moment // HOUR, offsets={})
        told = [lane.clocks[stream] for lane in self.lanes if stream in lane.clocks]
        if not (heard := [own for own in told if own.base + own.extent[2] > ALWAYS]):
            return None
        base, (slowest, *fronts) = min(own.base for own in told), zip(*map(_extent, heard), strict=True)
        extent = min(min(slowest), limit), min(max(fronts[0]), limit), min(max(fronts[1]), limit)
        present = min(limit // HOUR, *(own.present_hours for own in heard))
        return ClockUpdate(base, present, (extent[0] - base, extent[1] - base, extent[2] - base), {})


def _extent(told: ClockUpdate) -> list[int]:
    return [max(told.base + moment, ALWAYS) for moment in told.extent]


def _rows_of(parts: list[tuple[Rows, int, int]], schema: Schema) -> Rows | None:
    if len(parts) == 1 and parts[0][1:] == (_NOTHING, NEVER):
        return parts[0][0]
    places, texts, batches = dict[str, int](), Texts(), list[Batch]()
    for own, low, high in parts:
        slots = np.array([places.setdefault(key, len(places)) for key in own.keys], np.int64)
        rows = unpacked(own, slots, schema, texts)
        batches.append(rows.where((rows.known > low) & (rows.known <= high)))
    if not (rows := grouped(joined(batches))).size:
        return None
    slots, counts = np.unique(rows.slot, return_counts=True)
    return packed(rows, np.array(list(places), object)[slots], counts, schema, schema, texts)
