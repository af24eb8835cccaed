"""The entries of the input log. A run's state and results follow from a checkpoint and these alone."""

import hashlib
from collections.abc import Callable, Iterator
from functools import cached_property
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
    origin: str
    """The source's type, and what it reads."""
    delivery: Delivery
    to_recall: bool = False
    """Whether the messages were left out, since the broker keeps them."""


class Tick(_Record, tag=2):
    stalled: list[str]
    """Sources that may have older rows on the way, so that their devices' clocks must wait."""
    awaited: list[str]
    """Lanes that the others' rows must not overtake."""
    front: int | None = None
    """On a cluster, with rows that say when they arrived: the latest that any partition has had."""


class Jump(_Record, tag=3):
    """The host's clock was set forward."""

    length: int


class End(_Record, tag=4):
    """All sources have ended."""


class Present(_Record, tag=5):
    """A step has asked for the time while it worked on the record before."""


class Reply(_Record, tag=6):
    """What another program said to a step."""

    occasion: bytes
    content: bytes


Record: TypeAlias = Start | Arrival | Tick | Jump | End

encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(Record | Present | Reply).decode


def decode_record(entry: bytes) -> Record:
    return _decode(entry)


def lane_name(source: str, lane: str) -> str:
    return f"{source} {lane}"


def read_records(log: Path, start: int) -> Iterator[tuple[int, Record, list[int]]]:
    """Each with its number, and the times that steps were told."""
    last: tuple[int, Record, list[int]] | None = None
    for number, entry in read_log(log, start):
        record = _decode(entry)
        if not isinstance(record, Present | Reply):
            if last:
                yield last
            last = (number, record, [])
        elif last and isinstance(record, Present):
            last[2].append(record.now)
    if last:
        yield last


class Replies:
    """Answers steps from the log where it can. Else it asks and logs; or, if it cannot `append`, gives no reply."""

    def __init__(self, log: Path, start: int, append: Callable[[bytes], object] | None) -> None:
        self._log, self._start, self._append = log, start, append

    def __call__(self, occasion: bytes, ask: Callable[[], bytes]) -> bytes:
        digest = hashlib.blake2b(occasion, digest_size=16).digest()
        if digest in self._logged or not self._append:
            return self._logged.get(digest, b"")
        content = ask()
        self._append(encode(Reply(0, digest, content)))
        return content

    @cached_property
    def _logged(self) -> dict[bytes, bytes]:
        records = (_decode(entry) for _, entry in read_log(self._log, self._start))
        return {record.occasion: record.content for record in records if isinstance(record, Reply)}
