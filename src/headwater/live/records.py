"""The entries of the input log. A run's state and results follow from a checkpoint and these alone."""

from collections.abc import Iterator
from pathlib import Path
from typing import TypeAlias

import msgspec

from headwater.connectors.live import Delivery
from headwater.store.log import read_log


class _Record(msgspec.Struct, array_like=True):
    now: int
    """By the run's clock."""


class Start(_Record, tag=0):
    """A process has started."""


class Arrival(_Record, tag=1):
    source: str
    source_type: str
    delivery: Delivery
    to_recall: bool = False
    """Whether the messages were left out, since the broker keeps them."""


class Tick(_Record, tag=2):
    stalled: list[str]
    """Sources that may have older rows on the way, so that their devices' clocks must wait."""
    awaited: list[str]
    """Lanes that the others' rows must not overtake."""


class Jump(_Record, tag=3):
    """The host's clock was set forward."""

    length: int


class End(_Record, tag=4):
    """All sources have ended."""


class Present(_Record, tag=5):
    """A step has asked for the time while it worked on the record before."""


Record: TypeAlias = Start | Arrival | Tick | Jump | End

encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(Record | Present).decode


def lane_name(source: str, lane: str) -> str:
    return f"{source} {lane}"


def read_records(log: Path, start: int) -> Iterator[tuple[int, Record, list[int]]]:
    """Each with its number, and the times that steps were told."""
    last: tuple[int, Record, list[int]] | None = None
    for number, entry in read_log(log, start):
        record = _decode(entry)
        if not isinstance(record, Present):
            if last:
                yield last
            last = (number, record, [])
        elif last:
            last[2].append(record.now)
    if last:
        yield last
