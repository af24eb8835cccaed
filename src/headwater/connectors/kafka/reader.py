"""Reads partitions in a thread of its own, since librdkafka's calls block.

It joins no group: the offsets belong to the state, and a killed member would hold its partitions for 45 s.
A lane is `topic/partition`. A receipt gives, for each lane, the first offset delivered and the next to read.
"""

import queue
import threading
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import Any, TypeAlias

from headwater.connectors.failures import RefusedError
from headwater.connectors.kafka.client import ANSWER_SECONDS, Cluster
from headwater.connectors.live import Delivery, Feed
from headwater.formats.messages import Messages

Ranges: TypeAlias = dict[str, list[int]]

_MOST_AT_ONCE = 20_000
_SURVEY_SECONDS = 5
_BEGUN = ""  # a lane in name only, which says that some run has connected
_DEFAULTS = {"queued.max.messages.kbytes": 16_384, "fetch.queue.backoff.ms": 10, "fetch.wait.max.ms": 100}
_FIXED = {
    "enable.auto.commit": False,
    "enable.auto.offset.store": False,
    "enable.partition.eof": True,
    "auto.offset.reset": "error",
    "isolation.level": "read_committed",
}


class Reader(Feed):
    def __init__(
        self,
        cluster: Cluster,
        wanted: Callable[[str], bool],
        identity: str,
        group: str | None,
        skips_past: bool,
        offsets: dict[str, int],
        wake: Callable[[], None],
    ) -> None:
        self._cluster, self._wanted, self._group, self._skips_past = cluster, wanted, group, skips_past
        self._offsets, self._wake, self._codes = dict(offsets), wake, cluster.library.KafkaError
        self._new_consumer = lambda: cluster.client("Consumer", _DEFAULTS, _FIXED | {"group.id": group or identity})
        self._consumer, self._recaller = self._new_consumer(), None
        self._deliveries: queue.Queue[Delivery | BaseException] = queue.Queue(2)
        self._thread, self._closing = threading.Thread(target=self._run, daemon=True), threading.Event()
        self._marks, self._ends = 1, (0, dict[str, int]())
        """How many marks were asked for; and the last one found, with each lane's end."""
        self._recalled: dict[str, list[Any]] = {}
        self._highs: dict[str, int] = {}
        self.only: int | None = None
        """Before the first poll, it can be told to read just this partition of each topic."""

    def poll(self) -> Delivery | None:
        if self._thread.ident is None:
            self._thread.start()
        try:
            delivery = self._deliveries.get_nowait()
        except queue.Empty:
            return None
        if isinstance(delivery, BaseException):
            raise delivery
        self._wake()
        return delivery

    def note(self, receipt: Ranges) -> None:
        self._offsets = self._offsets | {lane: end for lane, (_, end) in receipt.items()}

    def position(self) -> Any:
        return self._offsets

    def mark(self) -> None:
        self._marks = self._ends[0] + 1

    def behind(self) -> list[str]:
        mark, ends = self._ends
        if mark < self._marks or self.problem:
            return [""]
        return [lane for lane, end in ends.items() if self._offsets.get(lane, -1) < end]

    def lag(self) -> int:
        """The messages that it has yet to deliver, as far as the broker has said."""
        return sum(max(end - self._offsets.get(lane, end), 0) for lane, end in self._highs.items())

    def past(self) -> dict[str, range]:
        """By lane, the offsets that it has read and that the broker still has."""
        self._recaller = self._recaller or self._new_consumer()
        with self._cluster.explaining(self._recaller):
            topics = self._recaller.list_topics(timeout=ANSWER_SECONDS).topics
            return {
                lane: range(self._recaller.get_watermark_offsets(self._partition(lane), ANSWER_SECONDS)[0], end)
                for lane, end in self._offsets.items()
                if (topic := lane.rpartition("/")[0]) in topics and self._wanted(topic)
            }

    def close(self) -> None:
        self._closing.set()
        if self._thread.ident is None:
            self._consumer.close()
        if self._recaller:
            self._recaller.close()

    def recall(self, receipt: Ranges) -> Delivery:
        ranges = {lane: (first, end) for lane, (first, end) in receipt.items() if first < end}
        self._recaller = self._recaller or self._new_consumer()
        try:
            found = {lane: self._fetch(self._recaller, lane, *limits) for lane, limits in ranges.items()}
        except self._cluster.library.KafkaException as error:
            self._recalled = {}
            raise self._cluster.explained(error.args[0]) from None
        gone = [lane for lane, messages in found.items() if not messages or messages[0].offset() > ranges[lane][0]]
        notice = f"messages of {', '.join(gone)} that were read before the restart are no longer there" if gone else ""
        return Delivery(_as_messages(found), notice=notice)

    def _fetch(self, consumer: Any, lane: str, first: int, end: int) -> list[Any]:
        """Messages are recalled in order, so what comes beyond the range is kept for the next."""
        ahead = [message for message in self._recalled.get(lane, ()) if message.offset() >= first]
        if not ahead or ahead[0].offset() > first or ahead[-1].offset() < end - 1:
            low, high = consumer.get_watermark_offsets(self._partition(lane), ANSWER_SECONDS)
            ahead, deadline = [], time.monotonic() + ANSWER_SECONDS
            consumer.assign([self._partition(lane, max(first, low))])
            while max(first, low) < high and (not ahead or ahead[-1].offset() < end - 1):
                batch = consumer.consume(1, 0.5) + consumer.consume(_MOST_AT_ONCE, 0)
                ahead += [message for message in batch if not message.error()]
                if any(message.error() and message.error().code() == self._codes._PARTITION_EOF for message in batch):
                    break
                if not batch and time.monotonic() > deadline:
                    raise self._cluster.library.KafkaException(self._codes(self._codes._TIMED_OUT))
            consumer.unassign()
        self._recalled[lane] = [message for message in ahead if message.offset() >= end]
        return [message for message in ahead if message.offset() < end]

    def _run(self) -> None:
        self._next: dict[str, int] = {}
        """By assigned lane, the next offset that this thread expects."""
        surveyed, paused, has_connected = 0.0, set[str](), False
        try:
            while not self._closing.is_set():
                try:
                    if self.problem or self._ends[0] < self._marks or time.monotonic() - surveyed > _SURVEY_SECONDS:
                        self._survey()
                        surveyed, has_connected = time.monotonic(), True
                    if (held := self._next.keys() & set(self.held)) != paused:
                        self._consumer.resume([self._partition(lane) for lane in paused - held])
                        self._consumer.pause([self._partition(lane) for lane in held - paused])
                        paused = held
                    self._consume()
                except self._cluster.library.KafkaException as error:
                    self._consume(0)  # which lets the cause be reported
                    failure = self._cluster.explained(error.args[0])
                    if isinstance(failure, RefusedError) and not has_connected:
                        raise failure from None
                    self.problem = str(failure)
                    self._closing.wait(0.2)
        except BaseException as error:
            self._deliver(error)
        finally:
            self._consumer.close()

    def _survey(self) -> None:
        """Find new partitions and, if a mark was asked for or the connection was lost, where all of them end."""
        mark, patience = self._marks, 2 if self._cluster.last_error or not self._next else ANSWER_SECONDS
        topics = self._consumer.list_topics(timeout=patience).topics
        lanes = [f"{name}/{p}" for name, topic in topics.items() if self._wanted(name) for p in topic.partitions]
        lanes = [lane for lane in lanes if self.only is None or lane.endswith(f"/{self.only}")]
        skipping = self._skips_past and _BEGUN not in self._offsets and _BEGUN not in self._next
        new, library = [lane for lane in lanes if lane not in self._next], self._cluster.library
        anew = self._made_anew({lane.rpartition("/")[0] for lane in new})
        lows = self._bounds(new, library.OFFSET_BEGINNING, patience)
        ends = self._bounds(lanes if self.problem or mark > self._ends[0] else new, library.OFFSET_END, patience)
        for lane, low in lows.items():
            offset = self._offsets.get(lane, ends[lane] if skipping else low)
            self._begin(lane, low if anew[lane.rpartition("/")[0]].notice else offset, low, ends[lane])
        for delivery in anew.values():
            self._deliver(delivery)
        if _BEGUN not in self._next:
            self._next[_BEGUN] = 0
            self._deliver(Delivery(receipt={_BEGUN: [0, 0]}, notice="" if lanes else "no topic matches yet"))
        if ends or mark > self._ends[0]:
            self._ends = (mark, ends)
        self.problem = self._cluster.last_error = None
        if self._group and (offsets := [self._partition(*lane) for lane in self._offsets.items() if lane[0] in lanes]):
            self._consumer.commit(offsets=offsets, asynchronous=True)
        self._wake()

    def _bounds(self, lanes: list[str], which: int, patience: float) -> dict[str, int]:
        """In one request, since each has to wait behind a fetch."""
        asked = [self._partition(lane, which) for lane in lanes]
        found = self._consumer.offsets_for_times(asked, patience) if lanes else []
        for failed in (partition for partition in found if partition.error):
            raise self._cluster.library.KafkaException(failed.error)
        return {f"{partition.topic}/{partition.partition}": partition.offset for partition in found}

    def _made_anew(self, topics: Collection[str]) -> dict[str, Delivery]:
        """For each topic a receipt of its id, with a notice if that has changed: then its offsets mean nothing."""
        deliveries = {}
        for topic, number in self._cluster.topic_ids(topics).items():
            changed = self._offsets.get(f"id of {topic}", number) != number
            notice = f"{topic} has been deleted and made again. It is read from its start; what was unread is lost"
            deliveries[topic] = Delivery(receipt={f"id of {topic}": [number, number]}, notice=notice * changed)
        return deliveries

    def _begin(self, lane: str, offset: int, low: int, high: int) -> None:
        delivery = Delivery(lost=max(low - offset, 0))
        if offset < low:
            delivery.notice = f"{low - offset:,} messages of {lane} are lost: it now starts at {low}, not at {offset}"
        elif offset > high:
            delivery.notice = f"{lane} ends at offset {high}, before our {offset}. It is read again from its start"
        start = self._next[lane] = offset if low <= offset <= high else low
        delivery.receipt = {lane: [start, start]}
        self._deliver(delivery)
        self._consumer.incremental_assign([self._partition(lane, start)])

    def _consume(self, seconds: float = 0.1) -> None:
        batch = self._consumer.consume(1, seconds)
        lanes: dict[tuple[str, int], list[Any]] = {}
        events = []
        for message in batch + self._consumer.consume(_MOST_AT_ONCE, 0) if batch else ():
            if message.error():
                events.append(message)
            else:
                lanes.setdefault((message.topic(), message.partition()), []).append(message)
        found = {f"{topic}/{partition}": messages for (topic, partition), messages in sorted(lanes.items())}
        ranges = {lane: [messages[0].offset(), messages[-1].offset() + 1] for lane, messages in found.items()}
        self._next |= {lane: end for lane, (_, end) in ranges.items()}
        if found:
            highs = {
                lane: self._consumer.get_watermark_offsets(self._partition(lane), cached=True)[1] for lane in found
            }
            self._highs = self._highs | highs
            self._deliver(Delivery(_as_messages(found), receipt=ranges))
        for event in events:
            self._handle(event)

    def _handle(self, event: Any) -> None:
        lane, code = f"{event.topic()}/{event.partition()}", event.error().code()
        if code == self._codes._PARTITION_EOF:
            if event.offset() > self._next.get(lane, event.offset()):  # past the markers of transactions
                self._next[lane] = event.offset()
                self._deliver(Delivery(receipt={lane: [event.offset()] * 2}))
        elif code == self._codes._AUTO_OFFSET_RESET and lane in self._next:
            # The next survey finds where it starts now. By then our last delivery of it has been noted.
            self._consumer.incremental_unassign([self._partition(lane)])
            del self._next[lane]
            while not (self._deliveries.empty() or self._closing.wait(0.1)):
                pass
        else:
            self.problem = str(self._cluster.explained(event.error()))

    def _deliver(self, delivery: Delivery | BaseException) -> None:
        while not self._closing.is_set():
            with suppress(queue.Full):
                self._deliveries.put(delivery, timeout=0.5)
                self._wake()
                return

    def _partition(self, lane: str, *offset: int) -> Any:
        topic, _, number = lane.rpartition("/")
        return self._cluster.library.TopicPartition(topic, int(number), *offset)


def _as_messages(lanes: dict[str, list[Any]]) -> Messages | None:
    everything = [message for messages in lanes.values() for message in messages]
    if not everything:
        return None
    return Messages(
        [message.value() or b"" for message in everything],
        [name for lane, messages in lanes.items() for name in [lane.rpartition("/")[0]] * len(messages)],
        [message.key() for message in everything],
        [message.timestamp()[1] * 1000 for message in everything],
        lanes=[(lane, len(messages)) for lane, messages in lanes.items()],
    )
