from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from pydantic import Field

from headwater.connectors.kafka.client import ANSWER_SECONDS, Cluster, KafkaSettings
from headwater.connectors.outlets import START, MessageSink, MessageSinkSettings, Outlet, Position
from headwater.core.context import Context
from headwater.formats.encoding import Message

PRODUCING = {"partitioner": "murmur2_random", "linger.ms": 2, "allow.auto.create.topics": True}


class KafkaSink(MessageSink):
    """Writes each row as JSON under its key, exactly once for readers of committed messages. Needs the extra `kafka`.

    ```yaml
    out: {type: kafka, input: meters, url: "kafka://localhost:9092", topic: results}
    ```
    """

    class Settings(KafkaSettings, MessageSinkSettings):
        topic: str = Field(pattern=r"^[\w.-]+$")
        """Keys are spread over its partitions as Java's clients would."""

    exactly_once = True

    @classmethod
    def check_live(cls, settings: Settings, context: Context) -> None:
        Cluster(settings, context)

    def outlet(self, identity: str) -> Outlet:
        return _Transactions(Cluster(self.settings, self.context), self.settings.topic, identity)


def produce(producer: Any, topic: str, messages: Iterable[Message], partition: int = -1) -> None:
    """By default each goes to its key's partition."""
    for key, payload in messages:
        try:
            producer.produce(topic, payload, key, partition)
        except BufferError:
            producer.flush()
            producer.produce(topic, payload, key, partition)


class _Transactions(Outlet):
    """Each transaction also commits the outbox's position, as the offset of a group that has no members."""

    def __init__(self, cluster: Cluster, topic: str, identity: str) -> None:
        self._cluster, self._topic = cluster, topic
        self.largest = cluster.largest
        self._producer = cluster.client("Producer", PRODUCING, {"transactional.id": identity})
        group = cluster.client("Consumer", {}, {"group.id": identity, "enable.auto.commit": False})
        try:
            with cluster.explaining(self._producer):
                self._producer.init_transactions(ANSWER_SECONDS)  # which settles the last one of an earlier process
                self._producer.list_topics(topic, ANSWER_SECONDS)
                self._group = group.consumer_group_metadata()
                (committed,) = group.committed([self._offset()], ANSWER_SECONDS)
                self._position = Position(max(committed.offset, 0), int(committed.metadata or 0))
        finally:
            group.close()

    def position(self) -> Position:
        return self._position

    def send(self, messages: list[Message], position: Position = START) -> None:
        producer, topic = self._producer, self._topic
        with self._cluster.explaining(producer):
            producer.begin_transaction()
            produce(producer, topic, messages)
            producer.send_offsets_to_transaction(
                [self._offset(position.number, str(position.check))], self._group, ANSWER_SECONDS
            )
            producer.commit_transaction(ANSWER_SECONDS)

    def idle(self) -> None:
        self._producer.poll(0)

    def close(self) -> None:
        with suppress(self._cluster.library.KafkaException):
            self._producer.purge()

    def _offset(self, *offset: int | str) -> Any:
        return self._cluster.library.TopicPartition(self._topic, 0, *offset)
