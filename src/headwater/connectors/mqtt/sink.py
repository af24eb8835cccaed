from collections.abc import Iterable
from typing import Annotated, Any, Literal

from pydantic import AfterValidator

from headwater.connectors.failures import RefusedError
from headwater.connectors.mqtt.connection import Broker, Connection, MqttSettings
from headwater.connectors.mqtt.topics import check_template, topic_for
from headwater.connectors.outlets import START, MessageSink, MessageSinkSettings, Outlet, Position
from headwater.core.context import Context
from headwater.formats.encoding import Message

_MOST_IN_FLIGHT = 1000
_PACKET_BYTES = 10  # beside the topic and the payload


class MqttSink(MessageSink):
    """Publishes each row as JSON, at least once. A row that is sent again has the same `row_id`.

    ```yaml
    out: {type: mqtt, input: meters, url: "mqtt://localhost:1883", topic: "results/{key}"}
    ```
    """

    class Settings(MqttSettings, MessageSinkSettings):
        topic: Annotated[str, AfterValidator(check_template)]
        """`{key}` stands for the row's key. In it, `+`, `#` and `%` are written as in a URL."""
        qos: Literal[0, 1] = 1
        """With 0, messages can be lost."""
        retain: bool = False
        """Whether the broker keeps each topic's last message."""

    @classmethod
    def check_live(cls, settings: Settings, context: Context) -> None:
        Broker(settings, context)

    def outlet(self, identity: str) -> Outlet:
        return _Rows(Connection(Broker(self.settings, self.context), identity), self.settings)


class Publisher(Outlet):
    def __init__(self, connection: Connection) -> None:
        self._connection, self._in_flight, self._refusal = connection, 0, None
        connection.client.on_publish = self._confirmed

    def publish(self, messages: Iterable[tuple[str, bytes, bool]], qos: int, shown: str) -> None:
        """Topics, payloads, and whether to retain them. A refusal names the topics as `shown`."""
        connection = self._connection
        window = min(connection.takes_at_once, _MOST_IN_FLIGHT)
        for topic, payload, retain in messages:
            self._wait_until(window - 1)
            self._in_flight += 1
            connection.client.publish(topic, payload, qos, retain)
        self._wait_until(0)
        if self._refusal:
            raise RefusedError(f'{connection.address} refused a message to "{shown}": {self._refusal}')

    def idle(self) -> None:
        self._connection.turn()

    def close(self) -> None:
        self._connection.close()

    def _wait_until(self, most: int) -> None:
        while (before := self._in_flight) > most:
            self._connection.confirm_receipt()
            self._connection.wait_for(lambda: self._in_flight < before)

    def _confirmed(self, client: Any, data: Any, mid: int, reason: Any, properties: Any) -> None:
        self._in_flight -= 1
        self._refusal = reason if reason.is_failure else self._refusal


class _Rows(Publisher):
    def __init__(self, connection: Connection, settings: MqttSink.Settings) -> None:
        super().__init__(connection)
        self._settings = settings
        self.largest = connection.largest_packet - len(settings.topic.encode()) - _PACKET_BYTES

    def send(self, messages: list[Message], position: Position = START) -> None:
        topic, retain = self._settings.topic, self._settings.retain
        self.publish(((topic_for(topic, key), payload, retain) for key, payload in messages), self._settings.qos, topic)
