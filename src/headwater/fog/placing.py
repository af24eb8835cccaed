"""Decides where a site's parts run, and says why."""

import time
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, TypeAlias

from msgspec import Meta, Struct

from headwater.flow.part import CLOUD, EDGE
from headwater.fog.cutting import Cut
from headwater.supervisor.job import COPIES

_HEADROOM = 0.7  # of what is free, the share that a plan may use

Amount = Annotated[float, Meta(ge=0, le=1e15)]


class Demand(Struct):
    work: Amount
    """For a row: its seconds times the speed of the machine that took them."""
    rate: Amount
    """Rows a second."""
    state: int
    traffic: dict[str, float]
    """Bytes a second, by the part that they go to."""
    measured: str


Demands: TypeAlias = dict[str, Demand]


class Placed(Struct):
    host: str
    """An agent's name, or the cloud."""
    why: str
    private: bool = False
    """Once a part has held something private it stays so, since its history still does."""


@dataclass(frozen=True)
class Room:
    """What an agent has free."""

    name: str
    cores: float
    memory: float
    speed: float

    def share_for(self, demand: Demand) -> float:
        return demand.work / self.speed * demand.rate

    def holds(self, demand: Demand | None) -> bool:
        return not demand or (
            self.share_for(demand) <= _HEADROOM * min(self.cores, 1)
            and COPIES * demand.state <= _HEADROOM * self.memory
        )

    def without(self, demand: Demand | None) -> "Room":
        if not demand:
            return self
        return replace(self, cores=self.cores - self.share_for(demand), memory=self.memory - COPIES * demand.state)


def speed_of_machine() -> float:
    """Rounds a second of a fixed piece of work, by which one machine's times are scaled to another."""

    def once() -> float:
        began = time.thread_time()
        sum(number * number for number in range(100_000))
        return time.thread_time() - began

    return 1 / max(min(once() for _ in range(3)), 1e-4)


def place(cut: Cut, demands: Demands, rooms: Sequence[Room], standing: Mapping[str, Placed]) -> dict[str, Placed]:
    """The first room is for the sources. Parts that have a `standing` place stay, since their state is there."""
    private = {name for name, share in cut.shares.items() if share.private}
    private |= {name for name, placed in standing.items() if placed.private}
    fixed = {name: own for name, own in standing.items() if not (name in private and own.host == CLOUD)}
    fixed.setdefault(EDGE, Placed(rooms[0].name, "it is marked for the edge, or follows a source that is there"))
    new = [name for name in cut.shares if name != CLOUD and name not in fixed]
    rooms = [
        room.without(demands.get(EDGE)) if EDGE not in standing and not i else room for i, room in enumerate(rooms)
    ]
    # The site takes the first so many, and the cloud the rest. Of equals, more at the site keep working offline.
    fewest = max((count for count, name in enumerate(new, 1) if name in private), default=0)
    options = {count: _fitted(new[:count], demands, rooms) for count in range(len(new), fewest - 1, -1)}
    at_site = {name for name, own in fixed.items() if own.host != CLOUD}
    traffic = {count: _line_traffic(demands, {*at_site, *new[:count]}) for count in options}
    fitting = [count for count, hosts in options.items() if all(r.holds(demands.get(n)) for n, r in hosts.items())]
    count = min(fitting or [fewest], key=traffic.__getitem__)
    carried = f"the line carries {_size(traffic[count])}/s"
    for number, name in enumerate(new):
        room, demand = options[len(new)][name], demands.get(name)
        if number < fewest:
            cause = f"it must stay at the site, because of {cut.shares[new[fewest - 1]].private or 'its past'}"
        elif not demand:
            cause = "it starts at the site, and moves if that proves too much"
        elif number < count:
            cause = f"{carried}, against {_size(traffic[number])}/s with it in the cloud"
        elif number + 1 not in fitting:
            cause = "a step before it is in the cloud" if room.holds(demand) else "the site has no room for it"
        else:
            cause = f"{carried}, against {_size(traffic[number + 1])}/s with it at the site"
        fixed[name] = Placed(room.name if number < count else CLOUD, f"{cause}. {figures(demand, room)}")
    return {name: Placed(own.host, own.why, name in private) for name, own in fixed.items()}


def roomiest(rooms: Collection[Room], demand: Demand | None) -> Room:
    return max(rooms, key=lambda room: (room.holds(demand), room.cores))


def figures(demand: Demand | None, room: Room) -> str:
    free = f'"{room.name}" has {max(room.cores, 0):.2f} cores and {_size(room.memory)} free'
    if not demand:
        return f"It could not be measured on its sources' declared `columns`; {free}"
    return (
        f"Measured {demand.measured}, a row takes {1e6 * demand.work / room.speed:,.1f} µs there, which is "
        f"{room.share_for(demand):.2%} of a core at {demand.rate:,.3g} rows/s, "
        f"and its state {_size(demand.state)}; {free}"
    )


def _fitted(names: list[str], demands: Demands, rooms: Sequence[Room]) -> dict[str, Room]:
    """With the sources if it fits there, which spares a link in the site. Each room is as the part finds it."""
    left, hosts = list(rooms), {}
    for name in names:
        room = hosts[name] = left[0] if left[0].holds(demands.get(name)) else roomiest(left, demands.get(name))
        left[left.index(room)] = room.without(demands.get(name))
    return hosts


def _line_traffic(demands: Demands, at_site: Collection[str]) -> float:
    links = ((sender, to, size) for sender, demand in demands.items() for to, size in demand.traffic.items())
    return sum(size for sender, to, size in links if (sender in at_site) != (to in at_site))


def _size(count: float) -> str:
    unit, name = next((own for own in ((1e9, "GB"), (1e6, "MB"), (1e3, "kB")) if count >= own[0]), (1, "B"))
    return f"{max(count, 0) / unit:.3g} {name}"
