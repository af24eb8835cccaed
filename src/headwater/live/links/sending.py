"""Writes parcels into a log for each lane, from which a carrier takes them.

A parcel goes there once its input is safe on disk. The log needs no sync between checkpoints but the carrier's: what a
power cut takes has not been sent, and a restart makes it again.
"""

import shutil
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import msgspec
import polars as pl

from headwater.core.times import SECOND, length_of
from headwater.engine.engine import Engine
from headwater.engine.links.exit import Exit, Lane, sent_schemas
from headwater.engine.links.parcels import Entry, decode_entry, encode_entry
from headwater.flow.part import Link, Part, folder_of_lane
from headwater.flow.plan import Plan
from headwater.live.links.described import Description
from headwater.live.outputs import Outputs
from headwater.store.folder import StateFolder
from headwater.store.log import Log, read_log
from headwater.store.staging import write_durably

DESCRIPTION = "description.json"

_HEARTBEAT_SECONDS = 5
_MOST_CELLS = 200_000
_SEGMENT_BYTES = 2**19  # a fleet has many logs, and each keeps its last segment

Announce = Callable[[list[str]], None]
"""Told the names of the lanes that have something new."""


def describe(plan: Plan, folder: StateFolder, announce: Announce) -> None:
    """Say what the links will carry. A part can do so before it runs, so parts may wait for each other's columns."""
    if part := plan.flow.part:
        changed = []
        for receiver, link in part.sends.items():
            content = msgspec.json.encode(Description(part.version, sent_schemas(plan, link)))
            for name in (folder_of_lane(receiver, site) for site in part.sites):
                if not (file := folder.links / name / DESCRIPTION).exists() or file.read_bytes() != content:
                    write_durably(file, content)
                    changed.append(name)
        announce(changed)


def clear_lanes(folder: StateFolder) -> None:
    """Without a checkpoint a run starts from nothing, and so must its links."""
    for lane in folder.links.glob("*/"):
        shutil.rmtree(lane, ignore_errors=True)


@dataclass
class _Log:
    log: Log
    position: int

    @classmethod
    def at(cls, folder: Path) -> "_Log":
        log = Log(folder, _SEGMENT_BYTES)
        last = next(read_log(folder, log.end - 1), None)
        return cls(log, decode_entry(last[1]).position if last else 0)


class _Outbound:
    def __init__(self, receiver: str, link: Link, part: Part, engine: Engine, outputs: Outputs, root: Path) -> None:
        self.receiver, self.exit = receiver, Exit(engine.plan, engine.graph, link, part.sites)
        self.logs = {site: _Log.at(root / folder_of_lane(receiver, site)) for site in part.sites}
        self.linger = 0 if link.prompt else length_of(engine.plan.flow.settings.send_every) / SECOND
        self.version = part.version
        self.sent = self.beaten = time.monotonic()

        def wants(lane: Lane) -> bool:
            return not outputs.muted and (outputs.number is None or outputs.number >= self.logs[lane.site].position)

        self.exit.wants = wants

    def beats(self, now: float) -> bool:
        return bool(self.exit.link.timed) and now - self.beaten >= max(_HEARTBEAT_SECONDS, self.linger)

    def is_due(self, now: float) -> bool:
        return self.beats(now) or (bool(self.exit.loaded) and (now - self.sent >= self.linger or self.is_full))

    @property
    def is_full(self) -> bool:
        return self.exit.cells >= _MOST_CELLS

    def write(self, position: int, now: float) -> Iterator[str]:
        beats, exit = self.beats(now), self.exit
        for lane in exit.lanes if beats else list(exit.loaded.values()):
            # Upwards a heartbeat goes in any case, since it also says that the site is there.
            exit.seal(lane, always=beats and exit.link.forward)
            if lane.parcels:
                self.logs[lane.site].log.append(encode_entry(Entry(position, lane.parcels, self.version)))
                self.logs[lane.site].position, lane.parcels = position, []
                yield folder_of_lane(self.receiver, lane.site)
        self.beaten = now if beats or (len(exit.lanes) == 1) else self.beaten
        exit.loaded, exit.cells, self.sent = {}, 0, now


class Departures:
    def __init__(self, part: Part, engine: Engine, outputs: Outputs, folder: StateFolder, announce: Announce) -> None:
        self._part, self._keys, self._announce = part, engine.keys, announce
        self._links = [_Outbound(to, link, part, engine, outputs, folder.links) for to, link in part.sends.items()]
        engine.exits += [link.exit for link in self._links]
        outputs.on_reject = self._reject

    def is_due(self) -> bool:
        now = time.monotonic()
        return any(link.is_due(now) for link in self._links)

    @property
    def is_full(self) -> bool:
        return any(link.is_full for link in self._links)

    def publish(self, position: int, everything: bool = False) -> None:
        """The input before the position must be safe on disk, and have been worked on."""
        now = time.monotonic()
        if names := [n for link in self._links if everything or link.is_due(now) for n in link.write(position, now)]:
            self._announce(names)

    def settle(self, position: int) -> dict[str, list[str]]:
        """For a checkpoint, which keeps the keys that each lane has carried."""
        self.publish(position, everything=True)
        for link in self._links:
            for own in link.logs.values():
                own.log.sync()
        return {name: self._keys.names[lane.slots].tolist() for name, lane in self._lanes()}

    def load(self, carried: dict[str, list[str]]) -> None:
        for name, lane in self._lanes():
            lane.meet(self._keys.slots_of(carried.get(name, ())).tolist())

    def close(self) -> None:
        for link in self._links:
            for own in link.logs.values():
                own.log.close()

    def _lanes(self) -> Iterator[tuple[str, Lane]]:
        """Under names that change when something becomes private, since that may be the keys."""
        for link in self._links:
            for lane in link.exit.lanes:
                yield f"{folder_of_lane(link.receiver, lane.site)} {self._part.strict_since}", lane

    def _reject(self, rows: pl.DataFrame) -> None:
        for link in self._links:
            if link.exit.link.forward:
                public = rows.filter(~pl.col("source").is_in(self._part.sees_private))
                if public.height:
                    link.exit.reject(public.with_columns(pl.col("time").dt.epoch("us")).rows())
