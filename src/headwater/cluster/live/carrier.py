"""Takes the shards' committed parcels from Kafka to the centre, whose input log notes how far it has got."""

import logging
import time
from collections import defaultdict
from typing import Any

import msgspec

from headwater.cluster.confluence import Confluence
from headwater.cluster.live.journal import MORE, READING, Shipment, prune
from headwater.cluster.live.task import Task, broker_of, own_topics
from headwater.connectors.kafka.client import ANSWER_SECONDS
from headwater.core.errors import DamagedError
from headwater.engine.links.parcels import Entry, encode_entry, without_device
from headwater.live.links.described import Description
from headwater.live.links.receiving import LinkFeed, Offer, check_offer

_SENDER = "shards"
_WAIT_SECONDS, _PRUNE_SECONDS = 0.1, 60
_AT_ONCE = 200  # messages
_MOST_CHUNKS = 2000
_BEHIND = 200  # messages of a lane
_LAST_SECONDS = 20

_decode = msgspec.msgpack.Decoder(Shipment).decode


class Carrier:
    def __init__(self, task: Task, links: LinkFeed, exact: bool) -> None:
        self._task, self._links, self._broker = task, links, broker_of(task.flow)
        division, self._topic = task.division, own_topics(task.identity)[1]
        self._confluence = Confluence(task.notes.partitions, division.linked, bool(division.timed), exact)
        self._chunks, self._paused, self._pruned = defaultdict[int, list[Any]](list), set[int](), time.monotonic()
        self._consumer: Any = None
        self._number, self._following = 0, [0] * task.notes.partitions
        """Of the next offer; and by lane, the offset after its last whole shipment."""
        self._read, self._ends = [0] * task.notes.partitions, [1] * task.notes.partitions
        """By lane: how far it has read, past the markers of transactions; and where it ended at the start."""
        self.is_behind, self._looked = False, 0.0

    @property
    def has_old_parcels(self) -> bool:
        """From before this start, which may hold devices that have been erased since."""
        lanes = zip(self._confluence.lanes, self._read, self._ends, strict=True)
        return any(lane.place(read) < end for lane, read, end in lanes)

    def turn(self) -> None:
        self._consumer = self._consumer or self._begin()
        first, was_old = self._consumer.consume(1, _WAIT_SECONDS), self.has_old_parcels
        for message in first + self._consumer.consume(_AT_ONCE, 0) if first else ():
            if not message.error():  # librdkafka tries again by itself, and the shards tell of a broker that is away
                self._take(message)
            elif message.error().code() == self._broker.library.KafkaError._PARTITION_EOF:
                self._read[message.partition()] = message.offset()
        lanes = self._confluence.lanes
        if parcels := list(self._confluence.release()):
            mark = [(lane.place(following), lane.done) for lane, following in zip(lanes, self._following, strict=True)]
            entry = encode_entry(Entry(0, parcels))
            for key in self._task.notes.erased if was_old else ():
                entry = without_device(key, entry)
            offer = Offer(_SENDER, "", self._task.identity, self._number, [entry], mark=mark)
            self._number = self._links.offer(offer, trusted=True).result().next
            if time.monotonic() - self._pruned > _PRUNE_SECONDS:
                prune(self._broker, self._topic, {number: offset for number, (offset, _) in enumerate(mark)})
                self._pruned = time.monotonic()
        if time.monotonic() - self._looked > 1:
            ends = (self._consumer.get_watermark_offsets(self._partition(n), cached=True)[1] for n in range(len(lanes)))
            self.is_behind = any(end - read > _BEHIND for end, read in zip(ends, self._read, strict=True))
            self._looked = time.monotonic()
        if (full := {n for n in range(len(lanes)) if not self._confluence.has_room(n)}) != self._paused:
            self._consumer.pause([self._partition(number) for number in full - self._paused])
            self._consumer.resume([self._partition(number) for number in self._paused - full])
            self._paused = full

    def finish(self) -> None:
        """Once the shards have stopped. What it does not get to now waits for the next start."""
        self._consumer, deadline = self._consumer or self._begin(), time.monotonic() + _LAST_SECONDS
        ends = [high for _, high in self._bounds(self._consumer)]
        while time.monotonic() < deadline and any(
            self._read[number] < end for number, end in enumerate(ends) if number not in self._paused
        ):
            self.turn()

    def close(self) -> None:
        if self._consumer:
            self._consumer.close()

    def _begin(self) -> Any:
        task, lanes = self._task, self._confluence.lanes
        description = msgspec.json.encode(Description(0, task.division.linked))
        receipt = self._links.offer(Offer(_SENDER, "", task.identity, description=description)).result()
        self._number = max(receipt.next, 0)
        for number, (offset, done) in enumerate(receipt.mark or ()):
            self._following[number], lanes[number].done = offset, done
        options = READING | {
            "group.id": f"hw-{task.identity}",
            "auto.offset.reset": "earliest",
            "enable.partition.eof": True,
        }
        consumer = self._broker.client("Consumer", {"fetch.queue.backoff.ms": 10}, options)
        bounds = self._bounds(consumer)
        self._ends = [high for _, high in bounds]
        if any(low > own for (low, _), own in zip(bounds, self._following, strict=True)):
            logging.getLogger("headwater").warning("the state folder is older than the workers'. Results are lost")
        consumer.assign([self._partition(*own) for own in enumerate(self._following)])
        return consumer

    def _bounds(self, consumer: Any) -> list[tuple[int, int]]:
        with self._broker.explaining(consumer):
            return [consumer.get_watermark_offsets(self._partition(n), ANSWER_SECONDS) for n in range(len(self._read))]

    def _take(self, message: Any) -> None:
        number = message.partition()
        self._chunks[number].append(message)
        self._read[number] = message.offset()
        if message.key() != MORE.encode() or len(self._chunks[number]) > _MOST_CHUNKS:
            chunks, self._following[number] = self._chunks.pop(number), message.offset() + 1
            shipment = self._opened(content := b"".join(chunk.value() or b"" for chunk in chunks))
            self._confluence.add(number, shipment.parcel, len(content), shipment.behind, chunks[0].offset())

    def _opened(self, content: bytes) -> Shipment:
        """On a server, a user may own the broker, and so write to this topic."""
        try:
            shipment = _decode(content)
        except msgspec.DecodeError:
            raise DamagedError(f"the run's topic {self._topic} has foreign messages") from None
        if self._task.flow.fence:
            check_offer(Offer(_SENDER, "", "", entries=[encode_entry(Entry(0, [shipment.parcel]))]))
        return shipment

    def _partition(self, *number_and_offset: int) -> Any:
        return self._broker.library.TopicPartition(self._topic, *number_and_offset)
