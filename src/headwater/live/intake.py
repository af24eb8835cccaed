"""Takes what the sources deliver and the passing of time into the input log, and acknowledges what is on disk."""

import logging
import socket
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, closing, suppress
from typing import Any, Generic, Protocol, TypeVar

from msgspec.structs import replace

from headwater.connectors.live import Delivery, Feed
from headwater.core.errors import HeadwaterError
from headwater.core.waiting import readable
from headwater.engine.driver import share_a_clock
from headwater.flow.flow import Flow
from headwater.flow.part import LINKS
from headwater.live.clock import RunClock
from headwater.live.links.receiving import LinkFeed
from headwater.live.records import Arrival, End, Jump, Present, Record, Start, Tick, encode, lane_name
from headwater.store.folder import StateFolder

TICK_SECONDS = 0.5
_STALL_SECONDS = 2
_LONGEST_GRACE = 60  # seconds
_LONGEST_UNSYNCED = 2  # seconds

logger = logging.getLogger("headwater")


class Bell:
    """Lets other threads and signal handlers end the run's wait."""

    def __init__(self, on_rest: Callable[[bool], None] = lambda resting: None) -> None:
        self._on_rest = on_rest
        self.heard, self._rung = socket.socketpair()
        self.heard.setblocking(False)
        self._rung.setblocking(False)

    def ring(self) -> None:
        with suppress(OSError):
            self._rung.send(b"!")

    def wait(self, seconds: float, others: list[int]) -> None:
        self._on_rest(True)
        ready = readable([self.heard.fileno(), *others], seconds)
        self._on_rest(False)
        if self.heard.fileno() in ready:
            self.heard.recv(4096)

    def close(self) -> None:
        self.heard.close()
        self._rung.close()


def feed_identity(folder: StateFolder, source: str) -> str:
    return f"hw-{folder.identity}-{source}"


def open_feeds(
    flow: Flow,
    folder: StateFolder,
    positions: Mapping[str, Any],
    bell: Bell,
    cleanup: ExitStack,
    recall_only: bool = False,
) -> dict[str, Feed]:
    """They connect when they are first polled."""
    feeds, context = {}, flow.context()
    for name, source in flow.live_sources.items():
        if source.code.keeps_past or not recall_only:
            origin, position = positions.get(name, (None, None))
            with flow.blame("source", name):
                feed = source.code(source.settings, context).feed(
                    feed_identity(folder, name), position if origin == source.origin else None, bell.ring
                )
            feeds[name] = cleanup.enter_context(closing(feed))
    if flow.part:
        links = LinkFeed(flow.part, folder, positions.get(LINKS, (None, None))[1], bell.ring)
        feeds[LINKS] = cleanup.enter_context(closing(links))
    return feeds


def note_receipt(flow: Flow, feeds: Mapping[str, Feed], record: Record) -> None:
    if isinstance(record, Arrival) and record.source in feeds and record.delivery.receipt is not None:  # noqa: SIM102
        if record.origin == flow.origin_of(record.source):
            feeds[record.source].note(record.delivery.receipt)


def positions(flow: Flow, feeds: Mapping[str, Feed]) -> dict[str, Any]:
    return {name: (flow.origin_of(name), feed.position()) for name, feed in feeds.items()}


class InputLog(Protocol):
    def append(self, entry: bytes, /) -> int: ...

    def sync(self) -> None: ...


L = TypeVar("L", bound=InputLog)


class Intake(Generic[L]):
    def __init__(
        self, flow: Flow, feeds: dict[str, Feed], log: L, bell: Bell, last: int, since: Iterable[Record]
    ) -> None:
        """The feeds are as at the checkpoint, which was at the moment `last`. The log has had more records `since`."""
        self.flow, self.feeds, self.log, self.bell = flow, feeds, log, bell
        self.front: int | None = None
        """For its ticks."""
        for record in since:
            last = record.now
            note_receipt(flow, feeds, record)
        self.clock = RunClock(last)
        self.ended = False
        self._with_past = {name for name, source in flow.live_sources.items() if source.code.keeps_past}
        self._shared = share_a_clock({name: source.settings for name, source in flow.live_sources.items()})
        self._next_tick = self._polled = time.monotonic()
        self._awaited: list[str] = []
        self._problems: dict[str, str | None] = {}
        self._lost_at, self._grace = dict[str, float](), dict[str, float]()
        self._batching = _Batching()
        self.first = log.append(encode(Start(self.clock.now)))
        """The number of this process's first record."""

    def gather(self, wait: float = TICK_SECONDS, urgent_only: bool = False) -> Iterator[tuple[int, Record]]:
        """Wait for something to happen, and give its records as they are logged.

        With `urgent_only`, sources that keep their messages are left alone.
        """
        resting = self._with_past if urgent_only else ()
        feeds = {name: feed for name, feed in self.feeds.items() if name not in resting and "" not in feed.held}
        sockets = [descriptor for feed in feeds.values() if (descriptor := feed.fileno()) is not None]
        stalled = time.monotonic() - self._polled > _STALL_SECONDS
        self.bell.wait(min(wait, min(self._next_tick, self._batching.deadline) - time.monotonic()), sockets)
        self._polled = time.monotonic()
        for feed in self.feeds.values() if stalled else ():
            feed.mark()
        if self._awaited != self._lanes_to_await() and not self._shared:
            yield from self._tick()
        for name, feed in feeds.items():
            try:
                delivery = feed.poll()
            except HeadwaterError as error:
                raise self.flow.located(error, "source", name) from None
            if delivery:
                yield from self._arrival(name, delivery)
        if self._polled >= self._next_tick:
            yield from self._tick()
        if not self.ended and all(feed.ended for feed in self.feeds.values()):
            self.ended = True
            end = self._logged(End(self.clock.now))
            self.sync()
            yield end
        waiting = [feed for feed in self.feeds.values() if feed.unacknowledged]
        urgent = any(feed.impatient or feed.behind() for feed in waiting)
        if urgent or self._batching.is_due(sum(feed.unacknowledged for feed in waiting)):
            self.sync()

    def hold(self, lanes: list[str]) -> None:
        """These are to deliver nothing for now."""
        for name, feed in self.feeds.items():
            start = lane_name(name, "")
            feed.held = [lane.removeprefix(start) for lane in lanes if lane.startswith(start)]

    def excuse(self, source: str, outage: float) -> None:
        """Its senders were cut off too, and wait ever longer between their tries. So its clocks wait as long again."""
        self._grace[source] = time.monotonic() + min(outage, _LONGEST_GRACE)

    def present(self) -> int:
        """For a step that asks."""
        now = self.clock.peek()
        self.log.append(encode(Present(now)))
        return now

    def sync(self) -> None:
        self.log.sync()
        self._batching.reset()
        for feed in self.feeds.values():
            feed.acknowledge()

    def _arrival(self, name: str, delivery: Delivery) -> Iterator[tuple[int, Record]]:
        messages = delivery.content
        yield from self._read_clock(len(messages.payloads) if messages else 1)
        record = kept = Arrival(self.clock.now, name, self.flow.origin_of(name), delivery)
        if messages:
            messages.cut_to(self.flow.sources[name].settings.max_size)
            kept = (
                replace(record, delivery=replace(delivery, content=None), to_recall=True)
                if name in self._with_past
                else kept
            )
        number = self.log.append(encode(kept))
        note_receipt(self.flow, self.feeds, record)
        if delivery.notice:
            logger.warning(f'source "{name}": {delivery.notice}')
        yield number, record

    def _tick(self) -> Iterator[tuple[int, Record]]:
        yield from self._read_clock(1)
        self._next_tick, self._awaited = time.monotonic() + TICK_SECONDS, self._lanes_to_await()
        now = time.monotonic()
        for name, feed in self.feeds.items():
            if feed.problem:
                self._lost_at.setdefault(name, now)
            elif name in self._lost_at:
                self.excuse(name, now - self._lost_at.pop(name))
        stalled = [name for name, feed in self.feeds.items() if feed.behind() or now < self._grace.get(name, 0)]
        yield self._logged(Tick(self.clock.now, stalled, self._awaited, self.front))
        for name, feed in self.feeds.items():
            if self._shared and (len(self.flow.live_sources) > 1 or self._with_past):
                feed.mark()
            if bool(feed.problem) != bool(self._problems.get(name)):
                logger.warning(f'source "{name}": {f"{feed.problem}. Trying again" if feed.problem else "it is back"}')
            self._problems[name] = feed.problem

    def _lanes_to_await(self) -> list[str]:
        """Rows that say when they arrived are merged by that. Others only while a broker's past is being read."""
        merged = {n: f for n, f in self.feeds.items() if self._shared or (n in self._with_past and not f.problem)}
        return [lane_name(name, lane) for name, feed in merged.items() for lane in feed.behind()]

    def _read_clock(self, room: int) -> Iterator[tuple[int, Record]]:
        if jump := self.clock.read(room):
            logger.warning(f"the host's clock has been set forward by {jump / 1e6:,.0f} s")
            yield self._logged(Jump(self.clock.now, jump))

    def _logged(self, record: Record) -> tuple[int, Record]:
        return self.log.append(encode(record)), record


class _Batching:
    """Says when to sync: as seldom as can be, to spare flash memory, but before a broker waits for acknowledgements.

    How many messages it sends without those is found by trying, with less patience after each try in vain.
    """

    _PATIENCE, _RETRY = 0.25, 600  # seconds

    def __init__(self) -> None:
        self._most, self._patience, self._next_retry = 1, 0.0, 0.0
        self.reset()

    def reset(self) -> None:
        self.deadline, self._trying = float("inf"), False

    def is_due(self, unacknowledged: int) -> bool:
        now = time.monotonic()
        if unacknowledged and self.deadline == float("inf"):
            self.deadline = now + _LONGEST_UNSYNCED
        if now >= self._next_retry:
            self._patience, self._next_retry = self._PATIENCE, now + self._RETRY
        if unacknowledged > self._most:
            self._most = unacknowledged
            return True
        if unacknowledged == self._most and not self._trying:
            self.deadline, self._trying = min(self.deadline, now + self._patience), True
        if now >= self.deadline and self._trying:
            self._patience /= 2
        return now >= self.deadline
