"""A shard's transactions. Each commits some records of its input log together with all that followed from them.

So the log says exactly which results have gone out. Opening it fences off whoever had it before: Kafka refuses
all that such a worker goes on to write. A checkpoint counts only once it is named here, so that is fenced too.
"""

import time
from collections.abc import Iterable
from contextlib import closing, suppress
from typing import Any

import msgspec

from headwater.cluster.live.task import own_topics
from headwater.connectors.kafka.client import Cluster as Broker
from headwater.connectors.kafka.sink import PRODUCING, produce
from headwater.engine.links.parcels import Parcel
from headwater.formats.encoding import Message

MORE = "more"
"""The key of each of a shipment's messages but the last."""
_CHUNK = 500_000  # bytes: brokers take a million by default
_PATIENCE, _SLOW_COMMIT = 60, 10  # seconds
_LONGEST_TRANSACTION = 600_000  # ms: a pass may issue all forecasts at once
READING = {"enable.auto.commit": False, "isolation.level": "read_committed", "fetch.wait.max.ms": 50}


class Page(msgspec.Struct, array_like=True):
    first: int
    records: list[bytes]
    checkpoint: str | None = None


class Shipment(msgspec.Struct, array_like=True):
    parcel: Parcel
    behind: bool


class Journal:
    def __init__(self, broker: Broker, identity: str, partition: int) -> None:
        self._broker, self._partition, (self._log, self._parcels) = broker, partition, own_topics(identity)
        self._name = f"hw-{identity}-{partition}"
        defaults = PRODUCING | {"transaction.timeout.ms": _LONGEST_TRANSACTION}
        self._producer = broker.client("Producer", defaults, {"transactional.id": self._name})
        self._page, self._open, self.largest = Page(0, []), False, broker.largest
        self._committing_since: float | None = None
        self.offset = 0
        """No page that is yet to be committed lies before this."""
        with broker.explaining(self._producer):
            self._producer.init_transactions(_PATIENCE)

    @property
    def has_results(self) -> bool:
        return self._open

    @property
    def problem(self) -> str | None:
        """Any thread may ask."""
        if (since := self._committing_since) is None or time.monotonic() - since < _SLOW_COMMIT:
            return None
        return f"{self._broker.address} does not confirm what is sent to it"

    def pages(self) -> list[Page]:
        """All that are left. Call it first."""
        library, found = self._broker.library, []
        options = READING | {"group.id": self._name, "enable.partition.eof": True}
        with closing(self._broker.client("Consumer", {}, options)) as consumer, self._broker.explaining(consumer):
            consumer.assign([library.TopicPartition(self._log, self._partition, library.OFFSET_BEGINNING)])
            while (message := consumer.poll(_PATIENCE)) is not None and not message.error():
                found.append(msgspec.msgpack.decode(message.value(), type=Page))
                self.offset = message.offset() + 1
            error = library.KafkaError(library.KafkaError._TIMED_OUT) if message is None else message.error()
            if error.code() != library.KafkaError._PARTITION_EOF:
                raise library.KafkaException(error)
        self._page = Page(found[-1].first + len(found[-1].records) if found else 0, [])
        return found

    def append(self, record: bytes) -> int:
        self._page.records.append(record)
        return self._page.first + len(self._page.records) - 1

    def sync(self) -> None:
        """Kafka needs no acknowledgements, so records can wait for the next commit."""

    def send(self, topic: str, messages: Iterable[Message], partition: int = -1) -> None:
        with self._broker.explaining(self._producer):
            self._begin()
            produce(self._producer, topic, messages, partition)

    def ship(self, shipment: Shipment) -> None:
        content, size = msgspec.msgpack.encode(shipment), min(_CHUNK, self.largest - len(MORE))
        chunks = [content[start : start + size] for start in range(0, len(content), size)]
        self.send(self._parcels, [*((MORE, chunk) for chunk in chunks[:-1]), ("", chunks[-1])], self._partition)

    def commit(self, checkpoint: str | None = None) -> None:
        page, self._page.checkpoint, delivered = self._page, checkpoint, list[Any]()
        with self._broker.explaining(self._producer):
            self._committing_since = time.monotonic()
            self._begin()
            self._producer.flush(_PATIENCE)
            content, note = msgspec.msgpack.encode(page), lambda _, message: delivered.append(message.offset())
            self._producer.produce(self._log, content, partition=self._partition, on_delivery=note)
            self._producer.commit_transaction(_PATIENCE)
        self._committing_since = None
        self._page, self._open, self.offset = Page(page.first + len(page.records), []), False, delivered[0] + 1

    def prune(self, offset: int) -> None:
        prune(self._broker, self._log, {self._partition: offset})

    def close(self) -> None:
        """Readers would wait for an open transaction until the shard is opened again."""
        with suppress(self._broker.library.KafkaException):
            if self._open:
                self._producer.abort_transaction(2)

    def _begin(self) -> None:
        if not self._open:
            self._producer.begin_transaction()
            self._open = True


def prune(broker: Broker, topic: str, offsets: dict[int, int]) -> None:
    """Delete the messages before these offsets. If that fails, the next time makes up for it."""
    admin, deadline = broker.client("admin.AdminClient", {}, {}), time.monotonic() + 5
    for answer in admin.delete_records(
        [broker.library.TopicPartition(topic, *own) for own in offsets.items()]
    ).values():
        with suppress(broker.library.KafkaException, TimeoutError):
            answer.result(max(deadline - time.monotonic(), 0))
