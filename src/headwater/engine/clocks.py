"""How far each source's rows have been delivered: to all devices alike, or to each by its own clock."""

from typing import Literal, NamedTuple, Protocol, TypeAlias

import numpy as np

from headwater.core.batch import Batch, Ints, Records
from headwater.core.kernel import kernel
from headwater.core.state import Fixed, Layout, State
from headwater.core.times import ALWAYS, MINUTE, NEVER, SILENCE

Timing: TypeAlias = Literal["files", "arrivals", "devices"]
"""Rows come complete and in order of known; or one by one, saying when they arrived; or by each device's own clock."""


class ClockFace(NamedTuple):
    """What a link tells of a clock."""

    base: int
    """The moment with which the devices' clocks run while nothing is heard."""
    slowest: int
    front: int
    top: int
    """The slowest device that is worth waiting for, the fastest that is likely right, and the very fastest."""
    present: int


class Clock(Protocol):
    def until(self) -> int | Ints:
        """One moment for all slots, or an array by slot."""

    def together(self, patience: int) -> int:
        """The moment that all devices have reached, but for those more than `patience` behind the first."""

    def present(self) -> int:
        """No row that comes from now on is known earlier."""

    def face(self, site: str) -> ClockFace: ...


class SharedClock:
    """Of files, and of rows that say when they arrived."""

    def __init__(self) -> None:
        self.previous = self.moment = ALWAYS - 1

    def set(self, moment: int) -> None:
        self.previous = self.moment = moment

    def advance(self, moment: int) -> None:
        self.previous, self.moment = self.moment, max(self.moment, moment)

    def until(self) -> int:
        return self.moment

    def together(self, patience: int) -> int:
        return self.moment

    def present(self) -> int:
        return self.previous

    def face(self, site: str) -> ClockFace:
        return ClockFace(self.moment, self.moment, self.moment, self.moment, self.moment)


_HEARD = np.dtype([("first", "i8"), ("latest", "i8"), ("arrival", "i8")])


class DeviceClocks:
    """A device's clock shows its latest stamp plus the delay, less the lateness, plus what has elapsed since.

    Rows are then known by that clock, at their stamp plus the delay, just as they would be in a file.
    """

    layout: Layout = {"clock": Fixed(np.int64, start=ALWAYS), "heard": Fixed(_HEARD, start={"latest": ALWAYS})}

    def __init__(self, state: State, lateness: int, delay: int) -> None:
        self.state, self.lateness, self.delay = state, lateness, delay
        self.ticked = 0

    def hear(self, rows: Batch, now: int) -> None:
        _hear(self.state["clock"], self.state["heard"], rows, now, self.lateness)

    def tick(self, now: int) -> None:
        heard, self.ticked = self.state["heard"], now
        running = heard["latest"] - self.lateness + np.maximum(now - heard["arrival"], 0)
        np.maximum(self.state["clock"], running, out=self.state["clock"], where=heard["latest"] > ALWAYS)

    def jump(self, length: int) -> Ints:
        """The host's clock was set forward. Devices that kept the host's time go along, and those slots are returned,
        with the slots that have no clock of their own. For the others no time has passed."""
        heard = self.state["heard"]
        own_time = (heard["latest"] > ALWAYS) & (np.abs(heard["arrival"] + self.delay - heard["latest"]) > MINUTE)
        heard["arrival"][own_time] += length
        return np.flatnonzero(~own_time)

    def catch_up(self, slots: Ints, clock: Ints, heard: Records) -> None:
        """Take over the clocks of another engine, for the devices of which it has heard as much."""
        later = heard["latest"] + MINUTE >= self.state["heard"]["latest"][slots]
        self.state["clock"][slots[later]], self.state["heard"][slots[later]] = clock[later], heard[later]

    def last_arrival(self) -> Ints:
        return np.where(self.state["heard"]["arrival"] > 0, self.state["heard"]["arrival"], ALWAYS)

    def until(self) -> Ints:
        return self.state["clock"]

    def together(self, patience: int) -> int:
        if not patience:
            return int(self.state["clock"].max())
        slowest, front = self._extent()
        return max(slowest, front - patience)

    def present(self) -> int:
        # Not by the clocks: that of an offline device runs on, but its backlog starts where its stamps ended.
        return extent(self.state["heard"]["latest"])[0] - self.lateness

    def face(self, site: str) -> ClockFace:
        return ClockFace(self.ticked, *self._extent(), self.together(0), self.present())

    def _extent(self) -> tuple[int, int]:
        clocks, heard = self.state["clock"], self.state["heard"]
        slowest, front = extent(clocks)
        # While nothing has got past the very first stamp, more devices may be about to report it.
        beginning = bool(front <= heard["first"].min(initial=NEVER, where=clocks > ALWAYS))
        return slowest - beginning, front - beginning


def extent(moments: Ints) -> tuple[int, int]:
    """The slowest device's moment that is not hopelessly behind, and the fastest but for a few that may be wrong."""
    moments = np.sort(moments[moments > ALWAYS])
    if not len(moments):
        return ALWAYS, ALWAYS
    front = moments[-1 - max(len(moments) // 10, len(moments) > 2)]
    return int(moments[moments.searchsorted(front - SILENCE)]), int(front)


@kernel
def _hear(clock: Ints, heard: Records, rows: Batch, now: int, lateness: int) -> None:
    for row in range(len(rows.slot)):
        device = heard[rows.slot[row]]
        if device.latest == ALWAYS:
            device.first, device.arrival = rows.known[row], now
        if rows.known[row] > device.latest:
            device.latest, device.arrival = rows.known[row], now
            clock[rows.slot[row]] = device.latest - lateness
